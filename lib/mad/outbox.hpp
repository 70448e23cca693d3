// Every send under way: it finds the peer's MAC, takes turns on the channel, and waits and retries.
#pragma once

#include <functional>

#include "lib/mad/rmpp_sender.hpp"
#include "lib/net/neighbours.hpp"

namespace rdmadev::mad {

// Fills in the dmac. Null on InfiniBand.
using Resolver = std::function<net::Resolution(rdmadev_path& path, Time now)>;

struct Outgoing {
  MadBytes mad;  // with RMPP, only the header
  rdmadev_mad_address to;
  Ticket ticket;
  std::unique_ptr<RmppSender> rmpp;
};

class Outbox {
 public:
  Outbox(MadChannel& channel, Resolver resolver, reserve::Deque<Event>& events, Counters& counters)
      : channel_(channel), resolver_(std::move(resolver)), events_(events), counters_(counters) {}

  // An RMPP transfer may start with segments up to window_last.
  Result<> add(Outgoing outgoing, uint32_t window_last, Time now);
  // Sends once, with no retry and no event.
  void post(const MadBytes& mad, const rdmadev_mad_address& to, Time now);

  bool holds(const Key& key) const { return tracked_.contains(key); }
  // Who waits for a response to this request, if anyone does.
  const Ticket* waiting(const Key& request) const;
  // Whether the peer has yet to acknowledge part of this RMPP transfer.
  bool is_transferring(const Key& key) const;
  // Removes a request whose response has come. The caller raises its DONE event.
  Ticket hand_over(const Key& request);

  // Each is false if there is no RMPP transfer of that key.
  bool take_ack(const Key& key, Header ack, Time now);
  bool end_transfer(const Key& key, Ending ending);

  // Ends the agent's sends, or those of one wr_id, and returns how many.
  size_t cancel(AgentId agent, std::optional<uint64_t> wr_id, Time now);
  void end_all(Ending ending);

  bool step(Time now);
  bool has_queued_for_qp1() const { return !for_qp1_.empty(); }
  // An SMP whose directed route never leaves the port.
  std::optional<MadBytes> take_local();

 private:
  struct Id {
    AgentId agent;
    uint64_t wr_id;
    uint64_t serial;

    auto operator<=>(const Id&) const = default;
  };
  struct Send : Outgoing {
    Id id;
    Key key;
    bool awaits_response = false;
    bool local = false;
    bool queued = false;  // for the channel, or for its MAC
    uint32_t retries_left = 0;
    Time deadline = never;
  };

  Send* find(const Id& id);
  Send* find(const Key& key) const;
  void enqueue(Send& send, Time now);
  bool resolve(Time now);
  bool transmit(reserve::Deque<Id>& queue, Time now);
  // False if the channel is full.
  Result<bool> transmit(Send& send, Time now);
  void set_deadline(Send& send, Time deadline);
  void expire(Send& send, Time now);
  void abort(Send& send, Ending ending, Time now);
  void end(Send& send, Ending ending);
  void erase(Send& send);

  MadChannel& channel_;
  Resolver resolver_;
  reserve::Deque<Event>& events_;
  Counters& counters_;

  uint64_t serial_ = 0;
  size_t posts_ = 0;
  reserve::Map<Id, Send> sends_;
  reserve::Multimap<Key, Send*> tracked_;  // those that expect an ACK or a response
  reserve::Set<std::pair<Time, Id>> deadlines_;
  // Entries may be of sends that have ended. QP0 has its own queue: its SMPs bring the port up, so
  // they must not wait behind QP1's MADs.
  reserve::Deque<Id> for_qp0_;
  reserve::Deque<Id> for_qp1_;
  reserve::Map<wire::Gid, reserve::Deque<Id>> unresolved_;
  wire::Gid last_resolved_{};
  reserve::Deque<MadBytes> local_;
};

}  // namespace rdmadev::mad
