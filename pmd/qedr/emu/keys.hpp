// Memory regions, which the firmware calls tasks, and the walk of their PBLs.
#pragma once

#include "lib/emu/memory_keys.hpp"
#include "pmd/qedr/emu/card.hpp"
#include "pmd/qedr/hw/wqe.hpp"

namespace rdmadev::qedr::emu {

class Keys final : public generic::MemoryKeys {
 public:
  explicit Keys(Card& card);

  Result<> register_task(Ramrod& ramrod);
  Result<> deregister_task(Ramrod& ramrod);
  bool in_use() const;

  // Work requests. Each gives the reason why it fails, or null.
  const char* fast_register(uint32_t pd, const hw::WqeHeader& header,
                            ConstView<hw::FastMrElement> request);
  const char* invalidate_local(uint32_t pd, uint32_t key);

  const generic::MemoryKey* find(uint32_t key) override;
  std::span<std::byte> map(const generic::MemoryKey& key, uint64_t offset, uint64_t length,
                           DmaDirection direction) override;
  void invalidate(uint32_t key) override { task(key >> 8)->valid = false; }

 private:
  struct Region : generic::MemoryKey, reserve::Allocated {
    // Where the first byte lies in the first page follows from the address.
    void place(uint64_t address, bool zero_based, unsigned page_size_log, uint64_t list);

    uint8_t tag = 0;
    bool valid = false;
    bool physical = false;
    bool two_level = false;
    unsigned table_shift = 0;
    unsigned page_shift = 0;
    uint64_t first_byte = 0;
    uint64_t pbl = 0;
  };

  Region* task(uint32_t itid) const { return itid < tasks_.size() ? tasks_[itid].get() : nullptr; }

  Card& card_;
  reserve::Vector<std::unique_ptr<Region>> tasks_;
};

}  // namespace rdmadev::qedr::emu
