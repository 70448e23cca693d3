// Compares buffers with what they should hold.
#include "test/conformance/buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>

#include "apps/common/pattern.hpp"
#include "lib/base/bits.hpp"
#include "test/conformance/target.hpp"

namespace conformance {

Mapping::Mapping(size_t size) : mapped_size_(size) {
  constexpr unsigned hugepage_shift = 21;
  int kind = MAP_NORESERVE;
  if (target.takes_only_hugepages()) {
    kind = MAP_HUGETLB | hugepage_shift << MAP_HUGE_SHIFT;
    mapped_size_ = rdmadev::align_up(size, size_t{1} << hugepage_shift);
  }
  void* start = mmap(nullptr, mapped_size_, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | kind, -1, 0);
  if (start == MAP_FAILED) {
    throw std::runtime_error("cannot map " + std::to_string(size) + " bytes");
  }
  bytes_ = {static_cast<std::byte*>(start), size};
}

Mapping::~Mapping() { munmap(bytes_.data(), mapped_size_); }

Buffer::Buffer(size_t size, size_t page_offset)
    : size_(size), start_(page + page_offset), mapping_(start_ + size + page) {
  refill();
}

void Buffer::refill() {
  static std::atomic<uint64_t> fills = 0;
  app::Pattern(0, 0, ++fills).fill(mapping_.bytes());
  expected_.assign(mapping_.bytes().begin(), mapping_.bytes().end());
}

void Buffer::store(size_t offset, Bytes bytes) {
  std::ranges::copy(bytes, at(offset));
  accept(offset, bytes.size());
}

void Buffer::accept(size_t offset, size_t length) {
  std::memcpy(&expected_[start_ + offset], at(offset), length);
}

testing::AssertionResult Buffer::received(size_t offset, Bytes bytes) {
  std::ranges::copy(bytes, &expected_[start_ + offset]);
  return compare(start_ + offset, bytes.size());
}

testing::AssertionResult Buffer::has_no_other_change() const {
  return compare(0, expected_.size());
}

testing::AssertionResult Buffer::compare(size_t from, size_t length) const {
  const Bytes found = mapping_.bytes().subspan(from, length);
  if (std::memcmp(found.data(), &expected_[from], length) == 0) {
    return testing::AssertionSuccess();
  }
  const std::byte* wrong =
      std::mismatch(found.data(), found.data() + length, &expected_[from]).first;
  return testing::AssertionFailure() << "byte " << wrong - at() << " of " << size_ << " is wrong";
}

}  // namespace conformance
