// Finds an object by the 24-bit number that a device gave it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace rdmadev {

// One thread at a time changes it, while any may read it without a lock.
template <class T>
class NumberTable {
 public:
  T* find(uint32_t number) const {
    const Leaf* leaf = leaves_[number / width % width].load(std::memory_order_acquire);
    return leaf == nullptr ? nullptr : (*leaf)[number % width].load(std::memory_order_acquire);
  }

  void set(uint32_t number, T* object) {
    std::atomic<Leaf*>& leaf = leaves_[number / width % width];
    if (leaf == nullptr) {
      leaf = owned_.emplace_back(std::make_unique<Leaf>()).get();
    }
    (*leaf)[number % width] = object;
  }

 private:
  static constexpr uint32_t width = 4096;
  using Leaf = std::array<std::atomic<T*>, width>;

  std::array<std::atomic<Leaf*>, width> leaves_{};
  std::vector<std::unique_ptr<Leaf>> owned_;
};

}  // namespace rdmadev
