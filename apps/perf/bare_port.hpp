// The link that an emulated device would use, with nothing on top of it.
#pragma once

#include "apps/perf/adapter.hpp"
#include "lib/emu/link/link.hpp"
#include "lib/wire/headers.hpp"

namespace perf {

class BarePort final : public Adapter, public Link {
 public:
  // Opens what port= names in an emulated device's specification.
  explicit BarePort(const std::string& spec);

  std::string name() const override { return name_; }
  bool link_is_up() override { return wire_->carrier(); }
  uint32_t largest_mtu() override { return largest_mtu_; }
  // A memif connects while it is asked for its carrier.
  void progress() override { wire_->carrier(); }
  void close() override { wire_.reset(); }

  Address address() const override { return {.mac = header_.source}; }
  void connect(const Address& peer) override { header_.destination = peer.mac; }

  rdmadev::emu::Link& wire() const { return *wire_; }
  // From this port to the peer's.
  const rdmadev::wire::EthernetHeader& header() const { return header_; }

 private:
  std::string name_;
  uint32_t largest_mtu_ = 4096;
  std::unique_ptr<rdmadev::emu::Link> wire_;
  rdmadev::wire::EthernetHeader header_{};
};

}  // namespace perf
