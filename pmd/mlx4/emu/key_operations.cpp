// Fast registration, binding and invalidation.
#include "pmd/mlx4/emu/keys.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using generic::Status;
using hw::Mpt;
using hw::MptStatus;
namespace permission = hw::permission;

// In Mpt::en_inv.
constexpr uint32_t invalidated_locally = 2;
constexpr uint32_t writing_permissions = permission::remote_write | permission::atomic;
constexpr uint32_t remote_permissions = permission::remote_read | writing_permissions;

Verdict bind_error(const char* reason) { return {Status::bind_error, reason}; }

void grant(View<Mpt> entry, uint32_t permissions) {
  entry.set(Mpt::local_read, (permissions & permission::local_read) != 0)
      .set(Mpt::local_write, (permissions & permission::local_write) != 0)
      .set(Mpt::remote_read, (permissions & permission::remote_read) != 0)
      .set(Mpt::remote_write, (permissions & permission::remote_write) != 0)
      .set(Mpt::atomic, (permissions & permission::atomic) != 0);
}

const char* registration_fault(ConstView<Mpt> entry, const hw::FastRegisterSegment& request) {
  if (!entry.get<bool>(Mpt::fast_reg) || !entry.get<bool>(Mpt::region)) {
    return "the key was not made for fast registration";
  }
  if (entry.get<MptStatus>(Mpt::status) != MptStatus::free) {
    return "the region is valid: invalidate it first";
  }
  if ((request.flags & remote_permissions) != 0 && !entry.get<bool>(Mpt::rae)) {
    return "the MPT entry does not enable remote access";
  }
  if ((request.flags & writing_permissions) != 0 &&
      (request.flags & permission::local_write) == 0) {
    return "remote writes and atomics need local write access";
  }
  if (request.page_size < hw::icm_page_shift || request.page_size > max_page_shift) {
    return "there is no such page size";
  }
  if (request.offset != 0 || request.reg_len > UINT64_MAX - request.start_addr) {
    return "the range has an offset, or wraps around";
  }
  return nullptr;
}

const char* window_fault(ConstView<Mpt> window, const hw::BindSegment& request) {
  const bool type_2 = (request.flags2 & hw::bind_type_2) != 0;
  if (window.get<bool>(Mpt::region)) {
    return "the new key is a region's";
  }
  if (type_2 != window.get<bool>(Mpt::bound_qp)) {
    return "the WQE and the window differ in type";
  }
  if ((request.flags1 & ~remote_permissions) != 0) {
    return "a window takes remote permissions only";
  }
  if (!type_2) {
    return (request.flags2 & hw::bind_zero_based) != 0 ? "only type 2 may be zero-based" : nullptr;
  }
  if (window.get<MptStatus>(Mpt::status) != MptStatus::free) {
    return "the type 2 window is bound: invalidate it first";
  }
  return request.length == 0 ? "a type 2 window cannot be empty" : nullptr;
}

const char* region_fault(ConstView<Mpt> region, const hw::BindSegment& request) {
  if (!region.get<bool>(Mpt::region) || !region.get<bool>(Mpt::bind_enable)) {
    return "the region does not allow binding";
  }
  if ((request.flags1 & writing_permissions) != 0 && !region.get<bool>(Mpt::local_write)) {
    return "the region has no local write access";
  }
  const uint64_t start = region.get(Mpt::start);
  const uint64_t length = region.get(Mpt::length);
  const bool inside = request.addr >= start && request.length <= length &&
                      request.addr - start <= length - request.length;
  return inside ? nullptr : "the window goes beyond its region";
}

}  // namespace

// On silicon, a list that breaks these rules fails now and then, with this status.
Verdict Keys::copy_page_list(const Key& key, const hw::FastRegisterSegment& request) {
  const auto refused = [](const char* reason) { return Verdict{Status::local_protection, reason}; };
  constexpr size_t entry_size = sizeof(hw::MttEntry);
  const uint64_t page_mask = (uint64_t{1} << request.page_size) - 1;
  const uint64_t end = (request.start_addr & page_mask) + request.reg_len;
  const uint64_t pages = (end >> request.page_size) + ((end & page_mask) != 0);
  if (pages > key.entry.view().get(Mpt::mtt_sz)) {
    return bind_error("the region has too few MTT entries");
  }
  if (pages > hw::fast_reg_max_pages) {
    return refused("a page list has at most 511 entries");
  }
  if (request.buf_list % hw::fast_reg_list_alignment != 0) {
    return refused("the page list is not aligned to 64 bytes");
  }
  const uint64_t size = pages * entry_size;
  if (request.buf_list % hw::icm_page_size + size > hw::icm_page_size - entry_size) {
    return refused("the page list reaches the last 8 bytes of its page");
  }
  const auto list = size == 0
                        ? std::span<std::byte>{}
                        : icm_.dma().span(Iova{request.buf_list.value()}, size, DmaDirection::read);
  if (list.size() != size) {
    return refused("the page list cannot be read");
  }
  for (size_t at = 0; at < size; at += entry_size) {
    if ((load<hw::MttEntry>(&list[at]) & page_mask) != hw::mtt_present) {
      return refused("a listed page lacks the present bit, or is not aligned to the page size");
    }
  }
  const uint64_t table = profile_->mtt.base + key.entry.view().get(Mpt::mtt_addr);
  for (size_t done = 0; done < size;) {
    const auto entries = icm_.page_from(table + done);
    if (entries.empty()) {
      return refused("the region's MTT entries cannot be written");
    }
    const size_t part = std::min(entries.size(), size - done);
    std::memcpy(entries.data(), &list[done], part);
    done += part;
  }
  return {};
}

