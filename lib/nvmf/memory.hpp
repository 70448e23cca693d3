// Memory that grows with the configuration. As a rule it is ordinary, and outside the EAL's heap.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace nvmf {

// Throws if the machine has less memory than this. `users` says what needs it, in the plural.
void require_memory(uint64_t bytes, std::string_view users);

// Zeroed, and aligned to a page.
class Mapping {
 public:
  explicit Mapping(size_t size);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  // For a card behind no IOMMU: from now on each comes from the EAL's hugepages.
  static void use_hugepages();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
  bool is_from_eal_;
};

}  // namespace nvmf
