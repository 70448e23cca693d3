// test_released.py builds this against headers in which every sized structure has gained a field,
// `added`, and with AddressSanitizer, which notices any access past the released size.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "lib/rdmadev/sized.hpp"

namespace {

template <class T>
void check(uint32_t released_size) {
  std::vector<char> bytes(released_size, 1);
  T& old = *reinterpret_cast<T*>(bytes.data());
  old.size = released_size;

  const T read = rdmadev::read_sized(old).value();
  const bool is_read =
      read.added == 0 && std::equal(bytes.begin() + sizeof old.size, bytes.end(),
                                    reinterpret_cast<const char*>(&read) + sizeof old.size);

  T given;
  std::memset(&given, 2, sizeof given);
  const bool is_written =
      rdmadev::write_sized(old, given) && old.size == released_size &&
      std::ranges::count(bytes.begin() + sizeof old.size, bytes.end(), 2) == std::ssize(bytes) - 4;

  old.size = released_size - 1;
  const bool less_is_refused = !rdmadev::read_sized(old) && !rdmadev::write_sized(old, given);
  std::puts(is_read && is_written && less_is_refused ? "ok" : __PRETTY_FUNCTION__);
}

}  // namespace

int main() {
#include "released_sizes.inc"
}
