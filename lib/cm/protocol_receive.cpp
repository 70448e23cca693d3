// The protocol's remote half: handles each kind of message from the peer.
#include <algorithm>

#include "lib/base/bits.hpp"
#include "lib/cm/protocol.hpp"

namespace rdmadev::cm {

using net::count;
using wire::CmAnswered;
using wire::CmAttribute;
using wire::CmIds;
using wire::CmMra;
using wire::CmReason;
using wire::CmRej;

void Protocol::receive(const MadBytes& mad, const rdmadev_mad_address& sender, Time now) {
  // Always answer to QP1: on RoCEv2, Linux's mlx4 driver sends from a QP that receives nothing.
  rdmadev_mad_address source = sender;
  source.qp_num = 1;
  if (!dispatch({mad, source, now})) {
    count(counters_.ignored);
  }
}

bool Protocol::is_early(const MadBytes& mad, const rdmadev_mad_address& source) {
  const Connection* const connection =
      attribute_of(mad) == CmAttribute::dreq ? find_connection({mad, source, {}}) : nullptr;
  return connection != nullptr && connection->owner != nullptr &&
         connection->owner->is_moving_qp_to_rts();
}

bool Protocol::dispatch(const Arrival& arrival) {
  const CmAttribute attribute = attribute_of(arrival.mad);
  if (attribute == CmAttribute::req || attribute == CmAttribute::sidr_req) {
    on_request(arrival);
    return true;
  }
  Connection* const connection = find_connection(arrival);
  const State state = connection != nullptr ? connection->state : State::closed;
  switch (attribute) {
    case CmAttribute::rep:
      on_reply(connection, arrival);
      return true;
    case CmAttribute::sidr_rep:
      return on_sidr_reply(arrival);
    case CmAttribute::mra:
      return connection != nullptr && on_receipt(*connection, arrival);
    case CmAttribute::rej:
      return connection != nullptr && on_reject(*connection, arrival);
    case CmAttribute::dreq:
      return on_disconnect_request(connection, arrival);
    case CmAttribute::rtu:
      if (state == State::reply_sent) {
        establish(*connection, arrival.now);
      }
      return state == State::reply_sent;
    case CmAttribute::drep:
      if (state == State::disconnect_sent) {
        end_connection(*connection, 0, arrival.now);
      }
      return state == State::disconnect_sent;
    default:
      return false;
  }
}

Connection* Protocol::find_connection(const Arrival& arrival) {
  const auto ids = body<CmIds>(arrival.mad);
  const PeerNumber sender{arrival.source, 0, ids.get(CmIds::local_comm_id)};
  Connection* connection = nullptr;
  if (const uint32_t own_id = ids.get(CmIds::remote_comm_id); own_id != 0) {
    const auto found = connections_.find(own_id);
    connection = found != connections_.end() ? &found->second : nullptr;
  } else if (const auto found = remote_ids_.find(sender); found != remote_ids_.end()) {
    // A client that cancels its REQ does not know the server's ID yet, so look up its own.
    connection = found->second;
  }
  if (connection == nullptr || connection->datagram || connection->state == State::closed) {
    return nullptr;
  }
  const uint32_t expected =
      connection->state == State::request_sent ? sender.number : connection->remote.comm_id;
  return PeerNumber{connection->route.peer, 0, expected} == sender ? connection : nullptr;
}

void Protocol::on_request(const Arrival& arrival) {
  // A SIDR_REQ has no timeout field.
  constexpr uint8_t four_seconds = 20;
  Terms terms{.response_timeout = four_seconds};
  const Bytes private_data = read_request(arrival.mad, arrival.source, terms);
  if (const auto known = remote_ids_.find(remote_id_of(terms)); known != remote_ids_.end()) {
    return on_repeated_request(*known->second, arrival);
  }
  count(counters_.requests_received);
  if (!terms.datagram) {
    if (body<wire::CmReq>(arrival.mad).get(wire::CmReq::transport_type) != wire::cm_transport_rc) {
      return refuse(arrival, CmReason::invalid_transport_type);
    }
    if (terms.route.mtu == 0) {
      return refuse(arrival, CmReason::invalid_mtu);
    }
    if (end_stale_connection(terms, arrival.now)) {
      return refuse(arrival, CmReason::stale_connection);
    }
  }
  admit(terms, private_data, arrival);
}

// A refusal leaves no state, so a flood of requests takes no more than the listeners' backlogs.
void Protocol::admit(const Terms& terms, Bytes private_data, const Arrival& arrival) {
  Connection& request = create(terms, State::request_received);
  request.transaction = transaction_of(arrival.mad);
  const Admission admission = offer_to_listener(request, private_data);
  if (admission.verdict == Admission::admitted) {
    return;
  }
  if (admission.verdict == Admission::no_room) {
    count(counters_.requests_dropped);
  } else if (request.datagram) {
    count(counters_.rejects_sent);
    surroundings_.send(make_sidr_reply(request, wire::SidrStatus::unsupported, {}), arrival.source);
  } else if (admission.verdict == Admission::no_listener) {
    refuse(arrival, CmReason::invalid_service_id);
  } else {
    refuse(arrival, CmReason::invalid_mtu, admission.supported_mtu);
  }
  forget(request);
}

Admission Protocol::offer_to_listener(Connection& request, Bytes private_data) {
  try {
    PeerEntries entries{request, request};
    const Admission admission = surroundings_.admit(request, private_data);
    if (admission.verdict == Admission::admitted) {
      index(entries);
    }
    return admission;
  } catch (const std::bad_alloc&) {
    forget(request);
    throw;
  }
}

void Protocol::on_repeated_request(Connection& connection, const Arrival& arrival) {
  count(counters_.duplicates);
  const CmAttribute last = attribute_of(connection.last_sent);
  if (connection.state == State::request_received) {
    if (!connection.datagram) {
      acknowledge(connection, CmAnswered::req);
    }
  } else if (connection.state == State::reply_sent || last == CmAttribute::rej ||
             last == CmAttribute::sidr_rep) {
    send(connection, connection.last_sent);
  } else if (connection.state == State::timewait) {
    refuse(arrival, CmReason::stale_connection);
  }
}

void Protocol::on_reply(Connection* connection, const Arrival& arrival) {
  if (connection == nullptr) {
    return refuse(arrival, CmReason::invalid_comm_id);
  }
  if (connection->state != State::request_sent) {
    return on_repeated_reply(*connection);
  }
  Terms agreed = *connection;
  const Bytes private_data = read_reply(arrival.mad, agreed.remote);
  PeerEntries entries{agreed, *connection};
  // If the server reuses a connected QP, it has restarted: this REP is no delayed duplicate.
  end_stale_connection(agreed, arrival.now);
  connection->remote = agreed.remote;
  connection->state = State::reply_received;
  schedule(*connection, never);
  index(entries);
  raise_event(*connection, {RDMADEV_CM_EVENT_CONNECT_RESPONSE, 0, private_data}, arrival.now);
}

void Protocol::on_repeated_reply(Connection& connection) {
  count(counters_.duplicates);
  const CmAttribute last = attribute_of(connection.last_sent);
  if (connection.state == State::reply_received) {
    // The RTU follows as soon as the QP is ready. If it were lost after an MRA, the server would
    // wait out the MRA's long time before it repeated its reply.
    if (connection.owner == nullptr || !connection.owner->is_moving_qp_to_rts()) {
      acknowledge(connection, CmAnswered::rep);
    }
  } else if (last == CmAttribute::rtu || last == CmAttribute::rej) {
    send(connection, connection.last_sent);
  }
}

bool Protocol::on_sidr_reply(const Arrival& arrival) {
  const auto reply = body<wire::SidrRep>(arrival.mad);
  const auto found = connections_.find(reply.get(wire::SidrRep::request_id));
  if (found == connections_.end()) {
    return false;
  }
  Connection& connection = found->second;
  if (!connection.datagram || connection.state != State::request_sent ||
      remote_id_of(connection) != PeerNumber{arrival.source, 0, 0}) {
    return false;
  }
  const Bytes private_data = read_reply(arrival.mad, connection.remote);
  const int status = reply.get<int>(wire::SidrRep::status);
  enter_timewait(connection, arrival.now);
  count(status == 0 ? counters_.established : counters_.rejects_received);
  raise_event(connection,
              {status == 0 ? RDMADEV_CM_EVENT_ESTABLISHED : RDMADEV_CM_EVENT_UNREACHABLE, status,
               private_data},
              arrival.now);
  return true;
}

// An MRA: the peer needs longer to answer. Only the first extends the wait, which so stays bounded.
bool Protocol::on_receipt(Connection& connection, const Arrival& arrival) {
  const auto receipt = body<CmMra>(arrival.mad);
  const auto answered = receipt.get<CmAnswered>(CmMra::answered);
  const bool awaited = (connection.state == State::request_sent && answered == CmAnswered::req) ||
                       (connection.state == State::reply_sent && answered == CmAnswered::rep);
  if (!awaited || connection.wait_extended) {
    return false;
  }
  connection.wait_extended = true;
  const uint8_t code = std::min(receipt.get<uint8_t>(CmMra::service_timeout), service_timeout);
  schedule(connection, connection.due + duration_of(code));
  return true;
}

bool Protocol::on_reject(Connection& connection, const Arrival& arrival) {
  const auto reject = body<CmRej>(arrival.mad);
  const bool of_request = reject.get<CmAnswered>(CmRej::answered) == CmAnswered::req;
  const auto reason = reject.get<CmReason>(CmRej::reason);
  const State state = connection.state;
  // After the REP, a REJ of the REQ can only answer a delayed duplicate of it.
  if (state == State::timewait || state == State::disconnect_received ||
      (of_request && state != State::request_sent)) {
    return false;
  }
  count(counters_.rejects_received);
  if (state == State::established || state == State::disconnect_sent) {
    stop_qp(connection);
    end_connection(connection, to_underlying(reason), arrival.now);
    return true;
  }
  if (const uint32_t mtu = mtu_bytes(reject.get(CmRej::supported_mtu));
      of_request && reason == CmReason::invalid_mtu && reject.get(CmRej::info_length) != 0 &&
      mtu != 0 && mtu <= connection.route.mtu) {
    // If we already use that MTU, this REJ answers a duplicate of the first REQ.
    if (std::exchange(connection.route.mtu, mtu) != mtu) {
      body<wire::CmReq>(connection.last_sent).set(wire::CmReq::mtu, mtu_code(mtu));
      send_with_retries(connection, State::request_sent, connection.last_sent, arrival.now);
    }
    return true;
  }
  if (of_request && reason == CmReason::stale_connection &&
      retry_after_stale_reject(connection, arrival.now)) {
    return true;
  }
  enter_timewait(connection, arrival.now);
  stop_qp(connection);
  raise_event(connection,
              {RDMADEV_CM_EVENT_REJECTED, to_underlying(reason), reject.at(CmRej::private_data)},
              arrival.now);
  return true;
}

bool Protocol::on_disconnect_request(Connection* connection, const Arrival& arrival) {
  const MadBytes answer = make_message(CmAttribute::drep, Addressing::answering(arrival.mad));
  if (connection == nullptr || connection->state == State::timewait ||
      connection->state == State::request_sent) {
    surroundings_.send(answer, arrival.source);
    return true;
  }
  if (body<wire::CmDreq>(arrival.mad).get(wire::CmDreq::remote_qpn) != connection->local.qpn) {
    return false;
  }
  // The client sends a DREQ only after it has our REP, so its RTU was lost.
  if (connection->state == State::reply_sent) {
    establish(*connection, arrival.now);
  }
  if (connection->state == State::established) {
    connection->state = State::disconnect_received;
    connection->transaction = transaction_of(arrival.mad);
    free_remote_qp(*connection);
    connection->disconnected = true;
    count(counters_.disconnected);
    raise_event(*connection, {RDMADEV_CM_EVENT_DISCONNECTED}, arrival.now);
    return true;
  }
  if (connection->state == State::disconnect_sent) {
    surroundings_.send(answer, arrival.source);
    end_connection(*connection, 0, arrival.now);
    return true;
  }
  return false;
}

// If the peer offers a QP that is already connected here, it has lost the old connection.
bool Protocol::end_stale_connection(const Terms& newer, Time now) {
  const auto found = remote_qps_.find(remote_qp_of(newer));
  if (found == remote_qps_.end()) {
    return false;
  }
  Connection& stale = *found->second;
  count(counters_.stale);
  if (stale.state == State::request_received || stale.state == State::reply_received) {
    reject(stale, CmReason::stale_connection, {}, now);
    stop_qp(stale);
    raise_event(stale, {RDMADEV_CM_EVENT_REJECTED, RDMADEV_CM_REJECT_STALE_CONNECTION}, now);
  } else {
    disconnect(stale, now);
  }
  return true;
}

// A killed rdmadev process sends no DREQ, and its successor gets the same QP numbers. The server
// rejects those as stale and ends the old connection, so a later retry succeeds. Linux first waits
// for our answer to its DREQ (cm_match_req() in its cm.c).
bool Protocol::retry_after_stale_reject(Connection& connection, Time now) {
  constexpr uint8_t most_stale_rejects = 6;
  constexpr std::chrono::milliseconds first_pause{10};
  if (connection.stale_rejects == most_stale_rejects) {
    return false;
  }
  ++connection.retries_left;
  schedule(connection, now + first_pause * (1 << connection.stale_rejects++));
  return true;
}

void Protocol::acknowledge(const Connection& connection, CmAnswered answered) {
  MadBytes mad = make_message(CmAttribute::mra, Addressing::of(connection));
  body<CmMra>(mad).set(CmMra::answered, answered).set(CmMra::service_timeout, service_timeout);
  surroundings_.send(mad, connection.route.peer);
}

void Protocol::refuse(const Arrival& arrival, CmReason reason, uint32_t supported_mtu) {
  const bool reply = attribute_of(arrival.mad) == CmAttribute::rep;
  MadBytes mad = make_reject(Addressing::answering(arrival.mad),
                             reply ? CmAnswered::rep : CmAnswered::req, reason);
  if (supported_mtu != 0) {
    body<CmRej>(mad).set(CmRej::info_length, 1).set(CmRej::supported_mtu, mtu_code(supported_mtu));
  }
  count(counters_.rejects_sent);
  surroundings_.send(mad, arrival.source);
}

}  // namespace rdmadev::cm
