#include "pmd/mlx5/driver/memory_keys.hpp"

#include <cstdlib>

#include "lib/bus/iova_allocator.hpp"
#include "lib/rdmadev/jobs.hpp"
#include "pmd/mlx5/hw/pd.hpp"
#include "pmd/mlx5/hw/umr.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::CreateMkeyIn;
using hw::Mkc;
using Cap = hw::CmdHcaCap;
namespace field = hw::mkey_mask;

constexpr uint32_t mtts_per_octword = hw::octword_size / sizeof(uint64_t);

View<Mkc> context_of(Command& creation) {
  return creation.in<CreateMkeyIn>().at(CreateMkeyIn::memory_key_mkey_entry);
}

// The firmware chooses a key's 24-bit index, so only the low byte can be made hard to guess. It
// differs from the previous key's, since the firmware may reuse the index that was just freed.
Command key_creation(Adapter& adapter, uint32_t pd, hw::MkeyAccessMode mode,
                     size_t list_bytes = 0) {
  adapter.last_key_byte += 1 + arc4random_uniform(UINT8_MAX);
  Command command =
      Command::make<CreateMkeyIn, hw::CreateMkeyOut>(hw::Opcode::create_mkey, list_bytes);
  context_of(command)
      .set(Mkc::pd, pd)
      .set(Mkc::access_mode_1_0, mode)
      .set(Mkc::lr, true)
      .set(Mkc::relaxed_ordering_write,
           adapter.caps[hw::CmdHcaCap::mkc_order_write_after_write_ro_only])
      .set(Mkc::qpn, hw::mkey_any_qp)
      .set(Mkc::mkey_7_0, adapter.last_key_byte);
  return command;
}

uint32_t created_key(const Command& creation) {
  const auto context =
      ConstView<CreateMkeyIn>{creation.input().data()}.at(CreateMkeyIn::memory_key_mkey_entry);
  return hw::make_mkey(creation.out<hw::CreateMkeyOut>().get(hw::CreateMkeyOut::mkey_index),
                       context.get(Mkc::mkey_7_0));
}

Result<uint32_t> create_key(Adapter& adapter, Command creation) {
  return adapter.firmware.run(std::move(creation)).map(created_key);
}

// At most the IOVA allocator's alignment, so that remapping the range gives the same page size.
// Mappings keep an address's offset in its 4 KiB page, so some size always fits.
PageSize region_page_size(std::span<const DmaRun> runs, uint64_t address, uint64_t length) {
  const PageSize largest{log2_floor(iova_alignment(length))};
  return *choose_page_size(runs, PageSizes::between(page_4k, largest), address);
}

std::vector<Iova> pages_of(std::span<const DmaRun> runs, PageSize size) {
  std::vector<Iova> pages;
  pages.reserve(count_pages(runs, size));
  for_each_page(runs, size, [&](Iova page) { pages.push_back(page); });
  return pages;
}

// CREATE_MKEY with a page list (MTT) of `capacity` entries. The caller sets the address and length.
Command paged_key_creation(Adapter& adapter, uint32_t pd, std::span<const Iova> pages,
                           uint64_t capacity) {
  const uint64_t octwords = divide_up(capacity, mtts_per_octword);
  Command command = key_creation(adapter, pd, hw::MkeyAccessMode::mtt, octwords * hw::octword_size);
  context_of(command).set(Mkc::translations_octword_size, octwords);
  const View<CreateMkeyIn> in =
      command.in<CreateMkeyIn>().set(CreateMkeyIn::translations_octword_actual_size, octwords);
  for (size_t index = 0; index < pages.size(); ++index) {
    in.set(CreateMkeyIn::klm_pas_mtt[index], pages[index]);
  }
  return command;
}

// As in Linux's set_mkc_access_pd_addr_fields(), only reads need PCIe's relaxed ordering enabled.
void set_ordering(const Adapter& adapter, View<Mkc> context, uint32_t access) {
  if ((access & RDMADEV_ACCESS_RELAXED_ORDERING) != 0) {
    context.set(Mkc::relaxed_ordering_write, adapter.caps[Cap::relaxed_ordering_write])
        .set(Mkc::relaxed_ordering_read, adapter.caps[Cap::relaxed_ordering_read] != 0 &&
                                             adapter.device.function().allows_relaxed_ordering());
  }
  if (adapter.caps[Cap::mkc_order_write_after_write_ro_only] != 0) {
    context.set(Mkc::relaxed_ordering_write, true);
  }
}

