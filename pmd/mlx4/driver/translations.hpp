// The table of page addresses (MTT), in ICM.
#pragma once

#include "pmd/mlx4/driver/icm.hpp"

namespace rdmadev::mlx4 {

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
  std::vector<rdmadev::reserve::Set<uint64_t>> free_;  // by order
};

// A queue's memory, and its place in the MTT table.
struct QueueMemory {
  static Result<QueueMemory> allocate(DmaMemory& memory, Translations& translations, uint64_t bytes,
                                      std::string_view purpose);

  DmaBuffer buffer;
  Translations::Block pages;
};

}  // namespace rdmadev::mlx4
