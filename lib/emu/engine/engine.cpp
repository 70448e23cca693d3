#include "lib/emu/engine/engine.hpp"

#include <algorithm>

#include "lib/emu/engine/queue_pair.hpp"
#include "lib/wire/parse.hpp"

namespace rdmadev::emu {
namespace {

using namespace std::chrono_literals;

constexpr unsigned packets_per_step = link_burst;
constexpr unsigned timers_per_step = 32;
constexpr Duration full_link_retry = 50us;

// By value, so that the caller's copy can stay in registers.
[[gnu::noinline, gnu::flatten]] void receive_one(QueuePair& qp, wire::Packet packet) {
  qp.receive(packet);
}

}  // namespace

std::unique_ptr<Transport> make_transport(Port& port, MemoryKeys& keys, unsigned engine) {
  return std::make_unique<Engine>(port, keys, engine);
}

std::unique_ptr<Qp> Engine::create_qp(QpType type, uint32_t number, WorkQueues& queues) {
  QueuePair** special = type == QpType::smi ? &smi_ : type == QpType::gsi ? &gsi_ : nullptr;
  if (number > wire::mask24 || qps_.find(number) != nullptr ||
      (special != nullptr && *special != nullptr)) {
    return nullptr;
  }
  static_assert(alignof(QueuePair) <= alignof(std::max_align_t), "as the reserve aligns it");
  auto qp = std::make_unique<QueuePair>(*this, type, number, queues);
  Membership& membership = qp->membership();
  membership.ready_node = membership.parking.insert(membership.parking.end(), qp.get());
  qps_.insert(number, qp.get());
  if (special != nullptr) {
    *special = qp.get();
  }
  return qp;
}

void Engine::forget(QueuePair& qp) {
  const Membership& membership = qp.membership();
  if (membership.ready) {
    ready_.erase(membership.ready_node);
  }
  timers_.erase({membership.wake_time, qp.number()});
  qps_.erase(qp.number());
  for (QueuePair** reference : {&smi_, &gsi_}) {
    if (*reference == &qp) {
      *reference = nullptr;
    }
  }
}

bool Engine::step(Time now) {
  now_ = now;
  loaded_.qp = nullptr;
  bool worked = transmit();
  flush();

  bool received = receive(*outlets_.loopback.link());
  if (Link* link = outlets_.external.link()) {
    received = receive(*link) || received;
  }
  // Timers come after input, which may have waited through a pause and make them needless.
  if (expire_timers() || received) {
    worked = true;
    transmit();
    flush();
  }
  if (now >= carrier_poll_time_) [[unlikely]] {
    poll_carrier();
  }
  return worked;
}

// Each step gives at least one ready QP its turn. The bound is for a QP with work for a long time.
void Engine::catch_up(Time now) {
  constexpr size_t steps_for_long_messages = 16;
  if (std::exchange(rung_, false)) {
    for (size_t left = ready_.size() + steps_for_long_messages; left != 0 && step(now); --left) {
    }
  }
}

Time Engine::next_deadline() const {
  Time deadline = timers_.empty() ? never : timers_.begin()->first;
  const auto within = [&](Duration wait) { deadline = std::min(deadline, now_ + wait); };
  if (!ready_.empty()) {
    within(link_full_ ? full_link_retry : Duration::zero());
  }
  for (const Outlet* outlet : {&outlets_.external, &outlets_.loopback}) {
    if (outlet->unflushed()) {
      within(full_link_retry);
    }
    if (const auto interval = outlet->link() ? outlet->link()->poll_interval() : std::nullopt) {
      within(*interval);
    }
  }
  return deadline;
}

void Engine::flush() {
  outlets_.external.flush(now_);
  outlets_.loopback.flush(now_);
}

// Round robin. A turn costs at least one packet of the budget, so that this ends.
bool Engine::transmit() {
  bool worked = false;
  unsigned budget = packets_per_step;
  for (size_t turns = ready_.size(); turns > 0 && budget > 0; --turns) {
    QueuePair& qp = *ready_.front();
    Membership& membership = qp.membership();
    membership.ready = false;
    membership.parking.splice(membership.parking.end(), ready_, ready_.begin());

    const unsigned before = budget;
    const Turn turn = qp.transmit(budget);
    if (turn != Turn::idle) {
      make_ready(membership);
    }
    worked = worked || budget != before || turn != Turn::link_full;
    budget = std::min(budget, before - 1);
  }
  link_full_ = !worked;
  return worked;
}

bool Engine::receive(Link& link) {
  const auto frames = link.receive();
  if (frames.empty()) {
    return false;
  }
  dispatch_all(frames, &link == outlets_.loopback.link());
  answer_touched_qps();
  return true;
}

[[gnu::flatten, gnu::noinline]] void Engine::dispatch_all(std::span<const Frame> frames,
                                                          bool looped_back) {
  while (!frames.empty()) {
    const Frame frame = frames.front();
    frames = frames.subspan(1);
    if (!looped_back && !(port_.enabled() && port_.admit(frame.size(), counters()))) [[unlikely]] {
      continue;
    }
    wire::Packet packet;
    QueuePair* const qp = dispatch(frame, packet);
    if (qp != nullptr && !frames.empty() && frames.front().size() == frame.size()) {
      frames = frames.subspan(deliver_repeats(*qp, packet, frame.size(), frames));
    }
  }
}

// In a stream most packets have the headers of the one before, which have passed every check.
// Returns how many frames it took.
[[gnu::flatten, gnu::noinline]] size_t Engine::deliver_repeats(QueuePair& qp,
                                                               const wire::Packet& first,
                                                               size_t frame_size,
                                                               std::span<const Frame> frames) {
  const bool writes =
      first.opcode() == wire::opcode_of(wire::Service::rc, wire::Operation::write_only);
  WriteWindow window;
  wire::Packet packet = first;
  size_t taken = 0;
  for (const Frame frame : frames) {
    if (frame.size() != frame_size || !packet.is_repeated_by(frame.data())) {
      break;
    }
    packet.move_to(frame.data());
    if (!qp.is_receiving() || !packet.icrc_is_right()) [[unlikely]] {
      break;
    }
    if (!writes || !qp.responder().receive_short_write(packet, window)) {
      window = {};
      receive_one(qp, packet);
    }
    ++taken;
  }
  counters().rdma_received.packets += taken;
  counters().rdma_received.bytes += taken * frame_size;
  return taken;
}

// Returns the QP, if it is a connected one that took the packet and needs no look at the next.
QueuePair* Engine::dispatch(Frame frame, wire::Packet& packet) {
  const wire::Parsed parsed = port_.link_layer() == LinkLayer::ethernet
                                  ? wire::parse_ethernet(frame, packet)
                                  : wire::parse_infiniband(frame, packet);
  if (parsed != wire::Parsed::packet) [[unlikely]] {
    if (parsed == wire::Parsed::other_protocol) {
      pass_up(frame);
    } else {
      ++counters().malformed;
    }
    return nullptr;
  }
  // A packet that fits a QP's route is for this port, with no search of the address table.
  QueuePair* const qp = find(packet.destination_qp());
  const bool from_peer = qp != nullptr && qp->is_from_peer(packet);
  const bool is_welcome = from_peer && qp->accepts(packet) && port_.subnet.passes_data &&
                          wire::pkeys_match(packet.bth().pkey, qp->settings().pkey);
  if (!from_peer && !is_addressed_to(port_, packet)) [[unlikely]] {
    ++counters().not_for_port;
    if (packet.on_ethernet()) {
      pass_up(frame);
    }
  } else if (!packet.icrc_is_right()) [[unlikely]] {
    ++counters().bad_icrc;
  } else if (is_welcome) [[likely]] {
    if (packet.ecn() == wire::Ecn::congested) [[unlikely]] {
      qp->report_congestion();
      deliver(*qp, packet, frame.size());
      return nullptr;
    }
    deliver(*qp, packet, frame.size());
    return qp;
  } else if (from_peer && packet.opcode() == wire::cnp_opcode && qp->is_receiving()) {
    qp->slow_down();
  } else if (qp == nullptr || !qp->accepts(packet)) [[unlikely]] {
    ++counters().no_qp;
  } else if (!from_peer && !qp->is_datagram()) [[unlikely]] {
    ++counters().not_from_peer;
  } else if (!port_.subnet.passes_data && qp != smi_) [[unlikely]] {
    ++counters().not_for_port;
  } else if (const uint16_t pkey = packet.bth().pkey;
             !wire::pkeys_match(pkey, qp->settings().pkey) && !is_exempt(*qp, pkey)) [[unlikely]] {
    ++counters().bad_pkey;
  } else {
    deliver(*qp, packet, frame.size());
  }
  return nullptr;
}

void Engine::deliver(QueuePair& qp, const wire::Packet& packet, size_t frame_size) {
  counters().rdma_received.add(frame_size);
  if (!std::exchange(qp.membership().touched, true)) {
    touched_[touched_count_++] = &qp;
  }
  qp.receive(packet);
}

// QP0 takes any P_Key, and QP1 any that the port has.
[[gnu::noinline]] bool Engine::is_exempt(const QueuePair& qp, uint16_t pkey) const {
  return &qp == smi_ || (&qp == gsi_ && std::ranges::any_of(port_.subnet.pkeys, [&](uint16_t own) {
    return wire::pkeys_match(pkey, own);
  }));
}

// One ACK covers a whole burst, and it does not queue behind other QPs' data.
void Engine::answer_touched_qps() {
  for (QueuePair* qp : std::span{touched_}.first(std::exchange(touched_count_, 0))) {
    qp->membership().touched = false;
    qp->finish_burst();
  }
}

[[gnu::noinline]] void Engine::pass_up(Frame frame) {
  counters().raw_received.add(frame.size());
  if (is_first_ && port_.raw_handler_) {
    port_.raw_handler_(frame);
  }
}

QueuePair* Engine::find(uint32_t number) const {
  if (number <= 1) [[unlikely]] {
    return number == 0 ? smi_ : gsi_;
  }
  QueuePair* const qp = qps_.find(number);
  return qp == smi_ || qp == gsi_ ? nullptr : qp;
}

// A deadline that moves later, as each ACK makes it, costs nothing: the QP is woken at the old time
// and asks again.
void Engine::wake_by(QueuePair& qp, Time time) {
  Membership& membership = qp.membership();
  if (time >= membership.wake_time) {
    return;
  }
  auto node = membership.wake_time == never ? std::move(membership.timer_node)
                                            : timers_.extract({membership.wake_time, qp.number()});
  membership.wake_time = time;
  if (node.empty()) {
    timers_.emplace(time, qp.number());
  } else {
    node.value().first = time;
    timers_.insert(std::move(node));
  }
}

bool Engine::expire_timers() {
  unsigned count = 0;
  for (; count < timers_per_step && !timers_.empty() && timers_.begin()->first <= now_; ++count) {
    QueuePair& qp = *qps_.find(timers_.begin()->second);
    qp.membership().timer_node = timers_.extract(timers_.begin());
    qp.membership().wake_time = never;
    qp.on_timer();
  }
  return count != 0;
}

void Engine::poll_carrier() {
  port_.poll_carrier();
  // Asking a real NIC is slow, and asking a socket is free.
  const Link* link = outlets_.external.link();
  const bool polled = link != nullptr && link->poll_interval().has_value();
  carrier_poll_time_ = now_ + (link == nullptr ? 1h : !polled ? 0ms : port_.link_up() ? 10ms : 1ms);
}

}  // namespace rdmadev::emu
