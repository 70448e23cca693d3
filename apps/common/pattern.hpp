// The bytes of a verified message. They depend on the sender, the QP, the message and the offset,
// so that data which is stale, misplaced or somebody else's does not pass.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace app {

class Pattern {
 public:
  Pattern(uint64_t seed, uint32_t lane, uint64_t message);

  // The pattern as it goes on from a multiple of 8 bytes.
  Pattern from(size_t offset) const;

  void fill(std::span<std::byte> bytes) const;
  std::optional<size_t> first_mismatch(std::span<const std::byte> bytes) const;

 private:
  uint64_t first_word_;
};

}  // namespace app
