// The WQEs that change a key: register, bind and invalidate.
#include "lib/rdmadev/memory_rules.hpp"
#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/memory_keys.hpp"
#include "pmd/mlx5/driver/post.hpp"
#include "pmd/mlx5/hw/umr.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::Mkc;
namespace mask = hw::mkey_mask;
namespace flag = hw::umr_flag;

constexpr uint16_t padded_list_octwords = hw::umr_list_padding / hw::octword_size;

// Writes the UMR control segment, and returns the zeroed context that follows it.
View<Mkc> begin(WqeWriter& wqe, const hw::UmrControlSegment& control) {
  wqe.add(control);
  std::byte* context = wqe.reserve(Mkc::size_bytes);
  std::memset(context, 0, Mkc::size_bytes);
  return View<Mkc>{context};
}

View<Mkc> begin(WqeWriter& wqe, uint8_t flags, uint64_t fields, uint16_t octwords = 0) {
  return begin(wqe, {.flags = flags, .xlt_octowords = octwords, .mkey_mask = fields});
}

// A registration may replace memory that earlier requests still use; the device says what it needs.
uint8_t fence_before_registration(const Capabilities& caps, uint8_t flags) {
  const uint8_t asked = flags & hw::control::fence_mask;
  switch (static_cast<hw::UmrFence>(caps[hw::CmdHcaCap::umr_fence])) {
    case hw::UmrFence::none:
      return asked;
    case hw::UmrFence::small:
      return asked != 0 ? asked : hw::control::small_fence;
    default:
      return asked == hw::control::small_and_fence ? asked : hw::control::strong_ordering;
  }
}

// Some firmware fails any UMR whose mask has the atomic right.
uint64_t atomic_field(const QueuePair& qp) {
  return qp.adapter.caps[hw::CmdHcaCap::umr_modify_atomic_disabled] == 0 ? mask::a : 0;
}

bool can_grant(const QueuePair& qp, uint32_t access) {
  return (access & RDMADEV_ACCESS_REMOTE_ATOMIC) == 0 || atomic_field(qp) != 0 ||
         refused(EOPNOTSUPP, "this device cannot grant atomics by work request");
}

bool write_register(QueuePair& qp, WqeWriter& wqe, const rdmadev_send_wr& request, uint8_t flags) {
  auto& region = static_cast<MemoryRegion&>(*request.wr.reg.mr);
  const uint32_t access = request.wr.reg.access;
  if (!can_grant(qp, access)) {
    return false;
  }
  constexpr uint64_t fields = mask::len | mask::page_size | mask::start_addr | mask::en_rinval |
                              mask::key | mask::lr | mask::lw | mask::rr | mask::rw |
                              mask::small_fence | mask::free;
  const uint32_t list_bytes =
      align_up(region.pages * region.list_entry_size(), hw::umr_list_padding);
  const bool inline_list = list_bytes == hw::umr_list_padding;
  const uint16_t octwords = list_bytes / hw::octword_size;

  const View<Mkc> context = begin(wqe, flag::check_free | (inline_list ? flag::inline_list : 0),
                                  fields | atomic_field(qp), octwords);
  set_access(context, access);
  context.set(Mkc::lr, true)
      .set(Mkc::umr_en, true)
      .set(Mkc::access_mode_1_0, region.list_mode())
      .set(Mkc::qpn, hw::mkey_any_qp)
      .set(Mkc::mkey_7_0, request.new_rkey)
      .set(Mkc::en_rinval, true)
      .set(Mkc::start_addr, region.address)
      .set(Mkc::len, region.length)
      .set(Mkc::translations_octword_size, octwords)
      .set(Mkc::log_page_size, region.log_page_size());
  if (inline_list) {
    std::memcpy(wqe.reserve(hw::umr_list_padding), region.list(), hw::umr_list_padding);
  } else {
    wqe.add(region.list_pointer(list_bytes));
  }

  region.access = access;
  qp.send.note_key_change(region.key, request.new_rkey);
  flags = (flags & ~hw::control::fence_mask) | fence_before_registration(qp.adapter.caps, flags);
  qp.send.commit(wqe, hw::WqeOpcode::umr, flags, request.new_rkey, request.wr_id,
                 RDMADEV_WC_REG_MR);
  return true;
}

