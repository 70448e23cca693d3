// The InfiniBand CM state machine (chapter 12 of the specification, volume 1; Linux's is
// core/cm.c). It takes messages and the time, and gives messages and events.
//
//   client                                  server
//   request_sent     ------ REQ ------>     request_received
//   reply_received   <----- REP -------     reply_sent
//   established      ------ RTU ------>     established
//   disconnect_sent  ------ DREQ ----->     disconnect_received   (from either end)
//   timewait         <----- DREP ------     timewait
//
// A REJ refuses a REQ or a REP, and an MRA asks for more time to answer one. Only connect() and
// receive() allocate. They can throw std::bad_alloc, and may then be repeated.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "lib/cm/messages.hpp"
#include "lib/net/counters.hpp"

namespace rdmadev::cm {

struct Counters {
  static constexpr std::array names{"cm_requests_sent",
                                    "cm_requests_received",
                                    "cm_requests_dropped",
                                    "cm_established",
                                    "cm_disconnected",
                                    "cm_rejects_sent",
                                    "cm_rejects_received",
                                    "cm_retries",
                                    "cm_timeouts",
                                    "cm_duplicates",
                                    "cm_stale",
                                    "cm_ignored"};

  uint64_t requests_sent;
  uint64_t requests_received;
  uint64_t requests_dropped;  // there was no room
  uint64_t established;
  uint64_t disconnected;
  uint64_t rejects_sent;
  uint64_t rejects_received;
  uint64_t retries;
  uint64_t timeouts;
  uint64_t duplicates;
  uint64_t stale;
  uint64_t ignored;  // messages that fit no connection in its state
};

struct Admission {
  enum Verdict : uint8_t { admitted, no_listener, no_room, mtu_too_large };

  Verdict verdict;
  uint32_t supported_mtu = 0;
};

// What the protocol needs from the port and the listeners.
class Surroundings {
 public:
  virtual ~Surroundings() = default;
  // It must not throw.
  virtual void send(const MadBytes& mad, const rdmadev_mad_address& to) = 0;
  virtual uint32_t random() = 0;
  // Offers a request to its listener, which becomes its owner. It must not call the protocol.
  virtual Admission admit(Connection& request, Bytes private_data) = 0;
};

class Protocol {
 public:
  // How many connections may wait out their timers after release(). Past it, the oldest is dropped.
  static constexpr size_t max_lingering = 16384;
  // The longest times that a peer can ask for: 17 s for each answer, and 69 s after an MRA.
  static constexpr uint8_t max_timeout = 22;
  static constexpr uint8_t service_timeout = 24;

  Protocol(Surroundings& surroundings, uint64_t guid) : surroundings_(surroundings), guid_(guid) {}

  Connection& connect(const Terms& terms, Owner& owner, Bytes private_data, Time now);
  // In request_received, once the owner has described its QP in `local`.
  void accept(Connection& connection, Bytes private_data, Time now);
  // Before the connection is established.
  void reject(Connection& connection, wire::CmReason reason, Bytes private_data, Time now);
  // In reply_received, when the QP is ready. In reply_sent, when the peer's data has arrived.
  void establish(Connection& connection, Time now);
  // From reply_sent or established on.
  void disconnect(Connection& connection, Time now);
  // The owner is being destroyed. This sends a REJ or DREQ, and frees the connection later.
  void release(Connection& connection, Time now);

  void receive(const MadBytes& mad, const rdmadev_mad_address& source, Time now);
  // Whether this is a DREQ that came while our QP is still on its way to RTS, and so must wait.
  bool is_early(const MadBytes& mad, const rdmadev_mad_address& source);
  // Runs the retransmission and timewait timers. Returns whether any was due.
  bool step(Time now);

  size_t size() const { return connections_.size(); }
  Counters& counters() { return counters_; }

 private:
  // A peer's communication ID or QP number, with its port's address, which messages must match.
  struct PeerNumber {
    PeerNumber(const rdmadev_mad_address& peer, uint64_t its_guid, uint32_t its_number);
    auto operator<=>(const PeerNumber&) const = default;

    uint32_t number;
    uint64_t guid;
    uint16_t lid;
    wire::Gid gid{};
  };
  struct Arrival {
    const MadBytes& mad;
    const rdmadev_mad_address& source;
    Time now;
  };

  using PeerIndex = std::map<PeerNumber, Connection*>;
  // A connection's entries for the two indexes, allocated before anything is changed.
  struct PeerEntries {
    PeerEntries(const Terms& terms, Connection& connection);

    PeerIndex id;
    PeerIndex qp;
  };

  static PeerNumber remote_id_of(const Terms& terms);
  static PeerNumber remote_qp_of(const Terms& terms);

  Connection& create(const Terms& terms, State state);
  void index(PeerEntries& entries);
  void forget(Connection& connection);
  void free_remote_qp(const Connection& connection);
  void free_remote_id(const Connection& connection);
  void schedule(Connection& connection, Time due);
  void send(Connection& connection, const MadBytes& mad);
  void send_with_retries(Connection& connection, State state, const MadBytes& mad, Time now);
  void give_up(Connection& connection, Time now);
  void enter_timewait(Connection& connection, Time now);
  void expire(Connection& connection, Time now);
  void end_connection(Connection& connection, int status, Time now);
  static void raise_event(const Connection& connection, const ConnectionEvent& raised, Time now);
  static void stop_qp(const Connection& connection);

  // Those that return false have ignored the message.
  bool dispatch(const Arrival& arrival);
  Connection* find_connection(const Arrival& arrival);
  void on_request(const Arrival& arrival);
  void on_repeated_request(Connection& connection, const Arrival& arrival);
  void admit(const Terms& terms, Bytes private_data, const Arrival& arrival);
  Admission offer_to_listener(Connection& request, Bytes private_data);
  void on_reply(Connection* connection, const Arrival& arrival);
  void on_repeated_reply(Connection& connection);
  bool on_sidr_reply(const Arrival& arrival);
  bool on_receipt(Connection& connection, const Arrival& arrival);
  bool on_reject(Connection& connection, const Arrival& arrival);
  bool on_disconnect_request(Connection* connection, const Arrival& arrival);
  bool end_stale_connection(const Terms& newer, Time now);
  bool retry_after_stale_reject(Connection& connection, Time now);
  void acknowledge(const Connection& connection, wire::CmAnswered answered);
  void refuse(const Arrival& arrival, wire::CmReason reason, uint32_t supported_mtu = 0);

  Surroundings& surroundings_;
  uint64_t guid_;
  std::unordered_map<uint32_t, Connection> connections_;  // by local ID
  PeerIndex remote_ids_;
  PeerIndex remote_qps_;
  std::set<std::pair<Time, uint32_t>> timers_;  // one for each connection, even if it is never due
  std::list<uint32_t> owned_;
  std::list<uint32_t> lingering_;  // the oldest first
  Counters counters_{};
};

}  // namespace rdmadev::cm
