// Status blocks, the management firmware's attention, and the interrupts that announce both.
#pragma once

#include "pmd/qedr/emu/registers.hpp"
#include "pmd/qedr/hw/status_block.hpp"

namespace rdmadev::qedr::emu {

// The function's share. The first is its default status block.
inline constexpr uint32_t own_status_blocks = 32;

// One of a status block's indexes.
struct StatusIndex {
  static Result<StatusIndex> of(uint32_t block, uint32_t index) {
    if (block >= own_status_blocks || index >= hw::indexes_per_status_block) {
      return fail(EINVAL, "the function has no status block {} with an index {}", block, index);
    }
    return StatusIndex{block, index};
  }

  uint32_t block;
  uint32_t index;
};

class Interrupts {
 public:
  Interrupts(generic::PciHost& host, generic::Dma& dma, Registers& registers)
      : host_(host), dma_(dma), registers_(registers) {}

  void reset();
  void publish(StatusIndex where, uint16_t value);
  // A write to one of the IGU's command addresses.
  void command(uint32_t address, uint32_t value);
  // Whether the management firmware has news that the driver has not acknowledged.
  void set_news(bool news);

 private:
  struct Block {
    bool enabled = true;
    bool unread = false;
  };

  Iova address_of(uint32_t block) const;
  View<hw::CauSbEntry> entry_of(uint32_t block);
  void acknowledge(uint32_t block, uint32_t value);
  void publish_attention();
  void interrupt_if_due(uint32_t block);

  generic::PciHost& host_;
  generic::Dma& dma_;
  Registers& registers_;
  std::array<Block, own_status_blocks> blocks_;
  hw::AttentionBlock attention_{};
  bool attention_unread_ = false;
  bool news_ = false;
};

}  // namespace rdmadev::qedr::emu
