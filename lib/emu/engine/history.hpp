// A queue whose items keep their serial numbers, and which takes only the memory that it has
// needed.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lib/base/reserve.hpp"

namespace rdmadev::emu {

template <class T>
class History {
 public:
  uint64_t begin() const { return begin_; }
  uint64_t end() const { return end_; }
  uint64_t size() const { return end_ - begin_; }
  bool empty() const { return begin_ == end_; }

  T& operator[](uint64_t serial) const { return items_[serial & (capacity_ - 1)]; }
  T& front() const { return (*this)[begin_]; }

  // For the caller to fill. Invalidates references to the others.
  T& push() {
    if (size() == capacity_) [[unlikely]] {
      grow();
    }
    return (*this)[end_++];
  }

  void pop() { ++begin_; }

 private:
  [[gnu::noinline]] void grow() {
    const uint64_t capacity = std::max<uint64_t>(2, 2 * capacity_);
    reserve::Vector<T> items(capacity);
    for (uint64_t serial = begin_; serial != end_; ++serial) {
      items[serial & (capacity - 1)] = (*this)[serial];
    }
    items_ = std::move(items);
    capacity_ = capacity;
  }

  mutable reserve::Vector<T> items_;
  uint64_t capacity_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
};

}  // namespace rdmadev::emu
