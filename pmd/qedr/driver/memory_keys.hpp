// Regions. Each is one of the firmware's tasks, whose number is the upper part of its key.
#pragma once

#include "pmd/qedr/driver/adapter.hpp"

namespace rdmadev::qedr {

class MemoryRegion final : public rdmadev_mr {
 public:
  static constexpr uint64_t longest = (uint64_t{1} << 40) - 1;  // in bytes

  static Result<Started<rdmadev_mr>> start_register(Adapter& adapter, Registration registration);
  static Result<std::unique_ptr<rdmadev_mr>> allocate(Adapter& adapter, rdmadev_pd& pd,
                                                      uint32_t max_pages);

  MemoryRegion(Adapter& adapter, Number task);
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<> reregister(Registration next) override;
  void set_page(uint64_t index, Iova page) override;

  // For a request that registers the region under this key.
  Iova lend_list(uint32_t new_key) {
    lent_under_ = new_key;
    return list_.root();
  }

 private:
  struct Description {
    Pbl list;
    Record<hw::RegisterTid> ramrod;
  };

  static Result<std::unique_ptr<MemoryRegion>> create(Adapter& adapter);
  Record<hw::RegisterTid> describe(const rdmadev_pd& domain, uint32_t new_key,
                                   const Pbl& list) const;
  Result<Description> describe(const Registration& registration, uint32_t new_key) const;
  void take(Registration registration, Description description);

  Adapter& adapter_;
  Number task_;
  Record<hw::RegisterTid> registered_;
  // The card reads a list for as long as the region is valid. So a fast region, whose next list is
  // filled before the invalidation has run, has two.
  Pbl list_;
  Pbl other_list_;
  std::optional<uint32_t> lent_under_;
};

}  // namespace rdmadev::qedr
