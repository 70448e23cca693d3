// What the IP host counts.
#pragma once

#include <rdmadev_counters.h>

#include <array>

namespace rdmadev::net {

struct Counters {
  static constexpr std::array names{
      "net_rx_frames",         "net_rx_ignored",   "net_rx_malformed",
      "net_tx_frames",         "net_tx_dropped",   "net_neighbour_requests",
      "net_neighbour_replies", "net_echo_replies", "net_address_conflicts"};

  uint64_t rx_frames;
  uint64_t rx_ignored;    // for another host, VLAN or protocol
  uint64_t rx_malformed;  // short, or with a wrong checksum
  uint64_t tx_frames;
  uint64_t tx_dropped;  // the queue was full
  uint64_t neighbour_requests_sent;
  uint64_t neighbour_replies_sent;
  uint64_t echo_replies_sent;
  uint64_t address_conflicts;  // another MAC claimed one of the port's addresses
};

inline void count(uint64_t& counter) { rdmadev_count(&counter, 1); }

// Shows a structure such as the one above among the port's counters, for as long as this lives.
class ShownCounters {
 public:
  template <class T>
  ShownCounters(rdmadev_device& device, const T& counters)
      : device_(device), values_(reinterpret_cast<const uint64_t*>(&counters)) {
    static_assert(sizeof counters == T::names.size() * sizeof(uint64_t));
    rdmadev_add_counters(&device_, T::names.data(), values_, T::names.size());
  }
  ShownCounters(const ShownCounters&) = delete;
  ~ShownCounters() { rdmadev_remove_counters(&device_, values_); }

 private:
  rdmadev_device& device_;
  const uint64_t* values_;
};

}  // namespace rdmadev::net
