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

constexpr uint32_t mtts_per_octword = hw::octword_size / sizeof(uint64_t);

View<Mkc> context_of(Command& creation) {
  return creation.in<CreateMkeyIn>().at(CreateMkeyIn::memory_key_mkey_entry);
}

// The firmware chooses a key's index. The low byte is all that software can hide from a peer.
// It differs from the last, since the index may be the one that was just given back.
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

Result<> destroy_key(Adapter& adapter, uint32_t key) {
  return adapter.firmware.release(Command::naming(
      hw::Opcode::destroy_mkey, hw::DestroyMkeyIn::mkey_index, hw::mkey_index(key)));
}

// No larger than IOVAs are aligned, so that another mapping of the same range has the same size.
// Mappings keep an address's offset in its 4 KiB page, so some size always fits.
PageSize region_page_size(std::span<const DmaRun> runs, uint64_t address, uint64_t length) {
  const PageSize largest{log2_floor(iova_alignment(length))};
  return *choose_page_size(runs, PageSizes::between(page_4k, largest), address);
}

Command region_creation(Adapter& adapter, uint32_t pd, std::span<const DmaRun> runs,
                        uint64_t address, uint64_t length, uint32_t access) {
  const PageSize page_size = region_page_size(runs, address, length);
  const uint64_t octwords = divide_up(count_pages(runs, page_size), mtts_per_octword);
  Command command = key_creation(adapter, pd, hw::MkeyAccessMode::mtt, octwords * hw::octword_size);
  set_access(context_of(command), access);
  context_of(command)
      .set(Mkc::start_addr, address)
      .set(Mkc::len, length)
      .set(Mkc::log_page_size, page_size.shift)
      .set(Mkc::translations_octword_size, octwords);

  const View<CreateMkeyIn> in =
      command.in<CreateMkeyIn>().set(CreateMkeyIn::translations_octword_actual_size, octwords);
  uint64_t index = 0;
  for_each_page(runs, page_size,
                [&](Iova page) { in.set(CreateMkeyIn::klm_pas_mtt[index++], page); });
  return command;
}

Command region_creation(Adapter& adapter, const Registration& registration) {
  const std::span<std::byte> bytes = registration.memory.bytes();
  Command creation =
      region_creation(adapter, number_of(*registration.pd), registration.memory.view().runs(),
                      registration.address, bytes.size(), registration.access);
  context_of(creation).set(Mkc::umr_en, true);
  return creation;
}

