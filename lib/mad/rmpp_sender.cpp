#include "lib/mad/rmpp_sender.hpp"

#include <algorithm>

namespace rdmadev::mad {
namespace {

// Segments are sent again well before the ACK timeout, or one loss in a hundred would make a large
// transfer take hours.
constexpr Duration first_resend_delay = std::chrono::milliseconds{100};
constexpr Duration least_resend_delay = std::chrono::milliseconds{2};
constexpr int paces_before_resend = 4;

}  // namespace

RmppSender::RmppSender(std::unique_ptr<Segments> segments, size_t data_size, uint8_t mgmt_class)
    : segments_(std::move(segments)),
      count_(segments_->buffers.size()),
      header_size_(wire::mad_class::header_size(mgmt_class)),
      padding_(count_ * data_per_segment(mgmt_class) - data_size) {}

void RmppSender::start(uint32_t window_last, Duration ack_timeout, uint32_t retries, Time now) {
  window_last_ = window_last;
  ack_timeout_ = ack_timeout;
  patience_ = time_for_tries(ack_timeout, retries);
  resend_delay_ = std::min(first_resend_delay, ack_timeout);
  give_up_time_ = now + patience_;
}

size_t RmppSender::prepare(const MadBytes& header, std::span<std::array<std::byte, 64>> headers,
                           std::span<OutgoingMad> mads) const {
  size_t count = 0;
  const auto add = [&](uint32_t segment) {
    std::array<std::byte, 64>& own = headers[count];
    std::memcpy(own.data(), header.data(), own.size());
    const View<MadHeader> fields{own.data()};
    fields.set(MadHeader::segment, segment);
    if (segment == 1) {
      fields.set(MadHeader::rmpp_first, true)
          .set(MadHeader::length_or_window, count_ * full_payload - padding_);
    }
    if (segment == count_) {
      fields.set(MadHeader::rmpp_last, true)
          .set(MadHeader::length_or_window, full_payload - padding_);
    }
    mads[count++] = {{own.data(), header_size_},
                     BufferPool::describe(segments_->buffers[segment - 1])};
  };
  if (missing_) {
    add(acked_ + 1);
  }
  for (uint32_t segment = next_; count < mads.size() && segment <= std::min(window_last_, count_);
       ++segment) {
    add(segment);
  }
  return count;
}

size_t RmppSender::sent(size_t count, uint64_t total, Time now) {
  if (count == 0) {
    return 0;
  }
  if (highest_sent_ == 0) {
    progress_time_ = now;
    give_up_time_ = now + patience_;
  }
  segments_->last_sent = total;
  resend_time_ = now + resend_delay_;
  next_ += count - (std::exchange(missing_, false) ? 1 : 0);
  const uint32_t before = std::exchange(highest_sent_, std::max(highest_sent_, next_ - 1));
  return count - (highest_sent_ - before);
}

bool RmppSender::acknowledge(uint32_t segment, uint32_t window_last, Time now) {
  if (segment > highest_sent_) {
    return false;
  }
  if (segment < acked_ || window_last < window_last_) {
    return true;
  }
  window_last_ = window_last;
  if (segment > acked_) {
    acked_ = segment;
    next_ = std::max(next_, acked_ + 1);
    missing_ = repaired_ = false;
    learn_pace(now);
    resend_time_ = now + resend_delay_;
    give_up_time_ = now + patience_;
  } else if (segment != 0 && next_ > acked_ + 1 && !repaired_) {
    // The receiver repeats an ACK when later segments arrive without the one that it needs.
    missing_ = repaired_ = true;
  }
  return true;
}

void RmppSender::learn_pace(Time now) {
  // A wait that included a resend says nothing of the peer's speed.
  const Duration waited = now - std::exchange(progress_time_, now);
  const bool timed_out = std::exchange(timed_out_, false);
  if (!timed_out) {
    pace_ = pace_ == Duration{} ? waited : (7 * pace_ + waited) / 8;
  }
  const Duration wanted = std::max(
      {paces_before_resend * pace_, least_resend_delay, resend_delay_ / (timed_out ? 2 : 8)});
  resend_delay_ = std::min(wanted, ack_timeout_);
}

bool RmppSender::resend(Time now) {
  // Some receivers only acknowledge whole windows, so any of the segments may be the lost one.
  next_ = acked_ + 1;
  missing_ = false;
  timed_out_ = true;
  resend_delay_ = std::min(2 * resend_delay_, ack_timeout_);
  resend_time_ = now + resend_delay_;
  return now < give_up_time_;
}

}  // namespace rdmadev::mad
