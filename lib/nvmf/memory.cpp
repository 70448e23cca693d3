#include "lib/nvmf/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "lib/nvmf/failure.hpp"

namespace nvmf {

void require_memory(uint64_t bytes, std::string_view users) {
  const auto installed = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  if (bytes > installed) {
    fail("{} need {} MiB in all, which does not fit this machine's {} MiB", users, bytes >> 20,
         installed >> 20);
  }
}

Mapping::Mapping(size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    fail("cannot allocate {} bytes of RAM: {}", size, std::strerror(errno));
  }
  madvise(start, size, MADV_HUGEPAGE);
  bytes_ = {static_cast<std::byte*>(start), size};
}

Mapping::~Mapping() { munmap(bytes_.data(), bytes_.size()); }

}  // namespace nvmf
