// The host memory that the card keeps its tables in.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "lib/base/reserve.hpp"
#include "pmd/mlx4/emu/command.hpp"
#include "pmd/mlx4/hw/icm.hpp"

namespace rdmadev::mlx4::emu {

struct HostChunk {
  uint64_t icm_address;
  Iova iova;
  uint64_t size;
};

// The entries of MAP_FA, MAP_ICM_AUX or MAP_ICM, each checked.
Result<std::vector<HostChunk>> read_chunks(Command& command);
// The host must not unmap a chunk for DMA while the card has it.
Result<> check_reachable(generic::Dma& dma, const HostChunk& chunk);

class Icm {
 public:
  // Keeps UNMAP_ICM from taking away what an object needs.
  using Lease = reserve::Vector<std::shared_ptr<const HostChunk>>;

  explicit Icm(generic::Dma& dma) : dma_(dma) {}

  generic::Dma& dma() const { return dma_; }
  // Translations that were read from ICM may be kept for as long as this stays the same.
  uint64_t epoch() const { return dma_.epoch(); }

  Result<> map(Command& command);
  Result<> unmap(const Command& command);
  bool empty() const { return chunks_.empty(); }
  void clear();

  // Adds a range to the lease, and refuses one that is not mapped.
  Result<> hold(Lease& lease, uint64_t address, uint64_t length, std::string_view what) const;

  // From the address to the end of its page. Empty if ICM or the host does not map it.
  std::span<std::byte> page_from(uint64_t address) {
    const uint64_t page = address >> hw::icm_page_shift;
    CachedPage& cached = pages_[page % pages_.size()];
    if (cached.page != page && !look_up(page, cached)) [[unlikely]] {
      return {};
    }
    const uint64_t offset = address % hw::icm_page_size;
    return dma_.span(cached.iova + offset, hw::icm_page_size - offset,
                     generic::DmaDirection::write);
  }

  // An entry of a table, which never crosses a page.
  Result<std::byte*> entry(uint64_t address);

 private:
  struct CachedPage {
    uint64_t page = UINT64_MAX;
    Iova iova{};
  };
  using Chunks = std::map<uint64_t, std::shared_ptr<const HostChunk>>;

  // The first that ends past the address.
  Chunks::const_iterator first_from(uint64_t address) const;
  bool look_up(uint64_t page, CachedPage& cached) const;

  generic::Dma& dma_;
  Chunks chunks_;
  std::array<CachedPage, 64> pages_;
};

// Where an object's context lives. Commands read it from there, and the data path keeps what it
// needs decoded, as a card's cache does.
template <class Layout>
class IcmContext {
 public:
  IcmContext(Icm& icm, uint64_t address, Icm::Lease lease)
      : icm_(&icm), address_(address), lease_(std::move(lease)) {}

  Result<Record<Layout>> load() const {
    return Record<Layout>{ConstView<Layout>{RDMADEV_TRY(icm_->entry(address_))}};
  }

  Result<> store(const Record<Layout>& context) const {
    std::ranges::copy(context.view().bytes(), RDMADEV_TRY(icm_->entry(address_)));
    return {};
  }

 private:
  Icm* icm_;
  uint64_t address_;
  Icm::Lease lease_;
};

}  // namespace rdmadev::mlx4::emu
