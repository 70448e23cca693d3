// The QPs, SRQs, CQs or EQs that the card owns, by the numbers that the driver chose.
#pragma once

#include "pmd/mlx4/emu/capabilities.hpp"

namespace rdmadev::mlx4::emu {

// An object is in use for as long as another holds a pointer from get().
template <class T>
class ObjectTable {
 public:
  ObjectTable(Icm& icm, const Profile& profile, const IcmTable& table, hw::CmptType type)
      : icm_(icm), table_(table), cmpt_(profile.cmpt), type_(type) {}

  T* find(uint32_t index) const {
    return index < objects_.size() ? objects_[index].get() : nullptr;
  }

  Result<std::shared_ptr<T>> get(uint32_t index) const {
    RDMADEV_TRY(table_.check_index(index));
    if (find(index) == nullptr) {
      return refuse(CommandStatus::bad_res_state, "the card does not own {} {:#x}", table_.name,
                    index);
    }
    return objects_[index];
  }

  // The place for a new object's context. The lease holds whatever more it needs.
  template <class Layout>
  Result<IcmContext<Layout>> reserve(uint32_t index, Icm::Lease lease = {}) const {
    RDMADEV_TRY(table_.check_index(index));
    if (find(index) != nullptr) {
      return refuse(CommandStatus::bad_res_state, "the card owns {} {:#x} already", table_.name,
                    index);
    }
    RDMADEV_TRY(table_.hold(icm_, lease, index));
    RDMADEV_TRY(cmpt_.hold(icm_, lease, hw::cmpt_index(type_, index)));
    return IcmContext<Layout>{icm_, table_.address(index), std::move(lease)};
  }

  void insert(uint32_t index, std::shared_ptr<T> object) {
    objects_.resize(std::max<size_t>(objects_.size(), index + 1));
    objects_[index] = std::move(object);
  }

  void erase(uint32_t index) { objects_[index].reset(); }

  Result<> query(Command& command) const {
    const auto object = RDMADEV_TRY(get(command.modifier));
    return command.output(RDMADEV_TRY(object->query()));
  }

  // HW2SW: the context goes to the mailbox, unless the op-modifier says that there is none.
  Result<> give_back(Command& command) {
    RDMADEV_TRY(get(command.modifier));
    if (objects_[command.modifier].use_count() > 1) {
      return refuse(CommandStatus::bad_res_state, "{} {:#x} is in use", table_.name,
                    command.modifier);
    }
    if (command.op_modifier == 0) {
      RDMADEV_TRY(query(command));
    }
    objects_[command.modifier].reset();
    return {};
  }

 private:
  Icm& icm_;
  const IcmTable& table_;
  const IcmTable& cmpt_;
  hw::CmptType type_;
  std::vector<std::shared_ptr<T>> objects_;
};

}  // namespace rdmadev::mlx4::emu