std::unique_ptr<Job> start_destroying_key(Adapter& adapter, uint32_t key) {
  return adapter.firmware.start_release(
      Command::naming(hw::Opcode::destroy_mkey, hw::DestroyMkeyIn::mkey_index, hw::mkey_index(key)),
      [](const Command&) {});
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

void set_access(View<Mkc> context, uint32_t access) {
  context.set(Mkc::lw, (access & RDMADEV_ACCESS_LOCAL_WRITE) != 0)
      .set(Mkc::rr, (access & RDMADEV_ACCESS_REMOTE_READ) != 0)
      .set(Mkc::rw, (access & RDMADEV_ACCESS_REMOTE_WRITE) != 0)
      .set(Mkc::a, (access & RDMADEV_ACCESS_REMOTE_ATOMIC) != 0);
}

Result<std::unique_ptr<ProtectionDomain>> ProtectionDomain::create(Adapter& adapter) {
  using Out = hw::AllocPdOut;
  auto domain = std::make_unique<ProtectionDomain>(adapter);
  const Command reply =
      RDMADEV_TRY(adapter.firmware.run(Command::make<hw::MboxIn, Out>(hw::Opcode::alloc_pd)));
  domain->number_ = reply.out<Out>().get(Out::pd);
  return domain;
}

Result<std::unique_ptr<Job>> ProtectionDomain::start_destroy() {
  return and_then(list_key_ ? start_destroying_key(adapter_, *list_key_) : finished_job(), [this] {
    list_key_.reset();
    return adapter_.firmware.start_release(
        Command::naming(hw::Opcode::dealloc_pd, hw::DeallocPdIn::pd, number_),
        [](const Command&) {});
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

Result<Started<rdmadev_mr>> MemoryRegion::start_register(Adapter& adapter,
                                                         Registration registration) {
  Command creation = region_creation(adapter, registration);
  auto region = std::make_unique<MemoryRegion>(adapter);
  region->cover(std::move(registration));
  auto job = adapter.firmware.start(std::move(creation), [&self = *region](const Command& done) {
    self.set_ordinary_key(created_key(done));
  });
  return Started<rdmadev_mr>{std::move(region), std::move(job)};
}

void MemoryRegion::set_ordinary_key(uint32_t value) {
  key.value = value;
  adapter_.ordinary_regions.set(hw::mkey_index(value), this);
}

PageSize MemoryRegion::page_size_for(const PinnedRange& pages) const {
  return region_page_size(pages.view().runs(), address, length);
}

bool MemoryRegion::can_keep_key(const Registration& next) const {
  const uint32_t fixed = adapter_.caps[hw::CmdHcaCap::umr_modify_atomic_disabled] != 0
                             ? RDMADEV_ACCESS_REMOTE_ATOMIC
                             : 0;
  return covers(next) && ((next.access ^ access) & (fixed | RDMADEV_ACCESS_LOCAL_WRITE)) == 0 &&
         page_size_for(next.memory) == page_size_for(memory);
}

Result<> MemoryRegion::reregister(Registration next) {
  if (can_keep_key(next)) {
    std::vector<Iova> new_pages;
    if (!next.memory.shares_mapping_with(memory)) {
      for_each_page(next.memory.view().runs(), page_size_for(memory),
                    [&](Iova page) { new_pages.push_back(page); });
    }
    RDMADEV_TRY(update_region(adapter_, *this, next.access, new_pages));
    cover(std::move(next));
    return {};
  }
  // The new key comes first, so that a failure leaves the old one as it was.
  const uint32_t next_key = RDMADEV_TRY(create_key(adapter_, region_creation(adapter_, next)));
  if (Result<> destroyed = destroy_key(adapter_, key.value); !destroyed) {
    // A key that outlived its mapping could reach memory that is mapped there later.
    if (const Result<> undone = destroy_key(adapter_, next_key); !undone) {
      adapter_.firmware.fail(undone.error());
    }
    return destroyed;
  }
  adapter_.ordinary_regions.set(hw::mkey_index(key.value), nullptr);
  set_ordinary_key(next_key);
  cover(std::move(next));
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
  return region;
}

// A UMR names its list by one data segment, so a list in several runs needs a key of its own.
Result<> MemoryRegion::expose_list(ProtectionDomain& domain) {
  if (list_.runs().size() == 1) {
    list_key_ = RDMADEV_TRY(domain.list_key());
    list_address_ = to_underlying(list_.iova());
    return {};
  }
  list_key_ = RDMADEV_TRY(create_key(
      adapter_, region_creation(adapter_, domain.number(), list_.runs(), 0, list_.size(), 0)));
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
  return and_then(start_destroying_key(adapter_, key.value), [this] {
    adapter_.ordinary_regions.forget(hw::mkey_index(key.value), this);
    // The region is gone either way, and the list's key can only read.
    return followed_by(owns_list_key_ ? start_destroying_key(adapter_, list_key_) : finished_job(),
                       [](const Result<>&) { return finished_job(); });
  });
}

Result<> MemoryRegion::destroy() {
  RDMADEV_TRY(destroy_key(adapter_, key.value));
  if (!is_fast()) {
    adapter_.ordinary_regions.set(hw::mkey_index(key.value), nullptr);
  }
  // The region is gone either way, and the list's key can only read.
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
