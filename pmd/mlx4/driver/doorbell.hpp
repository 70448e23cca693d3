// How a send queue tells the card of new WQEs: by its UAR's doorbell, or by BlueFlame.
#pragma once

#include "lib/bus/pci_function.hpp"
#include "lib/bus/write_combining.hpp"
#include "pmd/mlx4/hw/registers.hpp"
#include "pmd/mlx4/hw/uar.hpp"
#include "pmd/mlx4/hw/wqe.hpp"

namespace rdmadev::mlx4 {

class Doorbell {
 public:
  Doorbell() = default;
  Doorbell(PciFunction& function, uint32_t uar, uint32_t qpn)
      : word_(Be32{qpn << hw::send_doorbell_qpn_shift}.raw()),
        function_(&function),
        offset_(uint64_t{uar} * hw::uar_page_size + hw::uar_send_doorbell),
        bar_(function.bar_mapping(hw::doorbell_bar)) {
    plain_register_ = bar_ != nullptr ? mapped_register() : nullptr;
  }

  // The register must be this queue's alone, and write-combined. Its two halves take turns.
  void use_blueflame(uint64_t register_offset, uint32_t register_size) {
    plain_register_ = nullptr;
    blueflame_offset_ = register_offset;
    half_ = register_size / 2;
  }

  // Whether ring_plain() may stand in for ring().
  bool is_plain() const { return plain_register_ != nullptr; }
  void ring_plain() const { *plain_register_ = word_; }

  // For the newest WQE, which is in the ring already, and has this index.
  [[gnu::noinline]] void ring(const std::byte* wqe, uint16_t index) {
    if (bar_ == nullptr) {
      function_->write32(hw::doorbell_bar, offset_, word_);
    } else if (std::exchange(next_index_, index + 1) == index && suits_blueflame(wqe)) {
      write_blueflame(wqe, index);
    } else {
      *mapped_register() = word_;
    }
  }

  void rewind() { next_index_ = 0; }

 private:
  volatile uint32_t* mapped_register() const {
    return reinterpret_cast<volatile uint32_t*>(bar_ + offset_);
  }

  // Neither Linux nor libmlx4 changes a key by BlueFlame.
  bool suits_blueflame(const std::byte* wqe) const {
    const auto control = load<hw::ControlSegment>(wqe);
    return control.units() * hw::wqe_unit_size <= half_ &&
           control.opcode() < hw::WqeOpcode::bind_mw;
  }

  void write_blueflame(const std::byte* wqe, uint16_t index) {
    static_assert(hw::send_doorbell_qpn_shift == hw::blueflame_field_shift);
    const size_t bytes = size_t{load<hw::ControlSegment>(wqe).units()} * hw::wqe_unit_size;
    const Vector32 index_and_qpn{Be32{uint32_t{index} << hw::blueflame_field_shift}.raw(), word_};
    volatile std::byte* const to =
        bar_ + std::exchange(blueflame_offset_, blueflame_offset_ ^ half_);
    fence_combined_stores();
    store_combined_line(to, wqe, index_and_qpn);
    for (size_t offset = combined_line_size; offset < bytes; offset += combined_line_size) {
      store_combined_line(to + offset, wqe + offset);
    }
    fence_combined_stores();
  }

  volatile uint32_t* plain_register_ = nullptr;
  uint32_t word_ = 0;
  uint16_t next_index_ = 0;  // of the WQE after the last that was rung
  PciFunction* function_ = nullptr;
  uint64_t offset_ = 0;
  volatile std::byte* bar_ = nullptr;
  uint64_t blueflame_offset_ = 0;
  uint64_t half_ = 0;
};

}  // namespace rdmadev::mlx4
