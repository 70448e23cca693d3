#include "pmd/mlx5/emu/verbs/umr.hpp"

#include "pmd/mlx5/emu/verbs/wqe_log.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using generic::Status;
using hw::Mkc;
namespace flag = hw::umr_flag;
namespace mask = hw::mkey_mask;

constexpr uint32_t octwords_per_block = hw::umr_list_padding / hw::octword_size;

struct MaskedField {
  uint64_t bit;
  Field<Mkc> field;
};

// No bit selects length64. libmlx5 leaves that word of a bind as an earlier WQE wrote it.
constexpr std::array<MaskedField, 14> masked_fields{{
    {mask::page_size, Mkc::log_page_size},
    {mask::pd, Mkc::pd},
    {mask::en_rinval, Mkc::en_rinval},
    {mask::key, Mkc::mkey_7_0},
    {mask::qpn, Mkc::qpn},
    {mask::lr, Mkc::lr},
    {mask::lw, Mkc::lw},
    {mask::rr, Mkc::rr},
    {mask::rw, Mkc::rw},
    {mask::a, Mkc::a},
    {mask::small_fence, Mkc::small_fence_on_rdma_read_response},
    {mask::free, Mkc::free},
    {mask::relaxed_ordering_write, Mkc::relaxed_ordering_write},
    {mask::relaxed_ordering_read, Mkc::relaxed_ordering_read},
}};

void apply(uint64_t selected, ConstView<Mkc> from, View<Mkc> to) {
#pragma GCC unroll 16
  for (const auto& [bit, field] : masked_fields) {
    if ((selected & bit) != 0) {
      to.set(field, from.get(field));
    }
  }
  if ((selected & mask::len) != 0) {
    to.set(Mkc::len, from.get(Mkc::len));
  }
  if ((selected & mask::start_addr) != 0) {
    to.set(Mkc::start_addr, from.get(Mkc::start_addr));
  }
}

uint64_t offset_of(const hw::UmrControlSegment& control) {
  if ((control.flags & flag::translation_offset) == 0) {
    return 0;
  }
  return uint64_t{control.xlt_offset_47_16} << 16 | control.xlt_offset;
}

const char* check_list(const Mkey& key, const hw::UmrControlSegment& control) {
  if ((offset_of(control) | control.xlt_octowords) % octwords_per_block != 0) {
    return "the UMR's list is not in whole 64-byte blocks";
  }
  if (offset_of(control) + control.xlt_octowords > key.capacity) {
    return "the UMR's list is longer than its key's";
  }
  return nullptr;
}

const char* check_result(const UmrPoster& poster, const Mkey& key, ConstView<Mkc> result,
                         const hw::UmrControlSegment& control) {
  if (key.mode == hw::MkeyAccessMode::mtt && !poster.fast_registration &&
      (!result.get<bool>(Mkc::free) || control.xlt_octowords != 0)) {
    return "a QP without fre may only invalidate a key of physical pages";
  }
  if (result.get<bool>(Mkc::free)) {
    return nullptr;
  }
  if (key.mode == hw::MkeyAccessMode::mtt &&
      result.get(Mkc::log_page_size) < log2_floor(dma_page_size)) {
    return "the UMR leaves a page size below 4 KiB";
  }
  return nullptr;
}

}  // namespace

UmrExecutor::UmrExecutor(Hca& hca, Mkeys& keys)
    : hca_(hca), keys_(keys), allowed_mask_(mask::start_addr | mask::len) {
  for (const MaskedField& field : masked_fields) {
    allowed_mask_ |= field.bit;
  }
  if (hca.capability(hw::CmdHcaCap::umr_modify_entity_size_disabled) != 0) {
    allowed_mask_ &= ~mask::page_size;
  }
  if (hca.capability(hw::CmdHcaCap::umr_modify_atomic_disabled) != 0) {
    allowed_mask_ &= ~mask::a;
  }
  if (hca.capability(hw::CmdHcaCap::relaxed_ordering_write_umr) == 0) {
    allowed_mask_ &= ~mask::relaxed_ordering_write;
  }
  if (hca.capability(hw::CmdHcaCap::relaxed_ordering_read_umr) == 0) {
    allowed_mask_ &= ~mask::relaxed_ordering_read;
  }
}

