// What the processes of a run have done, added up in a file that the launcher reads at the end.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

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

}  // namespace compat