// The mkey mask for the remote rights and the ordering, as far as this card lets a UMR change them.
uint64_t changeable_access_fields(const Capabilities& caps) {
  const bool atomic = caps[Cap::atomic] != 0 && caps[Cap::umr_modify_atomic_disabled] == 0;
  return field::rr | field::rw | (atomic ? field::a : 0) |
         (caps[Cap::relaxed_ordering_write_umr] != 0 ? field::relaxed_ordering_write : 0) |
         (caps[Cap::relaxed_ordering_read_umr] != 0 ? field::relaxed_ordering_read : 0);
}

std::unique_ptr<Job> start_destroying_key(Adapter& adapter, uint32_t key) {
  return adapter.firmware.start_release(Command::naming(
      hw::Opcode::destroy_mkey, hw::DestroyMkeyIn::mkey_index, hw::mkey_index(key)));
}

// A key with no memory, which a UMR fills.
Command free_key_creation(Adapter& adapter, const rdmadev_pd& pd, hw::MkeyAccessMode mode,
                          uint32_t octwords) {
  Command command = key_creation(adapter, number_of(pd), mode);
  context_of(command)
      .set(Mkc::free, true)
      .set(Mkc::umr_en, true)
      .set(Mkc::translations_octword_size, octwords);
  return command;
}

}  // namespace

Result<> destroy_key(Adapter& adapter, uint32_t key) {
  return adapter.firmware.wait(*start_destroying_key(adapter, key));
}

void set_access(View<Mkc> context, uint32_t access) {
  context.set(Mkc::lw, (access & RDMADEV_ACCESS_LOCAL_WRITE) != 0)
      .set(Mkc::rr, (access & RDMADEV_ACCESS_REMOTE_READ) != 0)
      .set(Mkc::rw, (access & RDMADEV_ACCESS_REMOTE_WRITE) != 0)
      .set(Mkc::a, (access & RDMADEV_ACCESS_REMOTE_ATOMIC) != 0);
}

Result<std::unique_ptr<ProtectionDomain>> ProtectionDomain::create(Adapter& adapter) {
  auto domain = std::make_unique<ProtectionDomain>(adapter);
  domain->number_ = RDMADEV_TRY(adapter.firmware.ask(hw::Opcode::alloc_pd, hw::AllocPdOut::pd));
  return domain;
}

Result<std::unique_ptr<Job>> ProtectionDomain::start_destroy() {
  return and_then(list_key_ ? start_destroying_key(adapter_, *list_key_) : finished_job(), [this] {
    list_key_.reset();
    return adapter_.firmware.start_release(
        Command::naming(hw::Opcode::dealloc_pd, hw::DeallocPdIn::pd, number_));
  });
}

Result<uint32_t> ProtectionDomain::list_key() {
  if (!list_key_) {
    Command creation = key_creation(adapter_, number_, hw::MkeyAccessMode::pa);
    context_of(creation).set(Mkc::length64, true);
    list_key_ = RDMADEV_TRY(create_key(adapter_, std::move(creation)));
  }
  return *list_key_;
}

Result<Started<MemoryRegion>> MemoryRegion::start_register(Adapter& adapter,
                                                           Registration registration) {
  auto region = std::make_unique<MemoryRegion>(adapter);
  region->cover(std::move(registration));
  const std::vector<Iova> list =
      pages_of(region->memory.view().runs(), region->page_size_for(region->memory));
  region->cached_key_ = adapter.key_cache.take(list.size(), region->access);
  if (region->cached_key_.empty() || region->cached_key_.front().value == 0) {
    auto job = region->start_creating_key(list);
    return Started<MemoryRegion>{std::move(region), std::move(job)};
  }
  if (Result<> filled = catch_bad_alloc([&] { return region->fill_cached_key(list); }); !filled) {
    adapter.key_cache.put_back(region->cached_key_);
    return tl::unexpected(filled.error());
  }
  return Started<MemoryRegion>{std::move(region), finished_job()};
}

View<Mkc> MemoryRegion::describe_memory(View<Mkc> context) const {
  set_access(context, access);
  set_ordering(adapter_, context, access);
  return context.set(Mkc::start_addr, address)
      .set(Mkc::len, length)
      .set(Mkc::log_page_size, page_size_for(memory).shift);
}

