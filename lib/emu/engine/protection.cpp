#include "lib/emu/engine/protection.hpp"

namespace rdmadev::emu {

[[RDMADEV_MAY_FAULT]] void copy_user_bytes(std::byte* to, const std::byte* from, size_t size) {
  Protection::copy_in_order(to, from, size);
}

[[RDMADEV_MAY_FAULT]] bool exchange_user_word(uint64_t& word, uint64_t& expected, uint64_t next) {
  return std::atomic_ref{word}.compare_exchange_strong(expected, next);
}

}  // namespace rdmadev::emu
