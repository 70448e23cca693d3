#include "lib/mad/rmpp_receiver.hpp"

#include <algorithm>

namespace rdmadev::mad {

RmppReceiver::Outcome RmppReceiver::take(Header mad, std::byte* buffer, const Limits& limits) {
  const uint32_t segment = mad.get(MadHeader::segment);
  reserve::Deque<std::byte*>& buffers = message_->segments->buffers;
  if (segment > window_last_) {
    return Verdict::ignored;
  }
  if (segment <= buffers.size() && buffers[segment - 1] != nullptr) {
    saw_duplicate_ = true;
    return Verdict::duplicate;
  }
  if (const auto fault = take_length(mad, limits)) {
    return tl::unexpected(*fault);
  }
  if (segment == buffers.size() + 1) [[likely]] {
    buffers.push_back(buffer);
  } else {
    buffers.resize(std::max<size_t>(buffers.size(), segment));
    buffers[segment - 1] = buffer;
  }
  while (in_order_ < buffers.size() && buffers[in_order_] != nullptr) {
    ++in_order_;
  }
  return Verdict::kept;
}

uint64_t RmppReceiver::data_size(uint32_t segments, uint32_t last_payload) const {
  return uint64_t{segments} * (wire::mad_size - message_->header_size) -
         (full_payload - last_payload);
}

std::optional<RmppStatus> RmppReceiver::take_length(Header mad, const Limits& limits) {
  const uint32_t segment = mad.get(MadHeader::segment);
  const uint32_t length = mad.get(MadHeader::length_or_window);
  const bool last = mad.get<bool>(MadHeader::rmpp_last);
  if (segment != 1 && segment < count_ && !last) [[likely]] {
    return std::nullopt;
  }

  const uint32_t class_header = message_->header_size - wire::rmpp_header_end;
  const auto fits = [&](uint32_t segments, uint32_t last_payload) {
    return data_size(segments, last_payload) <= limits.max_transfer && make_room(segments, limits);
  };
  if (segment == 1 && !last && length != 0) {
    declared_ = length;
    count_ = divide_up(length, full_payload);
    const uint32_t last_payload = length - (count_ - 1) * full_payload;
    if (count_ == 1 || last_payload < class_header) {
      return RmppStatus::inconsistent_length;
    }
    return fits(count_, last_payload) ? std::nullopt
                                      : std::optional{RmppStatus::resources_exhausted};
  }
  if (!last) {
    if (count_ != 0) {
      return RmppStatus::inconsistent_length;
    }
    return fits(segment, full_payload) ? std::nullopt
                                       : std::optional{RmppStatus::resources_exhausted};
  }

  const uint64_t total = uint64_t{segment - 1} * full_payload + length;
  if (length < class_header || length > full_payload || (declared_ != 0 && total != declared_) ||
      last_payload_ || segment < message_->segments->buffers.size()) {
    return RmppStatus::inconsistent_length;
  }
  if (count_ == 0 && !fits(segment, length)) {
    return RmppStatus::resources_exhausted;
  }
  count_ = segment;
  last_payload_ = length;
  message_->length = message_->header_size + data_size(segment, length);
  return std::nullopt;
}

bool RmppReceiver::make_room(uint32_t segments, const Limits& limits) {
  // Charged per transfer, or a flood of tiny ones would take several times the limit.
  constexpr uint64_t bookkeeping = 1024;
  Segments& held = *message_->segments;
  const uint64_t charge = bookkeeping + uint64_t{segments} * wire::mad_size;
  const uint64_t more = std::max(held.charge, charge) - held.charge;
  if (more != 0 && *held.account + more > limits.max_reassembly) {
    return false;
  }
  held.charge += more;
  *held.account += more;
  return true;
}

uint32_t RmppReceiver::window_base() const {
  return looks_past_gaps_ ? message_->segments->buffers.size() : in_order_;
}

unsigned RmppReceiver::acks_due(Time now) {
  // An ACK costs the sender about as much as a segment, so duplicate ACKs are rate-limited.
  constexpr unsigned prompt_repeats = 3;
  constexpr Duration repeat_pause = std::chrono::milliseconds{10};
  const bool gap = in_order_ < message_->segments->buffers.size();
  const bool duplicate = std::exchange(saw_duplicate_, false);
  if (in_order_ != acked_) {
    repeats_ = 0;
    if (gap) {
      // Two, because the sender detects a gap by a duplicate ACK.
      return 2;
    }
  }
  const uint32_t used = window_base() - acked_base_;
  if (used != 0 && 4 * uint64_t{used} >= window_last_ - acked_base_) {
    return 1;
  }
  if ((gap || duplicate) && (repeats_ < prompt_repeats || now >= repeat_time_)) {
    ++repeats_;
    repeat_time_ = now + repeat_pause;
    return 1;
  }
  return 0;
}

MadBytes RmppReceiver::ack(uint32_t window) {
  acked_ = in_order_;
  acked_base_ = window_base();
  window_last_ = std::max(window_last_, acked_base_ + window);
  return ack_for(header_of(message_->head), acked_, window_last_);
}

}  // namespace rdmadev::mad
