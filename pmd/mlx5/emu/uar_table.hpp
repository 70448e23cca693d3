// The UARs. Unlike other objects, one may be freed while queues still name it: Linux does so when a
// process exits. Its number is not given out again until they are gone.
#pragma once

#include "pmd/mlx5/emu/object_table.hpp"

namespace rdmadev::mlx5::emu {

struct Uar : Object {
  using Object::Object;

  bool freed = false;
};

class UarTable {
 public:
  UarTable(FirmwarePages& pages, CommandTable& commands, uint32_t limit);

  bool allocated(uint32_t number) const {
    const Uar* uar = table_.find(number);
    return uar != nullptr && !uar->freed;
  }
  Outcome<Use<Uar>> use(uint32_t number) const;

 private:
  Outcome<> free(uint32_t number);

  ObjectTable<Uar> table_;
  reserve::Vector<uint32_t> lingering_;
};

}  // namespace rdmadev::mlx5::emu
