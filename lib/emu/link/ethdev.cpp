// A link over one queue pair of a DPDK Ethernet port.
#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <array>

#include "lib/emu/link/ethdev_port.hpp"

namespace rdmadev::emu {
namespace {

using namespace std::chrono_literals;

constexpr unsigned mbufs_at_once = 4;

class alignas(64) Ethdev final : public Link {
 public:
  Ethdev(std::shared_ptr<const EthdevPort> owner, uint16_t queue)
      : port_(owner->id()),
        queue_(queue),
        mtu_(owner->mtu()),
        socket_(owner->packet_socket()),
        pool_(owner->pool()),
        owner_(std::move(owner)) {}

  ~Ethdev() override {
    rte_pktmbuf_free_bulk(in_.data(), received_);
    rte_pktmbuf_free_bulk(out_.data(), allocated_);
  }

  std::byte* claim() override {
    return committed_ == allocated_ ? make_room() : rte_pktmbuf_mtod(out_[committed_], std::byte*);
  }

  std::byte* claim_ahead(size_t claimed, size_t /*size*/) override {
    const size_t index = committed_ + claimed;
    return index < allocated_ ? rte_pktmbuf_mtod(out_[index], std::byte*) : allocate(link_burst);
  }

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
    if (committed_ == 0) {
      return false;
    }
    const uint16_t sent = rte_eth_tx_burst(port_, queue_, out_.data(), committed_);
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
    received_ = rte_eth_rx_burst(port_, queue_, in_.data(), link_burst);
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
    if (socket_ >= 0) {
      clear_socket_error(socket_);
    }
    rte_eth_link link{};
    return rte_eth_link_get_nowait(port_, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
  }

  int descriptor() const override { return socket_; }
  // Input ends a sleep on the socket, but a change of the carrier does not.
  std::optional<Duration> poll_interval() const override { return socket_ >= 0 ? 10ms : 100us; }

 private:
  // Takes few mbufs at a time, since the pool gives the most recently used first.
  [[gnu::noinline]] std::byte* make_room() {
    if ((committed_ == link_burst || committed_bytes_ >= link_burst_bytes) && flush()) {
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

  uint16_t port_;
  uint16_t queue_;
  uint16_t received_ = 0;
  uint16_t committed_ = 0;
  uint16_t allocated_ = 0;
  uint32_t mtu_;
  int socket_;
  size_t committed_bytes_ = 0;
  rte_mempool* pool_;
  std::array<rte_mbuf*, link_burst> in_{};
  std::array<rte_mbuf*, link_burst> out_{};
  std::array<Frame, link_burst> frames_;
  std::shared_ptr<const EthdevPort> owner_;
};

}  // namespace

Result<EthdevLinks> open_ethdev_links(const std::string& devargs, uint16_t queues) {
  if (!port_needs_eal(devargs)) {
    return open_memif_links(devargs, queues);
  }
  if (rte_lcore_count() == 0) {
    return fail(ENODEV, "port={} is a DPDK port: call rte_eal_init() first", devargs);
  }
  const auto port = std::make_shared<EthdevPort>(devargs.substr(0, devargs.find(',')), queues);
  const wire::Mac mac = RDMADEV_TRY(port->open(devargs));
  EthdevLinks links{{}, mac, port->mtu()};
  for (uint16_t queue = 0; queue < queues; ++queue) {
    links.queues.push_back(std::make_unique<Ethdev>(port, queue));
  }
  return links;
}

}  // namespace rdmadev::emu
