// The command queue's slots: when each command is fetched, runs and completes.
#pragma once

#include <optional>

#include "lib/base/clock.hpp"
#include "pmd/mlx5/emu/command_channel.hpp"
#include "pmd/mlx5/emu/firmware.hpp"

namespace rdmadev::mlx5::emu {

class CommandQueue {
 public:
  static constexpr unsigned log_size = 5;
  static constexpr unsigned log_stride = 6;

  CommandQueue(rdmadev::emu::Dma& dma, Firmware& firmware, Whim& whim)
      : dma_(dma), firmware_(firmware), whim_(whim) {}

  // Either drops the commands in progress.
  void start(Iova address);
  void stop();

  void ring(uint32_t slots);

  bool idle() const { return (rung_ | busy_) == 0; }
  bool step(Time now);
  Time next_deadline() const;

 private:
  struct Slot {
    CommandChannel channel;
    // Never, for a command that awaits pages or that the firmware ignores.
    Time due;
    // The command that makes the EQ for completions does not complete through it.
    bool reports_to_eq;
    bool retry = false;
  };

  void fetch(unsigned index, Time now);
  void run(unsigned index, Time now);
  void complete(unsigned index, const CommandChannel::Delivery& delivery);

  rdmadev::emu::Dma& dma_;
  Firmware& firmware_;
  Whim& whim_;
  std::optional<Iova> address_;
  uint32_t rung_ = 0;
  uint32_t busy_ = 0;
  std::array<std::optional<Slot>, size_t{1} << log_size> slots_;
};

}  // namespace rdmadev::mlx5::emu
