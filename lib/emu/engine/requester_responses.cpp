// The requester's handling of ACKs, NAKs, READ and atomic responses, and timeouts.
#include "lib/emu/engine/queue_pair.hpp"

namespace rdmadev::emu {
namespace {

namespace syndrome = wire::syndrome;

constexpr uint8_t retry_for_ever = 7;

}  // namespace

uint64_t Requester::psn_of(const wire::Packet& response) const {
  return acked_psn_ + ((response.psn() - acked_psn_) & wire::mask24);
}

void Requester::receive(const wire::Packet& response) {
  const uint64_t psn = psn_of(response);
  if (psn >= sent_psn_) {
    return;  // a duplicate, or for nothing that was sent
  }
  if (response.traits.kind != wire::Kind::acknowledge) {
    if (acknowledge_before(psn)) {
      on_data(response);
    }
  } else if ((response.syndrome() & syndrome::kind_mask) == syndrome::kind_ack) [[likely]] {
    acknowledge_before(psn + 1);
  } else if (acknowledge_before(psn)) {
    on_nak(response.syndrome());
  }
}

bool Requester::receive_joined(const wire::Packet& response) {
  const uint64_t psn = psn_of(response);
  if (response.traits.kind != wire::Kind::read_response || psn + response.count > sent_psn_ ||
      data_is_awaited_from(psn) != psn || !acknowledge_before(psn) ||
      place_data(requests_.front(), response) != Status::success) [[unlikely]] {
    return false;
  }
  note_progress(psn + response.count);
  return true;
}

// The lowest PSN below `psn` whose READ or atomic response is still missing, or else `psn`.
uint64_t Requester::data_is_awaited_from(uint64_t psn) const {
  if (awaiting_data_ != 0 && psn != acked_psn_) {
    for (uint64_t serial = requests_.begin(); serial != started_; ++serial) {
      const Request& request = requests_[serial];
      if (request.first_psn >= psn || request.awaits_data()) {
        return std::clamp(request.first_psn, acked_psn_, psn);
      }
    }
  }
  return psn;
}

// Acknowledges all before `psn`. False if the QP failed, or if a READ or atomic response is missing
// there: that is an implied NAK, as in check_psn() of Linux's rxe_comp.c.
bool Requester::acknowledge_before(uint64_t psn) {
  const uint64_t reached = data_is_awaited_from(psn);
  if (reached != acked_psn_) {
    note_progress(reached);
  }
  if (reached != psn && qp_.state() != QpState::error && !recovering_) [[unlikely]] {
    ++qp_.counters().implied_naks;
    recover_from_loss();
  }
  return reached == psn && qp_.state() != QpState::error;
}

void Requester::note_progress(uint64_t psn) {
  window_ = std::clamp<uint64_t>(window_ + divide_up(psn - acked_psn_, 8), min_window, max_window);
  acked_psn_ = psn;
  send_psn_ = std::max(send_psn_, psn);
  retries_ = rnr_retries_ = 0;
  recovering_ = false;
  const Time now = qp_.engine().now();
  // The responses of one burst start the timer again only once.
  if (acked_psn_ == sent_psn_) {
    timer_.note_progress(now);
  } else if (!timer_.was_started_at(now)) {
    timer_.note_progress(now);
    timer_.start(now, qp_.settings().ack_timeout);
    qp_.wake_by(timer_.deadline());
  }
  retire_unanswered();
}

[[gnu::noinline]] void Requester::on_nak(uint8_t code) {
  if ((code & syndrome::kind_mask) == syndrome::kind_rnr) {
    if (timer_.in_rnr_delay()) {
      return;
    }
    ++qp_.counters().rnr_naks_received;
    const uint8_t limit = qp_.settings().rnr_retry;
    if (limit != retry_for_ever && rnr_retries_++ >= limit) {
      fail_front(Status::rnr_retry_exceeded);
      return;
    }
    retries_ = 0;
    recovering_ = false;
    window_ = min_window;
    go_back();
    timer_.start_rnr_delay(qp_.engine().now(), code & syndrome::value_mask);
    qp_.wake_by(timer_.deadline());
    return;
  }
  switch (code & (syndrome::kind_mask | syndrome::value_mask)) {
    case syndrome::sequence_error:
      ++qp_.counters().sequence_naks_received;
      if (!recovering_) {
        recover_from_loss();
      }
      break;
    case syndrome::invalid_request:
      fail_front(Status::remote_invalid_request);
      break;
    case syndrome::remote_access:
      fail_front(Status::remote_access);
      break;
    case syndrome::remote_operation:
      fail_front(Status::remote_operation);
      break;
    default:
      break;  // a reserved code is ignored
  }
}

void Requester::on_data(const wire::Packet& response) {
  if (const Status status = place_data(requests_.front(), response); status != Status::success)
      [[unlikely]] {
    fail_front(status);
  } else {
    note_progress(acked_psn_ + 1);
  }
}

Status Requester::place_data(const Request& request, const wire::Packet& response) {
  const uint32_t mtu = qp_.settings().mtu;
  const uint64_t offset = (acked_psn_ - request.first_psn) * mtu;
  const uint64_t left = request.length - offset;
  const uint64_t room = uint64_t{response.count} * mtu;
  std::span<const std::byte> data = response.payload;
  uint64_t result = 0;
  if (response.traits.kind == wire::Kind::atomic_acknowledge && request.is_atomic()) {
    result = response.atomic_result();
    result = qp_.settings().big_endian_atomic_result ? byte_swap(result) : result;
    data = std::as_bytes(std::span{&result, 1});
  } else if (response.traits.kind != wire::Kind::read_response ||
             request.opcode != SendOpcode::read || response.traits.last != (left <= room) ||
             data.size() != std::min(left, room)) [[unlikely]] {
    // Any packet may be marked as the first, since a READ that is sent again starts anew.
    return Status::bad_response;
  }
  const LoadedWqe& loaded = load(requests_.begin());
  if (request.error != Status::success) [[unlikely]] {
    return request.error;
  }
  return qp_.protection(loaded.pd).scatter(loaded.wqe.segments.view(), offset, data)
             ? Status::success
             : Status::local_protection;
}

[[gnu::noinline]] void Requester::recover_from_loss() {
  if (!timer_.in_rnr_delay() && spend_retry()) {
    recovering_ = true;
    window_ = std::max(window_ / 2, min_window);
    timer_.note_loss();
    timer_.stop();
    go_back();
  }
}

bool Requester::spend_retry() {
  if (retries_++ < qp_.settings().retry_count) {
    return true;
  }
  fail_front(Status::retry_exceeded);
  return false;
}

void Requester::go_back() {
  ++qp_.engine().counters().retries;
  cursor_ = requests_.begin();
  send_psn_ = acked_psn_;
}

bool Requester::on_timer() {
  const RetryTimer::Expiry expiry = timer_.expire(qp_.engine().now());
  qp_.wake_by(timer_.deadline());
  if (expiry == RetryTimer::Expiry::timeout) {
    ++qp_.counters().ack_timeouts;
    if (!spend_retry()) {
      return false;
    }
  }
  if (expiry == RetryTimer::Expiry::early || expiry == RetryTimer::Expiry::timeout) {
    window_ = min_window;
    go_back();
  }
  return expiry != RetryTimer::Expiry::none;
}

}  // namespace rdmadev::emu
