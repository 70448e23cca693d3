// Registered memory from the EAL's heap, which the peer cannot reach.
#pragma once

#include <rdmadev.hpp>
#include <span>
#include <stdexcept>

namespace nvmf {

struct EalMemoryError : std::runtime_error {
  using runtime_error::runtime_error;
};

class Buffer {
 public:
  // Zeroed, and aligned to a page.
  Buffer(rdmadev_pd* pd, size_t size);
  Buffer(const Buffer&) = delete;
  ~Buffer();

  std::span<std::byte> bytes() const { return bytes_; }
  rdmadev_mr* region() const { return region_.get(); }
  uint32_t key() const { return key_; }

  rdmadev_sge element(const void* start, size_t length) const {
    return {reinterpret_cast<uintptr_t>(start), static_cast<uint32_t>(length), key_};
  }

 private:
  Buffer() = default;

  std::span<std::byte> bytes_;
  rdmadev::Mr region_;
  uint32_t key_ = 0;
};

}  // namespace nvmf
