// Addresses, as the discovery log and the target's own log give them.
#pragma once

#include <rdmadev_cm.h>

#include <string>
#include <vector>

#include "lib/nvmf/protocol.hpp"

namespace nvmf {

struct PortAddress {
  nvmf_addr_family family;
  nvmf_rdma_prtype provider;
  std::string address;
  uint16_t port;
  uint16_t port_id = 1;  // the device's place among the target's, from 1
  bool is_link_local = false;
};

PortAddress port_address(const sockaddr_storage& address, bool is_infiniband, uint16_t port_id);
// Those in the device's GID table, each once.
std::vector<PortAddress> addresses_of(rdmadev_device* device, uint16_t port, uint16_t port_id);
bool is_infiniband(rdmadev_device* device);

}  // namespace nvmf
