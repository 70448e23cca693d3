// An emulated card's network port: its addresses, its link, and the faults that it injects.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "lib/base/bits.hpp"
#include "lib/base/device_args.hpp"
#include "lib/emu/engines.hpp"
#include "lib/emu/work.hpp"
#include "lib/wire/address.hpp"

namespace rdmadev::emu {

enum class LinkLayer : uint8_t { ethernet, infiniband };

// An entry of the GID table. InfiniBand uses the GID alone.
struct LocalAddress {
  wire::Gid gid{};
  wire::Mac mac{};
  std::optional<uint16_t> vlan;
  bool roce_v1 = false;
  // It has no MAC or VLAN of its own, and serves every VLAN and each MAC of Port::set_macs().
  bool any_link = false;
};

struct TrafficCount {
  uint64_t packets = 0;
  uint64_t bytes = 0;

  void add(size_t frame_size) {
    ++packets;
    bytes += frame_size;
  }
};

// Completions in error.
struct ErrorCounts {
  std::array<uint64_t, to_underlying(Status::rnr_retry_exceeded) + 1> by_status{};

  void add(Status status) { ++by_status[to_underlying(status)]; }
  uint64_t operator[](Status status) const { return by_status[to_underlying(status)]; }
  uint64_t total() const { return std::reduce(by_status.begin(), by_status.end()); }
};

// What a QP counts: in the port's counters, unless its family gives it a set to count in.
struct QpCounters {
  // Messages that were carried out as responder, by wire::Kind.
  std::array<uint64_t, 8> requests{};
  uint64_t out_of_buffer = 0;  // no receive was posted

  // Recovery on connected QPs.
  uint64_t duplicate_requests = 0;
  uint64_t out_of_sequence = 0;
  uint64_t sequence_naks_received = 0;
  uint64_t rnr_naks_received = 0;
  uint64_t implied_naks = 0;
  uint64_t ack_timeouts = 0;

  // The family counts these, as it reports them.
  ErrorCounts failed_sends, failed_receives;
  uint64_t refused_requests = 0;  // invalid ones that took no receive
  uint64_t refused_accesses = 0;  // likewise

  void count_event(QpEvent event) {
    refused_requests += event == QpEvent::invalid_request;
    refused_accesses += event == QpEvent::access_violation;
  }
};

// Combines each counter of one structure with the same counter of the other.
template <class Counters>
Counters combine_counters(const Counters& left, const Counters& right, auto operation) {
  using Counts = std::array<uint64_t, sizeof(Counters) / sizeof(uint64_t)>;
  auto counts = std::bit_cast<Counts>(left);
  std::ranges::transform(counts, std::bit_cast<Counts>(right), counts.begin(), operation);
  return std::bit_cast<Counters>(counts);
}

struct PortCounters : QpCounters {
  TrafficCount rdma_sent, rdma_received, raw_sent, raw_received;
  uint64_t requests_received = 0;  // whole messages, on QPs of every kind
  uint64_t retries = 0;            // times that a QP has gone back to send packets again
  uint64_t errors = 0;             // requests that have failed, without those flushed after them
  uint64_t ecn_marked = 0;
  uint64_t cnps_sent = 0;
  uint64_t cnps_handled = 0;

  // Packets that were dropped.
  uint64_t malformed = 0;
  uint64_t oversized = 0;
  uint64_t bad_icrc = 0;
  uint64_t not_for_port = 0;
  uint64_t no_qp = 0;  // none of that number and service that is ready to receive
  uint64_t not_from_peer = 0;
  uint64_t bad_pkey = 0;
  uint64_t bad_qkey = 0;
};

struct TxQueues;

// Transport::step() drives the port, and the handlers are called from there.
class Port {
 public:
  static constexpr unsigned address_table_size = 256;
  static constexpr uint32_t max_mtu = 9216;

  // What a subnet manager sets, beside the LID and the GIDs.
  struct Subnet {
    static constexpr size_t pkey_table_size = 128;

    bool passes_data = true;  // otherwise only QP0 receives
    uint8_t lmc = 0;          // this many low bits of the LID may have any value
    std::array<uint16_t, pkey_table_size> pkeys{0xffff};
  };

  // Takes port, cable, fd, mac, link, lid, drop, dup, reorder, corrupt, seed, capture and offloads.
  // Only port= needs the EAL. The caller accepts `args` once the device is sure to open.
  static Result<std::unique_ptr<Port>> open(DeviceArgs& args, Engines engines = {});
  Port(std::vector<TxQueues> tx_queues, Engines engines, LinkLayer link_layer, const wire::Mac& mac,
       uint16_t lid);
  ~Port();

