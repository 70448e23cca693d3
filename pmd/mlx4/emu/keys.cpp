#include "pmd/mlx4/emu/keys.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using hw::Mpt;
using hw::MptStatus;

// In Mpt::en_inv.
constexpr uint32_t invalidated_by_peers = 1;

generic::Rights rights_of(ConstView<Mpt> entry) {
  using namespace generic::rights;
  return entry.get(Mpt::local_read) * local_read | entry.get(Mpt::local_write) * local_write |
         entry.get(Mpt::remote_read) * remote_read | entry.get(Mpt::remote_write) * remote_write |
         entry.get(Mpt::atomic) * remote_atomic;
}

}  // namespace

void Keys::open(const Profile& profile, CommandTable& commands) {
  profile_ = &profile;
  index_mask_ = profile.dmpt.count - 1;
  keys_.resize(profile.dmpt.reserved);
  Key& everything = *(keys_[hw::key_index(reserved_lkey)] = std::make_unique<Key>());
  everything.id = reserved_lkey;
  everything.valid = everything.physical = true;
  everything.length = UINT64_MAX;
  everything.pd = generic::any_pd;
  everything.rights = generic::rights::local_read | generic::rights::local_write;

  commands.add(Opcode::sw2hw_mpt, [this](Command& command) -> Result<> {
    return adopt(command.modifier, RDMADEV_TRY(command.input<Mpt>()));
  });
  commands.add(Opcode::query_mpt, [this](Command& command) -> Result<> {
    return command.output(RDMADEV_TRY(owned(command.modifier))->entry);
  });
  commands.add(Opcode::hw2sw_mpt, this, &Keys::give_back);
  commands.add(Opcode::sync_tpt, this, &Keys::synchronise);
}

void Keys::close() {
  keys_.clear();
  given_back_.clear();
  profile_ = nullptr;
}

std::span<std::byte> Keys::map(const generic::MemoryKey& key, uint64_t offset, uint64_t length,
                               DmaDirection direction) {
  const auto& cached = static_cast<const Key&>(key);
  offset += cached.origin;
  return cached.physical ? icm_.dma().span(Iova{offset}, length, direction)
                         : cached.pages.map(icm_, offset, length, direction);
}

Result<Keys::Key*> Keys::owned(uint32_t index) const {
  RDMADEV_TRY(profile_->dmpt.check_index(index));
  if (Key* key = at(hw::make_key(index, 0))) {
    return key;
  }
  return refuse(CommandStatus::bad_res_state, "the card does not own MPT {:#x}", index);
}

Result<> Keys::check(ConstView<Mpt> entry) const {
  const auto status = entry.get<MptStatus>(Mpt::status);
  const bool free = status == MptStatus::free;
  const char* fault = nullptr;
  if (name_of(status).empty()) {
    fault = "there is no such status";
  } else if (entry.get(Mpt::pd) < reserved_pds) {
    fault = "its PD is reserved";
  } else if (!entry.get<bool>(Mpt::region)) {
    if (!profile_->windows) {
      fault = "INIT_HCA did not enable windows";
    } else if (entry.get<bool>(Mpt::bound_qp) != free || (entry.get(Mpt::en_inv) != 0) != free) {
      fault = "a type 2 window starts free, with bound_qp and en_inv, and a type 1 with none";
    } else if (rights_of(entry) != 0 || entry.get(Mpt::length) != 0) {
      fault = "a window starts with no rights and no length";
    }
  } else if (entry.get<bool>(Mpt::fast_reg) || free) {
    if (!free || !entry.get<bool>(Mpt::fast_reg) || entry.get(Mpt::en_inv) == 0) {
      fault = "a region for fast registration starts free, with fast_reg and en_inv";
    } else if (entry.get<bool>(Mpt::physical) || entry.get(Mpt::mtt_sz) == 0) {
      fault = "a region for fast registration needs MTT entries, counted in mtt_sz";
    }
  } else if (entry.get(Mpt::length) - 1 > UINT64_MAX - entry.get(Mpt::start) &&
             entry.get(Mpt::length) != 0) {
    fault = "it wraps around the end of the address space";
  }
  if (fault != nullptr) {
    return refuse(CommandStatus::bad_param, "the MPT entry is wrong: {}", fault);
  }
  return {};
}

