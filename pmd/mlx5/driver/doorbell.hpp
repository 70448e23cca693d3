// A send queue's register in a UAR, which tells the card of new WQEs. Its two halves take turns.
#pragma once

#include "lib/base/bits.hpp"
#include "lib/bus/pci_function.hpp"
#include "lib/bus/write_combining.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5 {

class Doorbell {
 public:
  enum class Mode : uint8_t {
    plain,      // on an uncached page, or on a bus with no mapping
    combined,   // on a write-combined page, and shared with other queues
    blueflame,  // on such a page, and this queue's alone
  };

  Doorbell() = default;
  Doorbell(PciFunction& function, uint64_t offset, uint32_t register_size, Mode mode)
      : uncached_register_(mode == Mode::plain && function.bar_mapping(0) != nullptr
                               ? reinterpret_cast<uintptr_t>(function.bar_mapping(0) + offset)
                               : 0),
        offset_(offset),
        half_(register_size / 2),
        other_half_(uncached_register_ ^ (uncached_register_ - offset + (offset ^ half_))),
        combined_bar_(mode != Mode::plain ? function.bar_mapping(0) : nullptr),
        function_(&function),
        max_blueflame_blocks_(mode == Mode::blueflame ? half_ / hw::wqe_block_size : 0) {}

  // For the newest WQE, once the doorbell record counts it. Its blocks must follow one another.
  void ring(const std::byte* wqe) {
    if (const uintptr_t to = uncached_register_; to != 0) [[likely]] {
      uncached_register_ = to ^ other_half_;
      store_first_bytes(reinterpret_cast<volatile std::byte*>(to), wqe);
    } else {
      ring_otherwise(wqe);
    }
  }

 private:
  static void store_first_bytes(volatile std::byte* to, const std::byte* wqe) {
    *reinterpret_cast<volatile uint64_t*>(to) = load<uint64_t>(wqe);
  }

  uint64_t take_half() { return std::exchange(offset_, offset_ ^ half_); }

  [[gnu::noinline]] void ring_otherwise(const std::byte* wqe) {
    combined_bar_ != nullptr ? ring_combined(wqe)
                             : function_->write64(0, take_half(), load<uint64_t>(wqe));
  }

  // Of a batch the card must fetch the earlier WQEs anyway, so only a lone one goes by BlueFlame.
  // Just after a reset of the QP this may misjudge that, which is harmless: a card that cannot use
  // a BlueFlame write takes it as a doorbell.
  void ring_combined(const std::byte* wqe) {
    static_assert(hw::wqe_block_size == combined_line_size);
    const auto& control = *reinterpret_cast<const hw::ControlSegment*>(wqe);
    const uint16_t index = control.index();
    uint32_t blocks = divide_up(control.units(), hw::wqe_units_per_block);
    const bool is_alone = std::exchange(next_index_, index + blocks) == index;
    volatile std::byte* to = combined_bar_ + take_half();
    fence_combined_stores();
    if (is_alone && blocks <= max_blueflame_blocks_) {
      do {
        store_combined_line(to, wqe);
        to += combined_line_size;
        wqe += combined_line_size;
      } while (--blocks != 0);
    } else {
      store_first_bytes(to, wqe);
    }
    fence_combined_stores();
  }

  // At most one of the two mappings is set.
  uintptr_t uncached_register_ = 0;  // the half whose turn it is
  uint64_t offset_ = 0;
  uint64_t half_ = 0;
  uintptr_t other_half_ = 0;  // the bits in which its address differs from that
  volatile std::byte* combined_bar_ = nullptr;
  PciFunction* function_ = nullptr;
  uint32_t max_blueflame_blocks_ = 0;
  uint16_t next_index_ = 0;  // of the WQE after the last that was rung
};

}  // namespace rdmadev::mlx5
