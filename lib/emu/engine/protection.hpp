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
  uint64_t total = 0;
  for (const Segment& segment : segments) {
    total += segment.length;
  }
  return total;
}

// Each may throw a MemoryFault. The first is Protection::copy_in_order(), and the second an atomic
// compare-and-swap.
void copy_user_bytes(std::byte* to, const std::byte* from, size_t size);
bool exchange_user_word(uint64_t& word, uint64_t& expected, uint64_t next);

// Memory as one QP may use it. An empty range needs no key.
struct Protection {
  MemoryKeys& keys;
  uint32_t pd;
  uint32_t qp;
  bool privileged;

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
    return range.length == 0 || check(range, needed) != nullptr;
  }

  bool allows_all(std::span<const Segment> ranges, Rights needed) const {
    return std::ranges::all_of(ranges, [&](const Segment& range) { return allows(range, needed); });
  }

  bool read(const Segment& range, Rights needed, std::byte* to) const {
    return each_part(range, needed, DmaDirection::read, [&](std::span<std::byte> part) {
      copy_user_bytes(to, part.data(), part.size());
      to += part.size();
    });
  }

  bool write(const Segment& range, Rights needed, const std::byte* from) const {
    return each_part(range, needed, DmaDirection::write, [&](std::span<std::byte> part) {
      copy_user_bytes(part.data(), from, part.size());
      from += part.size();
    });
  }

  // A range that is not empty, in place. Null if it is refused, or is not in one piece. What these
  // functions give is accessed only through survives().
  std::byte* view(const Segment& range, Rights needed) const {
    const MemoryKey* key = check(range, needed);
    if (key == nullptr) [[unlikely]] {
      return nullptr;
    }
    const bool writes = needed == rights::local_write || needed == rights::remote_write;
    const auto part = keys.map(*key, range.address - key->start, range.length,
                               writes ? DmaDirection::write : DmaDirection::read);
    return part.size() == range.length ? part.data() : nullptr;
  }

  // From the start of a range on, as far as the key reaches in one piece. Empty if it is refused.
  std::span<std::byte> writable_from(const Segment& range, Rights needed) const {
    const MemoryKey* key = check(range, needed);
    if (key == nullptr) [[unlikely]] {
      return {};
    }
    const uint64_t offset = range.address - key->start;
    return keys.map(*key, offset, std::min<uint64_t>(key->length - offset, max_message_size),
                    DmaDirection::write);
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
      std::memcpy(to, from, head);
    }
    std::atomic_thread_fence(std::memory_order_release);
    store(to + head, load<uint64_t>(from + head));
  }

 private:
  template <class Copy>
  bool each_part(const Segment& range, Rights needed, DmaDirection direction,
                 const Copy& copy) const {
    if (range.length == 0) {
      return true;
    }
    const MemoryKey* key = check(range, needed);
    if (key == nullptr) [[unlikely]] {
      return false;
    }
    uint64_t offset = range.address - key->start;
    for (const uint64_t end = offset + range.length; offset < end;) {
      const auto part = keys.map(*key, offset, end - offset, direction);
      if (part.empty() || !survives([&] { copy(part); })) [[unlikely]] {
        return false;
      }
      offset += part.size();
    }
    return true;
  }

  template <class Visit>
  static bool each_range(std::span<const Segment> list, uint64_t offset, size_t size,
                         const Visit& visit) {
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
