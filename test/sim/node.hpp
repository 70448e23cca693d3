// A machine in the simulation.
#pragma once

#include <rdmadev_counters.h>

#include <algorithm>
#include <rdmadev.hpp>

#include "lib/nvmf/host_queue.hpp"
#include "test/sim/virtual_world.hpp"

namespace rdmadev::sim {

struct Node {
  // The emulator's name comes with the keys of its link.
  Node(unsigned port, const std::string& emulator, bool ipv6)
      : ip(fmt::format(fmt::runtime(ipv6 ? "2001:db8::{}" : "192.0.2.{}"), port + 1)),
        spec(fmt::format("{},ip={}/{}", emulator, ip, ipv6 ? 64 : 24)) {}

  void start() {
    device = v0::open(spec.c_str());
    pd = alloc_pd(device.get());
  }

  void stop() {
    insist(rdmadev_dealloc_pd(pd.release()) == 0, "an object has leaked: {}", rdmadev_error());
    insist(rdmadev_close(device.release()) == 0, "{}", rdmadev_error());
  }

  sockaddr_storage address(uint16_t port) const { return nvmf::parse_address(ip, port); }

  uint64_t counter(std::string_view name) const {
    std::vector<rdmadev_counter> all(256);
    uint32_t count = all.size();
    check(rdmadev_port_counters(device.get(), all.data(), &count));
    return all.at(std::ranges::find(all, name, &rdmadev_counter::name) - all.begin()).value;
  }

  std::string ip;
  std::string spec;
  v0::Device device;
  v0::Pd pd;
};

// Traffic that checks its own invariants.
class Workload {
 public:
  virtual ~Workload() = default;

  virtual void step() = 0;
  // The node has started, or is about to lose all that it has.
  virtual void attach(const Node& node) = 0;
  virtual void detach(const Node& node) = 0;
  virtual bool is_blocked_on(const Node& /*node*/) const { return false; }

  std::string name;
  uint64_t successes = 0;
  uint64_t failures = 0;  // that a sender was told of
};

// How many messages each of the latest streams has received.
class Receipts {
 public:
  uint64_t add_stream() {
    (*this)[streams_] = 0;
    return streams_++;
  }
  bool has(uint64_t stream) const { return stream < streams_; }
  uint64_t& operator[](uint64_t stream) { return counts_[stream % counts_.size()]; }

 private:
  uint64_t streams_ = 0;
  std::array<uint64_t, 4096> counts_;
};

struct Pace {
  unsigned log_slowdown = 0;            // of pauses and timeouts
  Duration patience = Duration::max();  // of a client that is not connected yet

  Duration up_to(Duration longest) const { return sim::up_to(longest * (1 << log_slowdown)); }
};

// Two processes may each attach one of the nodes, if they share the receipts.
std::unique_ptr<Workload> make_rc_traffic(const Node& from, const Node& to, uint16_t port,
                                          Receipts& received, Pace pace = {});
std::unique_ptr<Workload> make_rmpp_traffic(const Node& from, const Node& to, uint8_t mgmt_class);
// The host's calls block, and meanwhile call `idle`.
std::unique_ptr<Workload> make_nvme_traffic(const Node& host, const Node& target,
                                            std::function<void()> idle);

}  // namespace rdmadev::sim
