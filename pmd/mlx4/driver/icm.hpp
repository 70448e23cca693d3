// ICM, the host memory that holds the card's tables, and the table of page addresses (MTT) in it.
#pragma once

#include <map>
#include <set>

#include "pmd/mlx4/driver/firmware.hpp"

namespace rdmadev::mlx4 {

// MAP_FA or MAP_ICM_AUX, or MAP_ICM at that address.
Result<> lend_memory(Firmware& firmware, hw::Opcode opcode, const DmaBuffer& memory,
                     uint64_t address = 0);

struct IcmTable {
  uint64_t base = 0;
  uint64_t entry_size = 0;
  unsigned log_count = 0;

  uint32_t count() const { return 1U << log_count; }
  uint64_t address(uint64_t index) const { return base + index * entry_size; }
};

// It grows by chunks as entries come into use, and keeps them until the device is closed.
class Icm {
 public:
  static constexpr uint64_t chunk_size = 64 << 10;

  Icm(Firmware& firmware, DmaMemory& memory) : firmware_(firmware), memory_(memory) {}

  Result<> provide(const IcmTable& table, uint64_t first, uint64_t count = 1);
  // From an address that was provided to the end of its chunk.
  std::span<std::byte> from(uint64_t address) const;
  Result<> unmap_all();

 private:
  Firmware& firmware_;
  DmaMemory& memory_;
  std::map<uint64_t, DmaBuffer> chunks_;
};

// Hands out blocks of a power of two of entries, each aligned to its size.
class Translations {
  struct Return {
    uint64_t first;
    unsigned order;
    void operator()(Translations* owner) const { owner->give_back(first, order); }
  };

 public:
  class Block {
   public:
    // As contexts name it.
    uint64_t offset() const { return owner_.get_deleter().first * sizeof(uint64_t); }
    PageSize page_size() const { return page_size_; }

    // Into a QP's, CQ's, SRQ's or EQ's context.
    template <class Context>
    void describe(View<Context> context) const {
      context.set(Context::log_page_size, page_size_.shift - page_4k.shift)
          .set(Context::mtt_base_addr_h, offset() >> 32)
          .set(Context::mtt_base_addr_l, offset());
    }

   private:
    friend Translations;

    std::unique_ptr<Translations, Return> owner_;
    PageSize page_size_ = page_4k;
  };

  explicit Translations(Icm& icm) : icm_(icm) {}
  void open(const IcmTable& table, uint64_t reserved);

  // For the card to fill.
  Result<Block> reserve(uint64_t entries);
  // For memory whose first byte has this address. A queue's is 0.
  Result<Block> write(std::span<const DmaRun> runs, uint64_t address = 0);

 private:
  std::optional<uint64_t> take(unsigned order);
  void give_back(uint64_t first, unsigned order);

  Icm& icm_;
  IcmTable table_;
  std::vector<std::set<uint64_t>> free_;  // by order
};

// A queue's memory, and its place in the MTT table.
struct QueueMemory {
  static Result<QueueMemory> allocate(DmaMemory& memory, Translations& translations, uint64_t bytes,
                                      std::string_view purpose);

  DmaBuffer buffer;
  Translations::Block pages;
};

}  // namespace rdmadev::mlx4
