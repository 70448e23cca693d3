// Every access to a user's memory, and the checks that come first.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

#include "lib/base/endian.hpp"
#include "lib/emu/memory_fault.hpp"
#include "lib/emu/memory_keys.hpp"
#include "lib/emu/work.hpp"

namespace rdmadev::emu {

inline uint64_t total_length(std::span<const Segment> segments) {
  if (segments.size() <= 1) [[likely]] {
    return segments.empty() ? 0 : segments.front().length;
  }
  uint64_t total = 0;
  for (const Segment& segment : segments) {
    total += segment.length;
  }
  return total;
}

constexpr DmaDirection direction_of(Rights access) {
  return access == rights::local_read || access == rights::remote_read ? DmaDirection::read
                                                                       : DmaDirection::write;
}

// Each may throw a MemoryFault. The first is Protection::copy_in_order(), and the second an atomic
// compare-and-swap.
void copy_user_bytes(std::byte* to, const std::byte* from, size_t size);
bool exchange_user_word(uint64_t& word, uint64_t& expected, uint64_t next);

// Caches the last translated range for each kind of access, so that a stream of short messages
// skips the key's checks and page walk. Clear it whenever a key or a mapping may have changed:
// between steps, after a local request, and after an invalidation.
class KeyCache {
 public:
  struct Entry {
    uint32_t pd = 0;
    uint32_t key = 0;
    uint64_t address = 0;
    std::span<std::byte> memory;
  };

  Entry& operator[](Rights access) { return entries_[std::countr_zero(access)]; }
  void clear() {
    for (Entry& entry : entries_) {
      entry.memory = {};
    }
  }

 private:
  std::array<Entry, 4> entries_;  // all but atomics
};

// Memory as one QP may use it. An empty range needs no key.
struct Protection {
  MemoryKeys& keys;
  uint32_t pd;
  uint32_t qp;
  bool privileged;
  KeyCache* cache = nullptr;

  bool owns(const MemoryKey& key) const {
    return key.pd == pd && (key.qp == any_qp || key.qp == qp);
  }

  const MemoryKey* check(const Segment& range, Rights needed) const {
    const MemoryKey* key = keys.find(range.key);
    if (key == nullptr || (key->rights & needed) == 0) [[unlikely]] {
      return nullptr;
    }
    const bool local = needed == rights::local_read || needed == rights::local_write;
    if (!owns(*key) && (key->pd != any_pd || !privileged || !local)) [[unlikely]] {
      return nullptr;
    }
    const bool inside = range.address >= key->start && range.length <= key->length &&
                        range.address - key->start <= key->length - range.length;
    return inside ? key : nullptr;
  }

  bool allows(const Segment& range, Rights needed) const {
    return range.length == 0 || locate(range, needed) != nullptr || check(range, needed) != nullptr;
  }

  bool allows_all(std::span<const Segment> ranges, Rights needed) const {
    return std::ranges::all_of(ranges, [&](const Segment& range) { return allows(range, needed); });
  }

  bool read(const Segment& range, Rights needed, std::byte* to) const {
    const std::byte* const memory = view(range, needed);
    return memory != nullptr ? survives([&] { copy_user_bytes(to, memory, range.length); })
                             : read_in_parts(*this, range, needed, to);
  }

  bool write(const Segment& range, Rights needed, const std::byte* from) const {
    std::byte* const memory = view(range, needed);
    return memory != nullptr ? survives([&] { copy_user_bytes(memory, from, range.length); })
                             : write_in_parts(*this, range, needed, from);
  }

  // A pointer to the range, or null if it is empty, refused or not contiguous. Access it only
  // inside survives(), since the memory may fault.
  std::byte* view(const Segment& range, Rights needed) const {
    std::byte* const memory = locate(range, needed);
    if (memory != nullptr) {
      count_access(needed, range.length);
    }
    return memory;
  }

  void count_access(Rights access, size_t size) const {
    if (keys.payload_counts != nullptr) [[unlikely]] {
      keys.payload_counts->add(direction_of(access) == DmaDirection::read ? Transaction::dma_read
                                                                          : Transaction::dma_write,
                               size);
    }
  }

