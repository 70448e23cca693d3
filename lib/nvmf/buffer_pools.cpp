#include "lib/nvmf/buffer_pools.hpp"

#include <numeric>

namespace nvmf {

size_t BufferPools::bytes_of(const Counts& counts) {
  return std::inner_product(counts.begin(), counts.end(), buffer_sizes.begin(), size_t{0});
}

size_t BufferPools::most_leases(const Counts& counts) {
  return std::accumulate(counts.begin(), counts.end(), size_t{max_reserves_taken});
}

BufferPools::BufferPools(rdmadev_pd* pd, const Counts& counts) : pooled_(pd, bytes_of(counts)) {
  std::byte* next = pooled_.bytes().data();
  for (size_t pool = 0; pool < free_.size(); ++pool) {
    for (; free_[pool].size() < counts[pool]; next += buffer_sizes[pool]) {
      free_[pool].push_back(next);
    }
  }
}

BufferPools::Lease BufferPools::take(Share& share, uint32_t length) {
  const uint8_t pool = pool_for(length);
  if (std::vector<std::byte*>& free = free_[pool]; share.held[pool] < free.size()) {
    ++share.held[pool];
    std::byte* data = free.back();
    free.pop_back();
    return {data, &share, pooled_.key(), pool};
  }
  if (length <= share.reserve.size() && reserves_taken_ < max_reserves_taken &&
      !std::exchange(share.is_reserve_taken, true)) {
    ++reserves_taken_;
    return {share.reserve.data(), &share, share.reserve_key, pool};
  }
  return {};
}

void BufferPools::give_back(const Lease& lease) {
  Share& share = *lease.share;
  if (lease.data == share.reserve.data()) {
    share.is_reserve_taken = false;
    --reserves_taken_;
  } else {
    --share.held[lease.pool];
    free_[lease.pool].push_back(lease.data);
  }
}

}  // namespace nvmf
