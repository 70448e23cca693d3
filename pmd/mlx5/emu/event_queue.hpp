// An event queue.
#pragma once

#include "pmd/mlx5/emu/object_table.hpp"
#include "pmd/mlx5/emu/queue_memory.hpp"
#include "pmd/mlx5/hw/eq.hpp"

namespace rdmadev::mlx5::emu {

struct Uar : Object {
  using Object::Object;
};

class EventQueue : public Object {
 public:
  // Sets the owner bit, and interrupts if the queue is armed.
  void post(const hw::Eqe& event);
};

}  // namespace rdmadev::mlx5::emu