Result<> Keys::adopt(uint32_t index, const Record<Mpt>& entry) {
  RDMADEV_TRY(profile_->dmpt.check_index(index));
  const auto request = entry.view();
  if ((request.get(Mpt::key) & index_mask_) != index) {
    return refuse(CommandStatus::bad_param, "the stored key {:#x} does not end in index {:#x}",
                  request.get(Mpt::key), index);
  }
  if (at(hw::make_key(index, 0)) != nullptr) {
    return refuse(CommandStatus::bad_res_state, "the card owns MPT {:#x} already", index);
  }
  RDMADEV_TRY(check(request));
  auto key = std::make_unique<Key>();
  RDMADEV_TRY(profile_->dmpt.hold(icm_, key->lease, index));
  const bool free = request.get<MptStatus>(Mpt::status) == MptStatus::free;
  if (request.get<bool>(Mpt::region) && !request.get<bool>(Mpt::physical)) {
    const uint32_t shift = free ? hw::icm_page_shift : request.get(Mpt::entity_size);
    RDMADEV_TRY(check_limit("entity_size", shift, max_page_shift));
    const uint64_t start = request.get(Mpt::start);
    const uint64_t last = start + std::max<uint64_t>(request.get(Mpt::length), 1) - 1;
    const uint64_t pages = free ? request.get(Mpt::mtt_sz) : (last >> shift) - (start >> shift) + 1;
    RDMADEV_TRY(
        PageList::hold(*profile_, icm_, key->lease, request.get(Mpt::mtt_addr), pages, shift));
  }
  key->index = index;
  key->entry = entry;
  key->entry.view()
      .set(Mpt::status, free ? MptStatus::free : MptStatus::hardware)
      .set(Mpt::win_cnt, 0)
      .set(Mpt::lkey, 0);
  commit(*key);
  keys_.resize(std::max<size_t>(keys_.size(), index + 1));
  given_back_.resize(keys_.size());
  given_back_[index] = false;
  keys_[index] = std::move(key);
  return {};
}

// A window has its region's page size, and its own place in the region's MTT entries. If the region
// is physical, mtt_addr holds the window's IOVA.
void Keys::commit(Key& key) {
  const ConstView<Mpt> entry = key.entry.view();
  key.id = hw::from_stored_key(entry.get(Mpt::key));
  key.valid = entry.get<MptStatus>(Mpt::status) == MptStatus::hardware;
  if (key.valid) {
    key.start = entry.get(Mpt::start);
    key.length = entry.get(Mpt::length);
    key.pd = entry.get(Mpt::pd);
    key.qp = entry.get<bool>(Mpt::bound_qp) ? entry.get(Mpt::qpn) : generic::any_qp;
    key.rights = rights_of(entry);
    key.remote_invalidate =
        (entry.get(Mpt::en_inv) & invalidated_by_peers) != 0 && entry.get(Mpt::win_cnt) == 0;
    key.physical = entry.get<bool>(Mpt::physical);
    key.pages = {profile_->mtt.base + entry.get(Mpt::mtt_addr), entry.get(Mpt::entity_size)};
    if (entry.get<bool>(Mpt::region)) {
      key.origin = key.physical ? key.start : key.start % (uint64_t{1} << key.pages.page_shift);
    } else {
      key.origin = key.physical ? entry.get(Mpt::mtt_addr) : entry.get(Mpt::first_byte_offset);
    }
  }
  if (const auto home = icm_.page_from(profile_->dmpt.address(key.index)); !home.empty()) {
    std::memcpy(home.data(), entry.bytes().data(), Mpt::size_bytes);
  }
}

Result<> Keys::give_back(Command& command) {
  Key& key = *RDMADEV_TRY(owned(command.modifier));
  if (const uint32_t windows = key.entry.view().get(Mpt::win_cnt); windows != 0) {
    return refuse(CommandStatus::reg_bound, "{} windows are bound to the region", windows);
  }
  if (command.op_modifier == 0) {
    RDMADEV_TRY(command.output(key.entry));
  }
  unbind(key);
  key.entry.view().set(Mpt::status, MptStatus::software);
  commit(key);
  given_back_[key.index] = true;
  keys_[command.modifier].reset();
  return {};
}

Result<> Keys::synchronise(const Command& /*command*/) {
  for (uint32_t index = 0; index < given_back_.size(); ++index) {
    const auto home =
        given_back_[index] ? icm_.page_from(profile_->dmpt.address(index)) : std::span<std::byte>{};
    if (home.empty()) {
      given_back_[index] = false;
      continue;
    }
    // ICM that was unmapped meanwhile and mapped anew holds no entry of this index.
    const Record<Mpt> entry{ConstView<Mpt>{home.data()}};
    if (entry.view().get<MptStatus>(Mpt::status) == MptStatus::hardware &&
        (entry.view().get(Mpt::key) & index_mask_) == index) {
      RDMADEV_TRY(adopt(index, entry));
    }
  }
  return {};
}

}  // namespace rdmadev::mlx4::emu
