// One end of a stream or a ping-pong. No step blocks, so one thread can run both ends.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "apps/common/device.hpp"
#include "apps/common/failure.hpp"
#include "apps/common/histogram.hpp"
#include "apps/common/pattern.hpp"
#include "apps/traffic/workload.hpp"

namespace traffic {

using app::check;
using app::fail;
using app::Pattern;

// Where a server takes the connection manager's requests.
struct Listener {
  std::array<uint8_t, 16> gid{};
  uint16_t port = 0;
  uint16_t datagram_port = 0;
};

// What one end tells the other before traffic starts.
struct Address {
  uint64_t pattern_seed = 0;
  std::array<uint8_t, 16> gid{};
  std::array<uint8_t, 6> mac{};
  uint16_t lid = 0;
  uint32_t psn = 0;
  uint8_t max_reads = 0;
  std::vector<uint32_t> send_qpns;
  std::vector<uint32_t> receive_qpns;  // others than the first only on XRC
  std::vector<uint32_t> idle_qpns;
  uint32_t srq_number = 0;
  uint64_t slots = 0;
  uint32_t slots_key = 0;
  uint32_t credit_qpn = 0;
  uint64_t credits = 0;
  uint32_t credits_key = 0;
  Listener listener;
};

// From the device to that peer. It has the traffic class and the priority that the connection
// manager would give it.
rdmadev_path path_to(const Address& peer, const app::Device& from, uint8_t type_of_service);

// The queues that join a side to its peer.
class Link {
 public:
  virtual ~Link() = default;

  virtual Address address() const = 0;
  virtual void connect(const Address& peer) = 0;
  // Takes a step in the handshakes that connect() has started, and gives how many are left.
  virtual uint32_t shake_hands() { return 0; }
  // Unlike the destructor, reports a queue that the device does not give back.
  virtual void destroy_queues() {}
  virtual bool sends_inline() const { return false; }
  virtual std::span<std::byte> first_buffer() const { return {}; }
};

// The client starts each exchange and keeps the time.
enum class Role : uint8_t { client, server };

struct Setting {
  Role role;
  const app::Device* device;  // null for a side that uses a bare port
  const Workload& workload;
  uint32_t mtu;
};

// It must be destroyed before its device closes.
class Side {
 public:
  explicit Side(const Setting& setting);
  virtual ~Side() = default;

  Address address();
  void connect(const Address& peer);
  uint32_t shake_hands() { return link().shake_hands(); }
  void destroy_queues() { link().destroy_queues(); }
  bool sends_inline() { return link().sends_inline(); }
  // Unless messages are verified, all leave from this or arrive in it.
  std::span<std::byte> first_buffer() { return link().first_buffer(); }

  // A side aims at this until it learns where to stop, which must not be before started().
  static constexpr uint64_t endless = uint64_t{1} << 42;
  void stop_at(uint64_t iterations) { goal_ = std::min(goal_, iterations); }

  // Adds to the iterations that this side starts or awaits.
  virtual void aim(uint64_t iterations) { goal_ += iterations; }
  virtual void step() = 0;

  bool done() const { return finished_ >= goal_; }
  // Only the client of a stream counts these.
  uint64_t started() const { return started_; }
  uint64_t finished() const { return finished_; }
  // Messages whose every byte was found right.
  uint64_t checked() const { return checked_; }
  // In TSC ticks.
  app::Histogram& times() { return times_; }

 protected:
  virtual Link& link() = 0;

  Pattern own_pattern(uint32_t lane, uint64_t message) const { return {seed_, lane, message}; }
  Pattern peer_pattern(uint32_t lane, uint64_t message) const {
    return {peer_seed_, lane, message};
  }

  // These keep the device going meanwhile, lest the peer time out on a large message.
  void fill(std::span<std::byte> bytes, Pattern pattern);
  std::optional<size_t> first_mismatch(std::span<const std::byte> bytes, Pattern pattern);
  // Fails the run unless the bytes are the peer's message of that number.
  void verify(std::span<const std::byte> bytes, uint32_t lane, uint64_t message);

  const app::Device* const device_;
  const Workload& workload_;
  const bool is_client_;
  uint64_t goal_ = 0;
  uint64_t started_ = 0;
  uint64_t finished_ = 0;
  uint64_t checked_ = 0;
  app::Histogram times_;

 private:
  uint64_t seed_;
  uint64_t peer_seed_ = 0;
};

template <class Client, class Server>
std::unique_ptr<Side> side_for_role(const auto& setting) {
  if (setting.role == Role::client) {
    return std::make_unique<Client>(setting);
  }
  return std::make_unique<Server>(setting);
}

}  // namespace traffic
