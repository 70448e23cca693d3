// Zeroed, registered memory for messages.
#pragma once

#include <optional>
#include <rdmadev.hpp>

#include "apps/common/device.hpp"
#include "apps/common/memory.hpp"

namespace traffic {

// An empty one has no address and no keys.
class Buffer {
 public:
  void allocate(const app::Device& device, size_t bytes, uint32_t access) {
    start = memory_.emplace(bytes).bytes().data();
    mr_ = rdmadev::reg_mr(device.pd(), start, bytes, access | RDMADEV_ACCESS_LOCAL_WRITE);
    lkey = rdmadev_mr_lkey(mr());
    rkey = rdmadev_mr_rkey(mr());
  }

  rdmadev_mr* mr() const { return mr_.get(); }

  std::byte* start = nullptr;
  uint32_t lkey = 0;
  uint32_t rkey = 0;

 private:
  std::optional<app::Memory> memory_;
  rdmadev::Mr mr_;
};

}  // namespace traffic
