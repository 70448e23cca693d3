// A link over one queue pair of a DPDK Ethernet port.
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <array>

#include "lib/emu/link/link.hpp"
#include "lib/emu/link/memif.hpp"

namespace rdmadev::emu {
namespace {

using namespace std::chrono_literals;

constexpr uint16_t wanted_descriptors = 512;
constexpr unsigned pool_cache_size = 128;
constexpr unsigned mbufs_at_once = 4;
constexpr size_t bytes_at_once = 32 << 10;  // so that the peer starts on a long burst early
constexpr uint16_t wanted_mtu = 9000;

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

class Ethdev final : public Link {
 public:
  explicit Ethdev(std::string name) : name_(std::move(name)) {}

  ~Ethdev() override {
    if (memif::is_named(name_)) {
      memif::close_safely([this] { close(); });
    } else {
      close();
    }
  }

  Result<wire::Mac> open(const std::string& devargs) {
    RDMADEV_TRY(find_or_probe(devargs));
    RDMADEV_TRY(take_ownership());
    RDMADEV_TRY(configure());
    RDMADEV_TRY(check(rte_eth_dev_start(port_), name_, "start it"));
    // The emulated card filters for itself. Ports that filter nothing refuse this, which is fine.
    rte_eth_promiscuous_enable(port_);
    rte_ether_addr address{};
    RDMADEV_TRY(check(rte_eth_macaddr_get(port_, &address), name_, "read its MAC"));
    return std::to_array(address.addr_bytes);
  }

  std::byte* claim() override {
    return committed_ == allocated_ ? make_room() : rte_pktmbuf_mtod(out_[committed_], std::byte*);
  }

  std::byte* claim_ahead(size_t claimed) override {
    const size_t index = committed_ + claimed;
    return index < allocated_ ? rte_pktmbuf_mtod(out_[index], std::byte*) : allocate(link_burst);
  }

  uint32_t mtu() const { return mtu_; }

  void commit(size_t size) override {
    // Some ports would refuse it for ever, and hold up all that follows.
    if (size > mtu_ + frame_overhead) [[unlikely]] {
      return;
    }
    rte_mbuf* mbuf = out_[committed_++];
    mbuf->pkt_len = mbuf->data_len = static_cast<uint16_t>(size);
    committed_bytes_ += size;
  }

  bool flush() override {
    const uint16_t sent = rte_eth_tx_burst(port_, 0, out_.data(), committed_);
    std::copy(out_.begin() + sent, out_.begin() + allocated_, out_.begin());
    committed_ -= sent;
    allocated_ -= sent;
    if (committed_ == 0) {
      committed_bytes_ = 0;
    }
    return committed_ != 0;
  }

  std::span<const Frame> receive() override {
    if (received_ != 0) {
      rte_pktmbuf_free_bulk(in_.data(), received_);
    }
    received_ = rte_eth_rx_burst(port_, 0, in_.data(), link_burst);
    size_t count = 0;
    for (rte_mbuf* mbuf : std::span{in_.data(), received_}) {
      // The first segment has room for any frame that we accept.
      if (rte_pktmbuf_linearize(mbuf) == 0) {
        frames_[count++] = {rte_pktmbuf_mtod(mbuf, const std::byte*), mbuf->data_len};
      }
    }
    return {frames_.data(), count};
  }

