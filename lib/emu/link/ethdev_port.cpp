#include "lib/emu/link/ethdev_port.hpp"

#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_errno.h>

#include <algorithm>

namespace rdmadev::emu {
namespace {

constexpr uint16_t wanted_descriptors = 512;
constexpr unsigned pool_cache_size = 128;
constexpr uint16_t wanted_mtu = 9000;

// af_packet's rings are locked memory, of which a user commonly gets 8 MiB. So their slots are only
// large enough for RoCE's largest packet: two rings of 512 take 4.5 MiB. A block is a whole number
// of slots and of pages, and the kernel's header takes up to 80 bytes of a slot.
constexpr unsigned jumbo_slot_size = 4608;
constexpr unsigned jumbo_block_size = 8 * jumbo_slot_size;
constexpr unsigned jumbo_slot_mtu = 4500;

Result<> check(int status, std::string_view name, std::string_view operation) {
  // Some drivers return -1 for any failure, which would read as EPERM.
  if (status == -1) {
    return fail(EIO, "port={}: cannot {}: DPDK's log has the cause", name, operation);
  }
  if (status < 0) {
    return fail(-status, "port={}: cannot {}: {}", name, operation, rte_strerror(-status));
  }
  return {};
}

uint32_t largest_mtu(const rte_eth_dev_info& info) {
  // These may offer jumbo frames, but leave the kernel's interface at its own MTU.
  if (const std::string_view driver = info.driver_name;
      driver == "net_tap" || driver == "net_af_packet") {
    return RTE_ETHER_MTU;
  }
  return std::min<uint32_t>(
      {wanted_mtu, info.max_mtu, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN});
}

}  // namespace

EthdevPort::~EthdevPort() {
  tap_guard_.reset();
  if (made_promiscuous_) {
    rte_eth_promiscuous_disable(port_);
  }
  if (owner_.id != RTE_ETH_DEV_NO_OWNER) {
    rte_eth_dev_stop(port_);
    rte_eth_dev_owner_unset(port_, owner_.id);
  }
  if (probed_ != nullptr) {
    rte_eth_dev_close(port_);
    rte_dev_remove(probed_);
    rte_mempool_free(pool_);
  }
}

Result<> EthdevPort::take(const std::string& devargs) {
  RDMADEV_TRY(find_or_probe(devargs));
  RDMADEV_TRY(take_ownership());
  return check(rte_eth_dev_info_get(port_, &info_), name_, "query it");
}

Result<wire::Mac> EthdevPort::open(const std::string& devargs) {
  RDMADEV_TRY(take(devargs));
  RDMADEV_TRY(configure());
  // Starting a port gives its interface's flag the value that DPDK has for the port.
  if (has_promiscuous_flag(info_.if_index)) {
    rte_eth_promiscuous_enable(port_);
  }
  RDMADEV_TRY(check(rte_eth_dev_start(port_), name_, "start it"));
  if (driver() == "net_tap") {
    tap_guard_.emplace(info_.if_index);
  }
  RDMADEV_TRY(receive_all_frames());
  if (driver() == "net_af_packet") {
    const std::vector<int> sockets = packet_sockets_on(info_.if_index);
    packet_socket_ = sockets.size() == 1 ? sockets.front() : -1;
  }
  rte_ether_addr address{};
  RDMADEV_TRY(check(rte_eth_macaddr_get(port_, &address), name_, "read its MAC"));
  return std::to_array(address.addr_bytes);
}

std::string EthdevPort::arguments() const {
  const rte_devargs* const devargs = rte_dev_devargs(info_.device);
  return devargs != nullptr && devargs->args != nullptr ? devargs->args : "";
}

// The emulated card filters for itself.
Result<> EthdevPort::receive_all_frames() {
  if (driver() == "net_af_packet" || driver() == "net_af_xdp") {
    promiscuous_hold_ = RDMADEV_TRY(hold_promiscuous(info_.if_index));
    return {};
  }
  // A tap gets all that the kernel sends to it. Only with remote= does DPDK filter for it.
  if (driver() != "net_tap" || arguments().find("remote=") != std::string::npos) {
    // Ports that filter nothing refuse this, which is fine.
    made_promiscuous_ =
        rte_eth_promiscuous_get(port_) == 0 && rte_eth_promiscuous_enable(port_) == 0;
  }
  return {};
}

Result<> EthdevPort::find_or_probe(const std::string& devargs) {
  if (rte_eth_dev_get_port_by_name(name_.c_str(), &port_) == 0) {
    if (devargs != name_) {
      return fail(EEXIST, "port={} exists already, so it takes no arguments", name_);
    }
    return {};
  }
  if (rte_dev_probe(fit_to_interface(devargs).c_str()) < 0 ||
      rte_eth_dev_get_port_by_name(name_.c_str(), &port_) != 0) {
    return fail(ENODEV,
                "port={}: DPDK has no such Ethernet port and cannot create it; check the name and "
                "its arguments, and that its driver is installed",
                devargs);
  }
  rte_eth_dev_info info{};
  RDMADEV_TRY(check(rte_eth_dev_info_get(port_, &info), name_, "query it"));
  probed_ = info.device;
  return {};
}

// DPDK's af_packet driver reports an MTU of 1500, but carries any frame that fits its rings' slots.
// Each frame costs a trip through the kernel, so on a jumbo interface this asks for larger slots.
std::string EthdevPort::fit_to_interface(const std::string& devargs) {
  constexpr std::string_view key = ",iface=";
  const size_t at = devargs.find(key);
  if (!name_.starts_with("net_af_packet") || at == std::string::npos ||
      devargs.find(",framesz=") != std::string::npos ||
      devargs.find(",blocksz=") != std::string::npos) {
    return devargs;
  }
  const std::string rest = devargs.substr(at + key.size());
  const unsigned mtu = interface_mtu(rest.substr(0, rest.find(',')));
  if (mtu <= RTE_ETHER_MTU) {
    return devargs;
  }
  mtu_ = std::min(mtu, jumbo_slot_mtu);
  return fmt::format("{},framesz={},blocksz={}", devargs, jumbo_slot_size, jumbo_block_size);
}

Result<> EthdevPort::take_ownership() {
  rte_eth_dev_owner owner{.name = "rdmadev"};
  if (rte_eth_dev_owner_new(&owner.id) != 0 || rte_eth_dev_owner_set(port_, &owner) != 0) {
    return fail(EBUSY, "port={} is in use by another device", name_);
  }
  owner_ = owner;
  return {};
}

Result<> EthdevPort::configure() {
  if (const uint16_t most = std::min(info_.max_rx_queues, info_.max_tx_queues); queues_ > most) {
    return fail(EINVAL, "port={} has queues for engines={} at most", name_, most);
  }
  rte_eth_conf configuration{};
  // Each QP has a UDP source port of its own.
  if (const uint64_t hashes = info_.flow_type_rss_offloads & RTE_ETH_RSS_UDP;
      queues_ > 1 && hashes != 0) {
    configuration.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    configuration.rx_adv_conf.rss_conf.rss_hf = hashes;
  }
  configuration.rxmode.mtu = largest_mtu(info_);
  RDMADEV_TRY(
      check(rte_eth_dev_configure(port_, queues_, queues_, &configuration), name_, "configure it"));
  mtu_ = std::max(mtu_, configuration.rxmode.mtu);

  uint16_t rx_size = wanted_descriptors;
  uint16_t tx_size = wanted_descriptors;
  RDMADEV_TRY(
      check(rte_eth_dev_adjust_nb_rx_tx_desc(port_, &rx_size, &tx_size), name_, "size its queues"));
  const int node = rte_eth_dev_socket_id(port_);
  RDMADEV_TRY(create_pool(queues_ * (rx_size + tx_size + 4 * pool_cache_size), node));
  for (uint16_t queue = 0; queue < queues_; ++queue) {
    RDMADEV_TRY(check(rte_eth_rx_queue_setup(port_, queue, rx_size, node, nullptr, pool_), name_,
                      "set up its receive queue"));
    RDMADEV_TRY(check(rte_eth_tx_queue_setup(port_, queue, tx_size, node, nullptr), name_,
                      "set up its send queue"));
  }
  return {};
}

// A port that the application made may hold on to mbufs while stopped, so its pool stays, and
// serves the next device on that port.
Result<> EthdevPort::create_pool(unsigned size, int node) {
  const std::string pool_name = fmt::format("rdmadev_port{}x{}", port_, queues_);
  pool_ = rte_mempool_lookup(pool_name.c_str());
  if (pool_ == nullptr) {
    pool_ = rte_pktmbuf_pool_create(pool_name.c_str(), size, pool_cache_size, 0,
                                    RTE_PKTMBUF_HEADROOM + max_frame_size, node);
  }
  if (pool_ == nullptr) {
    return fail(
        rte_errno, "port={}: cannot allocate {} MiB of packet buffers: {}; {}", name_,
        size * max_frame_size >> 20, rte_strerror(rte_errno),
        rte_errno == EINVAL ? "DPDK may lack its mempool_ring plugin" : "give the EAL more memory");
  }
  return {};
}

}  // namespace rdmadev::emu
