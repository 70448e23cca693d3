// Finds an object by the 24-bit number that a device gave it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "lib/base/reserve.hpp"

namespace rdmadev {

// One thread at a time changes it, while any may read it without a lock.
template <class T>
class NumberTable {
 public:
  NumberTable() { std::ranges::fill(leaves_, &nothing); }

  T* find(uint32_t number) const {
    const std::atomic<Leaf*>& branch = leaves_[number / width % width];
    const Leaf* leaf = branch.load(std::memory_order_acquire);
    T* const object = leaf->objects[number % width].load(std::memory_order_acquire);
    if (branch.load(std::memory_order_relaxed) != leaf) [[unlikely]] {
      return nullptr;
    }
    return object;
  }

  // Numbers may be spread over all 24 bits, so an empty leaf is reused for another range. It is not
  // freed, since a reader may still be in it.
  void set(uint32_t number, T* object) {
    std::atomic<Leaf*>& branch = leaves_[number / width % width];
    if (branch == &nothing) {
      if (empty_.empty()) {
        empty_.push_back(&owned_.emplace_back());
      }
      branch = empty_.back();
      empty_.pop_back();
    }
    Leaf& leaf = *branch;
    const T* const replaced = leaf.objects[number % width].exchange(object);
    leaf.count += int{object != nullptr} - int{replaced != nullptr};
    if (leaf.count == 0) {
      empty_.push_back(branch.exchange(&nothing));
    }
  }

  // The firmware may have given the number to a new object since it destroyed this one.
  void forget(uint32_t number, const T* object) {
    if (find(number) == object) {
      set(number, nullptr);
    }
  }

 private:
  static constexpr uint32_t width = 4096;
  struct Leaf {
    std::array<std::atomic<T*>, width> objects;
    int count;
  };

  static inline Leaf nothing;

  std::array<std::atomic<Leaf*>, width> leaves_;
  reserve::List<Leaf> owned_;
  reserve::Vector<Leaf*> empty_;
};

}  // namespace rdmadev
