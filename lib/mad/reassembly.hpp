// The RMPP transfers being received, and recently ended ones, whose segments may still be resent.
#pragma once

#include "lib/mad/outbox.hpp"
#include "lib/mad/rmpp_receiver.hpp"

namespace rdmadev::mad {

class Reassembly {
 public:
  Reassembly(MadChannel::Geometry geometry, BufferPool& pool, Outbox& outbox,
             reserve::Deque<Event>& events, Counters& counters)
      : geometry_(geometry), pool_(pool), outbox_(outbox), events_(events), counters_(counters) {}

  Limits limits;

  // For a request, the ticket names only the agent.
  void begin(const Key& key, const MadBytes& first, const rdmadev_mad_address& source,
             const Ticket& ticket, Time now);
  // Empty if no transfer has that key. Otherwise, whether the buffer was kept.
  std::optional<bool> take_segment(const Key& key, Header mad, std::byte* buffer,
                                   const rdmadev_mad_address& source, Time now);
  // One ACK covers all that a burst brought for a transfer.
  void acknowledge_burst(Time now);

  bool holds(const Key& key) const { return transfers_.contains(key); }
  // False if there is no such transfer.
  bool end_transfer(const Key& key, Ending ending);
  // The sender of a request says how much of the response may come before its first ACK.
  bool set_reply_window(const Key& request, uint32_t window_last);
  uint32_t reply_window(const Key& request) const;
  void forget_finished(const Key& key) { finished_.erase(key); }

  // As in Outbox. Only responses have a wr_id.
  size_t cancel(AgentId agent, std::optional<uint64_t> wr_id, Time now);
  void end_all(Ending ending);

  bool step(Time now);

 private:
  struct Transfer {
    RmppReceiver receiver;
    Ticket ticket;
    Time start_time;
    Time heard_time;
    Time check_time;  // no later than its deadline
    bool touched = false;
  };
  using Place = std::map<Key, Transfer>::iterator;

  struct Finished {
    uint32_t segments;
    uint32_t window_last;
    uint32_t reply_window;
    Time expiry;
  };

  uint32_t window() const;
  Time deadline_of(const Transfer& transfer) const;
  void complete(Place place, Time now);
  void refuse(Place place, Ending ending, Time now);
  void end(Place place, Ending ending);
  void erase(Place place);

  MadChannel::Geometry geometry_;
  BufferPool& pool_;
  Outbox& outbox_;
  reserve::Deque<Event>& events_;
  Counters& counters_;

  std::map<Key, Transfer> transfers_;
  reserve::Set<std::tuple<AgentId, uint64_t, Key>> by_ticket_;  // the agent and the wr_id
  reserve::Set<std::pair<Time, Key>> checks_;
  reserve::Vector<Key> touched_;
  reserve::Map<Key, Finished> finished_;
  reserve::Deque<std::pair<Time, Key>> expiries_;
};

}  // namespace rdmadev::mad
