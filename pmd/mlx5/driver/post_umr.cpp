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

// A field's part of its word in a key's context.
constexpr Be32 bits_of(Field<Mkc> field, uint32_t value) {
  return (value & field.max()) << field.shift();
}

constexpr Be32 joined(auto... parts) { return Be32::from_raw((parts.raw() | ...)); }

// The context of a key, in a WQE. Each word is stored once, which costs less than View::set().
class KeyContext {
 public:
  explicit KeyContext(std::byte* start) : start_(start) {}

  // `others` are the bits of the word's other fields.
  KeyContext set(Field<Mkc> field, uint32_t value, auto... others) const {
    store(start_ + field.bit / 32 * sizeof(Be32), joined(bits_of(field, value), others...));
    return *this;
  }
  KeyContext set_range(uint64_t address, uint64_t length) const {
    View<Mkc>{start_}.set(Mkc::start_addr, address).set(Mkc::len, length);
    return *this;
  }

 private:
  std::byte* start_;
};

// The remote rights and local write, which lie in the first word.
Be32 rights_of(uint32_t access) {
  static constexpr auto by_access = [] {
    std::array<Be32, 2 * RDMADEV_ACCESS_REMOTE_ATOMIC> table{};
    for (uint32_t bits = 0; bits < table.size(); ++bits) {
      table[bits] = joined(bits_of(Mkc::lw, (bits & RDMADEV_ACCESS_LOCAL_WRITE) != 0),
                           bits_of(Mkc::rr, (bits & RDMADEV_ACCESS_REMOTE_READ) != 0),
                           bits_of(Mkc::rw, (bits & RDMADEV_ACCESS_REMOTE_WRITE) != 0),
                           bits_of(Mkc::a, (bits & RDMADEV_ACCESS_REMOTE_ATOMIC) != 0));
    }
    return table;
  }();
  return by_access[access % by_access.size()];
}

// Writes the UMR control segment, and returns the zeroed context that follows it.
KeyContext begin(WqeWriter& wqe, uint8_t flags, uint64_t fields, uint16_t octwords = 0) {
  std::byte* const start = wqe.reserve(sizeof(hw::UmrControlSegment) + Mkc::size_bytes);
  std::memset(start, 0, sizeof(hw::UmrControlSegment));
  std::memset(start + sizeof(hw::UmrControlSegment), 0, Mkc::size_bytes);
  auto& control = *reinterpret_cast<hw::UmrControlSegment*>(start);
  control.flags = flags;
  control.xlt_octowords = octwords;
  control.mkey_mask = fields;
  return KeyContext{start + sizeof control};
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

bool may_write(const QueuePair& qp, const rdmadev_send_wr& request, uint32_t opcode) {
  return has_known_flags(request) && may_change_key(qp, request, opcode);
}

uint8_t flags_for(const QueuePair& qp, const rdmadev_send_wr& request) {
  static constexpr auto by_send_flags = [] {
    std::array<std::pair<uint8_t, uint8_t>, send_flags_limit> table{};
    for (uint32_t flags = 0; flags < table.size(); ++flags) {
      table[flags] = {kept_queue_flags(flags), control_flags(flags)};
    }
    return table;
  }();
  const auto& [kept, added] = by_send_flags[request.send_flags];
  return (qp.send.flags() & kept) | added;
}

bool commit(QueuePair& qp, const WqeWriter& wqe, uint8_t flags, uint32_t key, uint64_t wr_id,
            uint8_t wc_opcode) {
  qp.send.commit(wqe, hw::WqeOpcode::umr, flags, key, wr_id, wc_opcode);
  // Without it, the next request could overtake the change.
  qp.send.fence_next();
  return true;
}

void write_unbound_window(WqeWriter& wqe, bool type_2, uint32_t key) {
  begin(wqe, flag::inline_list | flag::translation_offset | (type_2 ? flag::check_qpn : 0),
        mask::free | mask::key | (type_2 ? mask::qpn : 0))
      .set(Mkc::free, true)
      .set(Mkc::mkey_7_0, key, bits_of(Mkc::qpn, hw::mkey_any_qp));
}

void write_bound_window(const QueuePair& qp, WqeWriter& wqe, const rdmadev_bind& bind,
                        uint32_t key) {
  const uint64_t fields = mask::free | mask::key | mask::len | mask::start_addr | mask::lw |
                          mask::rr | mask::rw | atomic_field(qp);
  // A type 1 window may be rebound as it is. Type 2 must be free, and is then tied to its QP.
  const bool type_2 = bind.mw->type == RDMADEV_MW_TYPE_2;
  begin(wqe, flag::inline_list | flag::translation_offset | (type_2 ? flag::check_free : 0),
        fields | (type_2 ? mask::qpn : 0), padded_list_octwords)
      .set(Mkc::free, false, rights_of(bind.access & remote_access))
      .set(Mkc::mkey_7_0, key, bits_of(Mkc::qpn, type_2 ? qp.number : hw::mkey_any_qp))
      .set_range((bind.access & RDMADEV_ACCESS_ZERO_BASED) != 0 ? 0 : bind.addr, bind.length);
  std::byte* const list = wqe.reserve(hw::umr_list_padding);
  std::memset(list, 0, hw::umr_list_padding);
  *reinterpret_cast<hw::Klm*>(list) = {static_cast<uint32_t>(bind.length), bind.mr->key.value,
                                       bind.addr};
}

}  // namespace

