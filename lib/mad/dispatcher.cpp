// Agents, their sends and their events.
#include "lib/mad/dispatcher.hpp"

#include <algorithm>

namespace rdmadev::mad {
namespace {

constexpr size_t events_per_step = 256;
// Buffers stay for the next transfer until the pool has been quiet for this long.
constexpr Duration trim_delay = std::chrono::seconds{1};

bool has_methods(const rdmadev_mad_agent_attr& attr) {
  return (attr.method_mask[0] | attr.method_mask[1]) != 0;
}

bool share_a_method(const rdmadev_mad_agent_attr& a, const rdmadev_mad_agent_attr& b) {
  return ((a.method_mask[0] & b.method_mask[0]) | (a.method_mask[1] & b.method_mask[1])) != 0;
}

Result<> check_agent(const rdmadev_mad_agent_attr& attr, bool infiniband) {
  namespace mad_class = wire::mad_class;
  if (attr.flags > RDMADEV_MAD_AGENT_RMPP || attr.reserved[0] != 0 || attr.reserved[1] != 0) {
    return fail(EINVAL, "flags holds an unknown bit, or the reserved bytes are not zero");
  }
  if (mad_class::is_subnet(attr.mgmt_class) && !infiniband) {
    return fail(EOPNOTSUPP, "an Ethernet port has no subnet management");
  }
  if (attr.mgmt_class == 0) {
    return has_methods(attr) ? fail(EINVAL, "an agent with methods needs a class") : Result<>{};
  }
  if (attr.flags == RDMADEV_MAD_AGENT_RMPP && !mad_class::has_rmpp(attr.mgmt_class)) {
    return fail(EINVAL, "class {:#x} has no RMPP", attr.mgmt_class);
  }
  if (attr.oui > MadHeader::oui.max() ||
      (has_methods(attr) && (attr.oui != 0) != mad_class::has_oui(attr.mgmt_class))) {
    return fail(EINVAL, "classes 0x30 to 0x4f need an OUI of 24 bits, and no other takes one");
  }
  return {};
}

}  // namespace

Dispatcher::Dispatcher(std::unique_ptr<MadChannel> channel, Resolver resolver, AgentId first_agent)
    : infiniband_(!resolver),
      channel_(std::move(channel)),
      mad_offset_(channel_->geometry().mad_offset),
      pool_(*channel_, counters_),
      outbox_(*channel_, std::move(resolver), events_, counters_),
      reassembly_(channel_->geometry(), pool_, outbox_, events_, counters_),
      next_agent_(first_agent) {}

// The device gives up the buffers before they are freed.
Dispatcher::~Dispatcher() { channel_.reset(); }

Result<AgentId> Dispatcher::add_agent(const rdmadev_mad_agent_attr& attr, Handler handler) {
  RDMADEV_TRY(check_agent(attr, infiniband_));
  const auto agent = std::make_shared<Agent>(Agent{no_agent, attr, std::move(handler)});
  const auto [first, last] = servers_.equal_range(agent->served());
  if (std::any_of(first, last,
                  [&](const auto& other) { return share_a_method(attr, other.second->attr); })) {
    return rdmadev::fail(EADDRINUSE, "another agent serves one of these methods of class {:#x}",
                         attr.mgmt_class);
  }
  while (next_agent_ == no_agent || agents_.contains(next_agent_)) {
    ++next_agent_;
  }
  agent->id = next_agent_++;
  agents_.emplace(agent->id, agent);
  if (has_methods(attr)) {
    servers_.emplace(agent->served(), agent.get());
  }
  return agent->id;
}

void Dispatcher::remove_agent(AgentId agent, Time now) {
  outbox_.cancel(agent, std::nullopt, now);
  reassembly_.cancel(agent, std::nullopt, now);
  const auto [first, last] = servers_.equal_range(agents_.at(agent)->served());
  const auto server =
      std::find_if(first, last, [&](const auto& one) { return one.second->id == agent; });
  if (server != last) {
    servers_.erase(server);
  }
  backlogged_.erase(agent);
  agents_.erase(agent);
}

Result<> Dispatcher::send(Outgoing outgoing, Time now) {
  if (failure_) {
    return tl::unexpected(*failure_);
  }
  const Agent& agent = *agents_.at(outgoing.ticket.agent);
  const View<MadHeader> header{outgoing.mad.data()};
  if (wire::mad_class::is_subnet(class_of(header)) && !infiniband_) {
    return rdmadev::fail(EOPNOTSUPP, "an Ethernet port has no subnet management");
  }
  if (!wire::is_response(header)) {
    const uint64_t low_half = header.get(MadHeader::transaction) & UINT32_MAX;
    header.set(MadHeader::transaction, uint64_t{agent.id} << 32 | low_half);
  }
  if (agent.runs_rmpp() && wire::mad_class::has_rmpp(class_of(header))) {
    clear_rmpp_header(outgoing.mad);
  }
  if (outgoing.rmpp) {
    header.set(MadHeader::rmpp_version, wire::rmpp_version)
        .set(MadHeader::rmpp_type, RmppType::data)
        .set(MadHeader::rmpp_response_time, wire::rmpp_no_response_time)
        .set(MadHeader::rmpp_active, true);
  }
  if (!infiniband_) {
    outgoing.to.path.dlid = 0;
  }

  const Key key = Key::of(header, outgoing.to);
  const bool own_rmpp = is_rmpp(header) && !outgoing.rmpp;
  if (!own_rmpp && (outbox_.holds(key) || (!key.response && reassembly_.holds(key.reversed())))) {
    return rdmadev::fail(EEXIST, "transaction {:#x} of class {:#x} is under way with that peer",
                         key.transaction, key.mgmt_class);
  }
  if (!key.response) {
    reassembly_.forget_finished(key.reversed());
  }
  const uint32_t window_last = key.response ? reassembly_.reply_window(key.reversed()) : 1;
  return outbox_.add(std::move(outgoing), window_last, now);
}

void Dispatcher::post(const MadBytes& mad, const rdmadev_mad_address& to, Time now) {
  if (!failure_) {
    outbox_.post(mad, to, now);
  }
}

size_t Dispatcher::cancel(AgentId agent, uint64_t wr_id, Time now) {
  return outbox_.cancel(agent, wr_id, now) + reassembly_.cancel(agent, wr_id, now);
}

void Dispatcher::fail(Error cause) {
  reassembly_.end_all({cause.code});
  outbox_.end_all({cause.code});
  failure_ = std::move(cause);
}

bool Dispatcher::flush(Time now) {
  if (failure_) {
    return false;
  }
  outbox_.step(now);
  return channel_->reap_sent() < counters_.sent || outbox_.has_queued_for_qp1();
}

bool Dispatcher::step(Time now) {
  if (failure_) {
    return deliver(now);
  }
  // Input comes first: after a pause, it may hold the answers that the timers wait for.
  bool worked = pool_.reclaim(channel_->reap_sent());
  worked |= receive(now);
  worked |= relay(now);
  worked |= reassembly_.step(now);
  worked |= deliver(now);
  worked |= outbox_.step(now);
  if (pool_.was_busy()) {
    trim_time_ = now + trim_delay;
  } else if (now >= trim_time_) {
    pool_.trim();
  }
  return worked;
}

bool Dispatcher::deliver(Time now) {
  size_t count = 0;
  // A handler may remove any agent, its own too.
  for (auto next = backlogged_.begin(); next != backlogged_.end();) {
    const std::shared_ptr<Agent> agent = agents_.at(*next);
    while (count < events_per_step && backlogged_.contains(agent->id) &&
           agent->handler(agent->refused.front(), now)) {
      ++count;
      agent->refused.pop_front();
      if (agent->refused.empty()) {
        backlogged_.erase(agent->id);
      }
    }
    next = backlogged_.upper_bound(agent->id);
  }
  for (size_t fresh = 0; fresh < events_per_step && !events_.empty(); ++fresh, ++count) {
    Event event = std::move(events_.front());
    events_.pop_front();
    if (const auto found = agents_.find(event.agent); found != agents_.end()) {
      const std::shared_ptr<Agent> agent = found->second;
      if (!agent->refused.empty() || !agent->handler(event, now)) {
        agent->refused.push_back(std::move(event));
        backlogged_.insert(agent->id);
      }
    }
  }
  return count != 0;
}

}  // namespace rdmadev::mad
