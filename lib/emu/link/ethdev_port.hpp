// A DPDK Ethernet port, from its creation to its close.
#pragma once

#include <rte_ethdev.h>

#include "lib/emu/link/kernel_interface.hpp"
#include "lib/emu/link/link.hpp"

namespace rdmadev::emu {

class EthdevPort {
 public:
  EthdevPort(std::string name, uint16_t queues) : name_(std::move(name)), queues_(queues) {}
  EthdevPort(const EthdevPort&) = delete;
  ~EthdevPort();

  // Finds or creates it, and becomes its owner.
  Result<> take(const std::string& devargs);
  // Takes it and starts it, with that many queues each way.
  Result<wire::Mac> open(const std::string& devargs);

  // Those with which it was created.
  std::string arguments() const;
  uint16_t id() const { return port_; }
  uint32_t mtu() const { return mtu_; }
  rte_mempool* pool() const { return pool_; }
  // The socket of an af_packet port with one queue, which is readable when frames wait. Else -1.
  int packet_socket() const { return packet_socket_; }

 private:
  Result<> find_or_probe(const std::string& devargs);
  std::string fit_to_interface(const std::string& devargs);
  Result<> take_ownership();
  Result<> configure();
  Result<> create_pool(unsigned size, int node);
  Result<> receive_all_frames();
  std::string_view driver() const { return info_.driver_name; }

  std::string name_;
  uint16_t queues_;
  uint16_t port_ = 0;
  uint32_t mtu_ = RTE_ETHER_MTU;
  int packet_socket_ = -1;
  rte_mempool* pool_ = nullptr;
  rte_device* probed_ = nullptr;
  rte_eth_dev_owner owner_{};
  rte_eth_dev_info info_{};
  bool made_promiscuous_ = false;
  CloseOnFork promiscuous_hold_;
  std::optional<TapGuard> tap_guard_;
};

}  // namespace rdmadev::emu
