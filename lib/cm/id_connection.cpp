// An id's connection.
#include "lib/cm/id.hpp"
#include "lib/cm/manager.hpp"
#include "lib/rdmadev/api.hpp"
#include "lib/wire/headers.hpp"

using namespace rdmadev;
using namespace rdmadev::cm;

namespace {

constexpr uint8_t most_retries = 7;
constexpr size_t ip_header_size = wire::CmIpHeader::size_bytes;

Bytes private_data_of(const rdmadev_cm_param& param) {
  return {static_cast<const std::byte*>(param.private_data), param.private_data_len};
}

std::vector<std::byte> ip_header(const SocketAddress& source, const SocketAddress& destination) {
  using wire::CmIpHeader;
  std::vector<std::byte> bytes(ip_header_size);
  const bool ipv4 = wire::is_ipv4(source.ip);
  const auto header = View<CmIpHeader>{bytes.data()}
                          .set(CmIpHeader::ip_version, ipv4 ? 4 : 6)
                          .set(CmIpHeader::source_port, source.port);
  const size_t length = ipv4 ? sizeof(wire::Ipv4) : sizeof(wire::Gid);
  std::ranges::copy_backward(std::as_bytes(std::span{source.ip}).last(length),
                             header.at(CmIpHeader::source).end());
  std::ranges::copy_backward(std::as_bytes(std::span{destination.ip}).last(length),
                             header.at(CmIpHeader::destination).end());
  return bytes;
}

Result<> check_depth(std::string_view name, uint8_t depth, uint32_t most) {
  return depth == RDMADEV_CM_MAX_DEPTH ? Result<>{} : check_range(name, depth, 0, most);
}

}  // namespace

Result<> rdmadev_cm_id::attach(rdmadev_qp& qp, uint32_t access) {
  RDMADEV_TRY(check_same_device(manager.device(), {&qp}));
  if (qp_ || phase_ == Phase::listening ||
      (connection_ != nullptr && !is_datagram() && !is_in(State::request_received))) {
    return fail(EINVAL, "the id listens, has a QP already, or is past connecting or accepting");
  }
  if (qp.init.qp_type != (is_datagram() ? RDMADEV_QPT_UD : RDMADEV_QPT_RC)) {
    return fail(EINVAL, "the TCP port space takes an RC QP, and the UDP port space a UD QP");
  }
  AttachedQp attached{qp};
  Transition first = RDMADEV_TRY(transition_to(RDMADEV_QPS_INIT));
  first.attr.qp_access_flags = access;
  if (!is_datagram()) {
    RDMADEV_TRY(attached.modify(first));
  } else {
    if (!attached.is_in_rtr()) {
      RDMADEV_TRY(attached.modify(first));
      RDMADEV_TRY(attached.modify(RDMADEV_TRY(transition_to(RDMADEV_QPS_RTR))));
    }
    RDMADEV_TRY(attached.modify(RDMADEV_TRY(transition_to(RDMADEV_QPS_RTS))));
  }
  qp_.emplace(attached);
  return {};
}

Result<Transition> rdmadev_cm_id::transition_to(uint32_t state) const {
  RDMADEV_TRY(check_range("qp_state", state, RDMADEV_QPS_INIT, RDMADEV_QPS_RTS));
  const bool knows_peer = connection_ != nullptr && connection_->remote.comm_id != 0;
  if (state != RDMADEV_QPS_INIT && !is_datagram() && !knows_peer) {
    return fail(EINVAL, "RTR and RTS need the peer's request or reply");
  }
  const Terms early{.datagram = is_datagram(), .route = route_};
  return cm::transition_to(static_cast<rdmadev_qp_state>(state),
                           connection_ != nullptr ? *connection_ : early, manager.device().info(),
                           option(RDMADEV_CM_OPT_MIN_RNR_TIMER));
}

Result<rdmadev_cm_param> rdmadev_cm_id::check_param(const rdmadev_cm_param* given,
                                                    size_t room) const {
  const rdmadev_cm_param param = given != nullptr
                                     ? RDMADEV_TRY(read_sized(*given))
                                     : rdmadev_cm_param{.responder_resources = RDMADEV_CM_MAX_DEPTH,
                                                        .initiator_depth = RDMADEV_CM_MAX_DEPTH,
                                                        .retry_count = most_retries,
                                                        .rnr_retry_count = most_retries};
  const rdmadev_info& info = manager.device().info();
  RDMADEV_TRY(check_range("private_data_len", param.private_data_len, 0,
                          param.private_data != nullptr ? room : 0));
  RDMADEV_TRY(check_depth("responder_resources", param.responder_resources, info.max_qp_rd_atom));
  RDMADEV_TRY(check_depth("initiator_depth", param.initiator_depth, info.max_qp_init_rd_atom));
  RDMADEV_TRY(check_range("reserved", param.reserved, 0, 0));
  RDMADEV_TRY(check_range("retry_count", param.retry_count, 0, most_retries));
  RDMADEV_TRY(check_range("rnr_retry_count", param.rnr_retry_count, 0, most_retries));
  // A UDP client names no QP.
  if (!qp_ && (!is_datagram() || connection_ != nullptr) && given == nullptr) {
    return fail(EINVAL, "with no QP attached, the parameters must name one");
  }
  RDMADEV_TRY(check_range("qp_num", qp_ ? 0 : param.qp_num, 0, wire::mask24));
  return param;
}

