// Every send under way: it finds the peer's MAC, takes turns on the channel, and waits and retries.
#pragma once

#include <functional>
#include <map>
#include <set>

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
  Outbox(MadChannel& channel, Resolver resolver, std::deque<Event>& events, Counters& counters)
      : channel_(channel), resolver_(std::move(resolver)), events_(events), counters_(counters) {}

  // An RMPP transfer may start with segments up to window_last.
  Result<> add(Outgoing outgoing, uint32_t window_last, Time now) noexcept;
  // Sends once, and tells nobody.
  void post(const MadBytes& mad, const rdmadev_mad_address& to, Time now);

  bool holds(const Key& key) const { return tracked_.contains(key); }
  // Who waits for a response to this request, if anyone does.
  const Ticket* waiting(const Key& request) const;
  // Whether the peer has yet to acknowledge part of this RMPP transfer.
  bool is_transferring(const Key& key) const;
  // Forgets a request that is waiting, and leaves its ending to the caller.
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
  using Id = std::pair<AgentId, uint64_t>;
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
  bool transmit(std::deque<Id>& queue, Time now);
  // False if the channel is full.
  Result<bool> transmit(Send& send, Time now);
  void set_deadline(Send& send, Time deadline);
  void expire(Send& send, Time now);
  void abort(Send& send, Ending ending, Time now);
  void end(Send& send, Ending ending);
  void erase(Send& send);

  MadChannel& channel_;
  Resolver resolver_;
  std::deque<Event>& events_;
  Counters& counters_;

  uint64_t serial_ = 0;
  size_t posts_ = 0;
  std::map<Id, Send> sends_;
  std::multimap<Key, Send*> tracked_;  // those that expect an ACK or a response
  std::set<std::pair<Time, Id>> deadlines_;
  // These may name sends that have ended. QP0 must not wait behind a QP1 that it has yet to enable.
  std::deque<Id> for_qp0_;
  std::deque<Id> for_qp1_;
  std::map<wire::Gid, std::deque<Id>> unresolved_;
  wire::Gid last_resolved_{};
  std::deque<MadBytes> local_;
};

}  // namespace rdmadev::mad
