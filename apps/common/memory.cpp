#include "apps/common/memory.hpp"

#include <rte_common.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "apps/common/failure.hpp"

namespace app {
namespace {

constexpr unsigned hugepage_shift = 21;

std::atomic<bool> uses_hugepages = false;

}  // namespace

void require_memory(uint64_t bytes, std::string_view purpose) {
  std::ifstream figures("/proc/meminfo");
  for (std::string word; figures >> word;) {
    if (uint64_t kib = 0; word == "MemAvailable:" && figures >> kib && bytes >> 10 > kib) {
      fail("{} would take {} MiB of memory, and {} MiB are available", purpose, bytes >> 20,
           kib >> 10);
    }
  }
}

void Memory::use_hugepages() { uses_hugepages = true; }

// Each is filled at once, so what is available already allows for all earlier ones.
Memory::Memory(size_t size) : mapped_size_(size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS;
  if (uses_hugepages) {
    flags |= MAP_HUGETLB | hugepage_shift << MAP_HUGE_SHIFT;
    mapped_size_ = RTE_ALIGN_CEIL(size, size_t{1} << hugepage_shift);
  } else {
    require_memory(size, "the next buffer");
  }
  void* start = mmap(nullptr, mapped_size_, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) {
    fail("cannot allocate {} bytes for messages: {}", size,
         uses_hugepages ? "noiommu=1 needs more free hugepages of 2 MiB" : std::strerror(errno));
  }
  bytes_ = {static_cast<std::byte*>(start), size};
  madvise(start, size, MADV_HUGEPAGE);
  std::memset(start, 0, size);  // takes the page faults before any clock starts
}

Memory::~Memory() { munmap(bytes_.data(), mapped_size_); }

}  // namespace app
