#include "lib/emu/engine/protection.hpp"

namespace rdmadev::emu {

[[RDMADEV_MAY_FAULT]] void copy_user_bytes(std::byte* to, const std::byte* from, size_t size) {
  Protection::copy_in_order(to, from, size);
}

[[RDMADEV_MAY_FAULT]] bool exchange_user_word(uint64_t& word, uint64_t& expected, uint64_t next) {
  return std::atomic_ref{word}.compare_exchange_strong(expected, next);
}

[[gnu::noinline]] std::byte* Protection::look_up(Protection self, Segment range, Rights needed) {
  // How much beyond a short range is translated and cached, for the messages that follow.
  constexpr uint64_t reach = 16 << 10;
  const MemoryKey* const key = range.length == 0 ? nullptr : self.check(range, needed);
  if (key == nullptr) [[unlikely]] {
    return nullptr;
  }
  const uint64_t offset = range.address - key->start;
  const uint64_t length = std::max<uint64_t>(range.length, std::min(reach, key->length - offset));
  const std::span<std::byte> memory = self.keys.map(*key, offset, length, direction_of(needed));
  // An entry serves every QP of its PD.
  if (self.cache != nullptr && key->pd == self.pd && key->qp == any_qp) {
    (*self.cache)[needed] = {self.pd, range.key, range.address, memory};
  }
  return memory.size() >= range.length ? memory.data() : nullptr;
}

template <class Copy>
bool Protection::each_part(const Segment& range, Rights needed, const Copy& copy) const {
  if (range.length == 0) {
    return true;
  }
  const MemoryKey* key = check(range, needed);
  if (key == nullptr) [[unlikely]] {
    return false;
  }
  uint64_t offset = range.address - key->start;
  for (const uint64_t end = offset + range.length; offset < end;) {
    const auto part = keys.map(*key, offset, end - offset, direction_of(needed));
    if (part.empty() || !survives([&] { copy(part); })) [[unlikely]] {
      return false;
    }
    count_access(needed, part.size());
    offset += part.size();
  }
  return true;
}

[[gnu::noinline]] bool Protection::read_in_parts(Protection self, Segment range, Rights needed,
                                                 std::byte* to) {
  return self.each_part(range, needed, [&](std::span<std::byte> part) {
    copy_user_bytes(to, part.data(), part.size());
    to += part.size();
  });
}

[[gnu::noinline]] bool Protection::write_in_parts(Protection self, Segment range, Rights needed,
                                                  const std::byte* from) {
  return self.each_part(range, needed, [&](std::span<std::byte> part) {
    copy_user_bytes(part.data(), from, part.size());
    from += part.size();
  });
}

}  // namespace rdmadev::emu
