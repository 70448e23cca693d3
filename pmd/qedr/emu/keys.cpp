#include "pmd/qedr/emu/keys.hpp"

#include "pmd/qedr/hw/setup.hpp"

namespace rdmadev::qedr::emu {
namespace {

constexpr unsigned least_page_shift = 12;
constexpr size_t pbl_entry_size = sizeof(uint64_t);

template <class Layout>
generic::Rights rights_in(ConstView<Layout> request, Field<Layout> atomic) {
  namespace rights = generic::rights;
  return request.get(Layout::local_read) * rights::local_read |
         request.get(Layout::local_write) * rights::local_write |
         request.get(Layout::remote_read) * rights::remote_read |
         request.get(Layout::remote_write) * rights::remote_write |
         request.get(atomic) * rights::remote_atomic;
}

template <class Layout>
uint64_t length_in(ConstView<Layout> request) {
  return uint64_t{request.get(Layout::length_hi)} << 32 | request.get(Layout::length_lo);
}

}  // namespace

// Key 0 is all of memory, for QPs that may use it.
Keys::Keys(Card& card) : card_(card) {
  Region& reserved = *tasks_.emplace_back(std::make_unique<Region>());
  reserved.length = ~uint64_t{0};
  reserved.pd = generic::any_pd;
  reserved.rights = generic::rights::local_read | generic::rights::local_write;
  reserved.valid = reserved.physical = true;
}

void Keys::Region::place(uint64_t address, bool zero_based, unsigned page_size_log, uint64_t list) {
  page_shift = least_page_shift + page_size_log;
  first_byte = address & ((uint64_t{1} << page_shift) - 1);
  start = zero_based ? 0 : address;
  pbl = list;
  valid = true;
}

Result<> Keys::register_task(Ramrod& ramrod) {
  using hw::RegisterTid;
  const auto record = RDMADEV_TRY(ramrod.input<RegisterTid>());
  const auto request = record.view();
  const uint32_t itid = request.get(RegisterTid::itid);
  const auto type = request.get<hw::TidType>(RegisterTid::tid_type);
  if (itid >= hw::max_tasks || type > hw::TidType::fmr) {
    return fail(EINVAL, "the task's number is too large, or it is a window");
  }
  Record<hw::RdmaTask> context;
  if (!card_.dma.read(RDMADEV_TRY(card_.registers.task_context(itid)), context.view().bytes()) ||
      context.view().get(hw::RdmaTask::ref_tag_mask) != hw::RdmaTask::ref_tag_mask.max()) {
    return fail(EINVAL, "the task's context lacks the reference-tag mask");
  }
  if (task(itid) != nullptr) {
    ramrod.code_if_refused = hw::RdmaReturn::register_mr_bad_state_err;
    return fail(EEXIST, "the task is registered already, or is the reserved one");
  }
  tasks_.resize(std::max<size_t>(tasks_.size(), itid + 1));
  Region& region = *(tasks_[itid] = std::make_unique<Region>());
  region.pd = request.get(RegisterTid::pd);
  region.tag = request.get(RegisterTid::key);
  region.rights = rights_in(request, RegisterTid::remote_atomic);
  region.two_level = request.get<bool>(RegisterTid::two_level_pbl);
  region.table_shift = least_page_shift + request.get(RegisterTid::pbl_page_size_log);
  if (type == hw::TidType::fmr) {
    region.remote_invalidate = true;
  } else if (request.get<bool>(RegisterTid::dma_mr)) {
    region.length = ~uint64_t{0};
    region.valid = region.physical = true;
  } else {
    region.length = length_in(request);
    region.place(request.get(RegisterTid::va), request.get<bool>(RegisterTid::zero_based),
                 request.get(RegisterTid::page_size_log), request.get(RegisterTid::pbl_base));
  }
  return {};
}

Result<> Keys::deregister_task(Ramrod& ramrod) {
  const uint32_t itid =
      RDMADEV_TRY(ramrod.input<hw::DeregisterTid>()).view().get(hw::DeregisterTid::itid);
  if (itid == 0 || task(itid) == nullptr) {
    ramrod.code_if_refused = hw::RdmaReturn::deregister_mr_bad_state_err;
    return fail(ENOENT, "the task is not registered");
  }
  if (card_.needs_drain) {
    ramrod.code_if_refused = hw::RdmaReturn::nig_drain_req;
    return fail(EAGAIN, "the port must be drained first");
  }
  tasks_[itid].reset();
  return {};
}

bool Keys::in_use() const {
  return std::any_of(tasks_.begin() + 1, tasks_.end(),
                     [](const auto& one) { return one != nullptr; });
}

const char* Keys::fast_register(uint32_t pd, const hw::WqeHeader& header,
                                ConstView<hw::FastMrElement> request) {
  using hw::FastMrElement;
  Region* region = task(header.l_key >> 8);
  if (region == nullptr || !region->remote_invalidate || region->pd != pd || region->valid) {
    return "the key is not of a free fast-registration region of the QP's domain";
  }
  region->tag = static_cast<uint8_t>(header.l_key);
  region->rights = rights_in(request, FastMrElement::enable_atomic);
  region->length = length_in(request);
  region->place(uint64_t{header.length} << 32 | header.imm_data,
                request.get<bool>(FastMrElement::zero_based),
                request.get(FastMrElement::page_size_log), request.get(FastMrElement::pbl_addr));
  return nullptr;
}

const char* Keys::invalidate_local(uint32_t pd, uint32_t key) {
  Region* region = task(key >> 8);
  if (region == nullptr || !region->remote_invalidate || region->pd != pd ||
      (region->valid && region->tag != static_cast<uint8_t>(key))) {
    return "the key is not that of a fast-registration region of the QP's domain";
  }
  region->valid = false;
  return nullptr;
}

const generic::MemoryKey* Keys::find(uint32_t key) {
  const Region* region = task(key >> 8);
  return region != nullptr && region->valid && region->tag == static_cast<uint8_t>(key) ? region
                                                                                        : nullptr;
}

std::span<std::byte> Keys::map(const generic::MemoryKey& key, uint64_t offset, uint64_t length,
                               DmaDirection direction) {
  const auto& region = static_cast<const Region&>(key);
  generic::Dma& dma = card_.dma;
  if (region.physical) {
    return dma.span(Iova{offset}, length, direction);
  }
  offset += region.first_byte;
  uint64_t table = region.pbl;
  uint64_t place = (offset >> region.page_shift) * pbl_entry_size;
  if (region.two_level) {
    const auto leaf =
        dma.load<uint64_t>(Iova{table + (place >> region.table_shift) * pbl_entry_size});
    if (!leaf) [[unlikely]] {
      return {};
    }
    table = *leaf;
    place &= (uint64_t{1} << region.table_shift) - 1;
  }
  // No table ends inside 4 KiB.
  const auto entries = dma.span(
      Iova{table + place}, hw::ring_page_size - place % hw::ring_page_size, DmaDirection::read);
  const uint64_t page_size = uint64_t{1} << region.page_shift;
  const uint64_t first = entries.size() < pbl_entry_size ? 1 : load<uint64_t>(entries.data());
  if ((first & (page_size - 1)) != 0) [[unlikely]] {
    return {};
  }
  const uint64_t skipped = offset & (page_size - 1);
  uint64_t covered = page_size;
  for (auto rest = entries.subspan(pbl_entry_size);
       covered < skipped + length && rest.size() >= pbl_entry_size &&
       load<uint64_t>(rest.data()) == first + covered;
       rest = rest.subspan(pbl_entry_size)) {
    covered += page_size;
  }
  return dma.span(Iova{first + skipped}, std::min(length, covered - skipped), direction);
}

}  // namespace rdmadev::qedr::emu