std::unique_ptr<Job> MemoryRegion::start_creating_key(std::span<const Iova> list) {
  Command creation =
      paged_key_creation(adapter_, number_of(*pd), list,
                         cached_key_.empty() ? list.size() : cached_key_.front().shape.max_pages);
  describe_memory(context_of(creation)).set(Mkc::umr_en, true);
  return adapter_.firmware.start(
      std::move(creation), [this](const Command& done) { set_ordinary_key(created_key(done)); });
}

Result<> MemoryRegion::fill_cached_key(std::span<const Iova> list) {
  const uint32_t value = cached_key_.front().draw_unused_value();
  KeyChange change{.key = cached_key_.front().value,
                   .checks = hw::umr_flag::check_free,
                   .fields = field::free | field::key | field::pd | field::start_addr | field::len |
                             field::page_size | field::lr | field::lw |
                             changeable_access_fields(adapter_.caps),
                   .pages = list};
  describe_memory(change.context.view())
      .set(Mkc::pd, number_of(*pd))
      .set(Mkc::lr, true)
      .set(Mkc::qpn, hw::mkey_any_qp)
      .set(Mkc::mkey_7_0, value & UINT8_MAX);
  return adapter_.umr_queue.run(change).map([&] { set_ordinary_key(value); });
}

// Once this has succeeded, the card no longer reaches the region's pages.
Result<> MemoryRegion::revoke_key() {
  if (!adapter_.key_cache.revoke(cached_key_)) {
    RDMADEV_TRY(destroy_key(adapter_, key.value));
  }
  (is_fast() ? adapter_.fast_regions : adapter_.ordinary_regions)
      .set(hw::mkey_index(key.value), nullptr);
  return {};
}

void MemoryRegion::set_ordinary_key(uint32_t value) {
  key.value = value;
  if (!cached_key_.empty()) {
    cached_key_.front().set_value(value);
  }
  adapter_.ordinary_regions.set(hw::mkey_index(value), this);
}

PageSize MemoryRegion::page_size_for(const PinnedRange& pages) const {
  return region_page_size(pages.view().runs(), address, length);
}

bool MemoryRegion::can_keep_key(const Registration& next) const {
  const uint32_t fixed = adapter_.caps.access_fixed_at_creation();
  return covers(next) && ((next.access ^ access) & (fixed | RDMADEV_ACCESS_LOCAL_WRITE)) == 0 &&
         page_size_for(next.memory) == page_size_for(memory);
}

// Linux changes the pages of a key that is in use in this way too, in mlx5r_umr_update_xlt().
Result<> MemoryRegion::update_key(const Registration& next) {
  std::vector<Iova> list;
  if (!next.memory.shares_mapping_with(memory)) {
    list = pages_of(next.memory.view().runs(), page_size_for(memory));
  }
  KeyChange change{.key = key.value,
                   .checks = hw::umr_flag::check_not_free,
                   .fields = changeable_access_fields(adapter_.caps),
                   .pages = list};
  set_access(change.context.view(), next.access);
  set_ordering(adapter_, change.context.view(), next.access);
  RDMADEV_TRY(adapter_.umr_queue.open());
  return adapter_.umr_queue.run(change);
}

Result<> MemoryRegion::reregister(Registration next) {
  if (can_keep_key(next)) {
    return update_key(next).map([&] { cover(std::move(next)); });
  }
  // The new key comes first, so that a failure leaves the old one as it was.
  const auto successor = RDMADEV_TRY(start_register(adapter_, next));
  RDMADEV_TRY(adapter_.firmware.wait(*successor.job));
  if (Result<> revoked = catch_bad_alloc([&] { return revoke_key(); }); !revoked) {
    // A key that outlived its mapping could reach memory that is mapped there later.
    device.abandon(*successor.object);
    return revoked;
  }
  cached_key_ = std::move(successor.object->cached_key_);
  cover(std::move(next));
  set_ordinary_key(successor.object->key.value);
  return {};
}

