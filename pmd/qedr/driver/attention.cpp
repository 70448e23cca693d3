#include "pmd/qedr/driver/attention.hpp"

#include <rte_atomic.h>

namespace rdmadev::qedr {

// As Linux's qed_int_igu_enable_attn(), but for the management firmware's bit alone.
Result<> Attention::open(uint32_t pf) {
  namespace reg = hw::reg;
  pf_ = pf;
  memory_ =
      RDMADEV_TRY(registers_.device.memory().allocate(sizeof(hw::AttentionBlock), "status blocks"));
  registers_.write(reg::igu_attn_msg_addr_l, to_underlying(memory_.iova()));
  registers_.write(reg::igu_attn_msg_addr_h, to_underlying(memory_.iova()) >> 32);
  registers_.write(reg::igu_attention_enable, 0);
  registers_.write(reg::igu_leading_edge_latch, hw::attention_from_mfw);
  registers_.write(reg::igu_trailing_edge_latch, hw::attention_from_mfw);
  registers_.write(reg::igu_attention_enable, hw::attention_from_mfw);
  registers_.write(reg::misc_aeu_mask_attn_igu, UINT8_MAX);
  registers_.write(reg::igu_pf_configuration,
                   hw::igu_pf_conf::func_en | hw::igu_pf_conf::attn_bit_en);
  open_ = true;
  return {};
}

void Attention::close() {
  open_ = false;
  registers_.write(hw::reg::igu_pf_configuration, 0);
  registers_.write(hw::reg::igu_leading_edge_latch, 0);
  registers_.write(hw::reg::igu_trailing_edge_latch, 0);
}

void Attention::command(uint32_t address, uint32_t value) const {
  registers_.function().write32(
      hw::register_bar, Registers::global(hw::igu_commands + address * sizeof(uint64_t)), value);
}

// The driver acknowledges the bit's rise and clears its cause, and then acknowledges its fall. See
// Linux's qed_int_assertion() and qed_int_deassertion().
bool Attention::acknowledge() {
  constexpr uint32_t bit = hw::attention_from_mfw;
  if (!has_changed()) {
    return false;
  }
  seen_ = index();
  rte_io_rmb();
  const bool raised = (__atomic_load_n(&block().atten_bits, __ATOMIC_RELAXED) & bit) != 0;
  const bool acknowledged = (__atomic_load_n(&block().atten_ack, __ATOMIC_RELAXED) & bit) != 0;
  if (raised == asserted_ || acknowledged != asserted_) {
    return false;
  }
  asserted_ = raised;
  if (raised) {
    registers_.write(hw::reg::igu_attention_enable, 0);
    registers_.write(hw::reg::misc_aeu_general_attn_0 + pf_ * sizeof(uint64_t), 0);
    command(hw::igu_cmd::attn_bit_set_upper, bit);
  } else {
    command(hw::igu_cmd::attn_bit_clr_upper, ~bit);
    registers_.write(hw::reg::igu_attention_enable, bit);
  }
  return raised;
}

}  // namespace rdmadev::qedr
