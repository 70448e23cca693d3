#include "lib/nvmf/shares.hpp"

#include <numeric>

namespace nvmf {

Shares::Shares(std::span<rdmadev_pd* const> pds, std::span<const uint32_t> sizes,
               std::span<std::byte> ram)
    : reserves_(pds.size() * std::accumulate(sizes.begin(), sizes.end(), size_t{0})) {
  const size_t bytes_per_device = reserves_.bytes().size() / pds.size();
  std::byte* next = reserves_.bytes().data();
  pollers_.reserve(pds.size() * sizes.size());
  for (rdmadev_pd* pd : pds) {
    const uint32_t key = add_region(pd, {next, bytes_per_device});
    const uint32_t ram_key = add_region(pd, ram);
    for (const uint32_t size : sizes) {
      pollers_.push_back(
          {.buffers = {.reserve = {next, size}, .reserve_key = key}, .ram_key = ram_key});
      next += size;
    }
  }
}

// RAM is only sent from, but it too needs LOCAL_WRITE. Without it Linux would pin the zero page in
// place of the pages that have not been written yet.
uint32_t Shares::add_region(rdmadev_pd* pd, std::span<std::byte> bytes) {
  if (pd == nullptr || bytes.empty()) {
    return 0;
  }
  regions_.push_back(rdmadev::reg_mr(pd, bytes.data(), bytes.size(), RDMADEV_ACCESS_LOCAL_WRITE));
  return rdmadev_mr_lkey(regions_.back().get());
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
