#include "lib/nvmf/buffer_pools.hpp"

#include <numeric>

namespace nvmf {

size_t BufferPools::Sizes::pooled_bytes() const {
  return std::inner_product(pooled.begin(), pooled.end(), buffer_sizes.begin(), size_t{0});
}

size_t BufferPools::Sizes::reserved_bytes() const {
  return std::accumulate(reserved.begin(), reserved.end(), size_t{0});
}

size_t BufferPools::Sizes::buffers() const {
  return std::accumulate(pooled.begin(), pooled.end(), reserved.size());
}

BufferPools::BufferPools(rdmadev_pd* pd, const Sizes& sizes)
    : pooled_(pd, sizes.pooled_bytes()),
      reserved_(sizes.reserved_bytes()),
      reserved_region_(rdmadev::reg_mr(pd, reserved_.bytes().data(), reserved_.bytes().size(),
                                       RDMADEV_ACCESS_LOCAL_WRITE)),
      reserved_key_(rdmadev_mr_lkey(reserved_region_.get())) {
  std::byte* next = pooled_.bytes().data();
  for (size_t pool = 0; pool < free_.size(); ++pool) {
    for (; free_[pool].size() < sizes.pooled[pool]; next += buffer_sizes[pool]) {
      free_[pool].push_back(next);
    }
  }
  next = reserved_.bytes().data();
  for (const uint32_t size : sizes.reserved) {
    shares_.push_back({.reserve = {next, size}});
    next += size;
  }
}

BufferPools::Lease BufferPools::take(uint32_t share_number, uint32_t length) {
  Share& share = shares_[share_number];
  const uint8_t pool = pool_for(length);
  if (std::vector<std::byte*>& free = free_[pool]; share.held[pool] < free.size()) {
    ++share.held[pool];
    std::byte* data = free.back();
    free.pop_back();
    return {data, pooled_.key(), share_number, pool};
  }
  if (length <= share.reserve.size() && !std::exchange(share.is_reserve_taken, true)) {
    return {share.reserve.data(), reserved_key_, share_number, pool};
  }
  return {};
}

void BufferPools::give_back(const Lease& lease) {
  Share& share = shares_[lease.share];
  if (lease.data == share.reserve.data()) {
    share.is_reserve_taken = false;
  } else {
    --share.held[lease.pool];
    free_[lease.pool].push_back(lease.data);
  }
}

}  // namespace nvmf
