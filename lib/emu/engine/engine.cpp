#include "lib/emu/engine/engine.hpp"

#include <algorithm>

#include "lib/emu/engine/queue_pair.hpp"

namespace rdmadev::emu {
namespace {

using namespace std::chrono_literals;

constexpr unsigned packets_per_step = link_burst;
constexpr unsigned timers_per_step = 32;
constexpr Duration full_link_retry = 50us;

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

[[gnu::flatten, gnu::hot]] bool Engine::step(Time now) {
  now_ = now;
  loaded_.qp = nullptr;
  key_cache_.clear();
  bool worked = transmit();
  flush();

  const uint64_t sent_before = packets_sent_but_acks();
  bool received = receive(*tx_queues_.loopback.link());
  if (Link* link = tx_queues_.external.link()) {
    received = receive(*link) || received;
  }
  // Input comes first: after a pause, it may hold the ACKs that the timers wait for.
  if (expire_timers() || received) {
    worked = true;
    transmit();
    // If only ACKs went out, flush lazily, so as not to delay the application's reply.
    flush(packets_sent_but_acks() == sent_before);
  }
  if (now >= carrier_poll_time_) [[unlikely]] {
    poll_carrier();
  }
  return worked;
}

// Each step serves at least one ready QP. The extra steps are for long messages.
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
  for (const TxQueue* tx_queue : {&tx_queues_.external, &tx_queues_.loopback}) {
    if (tx_queue->unflushed()) {
      within(full_link_retry);
    }
    if (const auto interval = tx_queue->link() ? tx_queue->link()->poll_interval() : std::nullopt) {
      within(*interval);
    }
  }
  return deadline;
}

void Engine::flush(bool quietly) {
  writer_.commit();
  tx_queues_.external.flush(now_, quietly);
  tx_queues_.loopback.flush(now_);
}

bool Engine::transmit() {
  link_full_ = ready_.empty() || !take_turns();
  return !link_full_;
}

// Round robin. A turn costs at least one packet of the budget, so that this ends.
[[gnu::noinline]] bool Engine::take_turns() {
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
  return worked;
}

// A deadline that moves later, as each ACK makes it, costs nothing: the QP is woken at the old time
// and asks again.
[[gnu::noinline]] void Engine::wake_by(QueuePair& qp, Time time) {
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

[[gnu::noinline]] void Engine::poll_carrier() {
  port_.poll_carrier();
  // Reading a real NIC's link state is slow, so that is done less often than a socket's.
  const Link* link = tx_queues_.external.link();
  const bool polled = link != nullptr && link->poll_interval().has_value();
  carrier_poll_time_ = now_ + (link == nullptr ? 1h : !polled ? 0ms : port_.link_up() ? 10ms : 1ms);
}

}  // namespace rdmadev::emu
