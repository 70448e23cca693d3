#include "pmd/mlx5/emu/verbs/mkeys.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using generic::DmaDirection;
using hw::CommandStatus;
using hw::Mkc;
using hw::MkeyAccessMode;
namespace rights = generic::rights;

constexpr uint32_t reserved_key_index = 2;
constexpr uint32_t reserved_key = hw::make_mkey(reserved_key_index, 0);

// 1 GiB of translations for all keys together, which maps 512 GiB in 4 KiB pages.
constexpr uint64_t octword_budget = uint64_t{1} << 26;

MkeyAccessMode mode_of(ConstView<Mkc> context) {
  return static_cast<MkeyAccessMode>(context.get(Mkc::access_mode_4_2) << 2 |
                                     context.get(Mkc::access_mode_1_0));
}

generic::Rights rights_of(ConstView<Mkc> context) {
  return context.get(Mkc::lr) * rights::local_read | context.get(Mkc::lw) * rights::local_write |
         context.get(Mkc::rr) * rights::remote_read | context.get(Mkc::rw) * rights::remote_write |
         context.get(Mkc::a) * rights::remote_atomic;
}

bool holds(const generic::MemoryKey& key, uint64_t address, uint64_t length) {
  return address >= key.start && length <= key.length && address - key.start <= key.length - length;
}

hw::Klm klm_at(const Mkey& key, size_t index) { return load<hw::Klm>(&key.translations[index]); }

Outcome<> check_pages(ConstView<Mkc> context, std::span<const Octword> list) {
  const uint32_t shift = context.get(Mkc::log_page_size);
  if (shift < log2_floor(dma_page_size)) {
    return refuse(CommandStatus::bad_parameter, "an mkey's log_page_size of {} is below 12", shift);
  }
  const uint64_t page_size = uint64_t{1} << shift;
  const uint64_t pages =
      divide_up(context.get(Mkc::start_addr) % page_size + context.get(Mkc::len), page_size);
  if (pages > list.size() * 2 || context.get(Mkc::len) >> shift > pages) {
    return refuse(CommandStatus::bad_parameter, "{} octwords do not cover the mkey's {} bytes",
                  list.size(), context.get(Mkc::len));
  }
  for (uint64_t i = 0; i < pages; ++i) {
    const uint64_t address = list[i / 2][i % 2] & ~(hw::mtt_read | hw::mtt_write);
    if (address % page_size != 0) {
      return refuse(CommandStatus::bad_parameter,
                    "page {} of the mkey, at {:#x}, is not aligned to its size of {}", i, address,
                    page_size);
    }
  }
  return {};
}

Outcome<> check_context(ConstView<Mkc> context, std::span<const Octword> list) {
  const MkeyAccessMode mode = mode_of(context);
  if (mode > MkeyAccessMode::klms || context.get<bool>(Mkc::bsf_en)) {
    return refuse(CommandStatus::bad_parameter, "access mode {} and signatures are not offered",
                  to_underlying(mode));
  }
  if (context.get<bool>(Mkc::length64) && mode != MkeyAccessMode::pa) {
    return refuse(CommandStatus::bad_parameter, "length64 is for physical mkeys");
  }
  if (context.get<bool>(Mkc::free)) {
    if (!context.get<bool>(Mkc::umr_en)) {
      return refuse(CommandStatus::bad_parameter, "a free mkey needs umr_en");
    }
    return {};
  }
  return mode == MkeyAccessMode::mtt ? check_pages(context, list) : Outcome<>{};
}

}  // namespace

Mkeys::Mkeys(Hca& hca, uint64_t seed)
    : hca_(hca),
      dma_(hca.dma()),
      table_(hca.pages(), "mkey", hca.capability(hw::CmdHcaCap::log_max_mkey), seed),
      reserved_(reserved_key_index, 0) {
  static_cast<generic::MemoryKey&>(reserved_) = {
      .length = ~uint64_t{0},
      .pd = generic::any_pd,
      .rights = rights::local_read | rights::local_write};
  hca.commands().add(hw::Opcode::create_mkey, this, &Mkeys::create);
  hca.commands().add(hw::Opcode::destroy_mkey, this, &Mkeys::destroy);
  hca.commands().add(hw::Opcode::query_mkey, this, &Mkeys::query);
  hca.commands().add(hw::Opcode::query_special_contexts, this, &Mkeys::query_special);
}

void Mkeys::changed(Mkey& key) {
  const ConstView<Mkc> context = key.context.view();
  const bool everything = context.get<bool>(Mkc::length64);
  key.start = everything ? 0 : context.get(Mkc::start_addr);
  key.length = everything ? ~uint64_t{0} : context.get(Mkc::len);
  key.pd = context.get(Mkc::pd);
  key.qp = context.get(Mkc::qpn);
  key.rights = rights_of(context);
  key.remote_invalidate = context.get<bool>(Mkc::en_rinval);
  key.mode = mode_of(context);
  key.free = context.get<bool>(Mkc::free);
  key.variant = context.get<uint8_t>(Mkc::mkey_7_0);
  key.page_shift = context.get<uint8_t>(Mkc::log_page_size);
  ++generation_;
}

