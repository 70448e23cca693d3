// The numbered objects of one kind, with their users and the firmware memory that they take.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "lib/base/reserve.hpp"
#include "pmd/mlx5/emu/firmware_pages.hpp"
#include "pmd/mlx5/emu/refusal.hpp"

namespace rdmadev::mlx5::emu {

// What a table holds derives from this.
class Object {
 public:
  explicit Object(uint32_t number) : number_(number) {}
  Object(const Object&) = delete;

  uint32_t number() const { return number_; }
  uint32_t users() const { return users_; }

 private:
  template <class>
  friend class Use;

  uint32_t number_;
  uint32_t users_ = 0;
};

// A pointer that keeps its object from being destroyed. Declare a table after those that its
// objects use, so that it goes first.
template <class T>
class Use {
 public:
  Use() = default;
  explicit Use(T* object) : object_(object) {
    if (object_ != nullptr) {
      ++object_->users_;
    }
  }
  Use(const Use& other) : Use(other.object_) {}
  Use(Use&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Use& operator=(Use other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Use() {
    if (object_ != nullptr) {
      --object_->users_;
    }
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

template <class T>
class ObjectTable {
 public:
  // Numbers run from `first` to below `limit`.
  ObjectTable(FirmwarePages& pages, std::string_view kind, uint32_t first, uint32_t limit)
      : pages_(pages), kind_(kind), first_(first), limit_(limit) {}
  ObjectTable(const ObjectTable&) = delete;
  ~ObjectTable() { pages_.release_contexts(size_); }

  // Makes T(number, args...).
  template <class... Args>
  Outcome<T*> create(Args&&... args) {
    if (free_.empty() && first_ + objects_.size() >= limit_) {
      return refuse(hw::CommandStatus::limit_exceeded, "there is no {} number left", kind_);
    }
    if (free_.empty()) {
      objects_.emplace_back();
      free_.push_back(objects_.size() - 1);
    }
    RDMADEV_TRY(pages_.claim_context());
    const uint32_t index = free_.back();
    try {
      objects_[index] = std::make_unique<T>(first_ + index, std::forward<Args>(args)...);
    } catch (const std::bad_alloc&) {
      pages_.release_contexts(1);
      throw;
    }
    free_.pop_back();
    ++size_;
    return objects_[index].get();
  }

  T* find(uint32_t number) const {
    const uint32_t index = number - first_;
    return index < objects_.size() ? objects_[index].get() : nullptr;
  }

  Outcome<T*> get(uint32_t number) const {
    if (T* object = find(number)) {
      return object;
    }
    return refuse(hw::CommandStatus::bad_resource, "{} {:#x} does not exist", kind_, number);
  }

  Outcome<Use<T>> use(uint32_t number) const { return Use<T>{RDMADEV_TRY(get(number))}; }

  Outcome<> destroy(uint32_t number) {
    if (const T* object = RDMADEV_TRY(get(number)); object->users() != 0) {
      return refuse(hw::CommandStatus::bad_resource_state, "{} {:#x} still has {} users", kind_,
                    number, object->users());
    }
    objects_[number - first_].reset();
    free_.push_back(number - first_);
    --size_;
    pages_.release_contexts(1);
    return {};
  }

  size_t size() const { return size_; }

  template <class Function>
  void for_each(const Function& function) const {
    for (const auto& object : objects_) {
      if (object) {
        function(*object);
      }
    }
  }

 private:
  FirmwarePages& pages_;
  std::string_view kind_;
  uint32_t first_;
  uint32_t limit_;
  size_t size_ = 0;
  std::vector<std::unique_ptr<T>> objects_;
  reserve::Deque<uint32_t> free_;
};

// For an object that is only a number.
template <class T, class Out>
void add_alloc_command(CommandTable& commands, hw::Opcode opcode, ObjectTable<T>& table,
                       Field<Out> number) {
  commands.add<hw::MboxIn, Out>(opcode, [&table, number](const Call<hw::MboxIn, Out>& call) {
    return table.create().map([&](T* object) { call.out.set(number, object->number()); });
  });
}

template <class Table, class In>
void add_destroy_command(CommandTable& commands, hw::Opcode opcode, Table& table,
                         Field<In> number) {
  commands.add<In>(opcode, [&table, number](const Call<In>& call) {
    return table.destroy(call.in.get(number));
  });
}

}  // namespace rdmadev::mlx5::emu