  // The same as view(), where no access follows.
  std::byte* locate(const Segment& range, Rights needed) const {
    if (cache != nullptr) {
      const KeyCache::Entry& entry = (*cache)[needed];
      const uint64_t offset = range.address - entry.address;
      if (entry.key == range.key && entry.pd == pd && offset < entry.memory.size() &&
          range.length - 1 < entry.memory.size() - offset) [[likely]] {
        return &entry.memory[offset];
      }
    }
    return look_up(*this, range, needed);
  }

  // The rest take an offset into a list, and fail if it ends too soon.
  std::byte* view(std::span<const Segment> list, uint64_t offset, size_t size,
                  Rights needed = rights::local_read) const {
    std::byte* memory = nullptr;
    each_range(list, offset, size, [&](const Segment& range, size_t) {
      memory = range.length == size ? view(range, needed) : nullptr;
      return false;
    });
    return memory;
  }

  bool gather(std::span<const Segment> list, uint64_t offset, std::span<std::byte> to) const {
    return each_range(list, offset, to.size(), [&](const Segment& range, size_t done) {
      return read(range, rights::local_read, to.data() + done);
    });
  }

  bool scatter(std::span<const Segment> list, uint64_t offset,
               std::span<const std::byte> from) const {
    // One refused segment must leave the others untouched.
    if (list.size() > 1 && !allows_scatter(list, offset, from.size())) {
      return false;
    }
    return each_range(list, offset, from.size(), [&](const Segment& range, size_t done) {
      return write(range, rights::local_write, from.data() + done);
    });
  }

  bool allows_scatter(std::span<const Segment> list, uint64_t offset, size_t size) const {
    return each_range(list, offset, size, [&](const Segment& range, size_t) {
      return allows(range, rights::local_write);
    });
  }

  // Applications poll a message's last byte or word, so that lands last, and whole.
  static void copy_in_order(std::byte* to, const std::byte* from, size_t size) {
    if (size < sizeof(uint64_t)) {
      for (size_t i = 0; i < size; ++i) {
        std::atomic_ref{to[i]}.store(from[i], std::memory_order_release);
      }
      return;
    }
    const size_t head = size - sizeof(uint64_t);
    if (head != 0) {
      // No part of a message lands before an earlier message.
      std::atomic_thread_fence(std::memory_order_release);
      std::memcpy(to, from, head);
    }
    std::atomic_thread_fence(std::memory_order_release);
#ifndef __x86_64__
    // The bytes of an unaligned store may land in any order, so the aligned end of it goes last.
    if (const size_t last = size_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(to + size));
        last < sizeof(uint64_t)) {
      std::memcpy(to + head, from + head, sizeof(uint64_t) - last);
      std::atomic_thread_fence(std::memory_order_release);
      const auto copy_last = [&]<class Word>(Word) {
        store(to + size - sizeof(Word), load<Word>(from + size - sizeof(Word)));
      };
      last == 4 ? copy_last(uint32_t{}) : last == 2 ? copy_last(uint16_t{}) : copy_last(uint8_t{});
      return;
    }
#endif
    store(to + head, load<uint64_t>(from + head));
  }

 private:
  // These take their arguments by value, so that the callers' can stay in registers.
  static std::byte* look_up(Protection self, Segment range, Rights needed);
  static bool read_in_parts(Protection self, Segment range, Rights needed, std::byte* to);
  static bool write_in_parts(Protection self, Segment range, Rights needed, const std::byte* from);
  template <class Copy>
  bool each_part(const Segment& range, Rights needed, const Copy& copy) const;

  template <class Visit>
  static bool each_range(std::span<const Segment> list, uint64_t offset, size_t size,
                         const Visit& visit) {
    if (!list.empty() && offset + size <= list.front().length) [[likely]] {
      return visit(
          Segment{list.front().address + offset, static_cast<uint32_t>(size), list.front().key}, 0);
    }
    size_t done = 0;
    for (auto segment = list.begin(); done < size && segment != list.end(); ++segment) {
      if (offset >= segment->length) {
        offset -= segment->length;
        continue;
      }
      const auto length = static_cast<uint32_t>(std::min(segment->length - offset, size - done));
      if (!visit(Segment{segment->address + offset, length, segment->key}, done)) {
        return false;
      }
      done += length;
      offset = 0;
    }
    return done == size;
  }
};

}  // namespace rdmadev::emu