const Mkey* Mkeys::resolve(uint32_t key, unsigned depth) {
  Mkey* found = table_.find(hw::mkey_index(key));
  if (found == nullptr) [[unlikely]] {
    return key == reserved_key ? &reserved_ : nullptr;
  }
  if (found->free || found->variant != static_cast<uint8_t>(key)) [[unlikely]] {
    return nullptr;
  }
  if (found->mode == MkeyAccessMode::klms && found->resolved_at != generation_) [[unlikely]] {
    if (hca_.host().engines_overlap()) {
      const generic::OtherEnginesPaused paused{hca_.host()};
      return resolve(key, depth);
    }
    return resolve_klms(*found, depth) ? found : nullptr;
  }
  return found;
}

// A card binds a window without looking at the region. Each access must then suit both keys, so
// the window has only the rights that the region's local rights back.
bool Mkeys::resolve_klms(Mkey& key, unsigned depth) {
  if (depth == max_key_indirection) {
    return false;
  }
  key.rights = rights_of(key.context.view());
  key.height = 1;
  key.klm_ends.clear();
  for (uint64_t covered = 0; covered < key.length;) {
    if (key.klm_ends.size() == key.translations.size()) {
      return false;
    }
    const hw::Klm klm = klm_at(key, key.klm_ends.size());
    const uint64_t length = klm.byte_count == 0 ? hw::klm_max_bytes : klm.byte_count.value();
    const Mkey* inner = resolve(klm.mkey, depth + 1);
    if (inner == nullptr || inner->pd != key.pd || inner->height >= max_key_indirection ||
        length > hw::klm_max_bytes || !holds(*inner, klm.address, length)) {
      return false;
    }
    if ((inner->rights & rights::local_read) == 0) {
      key.rights &= ~(rights::local_read | rights::remote_read | rights::remote_atomic);
    }
    if ((inner->rights & rights::local_write) == 0) {
      key.rights &= ~(rights::local_write | rights::remote_write | rights::remote_atomic);
    }
    key.height = std::max(key.height, inner->height + 1);
    covered += length;
    key.klm_ends.push_back(covered);
  }
  key.resolved_at = generation_;
  return true;
}

std::span<std::byte> Mkeys::map(const generic::MemoryKey& key, uint64_t offset, uint64_t length,
                                DmaDirection direction) {
  const auto& mkey = static_cast<const Mkey&>(key);
  if (mkey.mode == MkeyAccessMode::mtt) [[likely]] {
    const uint64_t mask = (uint64_t{1} << mkey.page_shift) - 1;
    const uint64_t position = (mkey.start & mask) + offset;
    const uint64_t page = position >> mkey.page_shift;
    if (page / 2 >= mkey.translations.size()) [[unlikely]] {
      return {};
    }
    const uint64_t within = position & mask;
    const auto address_of = [&](uint64_t index) {
      return mkey.translations[index / 2][index % 2] & ~mask;
    };
    // Pages that follow each other make one piece, since one long copy is the fastest.
    const uint64_t start = address_of(page) + within;
    uint64_t size = mask + 1 - within;
    for (uint64_t next = page + 1;
         size < length && next / 2 < mkey.translations.size() && address_of(next) == start + size;
         ++next) {
      size += mask + 1;
    }
    return dma_.span(Iova{start}, std::min(length, size), direction);
  }
  if (mkey.mode == MkeyAccessMode::pa) {
    return dma_.span(Iova{mkey.start + offset}, length, direction);
  }
  return map_klms(mkey, offset, length, direction);
}

std::span<std::byte> Mkeys::map_klms(const Mkey& key, uint64_t offset, uint64_t length,
                                     DmaDirection direction) {
  const auto end = std::ranges::upper_bound(key.klm_ends, offset);
  if (end == key.klm_ends.end()) {
    return {};
  }
  const hw::Klm klm = klm_at(key, end - key.klm_ends.begin());
  const uint64_t begin = end == key.klm_ends.begin() ? 0 : end[-1];
  const Mkey* inner = resolve(klm.mkey, 0);
  if (inner == nullptr) {
    return {};
  }
  return map(*inner, klm.address - inner->start + (offset - begin), std::min(length, *end - offset),
             direction);
}

void Mkeys::invalidate(uint32_t key) {
  const generic::OtherEnginesPaused paused{hca_.host()};
  Mkey* found = table_.find(hw::mkey_index(key));
  if (found != nullptr && found->variant == static_cast<uint8_t>(key)) {
    found->context.view().set(Mkc::free, 1);
    changed(*found);
  }
}

