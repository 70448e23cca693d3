// The protocol's local half: the application's calls, retransmission and timeouts.
#include "lib/cm/protocol.hpp"

#include <algorithm>

namespace rdmadev::cm {

using net::count;
using wire::CmAnswered;
using wire::CmAttribute;
using wire::CmReason;

namespace {

Duration capped_time(uint8_t code) { return duration_of(std::min(code, Protocol::max_timeout)); }

}  // namespace

Protocol::PeerNumber::PeerNumber(const rdmadev_mad_address& peer, uint64_t its_guid,
                                 uint32_t its_number)
    : number(its_number), guid(its_guid), lid(peer.path.dlid) {
  if (lid == 0) {
    gid = std::to_array(peer.path.dgid.raw);
  }
}

Protocol::PeerEntries::PeerEntries(const Terms& terms, Connection& connection)
    : id{{remote_id_of(terms), &connection}} {
  if (!terms.datagram) {
    qp.emplace(remote_qp_of(terms), &connection);
  }
}

Protocol::PeerNumber Protocol::remote_id_of(const Terms& terms) {
  return {terms.route.peer, 0, terms.remote.comm_id};
}

Protocol::PeerNumber Protocol::remote_qp_of(const Terms& terms) {
  return {terms.route.peer, terms.remote.guid, terms.remote.qpn};
}

Connection& Protocol::connect(const Terms& terms, Owner& owner, Bytes private_data, Time now) {
  Connection& connection = create(terms, State::request_sent);
  connection.owner = &owner;
  connection.transaction = connection.local.comm_id;
  count(counters_.requests_sent);
  send_with_retries(connection, State::request_sent, make_request(connection, private_data), now);
  return connection;
}

void Protocol::accept(Connection& connection, Bytes private_data, Time now) {
  if (connection.datagram) {
    send(connection, make_reply(connection, private_data));
    enter_timewait(connection, now);
  } else {
    send_with_retries(connection, State::reply_sent, make_reply(connection, private_data), now);
  }
}

void Protocol::reject(Connection& connection, CmReason reason, Bytes private_data, Time now) {
  const CmAnswered answered = connection.state == State::request_received ? CmAnswered::req
                              : connection.state == State::reply_received ? CmAnswered::rep
                                                                          : CmAnswered::other;
  MadBytes mad = connection.datagram
                     ? make_sidr_reply(connection, wire::SidrStatus::rejected, private_data)
                     : make_reject(Addressing::of(connection), answered, reason, private_data);
  // We may not know the peer's ID yet, so it finds the connection by our ID and GUID.
  if (reason == CmReason::timeout) {
    body<wire::CmRej>(mad)
        .set(wire::CmRej::info_length, sizeof guid_)
        .set(wire::CmRej::timed_out_guid, guid_);
  }
  count(counters_.rejects_sent);
  send(connection, mad);
  enter_timewait(connection, now);
}

void Protocol::establish(Connection& connection, Time now) {
  const bool client = connection.state == State::reply_received;
  connection.state = State::established;
  schedule(connection, never);
  count(counters_.established);
  if (client) {
    send(connection, make_message(CmAttribute::rtu, Addressing::of(connection)));
  } else {
    raise_event(connection, {RDMADEV_CM_EVENT_ESTABLISHED}, now);
  }
}

void Protocol::disconnect(Connection& connection, Time now) {
  stop_qp(connection);
  free_remote_qp(connection);
  if (connection.state == State::reply_sent || connection.state == State::established) {
    connection.transaction = uint64_t{1} << 32 | connection.local.comm_id;
    MadBytes mad = make_message(CmAttribute::dreq, Addressing::of(connection));
    body<wire::CmDreq>(mad).set(wire::CmDreq::remote_qpn, connection.remote.qpn);
    send_with_retries(connection, State::disconnect_sent, mad, now);
  } else if (connection.state == State::disconnect_received) {
    send(connection, make_message(CmAttribute::drep, Addressing::of(connection)));
    enter_timewait(connection, now);
  }
}

void Protocol::release(Connection& connection, Time now) {
  connection.owner = nullptr;
  connection.lingers = true;
  lingering_.splice(lingering_.end(), owned_, connection.place);
  switch (connection.state) {
    case State::request_sent:
      give_up(connection, now);
      break;
    case State::request_received:
    case State::reply_received:
    case State::reply_sent:
      reject(connection, CmReason::consumer, {}, now);
      break;
    case State::closed:
      return forget(connection);
    default:
      disconnect(connection, now);
  }
  if (lingering_.size() > max_lingering) {
    forget(connections_.at(lingering_.front()));
  }
}

bool Protocol::step(Time now) {
  constexpr unsigned most_per_step = 32;
  unsigned done = 0;
  for (; done < most_per_step && !timers_.empty() && timers_.begin()->first <= now; ++done) {
    expire(connections_.at(timers_.begin()->second), now);
  }
  return done != 0;
}

void Protocol::expire(Connection& connection, Time now) {
  if (connection.state == State::timewait) {
    if (connection.owner == nullptr) {
      return forget(connection);
    }
    connection.state = State::closed;
    schedule(connection, never);
    free_remote_id(connection);
    if (connection.disconnected) {
      raise_event(connection, {RDMADEV_CM_EVENT_TIMEWAIT_EXIT}, now);
    }
  } else if (connection.retries_left != 0) {
    --connection.retries_left;
    count(counters_.retries);
    schedule(connection, now + capped_time(connection.response_timeout));
    send(connection, connection.last_sent);
  } else if (count(counters_.timeouts); connection.state == State::disconnect_sent) {
    end_connection(connection, -ETIMEDOUT, now);
  } else {
    give_up(connection, now);
    stop_qp(connection);
    raise_event(connection, {RDMADEV_CM_EVENT_UNREACHABLE, -ETIMEDOUT}, now);
  }
}

void Protocol::give_up(Connection& connection, Time now) {
  connection.datagram ? enter_timewait(connection, now)
                      : reject(connection, CmReason::timeout, {}, now);
}

// Timewait outlasts the QP's packets in flight or, if it never connected, the peer's next retry.
void Protocol::enter_timewait(Connection& connection, Time now) {
  constexpr uint8_t shortest = 14;
  const uint8_t code =
      connection.disconnected ? connection.ack_timeout : connection.response_timeout;
  connection.state = State::timewait;
  free_remote_qp(connection);
  schedule(connection, now + 2 * capped_time(std::max(code, shortest)));
}

void Protocol::end_connection(Connection& connection, int status, Time now) {
  connection.disconnected = true;
  enter_timewait(connection, now);
  count(counters_.disconnected);
  raise_event(connection, {RDMADEV_CM_EVENT_DISCONNECTED, status}, now);
}

// IDs are random, so that a restarted process does not match messages meant for its predecessor.
Connection& Protocol::create(const Terms& terms, State state) {
  constexpr uint32_t psn_mask = 0xffffff;
  uint32_t id = 0;
  while (id == 0 || connections_.contains(id)) {
    id = surroundings_.random();
  }
  decltype(timers_) timer{{never, id}};
  std::list<uint32_t> place{id};
  Connection& connection = connections_.emplace(id, Connection{terms, state}).first->second;
  timers_.merge(timer);
  connection.place = place.begin();
  owned_.splice(owned_.end(), place);
  connection.local.comm_id = id;
  connection.local.guid = guid_;
  connection.local.psn = surroundings_.random() & psn_mask;
  return connection;
}

void Protocol::index(PeerEntries& entries) {
  remote_ids_.merge(entries.id);
  remote_qps_.merge(entries.qp);
}

void Protocol::forget(Connection& connection) {
  const uint32_t id = connection.local.comm_id;
  timers_.erase({connection.due, id});
  free_remote_qp(connection);
  free_remote_id(connection);
  (connection.lingers ? lingering_ : owned_).erase(connection.place);
  connections_.erase(id);
}

void Protocol::free_remote_qp(const Connection& connection) {
  if (const auto entry = remote_qps_.find(remote_qp_of(connection));
      entry != remote_qps_.end() && entry->second == &connection) {
    remote_qps_.erase(entry);
  }
}

void Protocol::free_remote_id(const Connection& connection) {
  if (const auto entry = remote_ids_.find(remote_id_of(connection));
      entry != remote_ids_.end() && entry->second == &connection) {
    remote_ids_.erase(entry);
  }
}

void Protocol::schedule(Connection& connection, Time due) {
  auto timer = timers_.extract({connection.due, connection.local.comm_id});
  timer.value().first = connection.due = due;
  timers_.insert(std::move(timer));
}

void Protocol::send(Connection& connection, const MadBytes& mad) {
  connection.last_sent = mad;
  surroundings_.send(mad, connection.route.peer);
}

void Protocol::send_with_retries(Connection& connection, State state, const MadBytes& mad,
                                 Time now) {
  connection.state = state;
  connection.retries_left = connection.max_retries;
  schedule(connection, now + capped_time(connection.response_timeout));
  send(connection, mad);
}

void Protocol::raise_event(const Connection& connection, const ConnectionEvent& raised, Time now) {
  if (connection.owner != nullptr) {
    connection.owner->on_event(raised, now);
  }
}

void Protocol::stop_qp(const Connection& connection) {
  if (connection.owner != nullptr && !connection.datagram) {
    connection.owner->stop_qp();
  }
}

}  // namespace rdmadev::cm