[[gnu::noinline, gnu::flatten]] bool write_registration(QueuePair& __restrict qp,
                                                        const rdmadev_send_wr& __restrict request) {
  const uint32_t access = request.wr.reg.access;
  if (!may_write(qp, request, RDMADEV_WR_REG_MR) || !can_grant(qp, access)) {
    return false;
  }
  auto& region = static_cast<MemoryRegion&>(*request.wr.reg.mr);
  WqeWriter wqe = qp.send.next_wqe();
  constexpr uint64_t fields = mask::len | mask::page_size | mask::start_addr | mask::en_rinval |
                              mask::key | mask::lr | mask::lw | mask::rr | mask::rw |
                              mask::small_fence | mask::free;
  const uint32_t list_bytes =
      align_up(region.pages * region.list_entry_size(), hw::umr_list_padding);
  const bool inline_list = list_bytes == hw::umr_list_padding;
  const uint16_t octwords = list_bytes / hw::octword_size;

  begin(wqe, flag::check_free | (inline_list ? flag::inline_list : 0), fields | atomic_field(qp),
        octwords)
      .set(Mkc::access_mode_1_0, to_underlying(region.list_mode()), rights_of(access),
           bits_of(Mkc::lr, true), bits_of(Mkc::umr_en, true))
      .set(Mkc::mkey_7_0, request.new_rkey, bits_of(Mkc::qpn, hw::mkey_any_qp))
      .set(Mkc::en_rinval, true)
      .set_range(region.address, region.length)
      .set(Mkc::translations_octword_size, octwords)
      .set(Mkc::log_page_size, region.log_page_size());
  if (inline_list) {
    std::memcpy(wqe.reserve(hw::umr_list_padding), region.list(), hw::umr_list_padding);
  } else {
    wqe.add(region.list_pointer(list_bytes));
  }

  region.access = access;
  qp.send.note_key_change(region.key, request.new_rkey);
  const uint8_t flags = flags_for(qp, request);
  return commit(
      qp, wqe,
      (flags & ~hw::control::fence_mask) | fence_before_registration(qp.adapter.caps, flags),
      request.new_rkey, request.wr_id, RDMADEV_WC_REG_MR);
}

[[gnu::noinline, gnu::flatten]] bool write_bind(QueuePair& __restrict qp,
                                                const rdmadev_send_wr& __restrict request) {
  if (!may_write(qp, request, RDMADEV_WR_BIND_MW)) {
    return false;
  }
  const rdmadev_bind& bind = request.wr.bind;
  if (bind.length > hw::klm_max_bytes) {
    return refused(EOPNOTSUPP, "bind: this device's windows hold at most 2 GiB");
  }
  if (!card_checks(qp) && !can_grant(qp, bind.access)) {
    return false;
  }
  WqeWriter wqe = qp.send.next_wqe();
  if (bind.length == 0) {
    write_unbound_window(wqe, bind.mw->type == RDMADEV_MW_TYPE_2, request.new_rkey);
  } else {
    write_bound_window(qp, wqe, bind, request.new_rkey);
  }
  const uint32_t old_key = card_checks(qp) ? bind.old_rkey : bind.mw->key.value;
  if (!card_checks(qp)) {
    qp.send.note_key_change(bind.mw->key, request.new_rkey);
  }
  return commit(qp, wqe, flags_for(qp, request), old_key, request.wr_id, RDMADEV_WC_BIND_MW);
}

[[gnu::noinline, gnu::flatten]] bool write_invalidation(QueuePair& __restrict qp,
                                                        const rdmadev_send_wr& __restrict request) {
  if (!may_write(qp, request, RDMADEV_WR_LOCAL_INV)) {
    return false;
  }
  WqeWriter wqe = qp.send.next_wqe();
  const uint32_t key = request.invalidate_rkey;
  if (qp.adapter.windows.find(hw::mkey_index(key)) != nullptr) {
    write_unbound_window(wqe, true, key);
  } else {
    // An ordinary region allows UMRs for the driver's own use. It is never free, so this fails.
    const bool forbidden = qp.adapter.ordinary_regions.find(hw::mkey_index(key)) != nullptr;
    begin(wqe, flag::inline_list | (forbidden ? flag::check_free : 0), mask::free)
        .set(Mkc::free, true);
  }
  return commit(qp, wqe, flags_for(qp, request), key, request.wr_id, RDMADEV_WC_LOCAL_INV);
}

}  // namespace rdmadev::mlx5
