#include "lib/nvmf/buffer.hpp"

#include <fmt/core.h>
#include <rte_malloc.h>

#include "lib/nvmf/protocol.hpp"

namespace nvmf {

// Delegating makes the destructor run if a later step throws.
Buffer::Buffer(rdmadev_pd* pd, size_t size) : Buffer() {
  bytes_ = {static_cast<std::byte*>(rte_zmalloc("nvmf", size, page_size)), size};
  if (bytes_.data() == nullptr) {
    throw EalMemoryError(fmt::format(
        "the EAL has no {} MiB left for buffers: give it more hugepages, or a larger -m",
        (size >> 20) + 1));
  }
  region_ = rdmadev::reg_mr(pd, bytes_.data(), size, RDMADEV_ACCESS_LOCAL_WRITE);
  key_ = rdmadev_mr_lkey(region_.get());
}

Buffer::~Buffer() {
  // Memory that the device may still write is leaked.
  if (!region_ || rdmadev_dereg_mr(region_.release()) == 0) {
    rte_free(bytes_.data());
  }
}

}  // namespace nvmf