  // As rdmadev_emu_set().
  Result<> adjust(DeviceArgs& settings);

  // As after power-on: enabled, MTU 1500 or 4096, the first LID, and no address but
  // InfiniBand's fe80::GUID at index 0. Counters start again. The handlers stay.
  void reset();

  const Engines& engines() const { return engines_; }
  LinkLayer link_layer() const { return link_layer_; }
  const wire::Mac& mac() const { return mac_; }
  uint64_t guid() const { return wire::guid_of(mac_); }
  uint16_t lid() const { return lid_; }
  void set_lid(uint16_t lid);
  bool has_lid(uint16_t lid) const { return (lid ^ lid_) >> subnet.lmc == 0; }
  uint8_t path_bits(uint16_t lid) const { return lid & ((1U << subnet.lmc) - 1); }

  // On Ethernet, larger frames are dropped on their way in or out. Loopback has no such limit.
  uint32_t largest_mtu() const { return largest_mtu_; }
  uint32_t mtu() const { return mtu_; }
  void set_mtu(uint32_t mtu) { mtu_ = mtu; }
  size_t largest_frame() const {
    constexpr size_t tagged_header_size = 18;
    return link_layer_ == LinkLayer::ethernet ? mtu_ + tagged_header_size : SIZE_MAX;
  }

  // A disabled port passes nothing but loopback.
  bool enabled() const { return enabled_; }
  void set_enabled(bool enabled);
  bool link_up() const { return enabled_ && carrier_; }
  void on_link_change(std::function<void(bool up)> handler) { link_handler_ = std::move(handler); }

  // An index past the table is empty, and cannot be set.
  const LocalAddress* address(unsigned index) const {
    return index < addresses_.size() && addresses_[index] ? &*addresses_[index] : nullptr;
  }
  std::span<const std::optional<LocalAddress>> addresses() const { return addresses_; }
  void set_address(unsigned index, const std::optional<LocalAddress>& address);
  void set_macs(std::vector<wire::Mac> macs);
  bool has_mac(const wire::Mac& mac) const;

  // Ethernet frames without FCS. False means that the link is full: try again in a later step.
  // A frame that no link can carry is dropped, and one for the port's own MAC still goes out.
  [[nodiscard]] bool send_raw(std::span<const std::byte> frame, bool loop_back = false);
  // The same for a transport packet whose headers and ICRC the caller has made, on either link.
  [[nodiscard]] bool send_packet(std::span<const std::byte> frame, bool loop_back);
  // Gets each frame that is not RoCE for an address in the table, whatever its destination MAC.
  void on_raw_frame(std::function<void(std::span<const std::byte>)> handler) {
    raw_handler_ = std::move(handler);
  }

  // For PciModel::wake_descriptor().
  int wake_descriptor() const;
  // See Link::set_wakeups().
  bool set_wakeups(bool on);

  // Those of all engines, of which none but the caller's may be stepping.
  const PortCounters& counters() const;

  Subnet subnet;

 private:
  friend class Engine;

  bool admit(size_t frame_size, PortCounters& counters) const {
    const bool fits = frame_size <= largest_frame();
    if (!fits) [[unlikely]] {
      ++counters.oversized;
    }
    return fits;
  }
  bool send(std::span<const std::byte> frame, bool loop_back, TrafficCount& count);
  void note_new_address();
  void tell_link() const;
  void note_carrier(bool was_up);
  void poll_carrier() { note_carrier(link_up()); }

  // By engine. The first carries raw frames and watches the carrier.
  mutable std::vector<TxQueues> tx_queues_;
  Engines engines_;
  LinkLayer link_layer_;
  wire::Mac mac_;
  uint16_t first_lid_;
  uint16_t lid_ = 0;
  uint32_t mtu_ = 0;
  uint32_t largest_mtu_ = max_mtu;  // that the link carries
  bool enabled_ = true;
  bool carrier_ = false;
  // Changes with any address, so that QPs know when their prepared headers are stale.
  uint32_t address_epoch_ = 1;
  std::vector<std::optional<LocalAddress>> addresses_;
  std::vector<wire::Mac> macs_;
  std::function<void(bool)> link_handler_;
  std::function<void(std::span<const std::byte>)> raw_handler_;
};

}  // namespace rdmadev::emu
