// Protection domains, and the regions and windows that are made of memory keys.
#pragma once

#include "pmd/mlx5/driver/adapter.hpp"
#include "pmd/mlx5/hw/mkey.hpp"

namespace rdmadev::mlx5 {

// Sets the remote rights and local write.
void set_access(View<hw::Mkc> context, uint32_t access);

inline Be64 mtt_entry(Iova page) { return to_underlying(page) | hw::mtt_read | hw::mtt_write; }

Result<> destroy_key(Adapter& adapter, uint32_t key);

class ProtectionDomain final : public rdmadev_pd {
 public:
  static Result<std::unique_ptr<ProtectionDomain>> create(Adapter& adapter);

  explicit ProtectionDomain(Adapter& adapter) : rdmadev_pd(adapter.device), adapter_(adapter) {}
  Result<std::unique_ptr<Job>> start_destroy() override;

  uint32_t number() const { return number_; }
  // A key under which the device reads page lists by IOVA. It grants nothing to a peer.
  Result<uint32_t> list_key();

 private:
  Adapter& adapter_;
  uint32_t number_ = 0;
  std::optional<uint32_t> list_key_;
};

inline uint32_t number_of(const rdmadev_pd& pd) {
  return static_cast<const ProtectionDomain&>(pd).number();
}

class MemoryRegion final : public rdmadev_mr {
 public:
  static Result<Started<MemoryRegion>> start_register(Adapter& adapter, Registration registration);
  // For fast registration, with a list of pages (mtt) or of byte ranges (klms).
  static Result<std::unique_ptr<MemoryRegion>> allocate(
      Adapter& adapter, rdmadev_pd& pd, uint32_t entries,
      hw::MkeyAccessMode mode = hw::MkeyAccessMode::mtt);

  explicit MemoryRegion(Adapter& adapter) : rdmadev_mr(adapter.device), adapter_(adapter) {}
  Result<> destroy() override;
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<> reregister(Registration next) override;
  void set_page(uint64_t index, Iova page) override;
  void set_range(uint64_t index, const rdmadev_sge& range) override;

  bool lets_receive(uint32_t lkey, const rdmadev_pd* domain) const {
    return lkey == key.value && domain == pd && (access & RDMADEV_ACCESS_LOCAL_WRITE) != 0;
  }
  bool holds(uint64_t start, uint64_t bytes) const {
    return start - address < length && bytes <= length - (start - address);
  }

  // Fast registration: the private list, and how the device reaches it.
  hw::MkeyAccessMode list_mode() const {
    return is_indirect ? hw::MkeyAccessMode::klms : hw::MkeyAccessMode::mtt;
  }
  // A byte range takes twice the room of a page.
  uint64_t list_entry_size() const { return is_indirect ? hw::octword_size : sizeof(Be64); }
  // Linux leaves it zero for byte ranges.
  uint32_t log_page_size() const { return is_indirect ? 0 : page_4k.shift; }
  std::byte* list() const { return list_.data(); }
  hw::DataSegment list_pointer(uint32_t bytes) const { return {bytes, list_key_, list_address_}; }

 private:
  std::unique_ptr<Job> start_creating_key(std::span<const Iova> list);
  Result<> fill_cached_key(std::span<const Iova> list);
  Result<> update_key(const Registration& next);
  Result<> revoke_key();
  View<hw::Mkc> describe_memory(View<hw::Mkc> context) const;
  void set_ordinary_key(uint32_t value);
  PageSize page_size_for(const PinnedRange& pages) const;
  bool can_keep_key(const Registration& next) const;
  Result<> expose_list(ProtectionDomain& domain);
  Result<> release_list_key();

  Adapter& adapter_;
  KeyCache::Lease cached_key_;  // if the key may be used again
  DmaBuffer list_;
  uint64_t list_address_ = 0;
  uint32_t list_key_ = 0;
  bool owns_list_key_ = false;
};

class MemoryWindow final : public rdmadev_mw {
 public:
  static Result<std::unique_ptr<MemoryWindow>> allocate(Adapter& adapter, rdmadev_pd& pd,
                                                        rdmadev_mw_type type);

  explicit MemoryWindow(Adapter& adapter) : rdmadev_mw(adapter.device), adapter_(adapter) {}
  Result<std::unique_ptr<Job>> start_destroy() override;

 private:
  Adapter& adapter_;
};

}  // namespace rdmadev::mlx5