const char* UmrExecutor::check_key(const UmrPoster& poster, const Mkey& key, uint32_t named,
                                   const hw::UmrControlSegment& control) const {
  if (!key.context.view().get<bool>(Mkc::umr_en) || key.mode == hw::MkeyAccessMode::pa) {
    return "the UMR's key is physical or lacks umr_en";
  }
  if (poster.pd != generic::any_pd &&
      (poster.pd != key.pd || (control.mkey_mask & mask::pd) != 0)) {
    return "the UMR reaches outside its QP's PD";
  }
  if ((control.mkey_mask & ~allowed_mask_) != 0) {
    return "the UMR's mask has a field that the capabilities rule out";
  }
  if (key.free) {
    return (control.flags & flag::check_not_free) != 0 ? "the UMR's key is free" : nullptr;
  }
  if ((control.flags & flag::check_free) != 0) {
    return "the UMR's key is not free";
  }
  if (key.variant != static_cast<uint8_t>(named)) {
    return "the UMR names a stale key";
  }
  if ((control.flags & flag::check_qpn) != 0 && key.qp != hw::mkey_any_qp && key.qp != poster.qpn) {
    return "the UMR's key is bound to another QP";
  }
  return nullptr;
}

Status UmrExecutor::fetch_list(const UmrPoster& poster, const hw::UmrControlSegment& control,
                               std::span<const std::byte> rest) {
  list_.resize(control.xlt_octowords);
  const auto bytes = std::as_writable_bytes(std::span{list_});
  if (bytes.empty()) {
    return Status::success;
  }
  const bool is_inline = (control.flags & flag::inline_list) != 0;
  if (rest.size() < (is_inline ? bytes.size() : sizeof(hw::DataSegment))) {
    return reject_wqe(poster.qpn, Status::local_qp_operation, "the UMR ends before its list");
  }
  if (is_inline) {
    std::memcpy(bytes.data(), rest.data(), bytes.size());
    return Status::success;
  }
  const auto pointer = load<hw::DataSegment>(rest.data());
  if (pointer.addr % hw::umr_list_alignment != 0 || pointer.byte_count < bytes.size()) {
    return reject_wqe(poster.qpn, Status::local_qp_operation,
                      "the UMR's list is short, or not aligned to 2048 bytes");
  }
  if (!keys_.read(pointer.lkey, poster.pd, pointer.addr, bytes, poster.reserved_key)) {
    return reject_wqe(poster.qpn, Status::local_protection, "the UMR's list cannot be read");
  }
  hca_.dma().count(generic::Transaction::dma_read, bytes.size());
  return Status::success;
}

Status UmrExecutor::execute(const UmrPoster& poster, std::span<const std::byte> wqe) {
  const auto reject = [&](const char* fault) {
    return reject_wqe(poster.qpn, Status::bind_error, fault);
  };
  const uint32_t named = load<hw::ControlSegment>(wqe.data()).imm;
  const auto control = load<hw::UmrControlSegment>(&wqe[sizeof(hw::ControlSegment)]);
  Mkey* key = keys_.at_index(hw::mkey_index(named));
  if (key == nullptr) {
    return reject("the UMR's key does not exist");
  }

  Record<Mkc> result = key->context;
  apply(control.mkey_mask, ConstView<Mkc>{&wqe[umr_header_size - Mkc::size_bytes]}, result.view());
  for (const char* fault : {check_key(poster, *key, named, control), check_list(*key, control),
                            check_result(poster, *key, result.view(), control)}) {
    if (fault != nullptr) {
      return reject(fault);
    }
  }
  ProtectionDomain* domain = hca_.pds().find(result.view().get(Mkc::pd));
  if (domain == nullptr) {
    return reject("the UMR's PD does not exist");
  }
  if (const Status status = fetch_list(poster, control, wqe.subspan(umr_header_size));
      status != Status::success) {
    return status;
  }

  if (!list_.empty()) {
    const uint64_t offset = offset_of(control);
    key->translations.resize(std::max(key->translations.size(), offset + list_.size()));
    std::ranges::copy(list_, &key->translations[offset]);
  }
  key->context = result;
  key->domain = Use{domain};
  keys_.changed(*key);
  return Status::success;
}

}  // namespace rdmadev::mlx5::emu
