// The pause frames that have reached the port: those of IEEE 802.3x, and PFC's of 802.1Qbb.
#pragma once

#include <array>
#include <span>

#include "lib/wire/headers.hpp"

namespace rdmadev::mlx5::emu {

struct PauseCounts {
  // False for a frame of another kind.
  bool count(std::span<const std::byte> frame) {
    constexpr uint16_t mac_control = 0x8808;
    constexpr uint16_t global_pause = 0x0001;
    constexpr uint16_t priority_pause = 0x0101;
    struct Start {
      wire::EthernetHeader ethernet;
      Be16 opcode;
      Be16 priorities;  // a bit for each, in PFC's frames
    };
    const Start start = frame.size() >= sizeof start ? load<Start>(frame.data()) : Start{};
    if (start.ethernet.type != mac_control ||
        (start.opcode != global_pause && start.opcode != priority_pause)) {
      return false;
    }
    ++frames;
    // Linux reads the count of global pauses from priority 0.
    const unsigned paused = start.opcode == global_pause ? 1 : start.priorities.value();
    for (size_t priority = 0; priority < by_priority.size(); ++priority) {
      by_priority[priority] += paused >> priority & 1;
    }
    return true;
  }

  uint64_t frames = 0;
  std::array<uint64_t, 8> by_priority{};
};

}  // namespace rdmadev::mlx5::emu