Result<std::unique_ptr<MemoryRegion>> MemoryRegion::allocate(Adapter& adapter, rdmadev_pd& pd,
                                                             uint32_t entries,
                                                             hw::MkeyAccessMode mode) {
  auto region = std::make_unique<MemoryRegion>(adapter);
  region->pd = &pd;
  region->max_pages = entries;
  region->is_indirect = mode == hw::MkeyAccessMode::klms;
  const uint64_t list_bytes = align_up(entries * region->list_entry_size(), hw::umr_list_padding);
  region->list_ = RDMADEV_TRY(adapter.device.memory().allocate(list_bytes, "a page list"));
  RDMADEV_TRY(region->expose_list(static_cast<ProtectionDomain&>(pd)));

  Command creation = free_key_creation(adapter, pd, mode, list_bytes / hw::octword_size);
  context_of(creation).set(Mkc::log_page_size, region->log_page_size());
  const Result<uint32_t> key = create_key(adapter, std::move(creation));
  if (!key) {
    (void)region->release_list_key();
    return tl::unexpected(key.error());
  }
  region->key.value = *key;
  adapter.fast_regions.set(hw::mkey_index(*key), region.get());
  return region;
}

// A UMR names its list by one data segment, so a list in several runs needs a key of its own.
Result<> MemoryRegion::expose_list(ProtectionDomain& domain) {
  if (list_.runs().size() == 1) {
    list_key_ = RDMADEV_TRY(domain.list_key());
    list_address_ = to_underlying(list_.iova());
    return {};
  }
  const std::vector<Iova> list_pages = pages_of(list_.runs(), page_4k);
  Command creation = paged_key_creation(adapter_, domain.number(), list_pages, list_pages.size());
  context_of(creation).set(Mkc::len, list_.size()).set(Mkc::log_page_size, page_4k.shift);
  list_key_ = RDMADEV_TRY(create_key(adapter_, std::move(creation)));
  owns_list_key_ = true;
  return {};
}

Result<> MemoryRegion::release_list_key() {
  return std::exchange(owns_list_key_, false) ? destroy_key(adapter_, list_key_) : Result<>{};
}

void MemoryRegion::set_range(uint64_t index, const rdmadev_sge& range) {
  store(list_.data() + index * sizeof(hw::Klm), hw::Klm{range.length, range.lkey, range.addr});
}

void MemoryRegion::set_page(uint64_t index, Iova page) {
  store(list_.data() + index * sizeof(Be64), mtt_entry(page));
}

Result<std::unique_ptr<Job>> MemoryRegion::start_destroy() {
  // Only if the UMR QP exists: creating it would wait for the firmware.
  const bool revoked = adapter_.umr_queue.is_open() && adapter_.key_cache.revoke(cached_key_);
  return and_then(revoked ? finished_job() : start_destroying_key(adapter_, key.value), [this] {
    (is_fast() ? adapter_.fast_regions : adapter_.ordinary_regions)
        .forget(hw::mkey_index(key.value), this);
    // Ignore a failure: the region is gone, and the list's key grants only local reads.
    return followed_by(owns_list_key_ ? start_destroying_key(adapter_, list_key_) : finished_job(),
                       [](const Result<>&) { return finished_job(); });
  });
}

Result<> MemoryRegion::destroy() {
  RDMADEV_TRY(revoke_key());
  // Ignore a failure: the region is gone, and the list's key grants only local reads.
  (void)release_list_key();
  return {};
}

Result<std::unique_ptr<MemoryWindow>> MemoryWindow::allocate(Adapter& adapter, rdmadev_pd& pd,
                                                             rdmadev_mw_type type) {
  // A bind brings one KLM, in a list that is padded to four.
  Command creation = free_key_creation(adapter, pd, hw::MkeyAccessMode::klms,
                                       hw::umr_list_padding / sizeof(hw::Klm));
  context_of(creation).set(Mkc::en_rinval, type == RDMADEV_MW_TYPE_2);
  auto window = std::make_unique<MemoryWindow>(adapter);
  window->pd = &pd;
  window->type = type;
  window->key.value = RDMADEV_TRY(create_key(adapter, std::move(creation)));
  adapter.windows.set(hw::mkey_index(window->key.value), window.get());
  return window;
}

Result<std::unique_ptr<Job>> MemoryWindow::start_destroy() {
  return on_success(start_destroying_key(adapter_, key.value),
                    [this] { adapter_.windows.forget(hw::mkey_index(key.value), this); });
}

}  // namespace rdmadev::mlx5
