// WQEs as lines of text, in the manner of describe(): fields that are zero are left out.
#pragma once

#include <string>

#include "lib/emu/work.hpp"
#include "pmd/mlx5/hw/qp.hpp"

namespace rdmadev::mlx5::emu {

// Takes a whole WQE, however malformed, of at least a control segment.
std::string describe_send_wqe(hw::ServiceType service, std::span<const std::byte> wqe);

// A CQE has no room for the reason, so it goes to the debug log. Returns the status.
[[gnu::cold]] rdmadev::emu::Status reject_wqe(uint32_t qpn, rdmadev::emu::Status status,
                                              const char* reason);

}  // namespace rdmadev::mlx5::emu
