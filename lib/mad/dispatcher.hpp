// Routes a port's MADs among its agents, its transfers and its firmware. It does no I/O except
// through the channel, and reads no clock.
#pragma once

#include "lib/mad/reassembly.hpp"

namespace rdmadev::mad {

class Dispatcher {
 public:
  // It is called from step(), and may call anything else here. False keeps the event for later.
  using Handler = std::function<bool(Event& event, Time now)>;

  // Agents are numbered from first_agent. Without a resolver the port is InfiniBand.
  Dispatcher(std::unique_ptr<MadChannel> channel, Resolver resolver, AgentId first_agent);
  Dispatcher(const Dispatcher&) = delete;
  ~Dispatcher();

  // Gives the channel the receive buffers that it wants. It may wait for the firmware.
  // Each step does the same without waiting.
  Result<> fill_receive_queue();

  Result<AgentId> add_agent(const rdmadev_mad_agent_attr& attr, Handler handler);
  void remove_agent(AgentId agent, Time now);

  Result<> send(Outgoing outgoing, Time now);
  void post(const MadBytes& mad, const rdmadev_mad_address& to, Time now);
  size_t cancel(AgentId agent, uint64_t wr_id, Time now);

  bool step(Time now);
  // A step that only sends. False once the device has finished with all that was ready to go.
  bool flush(Time now);
  // The channel is dead. Everything under way ends with the error, as does each later send.
  void fail(Error cause);
  bool failed() const { return failure_.has_value(); }

  BufferPool& pool() { return pool_; }
  Limits& limits() { return reassembly_.limits; }
  const Counters& counters() const { return counters_; }

 private:
  // The class, its OUI or 0, and its version.
  using ServedClass = std::tuple<uint8_t, uint32_t, uint8_t>;
  struct Agent {
    AgentId id;
    rdmadev_mad_agent_attr attr;
    Handler handler;
    reserve::Deque<Event> refused;  // by the handler, and those behind them

    ServedClass served() const { return {attr.mgmt_class, attr.oui, attr.class_version}; }
    bool runs_rmpp() const { return (attr.flags & RDMADEV_MAD_AGENT_RMPP) != 0; }
  };
  struct Relay {
    MadBytes mad;
    rdmadev_mad_address source;
  };

  bool receive(Time now);
  void refill_without_waiting(Time now);
  Result<> supply_burst();
  // Each says whether the buffer was kept.
  bool take(const IncomingMad& incoming, Time now);
  bool take_rmpp(Header mad, const IncomingMad& incoming, Time now);
  bool take_control(Header mad, const Key& key, Time now);
  void take_single(MadBytes mad, const rdmadev_mad_address& source, Time now);
  void answer_unserved(MadBytes request, const rdmadev_mad_address& source, Time now);
  Agent* owner_of(Header mad) const;
  bool relay(Time now);
  bool deliver(Time now);

  bool infiniband_;
  Counters counters_;
  std::unique_ptr<MadChannel> channel_;
  uint32_t mad_offset_;
  BufferPool pool_;
  reserve::Deque<Event> events_;
  Outbox outbox_;
  Reassembly reassembly_;

  AgentId next_agent_;
  std::map<AgentId, std::shared_ptr<Agent>> agents_;
  // The agents that have methods. No two share one, so at most 128 have the same key.
  reserve::Multimap<ServedClass, Agent*> servers_;
  reserve::Set<AgentId> backlogged_;

  reserve::Deque<Relay> relays_;
  std::optional<Relay> relaying_;
  bool relay_wants_answer_ = false;
  Time refill_time_;
  Time trim_time_;
  std::optional<Error> failure_;
};

}  // namespace rdmadev::mad