  bool carrier() override {
    rte_eth_link link{};
    return rte_eth_link_get_nowait(port_, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
  }

  std::optional<Duration> poll_interval() const override { return 100us; }

 private:
  void close() {
    rte_pktmbuf_free_bulk(in_.data(), received_);
    rte_pktmbuf_free_bulk(out_.data(), allocated_);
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

  // Takes few mbufs at a time, since the pool gives the most recently used first.
  [[gnu::noinline]] std::byte* make_room() {
    if ((committed_ == link_burst || committed_bytes_ >= bytes_at_once) && flush()) {
      return nullptr;
    }
    return allocate(mbufs_at_once);
  }

  // Gives the room in the first new one.
  [[gnu::noinline]] std::byte* allocate(unsigned wanted) {
    const unsigned count = std::min<unsigned>(wanted, link_burst - allocated_);
    if (count == 0 || rte_pktmbuf_alloc_bulk(pool_, &out_[allocated_], count) != 0) {
      return nullptr;
    }
    allocated_ += count;
    return rte_pktmbuf_mtod(out_[allocated_ - count], std::byte*);
  }

  Result<> find_or_probe(const std::string& devargs) {
    if (rte_eth_dev_get_port_by_name(name_.c_str(), &port_) == 0) {
      if (devargs != name_) {
        return fail(EEXIST, "port={} exists already, so it takes no arguments", name_);
      }
      return {};
    }
    const std::string full_args =
        memif::is_named(name_) ? memif::with_whole_frames(devargs) : devargs;
    if (rte_dev_probe(full_args.c_str()) < 0 ||
        rte_eth_dev_get_port_by_name(name_.c_str(), &port_) != 0) {
      return fail(
          ENODEV,
          "port={}: DPDK has no such Ethernet port and cannot create it; check the name and "
          "its arguments, and that its driver is installed",
          devargs);
    }
    rte_eth_dev_info info{};
    RDMADEV_TRY(check(rte_eth_dev_info_get(port_, &info), name_, "query it"));
    probed_ = info.device;
    return {};
  }

  Result<> take_ownership() {
    rte_eth_dev_owner owner{.name = "rdmadev"};
    if (rte_eth_dev_owner_new(&owner.id) != 0 || rte_eth_dev_owner_set(port_, &owner) != 0) {
      return fail(EBUSY, "port={} is in use by another device", name_);
    }
    owner_ = owner;
    return {};
  }

  Result<> configure() {
    rte_eth_dev_info info{};
    RDMADEV_TRY(check(rte_eth_dev_info_get(port_, &info), name_, "query it"));
    rte_eth_conf configuration{};
    configuration.rxmode.mtu = std::min<uint32_t>(
        {wanted_mtu, info.max_mtu, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN});
    RDMADEV_TRY(check(rte_eth_dev_configure(port_, 1, 1, &configuration), name_, "configure it"));
    // memif reports Ethernet's frame size, whatever its buffers hold.
    mtu_ = std::max<uint32_t>(
        RTE_ETHER_MTU, memif::is_named(name_)
                           ? memif::buffer_size(rte_dev_devargs(info.device)->args) - frame_overhead
                           : configuration.rxmode.mtu);

    uint16_t rx_size = wanted_descriptors;
    uint16_t tx_size = wanted_descriptors;
    RDMADEV_TRY(check(rte_eth_dev_adjust_nb_rx_tx_desc(port_, &rx_size, &tx_size), name_,
                      "size its queues"));
    const int node = rte_eth_dev_socket_id(port_);
    RDMADEV_TRY(create_pool(rx_size + tx_size + 4 * pool_cache_size, node));
    RDMADEV_TRY(check(rte_eth_rx_queue_setup(port_, 0, rx_size, node, nullptr, pool_), name_,
                      "set up its receive queue"));
    return check(rte_eth_tx_queue_setup(port_, 0, tx_size, node, nullptr), name_,
                 "set up its send queue");
  }

  // A port that the application made may hold on to mbufs while stopped, so its pool stays, and
  // serves the next device on that port.
  Result<> create_pool(unsigned size, int node) {
    const std::string pool_name = fmt::format("rdmadev_port{}", port_);
    pool_ = rte_mempool_lookup(pool_name.c_str());
    if (pool_ == nullptr) {
      pool_ = rte_pktmbuf_pool_create(pool_name.c_str(), size, pool_cache_size, 0,
                                      RTE_PKTMBUF_HEADROOM + max_frame_size, node);
    }
    if (pool_ == nullptr) {
      return fail(rte_errno,
                  "port={}: cannot allocate {} MiB of packet buffers: {}; give the EAL "
                  "more memory",
                  name_, size * max_frame_size >> 20, rte_strerror(rte_errno));
    }
    return {};
  }

  uint16_t port_ = 0;
  uint16_t received_ = 0;
  uint16_t committed_ = 0;
  uint16_t allocated_ = 0;
  uint32_t mtu_ = 0;
  size_t committed_bytes_ = 0;
  rte_mempool* pool_ = nullptr;
  std::array<rte_mbuf*, link_burst> in_{};
  std::array<rte_mbuf*, link_burst> out_{};
  std::array<Frame, link_burst> frames_;
  std::string name_;
  rte_device* probed_ = nullptr;
  rte_eth_dev_owner owner_{};
};

}  // namespace

Result<EthdevLink> open_ethdev_link(const std::string& devargs) {
  auto link = std::make_unique<Ethdev>(devargs.substr(0, devargs.find(',')));
  const wire::Mac mac = RDMADEV_TRY(link->open(devargs));
  const uint32_t mtu = link->mtu();
  return EthdevLink{std::move(link), mac, mtu};
}

}  // namespace rdmadev::emu
