// The queue manager, which schedules what is sent. Its physical queues hold the numbers of the
// connections that have work, and each feeds one traffic class of a port.
#pragma once

#include "pmd/qedr/driver/board.hpp"
#include "pmd/qedr/driver/init_program.hpp"

namespace rdmadev::qedr {

// The first of each kind, among the function's. All but the loopback have one for each class.
enum class PhysicalQueue : uint8_t { ethernet = 0, loopback = 4, offload = 5, low_latency = 9 };

// As a context or a ramrod names it.
uint16_t number_of(PhysicalQueue queue, const Board& board);

struct QueueManager {
  // Of host memory, which the ILT maps.
  uint64_t bytes() const;
  static void describe_engine(const Board& board, RuntimeValues& values);
  Result<> describe_function(const Board& board, Registers& registers, RuntimeValues& values) const;

  uint32_t connections = 0;
  uint32_t tasks = 0;
};

}  // namespace rdmadev::qedr
