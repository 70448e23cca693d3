// Asks a node's management agents, or the subnet administrator, and waits for the answer.
#pragma once

#include <memory>
#include <optional>
#include <rdmadev.hpp>

#include "apps/common/device.hpp"
#include "apps/mad/attributes.hpp"

namespace mad {

// With neither a LID nor a route, it is the device itself.
struct Target {
  uint16_t lid = 0;
  std::vector<unsigned> route;  // the port to leave by, at each hop
  uint64_t m_key = 0;
};

struct Patience {
  uint32_t timeout_ms = 1000;
  uint32_t retries = 3;
  unsigned port_wait_s = 30;
};

class Client {
 public:
  Client(const app::Device& device, Patience patience);

  Json get_subnet(const Target& target, const Attribute& attribute, uint32_t modifier = 0);
  // Empty if the node does not keep these counters.
  std::optional<Json> get_counters(uint16_t lid, uint8_t port, const Attribute& attribute);
  Json get_table(const Attribute& attribute, uint64_t component_mask = 0, const Bytes& match = {});

  // Opening a card resets it, so its subnet manager has to come by again.
  void await_manager() const;
  rdmadev_gid own_gid() const { return device_.gid(); }

 private:
  void await_port(std::string_view complaint, bool (*ready)(const rdmadev_subnet_info&)) const;
  Bytes request(uint8_t mgmt_class, const Attribute& attribute, uint32_t modifier);
  Bytes ask(Bytes mad, uint16_t lid, std::string_view whom);
  rdmadev::MadMessage await_response(std::string_view whom);

  const app::Device& device_;
  Patience patience_;
  rdmadev_mad_agent* agent_ = nullptr;  // it goes when the device closes
  uint32_t transactions_ = 0;
};

}  // namespace mad
