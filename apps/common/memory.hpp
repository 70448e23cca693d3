// Memory for messages.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace app {

// Fails unless the machine has that much to spare. Linux would grant it, and then kill the program.
void require_memory(uint64_t bytes, std::string_view purpose);

// Zeroed pages.
class Memory {
 public:
  explicit Memory(size_t size);
  Memory(const Memory&) = delete;
  ~Memory();

  // From now on each takes whole reserved hugepages, which a card behind no IOMMU needs.
  static void use_hugepages();

  std::span<std::byte> bytes() const { return bytes_; }
  uint64_t address() const { return reinterpret_cast<uintptr_t>(bytes_.data()); }

 private:
  std::span<std::byte> bytes_;
  size_t mapped_size_;
};

}  // namespace app
