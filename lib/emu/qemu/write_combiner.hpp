// Stands in for the write-combining buffers that QEMU's processors lack.
//
// QEMU passes on each 8-byte store by itself, and shows neither a page's memory type nor a fence.
// So a store that may begin a burst looks just like a doorbell. It is held back only if the last
// such store to that address did begin a burst, and only for a short time.
#pragma once

#include <set>
#include <vector>

#include "lib/emu/pci_model.hpp"
#include "lib/emu/qemu/config_space.hpp"

namespace rdmadev::emu::qemu {

class WriteCombiner {
 public:
  static constexpr std::chrono::milliseconds longest_hold{20};

  void write(PciModel& model, BarLocation location, uint64_t value, unsigned size);
  // Passes on what is held back, as single stores.
  void release(PciModel& model);
  void release_if_due(PciModel& model, Time now);
  Time next_deadline() const { return is_holding_ ? due_.value_or(Time{}) : never; }

 private:
  using Address = std::pair<unsigned, uint64_t>;  // a BAR, and an offset in it

  bool continues_burst(BarLocation location, unsigned size) const;

  std::set<Address> burst_starts_;
  // The burst that is arriving, if its size is not 0.
  Address start_;
  size_t burst_size_ = 0;
  std::vector<uint64_t> words_;
  bool is_holding_ = false;
  std::optional<Time> due_;
};

}  // namespace rdmadev::emu::qemu
