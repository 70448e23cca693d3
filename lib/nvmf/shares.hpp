// What the pollers keep for one namespace or subsystem. It comes and goes with its owner.
#pragma once

#include "lib/nvmf/buffer_pools.hpp"
#include "lib/nvmf/namespace.hpp"
#include "lib/nvmf/statistics.hpp"

namespace nvmf {

class Shares : public TransportState {
 public:
  // Only its poller writes it.
  struct alignas(64) OfPoller {
    BufferPools::Share buffers;
    uint32_t ram_key;  // of a RAM namespace's contents
    NamespaceStatistics statistics;
  };

  // Each device has a PD, and a poller for each of the sizes, which are those of their own buffers.
  // The PD of a device that has failed is null.
  Shares(std::span<rdmadev_pd* const> pds, std::span<const uint32_t> sizes,
         std::span<std::byte> ram = {});

  // Of a namespace or a subsystem that a Target serves.
  template <class Owner>
  static Shares& of(const Owner& owner) {
    return static_cast<Shares&>(*owner.transport);
  }

  // Pollers are numbered through all devices.
  OfPoller& operator[](size_t poller) { return pollers_[poller]; }
  NamespaceStatistics statistics() const;

 private:
  uint32_t add_region(rdmadev_pd* pd, std::span<std::byte> bytes);

  // It grows with the configuration, so it does not come from the EAL's fixed memory.
  Mapping reserves_;
  std::vector<rdmadev::Mr> regions_;
  std::vector<OfPoller> pollers_;
};

}  // namespace nvmf
