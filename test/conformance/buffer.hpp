// Memory that knows what it should hold, so that a stray byte anywhere fails a test.
#pragma once

#include <gtest/gtest.h>
#include <rdmadev.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

namespace conformance {

constexpr size_t page = 4096;  // the device's smallest
inline const size_t host_page = getpagesize();

using Bytes = std::span<const std::byte>;

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

struct Remote {
  uint64_t address;
  uint32_t key;
};

// Page-aligned, and untouched until used.
class Mapping {
 public:
  explicit Mapping(size_t size);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
  size_t mapped_size_;
};

// Starts with bytes unlike any other buffer's, and has a guard page on each side.
class Buffer {
 public:
  Buffer(size_t size, size_t page_offset);

  size_t size() const { return size_; }
  std::byte* at(size_t offset = 0) const { return &mapping_.bytes()[start_ + offset]; }
  uint64_t address(size_t offset = 0) const { return address_of(at(offset)); }
  Bytes view(size_t offset, size_t length) const { return {at(offset), length}; }
  Bytes view() const { return view(0, size_); }
  // It starts on a host page, and shares none with other memory.
  std::span<std::byte> with_guards() const { return mapping_.bytes(); }

  rdmadev_sge sge(size_t offset, size_t length) const {
    return {address(offset), static_cast<uint32_t>(length), rdmadev_mr_lkey(mr)};
  }
  rdmadev_sge sge() const { return sge(0, size_); }
  Remote remote(size_t offset = 0) const { return {address(offset), rdmadev_mr_rkey(mr)}; }

  // A change by the test itself.
  void store(size_t offset, Bytes bytes);
  void refill();
  // For a range whose contents the specification leaves open.
  void accept(size_t offset, size_t length);

  // Checks that the device has put these bytes there, and expects them from now on.
  testing::AssertionResult received(size_t offset, Bytes bytes);
  testing::AssertionResult has_no_other_change() const;

  rdmadev_mr* mr = nullptr;

 private:
  testing::AssertionResult compare(size_t from, size_t length) const;

  size_t size_;
  size_t start_;
  Mapping mapping_;
  std::vector<std::byte> expected_;
};

}  // namespace conformance
