// Starts a DPDK port with one queue each way.
#include "apps/perf/bare_port.hpp"

#include <rte_dev.h>
#include <rte_errno.h>

#include "apps/common/eal.hpp"
#include "apps/perf/failure.hpp"

namespace perf {
namespace {

constexpr uint16_t experimental_ether_type = 0x88b5;
constexpr uint16_t descriptors = 1024;
constexpr uint16_t roce_overhead = 96;

void check_port(int result, std::string_view action, const std::string& name) {
  if (result < 0) {
    fail("cannot {} port {}: {}", action, name, rte_strerror(-result));
  }
}

std::string port_devargs(const std::string& spec) {
  constexpr std::string_view key = ",port=";
  const size_t found = spec.find(key);
  if (found == std::string::npos) {
    fail("the wire tests need an emulated device with port=; '{}' has no bare port", spec);
  }
  const std::string rest = spec.substr(found + key.size());
  return rest.starts_with('[') ? rest.substr(1, rest.find(']') - 1)
                               : rest.substr(0, rest.find(','));
}

}  // namespace

// Delegating makes the destructor run if a later step throws.
BarePort::BarePort(const std::string& spec) : BarePort() {
  const std::string devargs = port_devargs(spec);
  name_ = devargs.substr(0, devargs.find(','));
  if (rte_eth_dev_get_port_by_name(name_.c_str(), &id_) != 0) {
    check_port(rte_dev_probe(devargs.c_str()), "create", name_);
    check_port(rte_eth_dev_get_port_by_name(name_.c_str(), &id_), "find", name_);
  }
  pool_ = rte_pktmbuf_pool_create("bare_port", 4 * descriptors - 1, 256, 0,
                                  RTE_PKTMBUF_HEADROOM + 4096 + 256, SOCKET_ID_ANY);
  check_port(pool_ == nullptr ? -rte_errno : 0, "allocate buffers for", name_);
  start();
}

void BarePort::start() {
  rte_eth_dev_info info;
  check_port(rte_eth_dev_info_get(id_, &info), "query", name_);
  rte_eth_conf conf{};
  // memif reports Ethernet's frame size whatever its buffers hold.
  if (std::string_view(info.driver_name) != "net_memif") {
    while (largest_mtu_ + roce_overhead > std::min<uint32_t>(info.max_mtu, info.max_rx_pktlen)) {
      largest_mtu_ /= 2;
    }
    conf.rxmode.mtu = std::max<uint32_t>(largest_mtu_ + roce_overhead, RTE_ETHER_MTU);
  }
  check_port(rte_eth_dev_configure(id_, 1, 1, &conf), "configure", name_);
  check_port(rte_eth_rx_queue_setup(id_, 0, descriptors, SOCKET_ID_ANY, nullptr, pool_),
             "set up receiving on", name_);
  check_port(rte_eth_tx_queue_setup(id_, 0, descriptors, SOCKET_ID_ANY, nullptr),
             "set up sending on", name_);
  check_port(rte_eth_dev_start(id_), "start", name_);
  check_port(rte_eth_macaddr_get(id_, &header_.src_addr), "read the address of", name_);
  header_.ether_type = rte_cpu_to_be_16(experimental_ether_type);
}

BarePort::~BarePort() {
  if (id_ != RTE_MAX_ETHPORTS) {
    rte_eth_dev_stop(id_);
    rte_eth_dev_close(id_);
  }
  rte_mempool_free(pool_);
}

void BarePort::close() {
  const app::InterruptHold hold;
  check_port(rte_eth_dev_stop(id_), "stop", name_);
  check_port(rte_eth_dev_close(std::exchange(id_, RTE_MAX_ETHPORTS)), "close", name_);
}

bool BarePort::link_is_up() {
  rte_eth_link link;
  check_port(rte_eth_link_get_nowait(id_, &link), "read the link of", name_);
  return link.link_status == RTE_ETH_LINK_UP;
}

Address BarePort::address() const { return {.mac = std::to_array(header_.src_addr.addr_bytes)}; }

void BarePort::connect(const Address& peer) {
  std::ranges::copy(peer.mac, header_.dst_addr.addr_bytes);
}

}  // namespace perf
