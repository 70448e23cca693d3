// What the processes of a run have done, added up in a file that the launcher reads at the end.
#pragma once

#include <fcntl.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "lib/base/file_descriptor.hpp"
#include "lib/compat/environment.hpp"

namespace compat {

struct RunReport {
  static constexpr std::array object_kinds{"QP", "CQ", "SRQ", "MR", "MW", "AH", "PD", "other"};

  std::atomic<uint64_t> openings;
  // RDMA packets and MADs that an emulated device has sent, to others or to itself.
  std::atomic<uint64_t> packets;
  std::atomic<uint64_t> retries;
  std::atomic<uint64_t> errors;
  std::array<std::atomic<int64_t>, object_kinds.size()> living_objects;
};

// That of the run which this process is in, or null. It stays mapped.
inline RunReport* map_run_report() {
  const char* const path = std::getenv(environment::report);
  if (path == nullptr) {
    return nullptr;
  }
  const rdmadev::FileDescriptor file{open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW)};
  return reinterpret_cast<RunReport*>(map_file(file, 0, sizeof(RunReport)).release());
}

}  // namespace compat
