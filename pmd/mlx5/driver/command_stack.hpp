// Firmware objects that depend on each other, and are destroyed in the reverse order of creation.
#pragma once

#include "pmd/mlx5/driver/firmware.hpp"

namespace rdmadev::mlx5 {

class CommandStack {
 public:
  explicit CommandStack(Firmware& firmware) : firmware_(firmware) {}

  // Makes an object and returns its number. `undo` is the command that will take that number.
  template <class Out, class In>
  Result<uint32_t> create(Command creation, Field<Out> reply_field, Command undo,
                          Field<In> undo_field) {
    const Command reply = RDMADEV_TRY(firmware_.run(std::move(creation)));
    const uint32_t number = reply.out<Out>().get(reply_field);
    undo.in<In>().set(undo_field, number);
    undo_.push_back(std::move(undo));
    return number;
  }

  Result<> execute(Command command, Command undo) {
    RDMADEV_TRY(firmware_.execute(std::move(command)));
    undo_.push_back(std::move(undo));
    return {};
  }

  Result<> unwind() {
    for (; !undo_.empty(); undo_.pop_back()) {
      RDMADEV_TRY(firmware_.release(undo_.back()));
    }
    return {};
  }

 private:
  Firmware& firmware_;
  reserve::Vector<Command> undo_;
};

}  // namespace rdmadev::mlx5
