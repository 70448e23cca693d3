// The DPDK port that an emulated device would use, with nothing on top of it.
#pragma once

#include <rte_ethdev.h>

#include "apps/perf/side.hpp"

namespace perf {

class BarePort final : public Adapter, public Link {
 public:
  // Opens what port= names in an emulated device's specification.
  explicit BarePort(const std::string& spec);
  BarePort(const BarePort&) = delete;
  ~BarePort() override;

  std::string name() const override { return name_; }
  bool link_is_up() override;
  uint32_t largest_mtu() override { return largest_mtu_; }
  void progress() override {}
  void close() override;

  Address address() const override;
  void connect(const Address& peer) override;

  uint16_t id() const { return id_; }
  rte_mempool* pool() const { return pool_; }
  // From this port to the peer's.
  const rte_ether_hdr& header() const { return header_; }

 private:
  BarePort() = default;
  void start();

  std::string name_;
  uint16_t id_ = RTE_MAX_ETHPORTS;
  uint32_t largest_mtu_ = 4096;
  rte_mempool* pool_ = nullptr;
  rte_ether_hdr header_{};
};

}  // namespace perf
