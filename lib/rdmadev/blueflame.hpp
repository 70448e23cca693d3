// Deciding at start-up whether a ConnectX takes WQEs by BlueFlame: written to the card itself,
// through a write-combined mapping, which saves the card the DMA read that a doorbell causes.
#pragma once

#include <functional>

#include "lib/rdmadev/device.hpp"

namespace rdmadev {

struct BlueFlameArea {
  unsigned bar;
  uint64_t start;      // the registers lie between here and the BAR's end
  uint32_t wqe_bytes;  // the most that one takes; 0 if the card has none
};

// Which copies of a NOP ask for a completion. The value is its wr_id.
enum class TestNop : uint8_t { signalled, signalled_only_by_blueflame };
using PostTestNop = std::function<void(rdmadev_qp&, TestNop)>;

// Maps the area write-combined, and keeps it so if NOPs arrive that way. They are posted to a new
// UD QP, which the driver must give a BlueFlame register. It says in `info` what came of that, and
// returns whether BlueFlame is in use.
bool start_blueflame(Device& device, BlueFlameArea area, rdmadev_info& info,
                     const PostTestNop& post);

}  // namespace rdmadev
