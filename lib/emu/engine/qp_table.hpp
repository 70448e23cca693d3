// QPs by number. A search reads one cache line, where std::unordered_map follows three pointers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "lib/base/reserve.hpp"

namespace rdmadev::emu {

class QueuePair;

class QpTable {
 public:
  QueuePair* find(uint32_t number) const { return slots_[place_of(number)].qp; }

  // The number must be new.
  void insert(uint32_t number, QueuePair* qp) {
    if (count_ >= slots_.size() / 2) {
      for (const Slot& slot : std::exchange(slots_, reserve::Vector<Slot>(2 * slots_.size()))) {
        put(slot);
      }
    }
    put({number, qp});
    ++count_;
  }

  void erase(uint32_t number) {
    size_t place = place_of(number);
    if (slots_[place].qp == nullptr) {
      return;
    }
    slots_[place] = {};
    --count_;
    // Linear probing: later entries that collided with this one must stay reachable past the hole.
    for (place = after(place); slots_[place].qp != nullptr; place = after(place)) {
      put(std::exchange(slots_[place], {}));
    }
  }

 private:
  struct Slot {
    uint32_t number = 0;
    QueuePair* qp = nullptr;
  };

  size_t after(size_t place) const { return (place + 1) & (slots_.size() - 1); }

  size_t place_of(uint32_t number) const {
    constexpr uint32_t golden_ratio = 0x9e3779b9;
    size_t place = uint64_t{number * golden_ratio} * slots_.size() >> 32;
    while (slots_[place].qp != nullptr && slots_[place].number != number) {
      place = after(place);
    }
    return place;
  }

  void put(const Slot& slot) {
    if (slot.qp != nullptr) {
      slots_[place_of(slot.number)] = slot;
    }
  }

  reserve::Vector<Slot> slots_ = reserve::Vector<Slot>(16);
  size_t count_ = 0;
};

}  // namespace rdmadev::emu