void write_unbound_window(WqeWriter& wqe, bool type_2, uint32_t key) {
  begin(wqe, flag::inline_list | flag::translation_offset | (type_2 ? flag::check_qpn : 0),
        mask::free | mask::key | (type_2 ? mask::qpn : 0))
      .set(Mkc::free, true)
      .set(Mkc::qpn, hw::mkey_any_qp)
      .set(Mkc::mkey_7_0, key);
}

void write_bound_window(const QueuePair& qp, WqeWriter& wqe, const rdmadev_bind& bind,
                        uint32_t key) {
  const uint64_t fields = mask::free | mask::key | mask::len | mask::start_addr | mask::lw |
                          mask::rr | mask::rw | atomic_field(qp);
  // A type 1 window may be rebound as it is. Type 2 must be free, and is then tied to its QP.
  const bool type_2 = bind.mw->type == RDMADEV_MW_TYPE_2;
  const View<Mkc> context =
      begin(wqe, flag::inline_list | flag::translation_offset | (type_2 ? flag::check_free : 0),
            fields | (type_2 ? mask::qpn : 0), padded_list_octwords);
  set_access(context, bind.access & remote_access);
  context.set(Mkc::qpn, type_2 ? qp.number : hw::mkey_any_qp)
      .set(Mkc::mkey_7_0, key)
      .set(Mkc::start_addr, (bind.access & RDMADEV_ACCESS_ZERO_BASED) != 0 ? 0 : bind.addr)
      .set(Mkc::len, bind.length);
  wqe.add(std::array<hw::Klm, padded_list_octwords>{
      hw::Klm{static_cast<uint32_t>(bind.length), bind.mr->key.value, bind.addr}});
}

bool write_bind(QueuePair& qp, WqeWriter& wqe, const rdmadev_send_wr& request, uint8_t flags) {
  const rdmadev_bind& bind = request.wr.bind;
  if (bind.length > hw::klm_max_bytes) {
    return refused(EOPNOTSUPP, "bind: this device's windows hold at most 2 GiB");
  }
  if (!card_checks(qp) && !can_grant(qp, bind.access)) {
    return false;
  }
  if (bind.length == 0) {
    write_unbound_window(wqe, bind.mw->type == RDMADEV_MW_TYPE_2, request.new_rkey);
  } else {
    write_bound_window(qp, wqe, bind, request.new_rkey);
  }
  const uint32_t old_key = card_checks(qp) ? bind.old_rkey : bind.mw->key.value;
  if (!card_checks(qp)) {
    qp.send.note_key_change(bind.mw->key, request.new_rkey);
  }
  qp.send.commit(wqe, hw::WqeOpcode::umr, flags, old_key, request.wr_id, RDMADEV_WC_BIND_MW);
  return true;
}

bool write_invalidate(QueuePair& qp, WqeWriter& wqe, const rdmadev_send_wr& request,
                      uint8_t flags) {
  const uint32_t key = request.invalidate_rkey;
  if (qp.adapter.windows.find(hw::mkey_index(key)) != nullptr) {
    write_unbound_window(wqe, true, key);
  } else {
    // An ordinary region allows UMRs for the driver's own use. It is never free, so this fails.
    const bool forbidden = qp.adapter.ordinary_regions.find(hw::mkey_index(key)) != nullptr;
    begin(wqe, flag::inline_list | (forbidden ? flag::check_free : 0), mask::free)
        .set(Mkc::free, true);
  }
  qp.send.commit(wqe, hw::WqeOpcode::umr, flags, key, request.wr_id, RDMADEV_WC_LOCAL_INV);
  return true;
}

}  // namespace

[[gnu::noinline, gnu::flatten]] bool write_umr(QueuePair& qp, const rdmadev_send_wr& request,
                                               uint8_t flags) {
  WqeWriter wqe = qp.send.next_wqe();
  const bool written = request.opcode == RDMADEV_WR_REG_MR ? write_register(qp, wqe, request, flags)
                       : request.opcode == RDMADEV_WR_BIND_MW
                           ? write_bind(qp, wqe, request, flags)
                           : write_invalidate(qp, wqe, request, flags);
  if (!written) {
    return false;
  }
  // Without it, the next request could overtake the change.
  qp.send.cursor.fence_next();
  return true;
}

}  // namespace rdmadev::mlx5
