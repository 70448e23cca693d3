#include "lib/nvmf/memory.hpp"

#include <rte_common.h>
#include <rte_malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "lib/nvmf/failure.hpp"

namespace nvmf {
namespace {

std::atomic<bool> mappings_use_hugepages = false;

}  // namespace

void require_memory(uint64_t bytes, std::string_view users) {
  const auto installed = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  if (bytes > installed) {
    fail("{} need {} MiB in all, which does not fit this machine's {} MiB", users, bytes >> 20,
         installed >> 20);
  }
}

void Mapping::use_hugepages() { mappings_use_hugepages = true; }

Mapping::Mapping(size_t size) : is_from_eal_(mappings_use_hugepages) {
  if (is_from_eal_) {
    const size_t page = getpagesize();
    void* start = rte_zmalloc("nvmf", RTE_ALIGN_CEIL(size, page), page);
    if (start == nullptr) {
      fail("cannot allocate {} bytes of RAM: noiommu=1 needs more free hugepages", size);
    }
    bytes_ = {static_cast<std::byte*>(start), size};
    return;
  }
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    fail("cannot allocate {} bytes of RAM: {}", size, std::strerror(errno));
  }
  madvise(start, size, MADV_HUGEPAGE);
  bytes_ = {static_cast<std::byte*>(start), size};
}

Mapping::~Mapping() {
  if (is_from_eal_) {
    rte_free(bytes_.data());
  } else {
    munmap(bytes_.data(), bytes_.size());
  }
}

}  // namespace nvmf
