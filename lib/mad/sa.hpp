// The subnet administrator's requests and responses.
#pragma once

#include "lib/mad/message.hpp"

namespace rdmadev::mad {

MadBytes sa_request(uint8_t method, uint16_t attribute, uint64_t component_mask,
                    std::span<const std::byte> record, uint32_t transaction);
MadBytes path_request(const rdmadev_gid& source, const rdmadev_gid& destination,
                      uint32_t transaction);

struct SaTable {
  size_t count;
  size_t record_size;
};

Result<SaTable> read_table(const Message& response);
// With needs_grh, the path gets a global header whatever the SA says.
Result<rdmadev_sa_path> read_path(const Event& outcome, bool needs_grh);

}  // namespace rdmadev::mad
