#include "pmd/qedr/emu/interrupts.hpp"

namespace rdmadev::qedr::emu {

using hw::IguMappingLine;

void Interrupts::reset() {
  blocks_ = {};
  attention_ = {};
  attention_unread_ = news_ = false;
  for (uint32_t block = 0; block < own_status_blocks; ++block) {
    registers_.view<IguMappingLine>(hw::reg::igu_mapping_memory + 4 * block)
        .set(IguMappingLine::valid, true)
        .set(IguMappingLine::pf_valid, true)
        .set(IguMappingLine::vector_number, block);
  }
}

View<hw::CauSbEntry> Interrupts::entry_of(uint32_t block) {
  return registers_.view<hw::CauSbEntry>(hw::reg::cau_sb_var_memory + 8 * block);
}

void Interrupts::publish(StatusIndex where, uint16_t value) {
  const auto start = registers_.get<uint64_t>(hw::reg::cau_sb_addr_memory + 8 * where.block);
  const auto entry = entry_of(where.block);
  entry.set(hw::CauSbEntry::sb_prod, entry.get(hw::CauSbEntry::sb_prod) + 1);
  // The host reads the ring once it has seen the index.
  if (start != 0 && dma_.publish(Iova{start + sizeof value * where.index}, value) &&
      dma_.publish(Iova{start + offsetof(hw::StatusBlock, prod_index)},
                   entry.get(hw::CauSbEntry::sb_prod))) {
    blocks_[where.block].unread = true;
    interrupt_if_due(where.block);
  }
}

void Interrupts::interrupt_if_due(uint32_t block) {
  const bool due = blocks_[block].unread || (block == 0 && attention_unread_);
  if (due && (registers_.get(hw::reg::igu_pf_configuration) & hw::igu_pf_conf::msi_msix_en) != 0 &&
      std::exchange(blocks_[block].enabled, false)) {
    host_.interrupt(registers_.view<IguMappingLine>(hw::reg::igu_mapping_memory + 4 * block)
                        .get(IguMappingLine::vector_number));
  }
}

void Interrupts::command(uint32_t address, uint32_t value) {
  if (address == hw::igu_cmd::attn_bit_set_upper) {
    attention_.atten_ack |= value;
    attention_.atten_bits &= ~value;
    publish_attention();
  } else if (address == hw::igu_cmd::attn_bit_clr_upper) {
    attention_.atten_ack &= value;
    publish_attention();
    set_news(news_);
  } else if (address - hw::igu_cmd::int_ack_base < own_status_blocks) {
    acknowledge(address - hw::igu_cmd::int_ack_base, value);
  }
}

void Interrupts::acknowledge(uint32_t block, uint32_t value) {
  using hw::IguAck;
  const uint64_t command = value;
  const auto* const bytes = reinterpret_cast<const std::byte*>(&command);
  const ConstView<IguAck> ack{bytes};
  if (ack.get<bool>(IguAck::command_type)) {
    const uint32_t set = ConstView<hw::IguCleanup>{bytes}.get(hw::IguCleanup::cleanup_set);
    const uint32_t others = registers_.get(hw::reg::igu_cleanup_status_0) & ~(1U << block);
    registers_.set(hw::reg::igu_cleanup_status_0, others | set << block);
    blocks_[block] = {};
    if (block == 0) {
      attention_ = {};
      attention_unread_ = false;
    }
    return;
  }
  if (ack.get<bool>(IguAck::update_flag)) {
    const uint32_t seen = ack.get(IguAck::sb_index);
    if (ack.get<bool>(IguAck::segment_access)) {
      attention_unread_ = seen != attention_.sb_index;
    } else {
      blocks_[block].unread = seen != entry_of(block).get(hw::CauSbEntry::sb_prod);
    }
  }
  if (const auto wish = ack.get<hw::IguInterrupt>(IguAck::enable_int);
      wish < hw::IguInterrupt::nop) {
    blocks_[block].enabled = wish == hw::IguInterrupt::enable;
  }
  interrupt_if_due(block);
}

void Interrupts::set_news(bool news) {
  news_ = news;
  if (news && attention_.atten_bits == 0 && attention_.atten_ack == 0) {
    attention_.atten_bits = hw::attention_from_mfw;
    publish_attention();
  }
}

void Interrupts::publish_attention() {
  const auto start = registers_.get<uint64_t>(hw::reg::igu_attn_msg_addr_l);
  if (start == 0 ||
      (registers_.get(hw::reg::igu_pf_configuration) & hw::igu_pf_conf::attn_bit_en) == 0) {
    attention_.atten_bits = 0;
    return;
  }
  ++attention_.sb_index;
  attention_unread_ =
      dma_.publish(Iova{start + offsetof(hw::AttentionBlock, atten_bits)}, attention_.atten_bits) &&
      dma_.publish(Iova{start + offsetof(hw::AttentionBlock, atten_ack)}, attention_.atten_ack) &&
      dma_.publish(Iova{start + offsetof(hw::AttentionBlock, sb_index)}, attention_.sb_index);
  interrupt_if_due(0);
}

}  // namespace rdmadev::qedr::emu
