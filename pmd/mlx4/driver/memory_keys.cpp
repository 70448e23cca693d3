#include "pmd/mlx4/driver/memory_keys.hpp"

#include <cstdlib>

namespace rdmadev::mlx4 {
namespace {

using hw::Mpt;

uint32_t fresh_key(uint32_t index) {
  const uint32_t random = arc4random();
  return hw::make_key(index | (random & spare_key_index_bits), random);
}

Record<Mpt> key_entry(uint32_t key, const rdmadev_pd& pd, hw::MptStatus status) {
  Record<Mpt> entry;
  entry.view()
      .set(Mpt::status, status)
      .set(Mpt::key, hw::to_stored_key(key))
      .set(Mpt::pd, number_of(pd));
  return entry;
}

Record<Mpt> region_entry(uint32_t key, const Registration& registration,
                         const Translations::Block& pages) {
  const auto allows = [&](uint32_t right) { return (registration.access & right) != 0; };
  Record<Mpt> entry = key_entry(key, *registration.pd, hw::MptStatus::software);
  entry.view()
      .set(Mpt::mio, true)
      .set(Mpt::region, true)
      .set(Mpt::local_read, true)
      .set(Mpt::local_write, allows(RDMADEV_ACCESS_LOCAL_WRITE))
      .set(Mpt::remote_read, allows(RDMADEV_ACCESS_REMOTE_READ))
      .set(Mpt::remote_write, allows(RDMADEV_ACCESS_REMOTE_WRITE))
      .set(Mpt::atomic, allows(RDMADEV_ACCESS_REMOTE_ATOMIC))
      .set(Mpt::bind_enable, allows(RDMADEV_ACCESS_MW_BIND))
      .set(Mpt::start, registration.address)
      .set(Mpt::length, registration.memory.bytes().size())
      .set(Mpt::mtt_addr, pages.offset())
      .set(Mpt::entity_size, pages.page_size().shift);
  return entry;
}

Command sw2hw_mpt_command(const Number& index, const Record<Mpt>& entry) {
  return {.opcode = hw::Opcode::sw2hw_mpt, .modifier = *index, .input = mailbox_of(entry)};
}

}  // namespace

MemoryRegion::MemoryRegion(Adapter& adapter, Number index)
    : rdmadev_mr(adapter.device), adapter_(adapter), index_(std::move(index)) {
  key.value = fresh_key(*index_);
}

Result<Started<rdmadev_mr>> MemoryRegion::start_register(Adapter& adapter,
                                                         Registration registration) {
  auto region = std::make_unique<MemoryRegion>(adapter, RDMADEV_TRY(adapter.take_key_index()));
  auto pages = RDMADEV_TRY(
      adapter.translations.write(registration.memory.view().runs(), registration.address));
  const auto entry = region_entry(region->key.value, registration, pages);
  region->take(std::move(registration), std::move(pages), entry);
  auto job = adapter.firmware.start(sw2hw_mpt_command(region->index_, entry));
  return Started<rdmadev_mr>{std::move(region), std::move(job)};
}

void MemoryRegion::take(Registration registration, Translations::Block translations,
                        const Record<Mpt>& entry) {
  entry_ = entry;
  translations_ = std::move(translations);
  key.value = hw::from_stored_key(entry.view().get(Mpt::key));
  cover(std::move(registration));
}

// The card must give an entry back before it can change, so the key is invalid for a moment.
Result<> MemoryRegion::reregister(Registration next) {
  auto next_pages =
      RDMADEV_TRY(adapter_.translations.write(next.memory.view().runs(), next.address));
  const auto entry = region_entry(key_for(next), next, next_pages);
  RDMADEV_TRY(destroy());
  if (Result<> changed = adapter_.firmware.execute(sw2hw_mpt_command(index_, entry)); !changed) {
    if (const Result<> restored = adapter_.firmware.execute(sw2hw_mpt_command(index_, entry_));
        !restored) {
      device.fail(restored.error());
    }
    return changed;
  }
  take(std::move(next), std::move(next_pages), entry);
  return {};
}

Result<std::unique_ptr<rdmadev_mr>> MemoryRegion::allocate(Adapter& adapter, rdmadev_pd& pd,
                                                           uint32_t max_pages) {
  auto region = std::make_unique<MemoryRegion>(adapter, RDMADEV_TRY(adapter.take_key_index()));
  region->pd = &pd;
  region->max_pages = max_pages;
  region->list_ = RDMADEV_TRY(adapter.device.memory().allocate(dma_page_size, "a page list"));
  region->list_address_ = region->list_.iova();
  const uint32_t entries = std::bit_ceil(max_pages);
  region->translations_ = RDMADEV_TRY(adapter.translations.reserve(entries));
  Record<Mpt> entry = key_entry(region->key.value, pd, hw::MptStatus::free);
  // The WQE has no bit for binding, so the verbs layer alone decides that.
  entry.view()
      .set(Mpt::mio, true)
      .set(Mpt::region, true)
      .set(Mpt::bind_enable, adapter.caps.has_windows())
      .set(Mpt::fast_reg, true)
      .set(Mpt::rae, true)
      .set(Mpt::en_inv, hw::mpt_invalidate_any)
      .set(Mpt::mtt_addr, region->translations_.offset())
      .set(Mpt::mtt_sz, entries);
  RDMADEV_TRY(adapter.firmware.execute(sw2hw_mpt_command(region->index_, entry)));
  return region;
}

Result<std::unique_ptr<Job>> MemoryRegion::start_destroy() {
  return adapter_.firmware.start(hw2sw_command(hw::Opcode::hw2sw_mpt, *index_));
}

MemoryWindow::MemoryWindow(Adapter& adapter, Number index)
    : rdmadev_mw(adapter.device), adapter_(adapter), index_(std::move(index)) {
  key.value = fresh_key(*index_);
}

Result<std::unique_ptr<rdmadev_mw>> MemoryWindow::allocate(Adapter& adapter, rdmadev_pd& pd,
                                                           rdmadev_mw_type type) {
  auto window = std::make_unique<MemoryWindow>(adapter, RDMADEV_TRY(adapter.take_key_index()));
  window->pd = &pd;
  window->type = type;
  Record<Mpt> entry = key_entry(window->key.value, pd, hw::MptStatus::hardware);
  if (type == RDMADEV_MW_TYPE_2) {
    entry.view()
        .set(Mpt::status, hw::MptStatus::free)
        .set(Mpt::bound_qp, true)
        .set(Mpt::en_inv, hw::mpt_invalidate_any);
  }
  RDMADEV_TRY(adapter.firmware.execute(sw2hw_mpt_command(window->index_, entry)));
  return window;
}

Result<std::unique_ptr<Job>> MemoryWindow::start_destroy() {
  return adapter_.firmware.start(hw2sw_command(hw::Opcode::hw2sw_mpt, *index_));
}

}  // namespace rdmadev::mlx4