// The depths in `local` are the greatest that this end can have.
void rdmadev_cm_id::describe_qp(const rdmadev_cm_param& param, EndParameters& local) const {
  if (param.responder_resources != RDMADEV_CM_MAX_DEPTH) {
    local.responder_resources = param.responder_resources;
  }
  if (param.initiator_depth != RDMADEV_CM_MAX_DEPTH) {
    local.initiator_depth = param.initiator_depth;
  }
  local.rnr_retry_count = param.rnr_retry_count;
  local.qpn = qp_ ? qp_->number : param.qp_num;
  local.srq = qp_ ? qp_->srq : param.srq != 0;
  local.qkey = RDMADEV_CM_UDP_QKEY;
}

// As in Linux's cm_rep_handler(), a client takes the REP's depths even if it offered less.
void rdmadev_cm_id::match_peer_read_depths() {
  const rdmadev_info& info = manager.device().info();
  const EndParameters& remote = connection_->remote;
  EndParameters& local = connection_->local;
  local.responder_resources = std::min<uint32_t>(remote.initiator_depth, info.max_qp_rd_atom);
  local.initiator_depth = std::min<uint32_t>(remote.responder_resources, info.max_qp_init_rd_atom);
}

Result<> rdmadev_cm_id::connect(const rdmadev_cm_param* given, Time now) {
  if (phase_ != Phase::resolved || !local_ || !remote_) {
    return fail(EINVAL, "it needs an id that has had ROUTE_RESOLVED, and has not connected since");
  }
  std::vector<std::byte> data =
      manager.net() != nullptr ? ip_header(*local_, *remote_) : std::vector<std::byte>{};
  const size_t field = ip_header_size + (is_datagram() ? RDMADEV_CM_MAX_UDP_CONNECT_DATA
                                                       : RDMADEV_CM_MAX_CONNECT_DATA);
  const rdmadev_cm_param param = RDMADEV_TRY(check_param(given, field - data.size()));
  std::ranges::copy(private_data_of(param), std::back_inserter(data));

  const rdmadev_info& info = manager.device().info();
  const auto depth = [](uint32_t most) { return static_cast<uint8_t>(std::min(most, 0xffU)); };
  Terms terms{.service_id = service_id_of(port_space_, remote_->port),
              .datagram = is_datagram(),
              .route = route_,
              .local = {.responder_resources = depth(info.max_qp_rd_atom),
                        .initiator_depth = depth(info.max_qp_init_rd_atom)},
              .retry_count = param.retry_count,
              .ack_timeout = static_cast<uint8_t>(option(RDMADEV_CM_OPT_ACK_TIMEOUT)),
              .response_timeout = static_cast<uint8_t>(option(RDMADEV_CM_OPT_RESPONSE_TIMEOUT)),
              .max_retries = static_cast<uint8_t>(option(RDMADEV_CM_OPT_RETRIES))};
  terms.route.mtu = offered_mtu();
  apply_options(terms);
  describe_qp(param, terms.local);
  reserve_events(most_events);
  connection_ = &manager.protocol().connect(terms, *this, data, now);
  phase_ = Phase::connecting;
  return {};
}

Result<> rdmadev_cm_id::accept(const rdmadev_cm_param* given, Time now) {
  if (!is_in(State::request_received)) {
    return fail(EINVAL, "no request waits on the id: it has been answered, or withdrawn");
  }
  const rdmadev_cm_param param = RDMADEV_TRY(check_param(
      given, is_datagram() ? RDMADEV_CM_MAX_UDP_ACCEPT_DATA : RDMADEV_CM_MAX_ACCEPT_DATA));
  describe_qp(param, connection_->local);
  RDMADEV_TRY(make_qp_ready());
  leave_backlog();
  manager.protocol().accept(*connection_, private_data_of(param), now);
  return {};
}

Result<> rdmadev_cm_id::reject(Bytes private_data, Time now) {
  const bool withdraws =
      is_moving_qp_to_rts() ||
      (!is_datagram() && (is_in(State::request_sent) || is_in(State::reply_sent)));
  if (!withdraws && !is_in(State::request_received) && !is_in(State::reply_received)) {
    return fail(EINVAL, "no request or reply waits on the id");
  }
  RDMADEV_TRY(
      check_range("length", private_data.size(), 0,
                  is_datagram() ? RDMADEV_CM_MAX_UDP_ACCEPT_DATA : RDMADEV_CM_MAX_REJECT_DATA));
  if (withdraws) {
    RDMADEV_TRY(move_qp_to_error(now));
  }
  leave_backlog();
  // Linux finds a request by its client's ID only for this reason (cm_acquire_rejected_id()).
  const auto reason =
      is_in(State::request_sent) ? wire::CmReason::timeout : wire::CmReason::consumer;
  manager.protocol().reject(*connection_, reason, private_data, now);
  return {};
}

Result<> rdmadev_cm_id::establish(Time now) {
  if (is_in(State::established)) {
    return fail(EISCONN, "the connection is established already");
  }
  if (is_moving_qp_to_rts() || (!is_in(State::reply_received) && !is_in(State::reply_sent))) {
    return fail(EINVAL, "it needs an id that has had CONNECT_RESPONSE, or has accepted");
  }
  manager.protocol().establish(*connection_, now);
  return {};
}

Result<> rdmadev_cm_id::disconnect(Time now) {
  if (connection_ == nullptr || is_datagram() || is_in(State::request_sent) ||
      is_in(State::request_received) || is_in(State::reply_received)) {
    return fail(ENOTCONN, "the id has not been connected: reject or destroy it");
  }
  RDMADEV_TRY(move_qp_to_error(now));
  manager.protocol().disconnect(*connection_, now);
  return {};
}
