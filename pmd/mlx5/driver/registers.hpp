// BAR 0: the initialisation segment, and the doorbells of one UAR.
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

// A send queue's doorbell register. Its two halves take turns.
class Doorbell {
 public:
  Doorbell() = default;
  Doorbell(PciFunction& function, uint32_t uar, uint32_t register_size)
      : bar_(function.bar_mapping(0)),
        function_(&function),
        offset_(uint64_t{uar} * hw::uar_page_size + hw::uar_send_doorbell),
        half_(register_size / 2) {}

  bool is_mapped() const { return bar_ != nullptr; }

  // VFIO maps a BAR uncached, so this is one 64-bit store and never BlueFlame.
  template <bool mapped>
  void ring(uint64_t first_bytes_of_wqe) {
    if constexpr (mapped) {
      *reinterpret_cast<volatile uint64_t*>(bar_ + offset_) = first_bytes_of_wqe;
    } else {
      function_->write64(0, offset_, first_bytes_of_wqe);
    }
    offset_ ^= half_;
  }

 private:
  volatile std::byte* bar_ = nullptr;
  PciFunction* function_ = nullptr;
  uint64_t offset_ = 0;
  uint64_t half_ = 0;
};

}  // namespace rdmadev::mlx5
