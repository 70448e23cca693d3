// The initialisation segment of BAR 0.
#pragma once

#include <rte_atomic.h>

#include "lib/bus/pci_function.hpp"
#include "pmd/mlx5/hw/init_segment.hpp"
#include "pmd/mlx5/hw/uar.hpp"

namespace rdmadev::mlx5 {

// What a read returns when no device answers.
inline constexpr uint32_t all_ones = UINT32_MAX;

class Registers {
 public:
  explicit Registers(PciFunction& function) : function_(function) {}

  uint32_t read_word(uint64_t offset) const { return Be32::from_raw(function_.read32(0, offset)); }

  // The device may act on memory as soon as it sees the write.
  void write_word(uint64_t offset, uint32_t value) const {
    rte_io_wmb();
    function_.write32(0, offset, Be32{value}.raw());
  }

  template <class Layout>
  uint32_t read(Field<Layout> field) const {
    return read_word(hw::register_offset(field)) >> field.shift() & field.max();
  }

 private:
  PciFunction& function_;
};

}  // namespace rdmadev::mlx5
