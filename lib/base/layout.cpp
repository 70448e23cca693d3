#include "lib/base/layout.hpp"

#include <algorithm>

namespace rdmadev::detail {

void print_number(std::string& text, std::string_view prefix, std::string_view name,
                  uint64_t value) {
  if (value != 0) {
    text += fmt::format(" {}{}={:#x}", prefix, name, value);
  }
}

void print_bytes(std::string& text, std::string_view prefix, std::string_view name,
                 std::span<const std::byte> bytes) {
  if (std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{}; })) {
    return;
  }
  text += fmt::format(" {}{}=", prefix, name);
  for (const std::byte byte : bytes) {
    text += fmt::format("{:02x}", std::to_integer<unsigned>(byte));
  }
}

}  // namespace rdmadev::detail
