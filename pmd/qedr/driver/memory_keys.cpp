#include "pmd/qedr/driver/memory_keys.hpp"

#include "lib/rdmadev/jobs.hpp"

namespace rdmadev::qedr {
namespace {

using hw::RegisterTid;

constexpr unsigned key_tag_bits = 8;
constexpr PageSizes region_page_sizes = PageSizes::between(page_4k, PageSize{31});

Ramrod registering(const Record<RegisterTid>& data) {
  return {hw::RdmaRamrod::register_mr, 0, data};
}

}  // namespace

MemoryRegion::MemoryRegion(Adapter& adapter, Number task)
    : rdmadev_mr(adapter.device), adapter_(adapter), task_(std::move(task)) {
  key.value = *task_ << key_tag_bits | (arc4random() & UINT8_MAX);
}

Result<std::unique_ptr<MemoryRegion>> MemoryRegion::create(Adapter& adapter) {
  Number task = RDMADEV_TRY(adapter.tasks.take());
  RDMADEV_TRY(adapter.contexts.provide_task(*task));
  return std::make_unique<MemoryRegion>(adapter, std::move(task));
}

Record<RegisterTid> MemoryRegion::describe(const rdmadev_pd& domain, uint32_t new_key,
                                           const Pbl& list) const {
  Record<RegisterTid> ramrod;
  ramrod.view()
      .set(RegisterTid::itid, *task_)
      .set(RegisterTid::key, new_key)
      .set(RegisterTid::pd, number_of(domain))
      .set(RegisterTid::local_read, true)
      .set(RegisterTid::two_level_pbl, list.two_level())
      .set(RegisterTid::pbl_page_size_log, list.table_size().shift - page_4k.shift);
  return ramrod;
}

// The card takes the first byte's place in its page from the address that requests use.
Result<MemoryRegion::Description> MemoryRegion::describe(const Registration& registration,
                                                         uint32_t new_key) const {
  const std::span<const DmaRun> runs = registration.memory.view().runs();
  const uint64_t bytes = registration.memory.bytes().size();
  const std::optional<PageSize> page_size =
      choose_page_size(runs, region_page_sizes, registration.address);
  if (!page_size || bytes > longest) {
    return fail(EINVAL,
                "the card's regions are under 1 TiB, and their addresses lie in a 4 KiB page as "
                "the memory does");
  }
  Pbl list = RDMADEV_TRY(Pbl::build(device.memory(), runs, *page_size, largest_table));
  const auto allows = [&](uint32_t right) { return (registration.access & right) != 0; };
  Record<RegisterTid> ramrod = describe(*registration.pd, new_key, list);
  ramrod.view()
      .set(RegisterTid::tid_type, hw::TidType::registered_mr)
      .set(RegisterTid::local_write, allows(RDMADEV_ACCESS_LOCAL_WRITE))
      .set(RegisterTid::remote_read, allows(RDMADEV_ACCESS_REMOTE_READ))
      .set(RegisterTid::remote_write, allows(RDMADEV_ACCESS_REMOTE_WRITE))
      .set(RegisterTid::remote_atomic, allows(RDMADEV_ACCESS_REMOTE_ATOMIC))
      .set(RegisterTid::va, registration.address)
      .set(RegisterTid::length_lo, bytes)
      .set(RegisterTid::length_hi, bytes >> 32)
      .set(RegisterTid::page_size_log, page_size->shift - page_4k.shift)
      .set(RegisterTid::pbl_base, list.root());
  return Description{std::move(list), ramrod};
}

void MemoryRegion::take(Registration registration, Description description) {
  list_ = std::move(description.list);
  registered_ = description.ramrod;
  key.value = *task_ << key_tag_bits | registered_.view().get(RegisterTid::key);
  cover(std::move(registration));
}

Result<Started<rdmadev_mr>> MemoryRegion::start_register(Adapter& adapter,
                                                         Registration registration) {
  auto region = RDMADEV_TRY(create(adapter));
  Description description = RDMADEV_TRY(region->describe(registration, region->key.value));
  region->take(std::move(registration), std::move(description));
  auto job = adapter.slow_path.start({registering(region->registered_)});
  return Started<rdmadev_mr>{std::move(region), std::move(job)};
}

// The firmware must give a task back before it can change, so the key is invalid for a moment.
Result<> MemoryRegion::reregister(Registration next) {
  Description description = RDMADEV_TRY(describe(next, key_for(next)));
  RDMADEV_TRY(destroy());
  if (Result<> changed = adapter_.slow_path.execute(registering(description.ramrod)); !changed) {
    if (const Result<> restored = adapter_.slow_path.execute(registering(registered_)); !restored) {
      device.fail(restored.error());
    }
    return changed;
  }
  take(std::move(next), std::move(description));
  return {};
}

Result<std::unique_ptr<rdmadev_mr>> MemoryRegion::allocate(Adapter& adapter, rdmadev_pd& pd,
                                                           uint32_t max_pages) {
  auto region = RDMADEV_TRY(create(adapter));
  region->pd = &pd;
  region->max_pages = max_pages;
  for (Pbl* list : {&region->list_, &region->other_list_}) {
    *list = RDMADEV_TRY(Pbl::allocate(adapter.device.memory(), max_pages, largest_table));
  }
  Record<RegisterTid> ramrod = region->describe(pd, region->key.value, region->list_);
  ramrod.view().set(RegisterTid::tid_type, hw::TidType::fmr).set(RegisterTid::phy_mr, true);
  RDMADEV_TRY(adapter.slow_path.execute(registering(ramrod)));
  return region;
}

// If the last registration failed, its key was undone and the list before it is the one in use.
void MemoryRegion::set_page(uint64_t index, Iova page) {
  if (index == 0 && std::exchange(lent_under_, std::nullopt) == key.value) {
    std::swap(list_, other_list_);
  }
  list_.set(index, page);
}

// Packets that wait in the port may still name the region: Linux's qed_rdma_deregister_tid().
Result<std::unique_ptr<Job>> MemoryRegion::start_destroy() {
  const auto deregister = [this] {
    Record<hw::DeregisterTid> data;
    data.view().set(hw::DeregisterTid::itid, *task_);
    return adapter_.slow_path.start_release({Ramrod{hw::RdmaRamrod::deregister_mr, 0, data}});
  };
  return followed_by(deregister(),
                     [this, deregister](Result<> done) -> Result<std::unique_ptr<Job>> {
                       if (!done && done.error().code == drain_first) {
                         Result<std::unique_ptr<Job>> drain = adapter_.start_draining_port();
                         if (drain) {
                           return and_then(*std::move(drain), deregister);
                         }
                         done = tl::unexpected(drain.error());
                       }
                       return unless_stopped(device, std::move(done)).map(finished_job);
                     });
}

}  // namespace rdmadev::qedr
