#include "lib/emu/engine/queue_pair.hpp"

namespace rdmadev::emu {
namespace {

using namespace std::chrono_literals;

// A QP in error is soon drained or forgotten, so its receive queue is polled ever less often.
constexpr Duration first_receive_poll = 100us;
constexpr Duration slowest_receive_poll = 50ms;

wire::Service service_of(QpType type) {
  switch (type) {
    case QpType::uc:
      return wire::Service::uc;
    case QpType::ud:
    case QpType::smi:
    case QpType::gsi:
      return wire::Service::ud;
    case QpType::xrc_initiator:
    case QpType::xrc_target:
      return wire::Service::xrc;
    default:
      return wire::Service::rc;
  }
}

bool is_transition(QpState from, QpState to) {
  using enum QpState;
  switch (to) {
    case reset:
    case error:
      return true;
    case init:
      return from == reset || from == init;
    case rtr:
      return from == init;
    case rts:
      return from == rtr || from == rts || from == sqd || from == sqe;
    case sqd:
      return from == rts || from == sqd;
    default:
      return false;
  }
}

}  // namespace

QueuePair::QueuePair(Engine& engine, QpType type, uint32_t number, WorkQueues& queues)
    : engine_(engine),
      queues_(queues),
      number_(number),
      type_(type),
      service_(service_of(type)),
      requester_(std::in_place, *this),
      responder_(std::in_place, *this) {}

QueuePair::~QueuePair() { engine_.forget(*this); }

QpAttributes QueuePair::attributes() const {
  QpAttributes current = settings_;
  if (state_ >= QpState::rtr) {
    current.receive_psn = responder_->expected_psn();
  }
  if (state_ >= QpState::rts) {
    current.send_psn = requester_->next_psn();
  }
  return current;
}

bool QueuePair::modify(QpState state, const QpAttributes& attributes) {
  if (!is_transition(state_, state)) {
    return false;
  }
  engine_.loaded().qp = nullptr;
  if (state == QpState::error) {
    enter_error();
    return true;
  }
  const QpState old_state = std::exchange(state_, state);
  take(attributes);
  draining_ = state == QpState::sqd && (draining_ || old_state == QpState::rts);
  if (state == QpState::reset) {
    requester_.emplace(*this);
    responder_.emplace(*this);
    pacer_.reset();
    failing_ = established_ = false;
  } else if (state == QpState::rtr) {
    responder_->start(attributes.receive_psn);
  } else if (old_state == QpState::rtr) {
    requester_->start(attributes.send_psn);
  }
  if (state >= QpState::rts) {
    engine_.make_ready(membership_);
  }
  return true;
}

void QueuePair::take(const QpAttributes& attributes) {
  const uint32_t old_mtu = settings_.mtu;
  settings_ = attributes;
  // Work in progress was cut to the old size.
  settings_.mtu =
      state_ > QpState::rtr && !is_datagram()
          ? old_mtu
          : std::bit_floor(std::clamp<uint32_t>(attributes.mtu, 256, wire::max_payload));
  settings_.max_message = std::min(attributes.max_message, max_message_size);
  mtu_shift_ = log2_floor(settings_.mtu);
  routed_path_ = attributes.path;
  route_epoch_ = 0;
}

[[gnu::noinline]] void QueuePair::find_route() {
  route_ = engine_.route(routed_path_, type_ == QpType::smi);
  // A switch marks only packets that are ECN-capable.
  if (!is_datagram() && route_.envelope.network() >= Network::ipv4 &&
      routed_path_.traffic_class % 4 == to_underlying(wire::Ecn::not_capable)) {
    routed_path_.traffic_class |= to_underlying(wire::Ecn::capable);
    route_ = engine_.route(routed_path_, false);
  }
  route_.destination.is_datagram = is_datagram();
  route_.mtu = settings_.mtu;
  route_epoch_ = engine_.address_epoch();
}

void QueuePair::ring_send() {
  requester_->ring();
  if (state_ >= QpState::rts) {
    engine_.note_doorbell();
    engine_.make_ready(membership_);
  }
}

void QueuePair::fail() {
  if (state_ != QpState::reset && state_ != QpState::error) {
    failing_ = true;
    engine_.make_ready(membership_);
  }
}

[[gnu::noinline]] void QueuePair::establish() {
  established_ = true;
  if (!is_datagram()) {
    queues_.raise(QpEvent::established);
  }
}

void QueuePair::finish_burst() {
  if (state_ == QpState::error) {
    return;
  }
  unsigned budget = 1;
  if (responder_->transmit(budget) != Turn::idle || requester_->has_work() || draining_) {
    engine_.make_ready(membership_);
  }
}

Turn QueuePair::transmit_freely(unsigned& budget) {
  if (failing_) [[unlikely]] {
    enter_error();
  }
  Turn turn = Turn::idle;
  if (responder_->has_work() && state_ != QpState::error) {
    // Half at most, so that a long READ does not starve this QP's own requests.
    unsigned share = requester_->has_work() ? (budget + 1) / 2 : budget;
    budget -= share;
    turn = responder_->transmit(share);
    budget += share;
  }
  if (state_ == QpState::rts || state_ == QpState::sqd) [[likely]] {
    turn = std::max(turn, requester_->transmit(budget));
    check_drained();
  } else if (state_ > QpState::sqd) {
    requester_->flush();
  }
  return turn;
}

void QueuePair::check_drained() {
  if (draining_ && requester_->drained()) [[unlikely]] {
    draining_ = false;
    if (settings_.notify_drained) {
      queues_.raise(QpEvent::send_drained);
    }
  }
}

[[gnu::noinline]] void QueuePair::on_timer() {
  if (state_ == QpState::error) {
    poll_late_receives();
    return;
  }
  if (requester_->on_timer() || pacer_) {
    engine_.make_ready(membership_);
  }
}

[[gnu::noinline]] void QueuePair::enter_error() {
  const bool newly = std::exchange(state_, QpState::error) != QpState::error;
  failing_ = draining_ = false;
  requester_->flush();
  responder_->flush();
  receive_poll_interval_ = first_receive_poll;
  poll_late_receives();
  if (newly && settings_.shared_receive) {
    queues_.raise(QpEvent::last_wqe_reached);
  }
}

// An unreliable QP goes on receiving after a send has failed.
void QueuePair::enter_send_error() {
  if (is_reliable()) {
    enter_error();
  } else {
    state_ = QpState::sqe;
    draining_ = false;
    requester_->flush();
  }
}

void QueuePair::poll_late_receives() {
  if (!settings_.shared_receive) {
    queues_.flush_receives();
    wake_by(engine_.now() + receive_poll_interval_);
    receive_poll_interval_ = std::min(receive_poll_interval_ * 5 / 4, slowest_receive_poll);
  }
}

}  // namespace rdmadev::emu
