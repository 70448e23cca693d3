// A pattern is an arithmetic sequence of 64-bit words, so that it is written at memory speed.
#include "apps/common/pattern.hpp"

#include <cstring>

namespace app {
namespace {

constexpr uint64_t increment = 0x9e3779b97f4a7c15;

using Block [[gnu::vector_size(16)]] = uint64_t;

uint64_t mix(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

std::byte byte_at(uint64_t first_word, size_t offset) {
  const uint64_t word = first_word + offset / 8 * increment;
  return static_cast<std::byte>(word >> (offset % 8 * 8));
}

}  // namespace

Pattern::Pattern(uint64_t seed, uint32_t lane, uint64_t message)
    : first_word_(mix(seed + (uint64_t{lane} << 48) + message)) {}

Pattern Pattern::from(size_t offset) const {
  Pattern rest = *this;
  rest.first_word_ += offset / 8 * increment;
  return rest;
}

void Pattern::fill(std::span<std::byte> bytes) const {
  Block block = {first_word_, first_word_ + increment};
  size_t offset = 0;
  for (; offset + sizeof block <= bytes.size(); offset += sizeof block, block += 2 * increment) {
    std::memcpy(&bytes[offset], &block, sizeof block);
  }
  for (; offset < bytes.size(); ++offset) {
    bytes[offset] = byte_at(first_word_, offset);
  }
}

std::optional<size_t> Pattern::first_mismatch(std::span<const std::byte> bytes) const {
  Block expected = {first_word_, first_word_ + increment};
  Block differences = {};
  size_t offset = 0;
  for (; offset + sizeof(Block) <= bytes.size(); offset += sizeof(Block)) {
    Block found;
    std::memcpy(&found, &bytes[offset], sizeof found);
    differences |= found ^ expected;
    expected += 2 * increment;
  }
  if ((differences[0] | differences[1]) != 0) {
    offset = 0;
  }
  for (; offset < bytes.size(); ++offset) {
    if (bytes[offset] != byte_at(first_word_, offset)) {
      return offset;
    }
  }
  return std::nullopt;
}

}  // namespace app
