// Protection domains, regions and windows.
#pragma once

#include "pmd/mlx4/driver/adapter.hpp"
#include "pmd/mlx4/hw/mpt.hpp"

namespace rdmadev::mlx4 {

inline uint32_t number_of(const rdmadev_pd& pd) {
  return *static_cast<const Domain<rdmadev_pd>&>(pd).number;
}
inline uint32_t number_of(const rdmadev_xrcd& xrcd) {
  return *static_cast<const Domain<rdmadev_xrcd>&>(xrcd).number;
}

class MemoryRegion final : public rdmadev_mr {
 public:
  static Result<Started<rdmadev_mr>> start_register(Adapter& adapter, Registration registration);
  static Result<std::unique_ptr<rdmadev_mr>> allocate(Adapter& adapter, rdmadev_pd& pd,
                                                      uint32_t max_pages);

  MemoryRegion(Adapter& adapter, Number index);
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<> reregister(Registration next) override;
  void set_page(uint64_t index, Iova page) override {
    store(list_.data() + index * sizeof(hw::MttEntry),
          hw::MttEntry{to_underlying(page) | hw::mtt_present});
  }

  Iova list_address() const { return list_address_; }

 private:
  void take(Registration registration, Translations::Block translations,
            const Record<hw::Mpt>& entry);

  Adapter& adapter_;
  Number index_;
  Translations::Block translations_;
  Record<hw::Mpt> entry_;  // of an ordinary region
  // Of a fast one. Its own page keeps it aligned, and away from the page's last 8 bytes.
  DmaBuffer list_;
  Iova list_address_{};
};

class MemoryWindow final : public rdmadev_mw {
 public:
  static Result<std::unique_ptr<rdmadev_mw>> allocate(Adapter& adapter, rdmadev_pd& pd,
                                                      rdmadev_mw_type type);

  MemoryWindow(Adapter& adapter, Number index);
  Result<std::unique_ptr<Job>> start_destroy() override;

 private:
  Adapter& adapter_;
  Number index_;
};

}  // namespace rdmadev::mlx4