template <class Byte>
bool Mkeys::copy(uint32_t key, uint32_t pd, bool privileged, uint64_t address,
                 std::span<Byte> bytes) {
  constexpr bool writing = std::is_const_v<Byte>;
  const Mkey* found = resolve(key, 0);
  if (found == nullptr || !holds(*found, address, bytes.size()) ||
      (found->rights & (writing ? rights::local_write : rights::local_read)) == 0 ||
      (found == &reserved_ ? !privileged : pd != found->pd && pd != generic::any_pd)) {
    return false;
  }
  for (uint64_t offset = address - found->start; !bytes.empty();) {
    const auto part =
        map(*found, offset, bytes.size(), writing ? DmaDirection::write : DmaDirection::read);
    if (part.empty()) {
      return false;
    }
    if constexpr (writing) {
      std::memcpy(part.data(), bytes.data(), part.size());
    } else {
      std::memcpy(bytes.data(), part.data(), part.size());
    }
    offset += part.size();
    bytes = bytes.subspan(part.size());
  }
  return true;
}

bool Mkeys::read(uint32_t key, uint32_t pd, uint64_t address, std::span<std::byte> to,
                 bool privileged) {
  return copy(key, pd, privileged, address, to);
}

bool Mkeys::write(uint32_t key, uint32_t pd, uint64_t address, std::span<const std::byte> from) {
  return copy(key, pd, false, address, from);
}

Outcome<> Mkeys::create(const Call<hw::CreateMkeyIn, hw::CreateMkeyOut>& call) {
  const auto context = call.in.at(hw::CreateMkeyIn::memory_key_mkey_entry);
  const uint64_t given = call.in.get(hw::CreateMkeyIn::translations_octword_actual_size);
  const uint64_t declared = context.get(Mkc::translations_octword_size);
  RDMADEV_TRY(check_limit("translations_octword_actual_size", given, declared));
  if (mode_of(context) == MkeyAccessMode::klms) {
    const uint32_t log_limit = hca_.capability(hw::CmdHcaCap::log_max_klm_list_size);
    RDMADEV_TRY(check_limit("the size of a KLM list", declared, uint64_t{1} << log_limit));
  }
  if (call.in_tail.size() / sizeof(Octword) < given) {
    return refuse(CommandStatus::bad_input_length, "the command is too short for {} octwords",
                  given);
  }
  // A UMR always writes whole 64-byte blocks.
  const uint64_t capacity = align_up(declared, hw::umr_list_padding / hw::octword_size);
  if (capacity > octword_budget - octwords_promised_) {
    return refuse(CommandStatus::no_resources, "there is no room for {} more octwords", capacity);
  }

  reserve::Vector<Octword> list(given);
  std::ranges::copy(call.in_tail.first(given * sizeof(Octword)),
                    std::as_writable_bytes(std::span{list}).begin());
  RDMADEV_TRY(check_context(context, list));
  if (hca_.capability(hw::CmdHcaCap::mkc_order_write_after_write_ro_only) != 0 &&
      !context.get<bool>(Mkc::relaxed_ordering_write)) {
    return refuse(CommandStatus::bad_parameter, "this model's keys need relaxed_ordering_write");
  }
  auto domain = RDMADEV_TRY(hca_.pds().use(context.get(Mkc::pd)));

  Mkey* key = RDMADEV_TRY(table_.create());
  key->context = Record<Mkc>{context};
  key->domain = std::move(domain);
  key->capacity = static_cast<uint32_t>(capacity);
  key->translations = std::move(list);
  changed(*key);
  octwords_promised_ += capacity;
  call.out.set(hw::CreateMkeyOut::mkey_index, key->id());
  return {};
}

Outcome<> Mkeys::destroy(const Call<hw::DestroyMkeyIn>& call) {
  const Mkey* key = RDMADEV_TRY(table_.get(call.in.get(hw::DestroyMkeyIn::mkey_index)));
  octwords_promised_ -= key->capacity;
  ++generation_;
  return table_.destroy(key->id());
}

Outcome<> Mkeys::query(const Call<hw::QueryMkeyIn, hw::QueryMkeyOut>& call) {
  const Mkey* key = RDMADEV_TRY(table_.get(call.in.get(hw::QueryMkeyIn::mkey_index)));
  std::ranges::copy(key->context.view().bytes(),
                    call.out.at(hw::QueryMkeyOut::memory_key_mkey_entry).bytes().begin());
  return {};
}

Outcome<> Mkeys::query_special(const Call<hw::MboxIn, hw::QuerySpecialContextsOut>& call) {
  call.out.set(hw::QuerySpecialContextsOut::resd_lkey, hw::make_mkey(reserved_.id(), 0));
  return {};
}

}  // namespace rdmadev::mlx5::emu
