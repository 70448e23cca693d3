#include "lib/nvmf/shares.hpp"

#include <numeric>

namespace nvmf {

Shares::Shares(std::span<rdmadev_pd* const> pds, std::span<const uint32_t> sizes)
    : reserves_(pds.size() * std::accumulate(sizes.begin(), sizes.end(), size_t{0})) {
  const size_t bytes_per_device = reserves_.bytes().size() / pds.size();
  std::byte* next = reserves_.bytes().data();
  pollers_.reserve(pds.size() * sizes.size());
  for (rdmadev_pd* pd : pds) {
    uint32_t key = 0;
    if (pd != nullptr) {
      regions_.push_back(rdmadev::reg_mr(pd, next, bytes_per_device, RDMADEV_ACCESS_LOCAL_WRITE));
      key = rdmadev_mr_lkey(regions_.back().get());
    }
    for (const uint32_t size : sizes) {
      pollers_.push_back({.buffers = {.reserve = {next, size}, .reserve_key = key}});
      next += size;
    }
  }
}

NamespaceStatistics Shares::statistics() const {
  NamespaceStatistics sum{};
  for (const OfPoller& poller : pollers_) {
    sum.reads.add(poller.statistics.reads);
    sum.writes.add(poller.statistics.writes);
    sum.others.add(poller.statistics.others);
  }
  return sum;
}

}  // namespace nvmf
