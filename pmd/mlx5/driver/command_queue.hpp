// Carries commands to the firmware: one page of entries, and a mailbox chain for each direction.
#pragma once

#include "lib/base/deadline.hpp"
#include "lib/mem/dma_memory.hpp"
#include "pmd/mlx5/driver/command.hpp"
#include "pmd/mlx5/driver/registers.hpp"
#include "pmd/mlx5/driver/timeouts.hpp"

namespace rdmadev::mlx5 {

class CommandQueue {
 public:
  CommandQueue(Registers registers, DmaMemory& memory, const Timeouts& timeouts)
      : registers_(registers), memory_(memory), timeouts_(timeouts) {}

  // Tells the device where the queue is.
  Result<> attach();

  // The command must stay where it is until it has an outcome.
  void submit(Command& command);
  // Completes what the device has finished. It fails if a command is overdue, and then the device
  // still owns that command's memory.
  Result<> poll();
  // For a device that has been stopped.
  void abort_all(const Error& cause);

  bool idle() const { return busy_ == 0 && waiting_.empty(); }

 private:
  struct Slot {
    Command* command = nullptr;
    Deadline deadline;
    DmaBuffer mailboxes;
  };

  View<hw::CmdQueueEntry> entry(size_t index) const {
    return View<hw::CmdQueueEntry>{entries_.data() + index * stride_};
  }
  std::optional<size_t> free_slot(const Command& command) const;
  void launch_waiting();
  Result<> launch(size_t index, Command& command);
  void finish(size_t index);

  Registers registers_;
  DmaMemory& memory_;
  const Timeouts& timeouts_;
  DmaBuffer entries_;
  size_t stride_ = 0;
  std::vector<Slot> slots_;
  uint32_t busy_ = 0;  // a bit for each slot
  reserve::Deque<Command*> waiting_;
  uint8_t token_ = 0;
};

}  // namespace rdmadev::mlx5
