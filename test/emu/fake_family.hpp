// The least that a family must supply to the transport, and two such cards in virtual time.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lib/emu/transport.hpp"

namespace rdmadev::emu::test {

using Bytes = std::vector<std::byte>;

Bytes pattern(size_t size, uint32_t seed);

inline constexpr Rights all_rights = 0x1f;
inline constexpr uint32_t test_pd = 7;

struct Region : MemoryKey {
  uint32_t key = 0;
  Bytes bytes;
  bool unmapped = false;

  Segment at(uint64_t offset, size_t size) const {
    return {start + offset, static_cast<uint32_t>(size), key};
  }
  Segment all() const { return at(0, bytes.size()); }
};

struct Request {
  SendOpcode opcode = SendOpcode::send;
  std::vector<Segment> local;
  Segment remote{};
  Bytes inline_data;
  uint32_t immediate = 0;
  uint64_t swap_or_add = 0;
  uint64_t compare = 0;
  Fence fence = Fence::none;
  bool signalled = true;
  bool solicited = false;
  uint32_t xrc_srq = 0;
  uint32_t remote_qp = 0;
  uint32_t qkey = 0;
  Path path;
  std::function<Status()> action;
  uint64_t swap_mask = 0;
  uint64_t compare_mask = 0;
};

struct Receive {
  std::vector<Segment> segments;
  uint32_t pd = test_pd;
  uint32_t skip = 0;
  uint32_t inline_limit = 0;
  std::optional<Rendezvous> rendezvous;
  bool malformed = false;
};

// Cookies count each queue's requests from 0.
class FakeQp final : public WorkQueues {
 public:
  void post(Request request);
  void post_receive(Receive receive) { receives_.push_back(std::move(receive)); }
  void change(QpState state, const std::function<void(QpAttributes&)>& edit = {}) const;
  std::vector<Status> send_statuses() const;
  std::vector<Status> receive_statuses() const;

  bool fetch_send(SendWqe& wqe) override;
  void reload_send(SendWqe& wqe) override;
  Status execute_local(const SendWqe& wqe) override { return requests[wqe.cookie].action(); }
  void complete_send(const SendCompletion& completion) override { sent.push_back(completion); }
  Take take_receive(const Arrival& arrival, ReceiveWqe& wqe) override;
  void complete_receive(const ReceiveCompletion& completion) override;
  void flush_receives() override;
  std::optional<uint32_t> xrc_srq_pd(uint32_t srq) override;
  void raise(QpEvent event) override { events.push_back(event); }

  uint32_t number = 0;
  std::vector<Request> requests;
  std::map<uint32_t, uint32_t> xrc_srq_pds;

  std::vector<SendCompletion> sent;
  std::vector<ReceiveCompletion> received;
  std::vector<QpEvent> events;
  Bytes last_inline_data;
  Bytes last_first_payload;
  uint32_t last_xrc_srq = 0;

  std::unique_ptr<Qp> qp;

 private:
  size_t fetched_ = 0;
  uint64_t taken_ = 0;
  std::deque<Receive> receives_;
};

// Its GID table holds IPv4, IPv6, IPv4 on a VLAN, and the first again for RoCE v1.
enum AddressIndex : uint8_t { ipv4_index, ipv6_index, vlan_index, roce_v1_index };

class FakeCard final : public MemoryKeys {
 public:
  // The host number is the last byte of its addresses, and its LID.
  FakeCard(uint8_t host, const std::string& keys);

  Region& add_region(Bytes bytes, Rights rights = all_rights);
  FakeQp& add_qp(QpType type = QpType::rc);
  Path path_to(const FakeCard& peer, uint8_t index = ipv4_index) const;
  const PortCounters& counters() const { return port->counters(); }

  const MemoryKey* find(uint32_t key) override;
  std::span<std::byte> map(const MemoryKey& key, uint64_t offset, uint64_t length,
                           DmaDirection direction) override;
  void invalidate(uint32_t key) override { valid_.erase(key); }

  std::unique_ptr<Port> port;
  std::unique_ptr<Transport> transport;
  std::deque<FakeQp> qps;

 private:
  uint8_t host_;
  std::deque<Region> regions_;
  std::map<uint32_t, Region*> valid_;
};

// Every remote right, generous retries, and PSNs that wrap within a few packets.
QpAttributes usual_attributes();
void bring_up(FakeQp& qp, const QpAttributes& attributes, QpState until = QpState::rts);
// Brings both up. Of the path, only the source index and `global` count.
void join(const FakeCard& card, FakeQp& qp, const FakeCard& peer_card, FakeQp& peer,
          const QpAttributes& attributes);

struct Connection {
  FakeQp& requester;
  FakeQp& responder;
};

class Simulation {
 public:
  // Runs until the condition holds, and throws if a virtual hour passes first.
  void run_until(const std::function<bool()>& done);
  void run_for(Duration duration);
  // Long enough for anything but an ACK timeout.
  void settle() { run_for(std::chrono::milliseconds{2}); }

  Time now{std::chrono::hours{1}};

 protected:
  std::vector<FakeCard*> cards_;

 private:
  void step(Time limit);
};

class CardPair : public Simulation {
 public:
  explicit CardPair(const std::string& keys = "") : CardPair(keys, keys) {}
  CardPair(const std::string& keys_a, const std::string& keys_b);

  Connection connect(const QpAttributes& attributes = usual_attributes(), QpType type = QpType::rc);
  // Posts, and waits for the request's completion.
  Status run(FakeQp& qp, Request request);

  FakeCard a;
  FakeCard b;
};

}  // namespace rdmadev::emu::test