Verdict Keys::fast_register(const Poster& poster, const hw::FastRegisterSegment& request) {
  if (!poster.may_register) {
    return {Status::local_qp_operation, "the QP does not enable fast registration"};
  }
  Key* key = at(request.mem_key);
  if (key == nullptr || hw::key_index(key->id) != hw::key_index(request.mem_key) ||
      key->entry.view().get(Mpt::pd) != poster.pd) {
    return bind_error("the QP's domain has no such key");
  }
  const View<Mpt> entry = key->entry.view();
  if (const char* fault = registration_fault(entry, request)) {
    return bind_error(fault);
  }
  if (const Verdict verdict = copy_page_list(*key, request); verdict.reason != nullptr) {
    return verdict;
  }
  grant(entry, request.flags);
  entry.set(Mpt::status, MptStatus::hardware)
      .set(Mpt::key, hw::to_stored_key(request.mem_key))
      .set(Mpt::start, request.start_addr)
      .set(Mpt::length, request.reg_len)
      .set(Mpt::entity_size, request.page_size);
  commit(*key);
  return {};
}

Verdict Keys::bind(const Poster& poster, const hw::BindSegment& request) {
  Key* window = at(request.new_rkey);
  if (window == nullptr || hw::key_index(window->id) != hw::key_index(request.new_rkey) ||
      window->entry.view().get(Mpt::pd) != poster.pd) {
    return bind_error("the QP's domain has no such window");
  }
  const View<Mpt> entry = window->entry.view();
  if (const char* fault = window_fault(entry, request)) {
    return bind_error(fault);
  }
  Key* region = request.length == 0 ? nullptr : at(request.lkey);
  if (request.length != 0) {
    if (find(request.lkey) == nullptr || region->pd != poster.pd) {
      return bind_error("the QP's domain has no such region");
    }
    if (const char* fault = region_fault(region->entry.view(), request)) {
      return bind_error(fault);
    }
  }

  unbind(*window);
  grant(entry, region != nullptr ? request.flags1.value() : 0);
  entry.set(Mpt::status, MptStatus::hardware)
      .set(Mpt::key, hw::to_stored_key(request.new_rkey))
      .set(Mpt::qpn, poster.qp)
      .set(Mpt::start, (request.flags2 & hw::bind_zero_based) != 0 ? 0 : request.addr.value())
      .set(Mpt::length, request.length);
  if (region != nullptr) {
    const View<Mpt> parent = region->entry.view();
    const uint64_t offset = region->origin + (request.addr - region->start);
    entry.set(Mpt::lkey, request.lkey)
        .set(Mpt::physical, region->physical)
        .set(Mpt::mtt_addr, offset);
    if (!region->physical) {
      const unsigned shift = region->pages.page_shift;
      entry.set(Mpt::mtt_addr, parent.get(Mpt::mtt_addr) + (offset >> shift) * sizeof(hw::MttEntry))
          .set(Mpt::entity_size, shift)
          .set(Mpt::first_byte_offset, offset % (uint64_t{1} << shift));
    }
    parent.set(Mpt::win_cnt, parent.get(Mpt::win_cnt) + 1);
    commit(*region);
  }
  commit(*window);
  return {};
}

Verdict Keys::invalidate(const Poster& poster, uint32_t key) {
  Key* found = at(key);
  if (found == nullptr || found->id != key || found->entry.view().get(Mpt::pd) != poster.pd) {
    return bind_error("the QP's domain has no such key");
  }
  const ConstView<Mpt> entry = found->entry.view();
  if ((entry.get(Mpt::en_inv) & invalidated_locally) == 0) {
    return bind_error("the key does not allow invalidation");
  }
  if (entry.get(Mpt::win_cnt) != 0) {
    return bind_error("windows are bound to the region");
  }
  if (found->valid && found->qp != generic::any_qp && found->qp != poster.qp) {
    return bind_error("the window is bound to another QP");
  }
  release(*found);
  return {};
}

void Keys::release(Key& key) {
  unbind(key);
  key.entry.view().set(Mpt::status, MptStatus::free);
  commit(key);
}

void Keys::unbind(Key& window) {
  const View<Mpt> entry = window.entry.view();
  if (const uint32_t lkey = entry.get(Mpt::lkey); lkey != 0) {
    Key& region = *at(lkey);
    region.entry.view().set(Mpt::win_cnt, region.entry.view().get(Mpt::win_cnt) - 1);
    commit(region);
    entry.set(Mpt::lkey, 0);
  }
}

}  // namespace rdmadev::mlx4::emu
