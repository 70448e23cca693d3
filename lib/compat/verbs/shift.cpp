#include "lib/compat/verbs/shift.hpp"

#include "lib/emu/local/stepped_card.hpp"
#include "lib/rdmadev/device.hpp"

namespace compat {
namespace {

using namespace std::chrono_literals;
using Receiver = ReplyForecast::Receiver;

// A short message takes two rounds, and so does its answer. A stream is the progress thread's job.
constexpr int most_rounds_at_end = 4;
// An ACK comes within this time, even from a peer that must first be woken.
constexpr auto time_for_an_ack = 20us;
// A packet that arrives between two polls wakes the progress thread in vain. Polls of this length
// make those gaps a small part of the time.
constexpr auto length_of_empty_poll = 1us;
constexpr auto gap_within_a_reply = 1us;
// Standby would take the next reply away from the post that waits for it.
constexpr auto standby_delay_for_replies = 20ms;
constexpr auto longest_wait_for_event = 50us;
constexpr unsigned most_skipped_waits = 255;
constexpr unsigned polls_before_standby = 256;

}  // namespace

Shift::Shift(Progress& progress) : progress_(progress), memory_(progress.shifts_) {
  if (memory_.is_taken.exchange(true)) {
    return;
  }
  // Progress::reset() relies on this look coming after the exchange.
  if (Progress::on_call_[progress.number_] != &progress) {
    memory_.is_taken = false;
    return;
  }
  card_ = progress.card_;
  card_->take_over();
  // A program that was polling would have found the message by itself.
  const bool was_polling = std::exchange(memory_.is_polling, false);
  if (take_arrivals()) {
    memory_.forecast.note_arrival(was_polling ? Receiver::poller : Receiver::other_thread,
                                  Clock::now());
  }
}

Shift::~Shift() {
  if (card_ == nullptr) {
    return;
  }
  const int error = errno;
  if (!finish_work() || needs_progress_thread_) {
    card_->wake_sleeper();
  }
  memory_.is_taken.store(false, std::memory_order_release);
  errno = error;
}

// Hands the card back, and says whether the progress thread may sleep on.
bool Shift::finish_work() {
  for (int round = 1;; ++round) {
    const bool has_work = card_->had_work() || needs_look_;
    if (const bool is_last = round > most_rounds_at_end; !has_work || is_last) {
      if (take_arrivals()) {
        memory_.forecast.note_arrival(
            progress_.expects_sleep_ ? Receiver::caller : Receiver::poller, {});
      }
      const bool is_settled = card_->hand_back() && !has_work;
      if (is_settled || is_last) {
        return is_settled;
      }
      card_->take_over();
    }
    look();
  }
}

// The other watchers stay with the progress thread, since the caller may hold what they wait for.
void Shift::look() {
  needs_look_ = false;
  rdmadev_progress(progress_.device_);
  try {
    progress_.deliver_verbs_events();
  } catch (const std::exception&) {
    needs_progress_thread_ = true;
  }
}

bool Shift::step() {
  progress_.device_.load()->function().step();
  const bool worked = card_->had_work();
  needs_look_ = needs_look_ || worked;
  return worked;
}

bool Shift::take_arrivals() {
  const uint64_t count = card_->requests_received();
  return std::exchange(memory_.requests_received, count) != count;
}

template <class Condition>
bool Shift::step_until(Clock::duration longest, const Condition& holds_after_step) {
  for (const auto end = Clock::now() + longest; !holds_after_step(step());) {
    if (Clock::now() > end) {
      return false;
    }
  }
  return true;
}

void Shift::follow_post() {
  if (card_ == nullptr) {
    return;
  }
  ReplyForecast& forecast = memory_.forecast;
  const Clock::time_point now = Clock::now();
  if (!forecast.note_post(now)) {
    return;
  }
  if (!std::exchange(memory_.has_delayed_standby, true)) {
    progress_.next_standby_ =
        std::max(progress_.next_standby_.load(), now + standby_delay_for_replies);
  }
  const auto has_arrived = [this](bool worked) { return worked && take_arrivals(); };
  const bool was_answered = step_until(ReplyForecast::longest_wait, has_arrived);
  forecast.note_wait(was_answered);
  if (was_answered && forecast.request_is_several_posts()) {
    step_until(gap_within_a_reply, [](bool) { return false; });
  }
}

bool Shift::follow_poll(bool was_empty) {
  if (card_ == nullptr) {
    return false;
  }
  if (++memory_.polls % polls_before_standby == 0 && !progress_.expects_sleep_.exchange(false) &&
      Clock::now() >= progress_.next_standby_.load()) {
    memory_.has_delayed_standby = false;
    memory_.forecast = {};
    progress_.standby_is_wanted_ = true;
    needs_progress_thread_ = true;
  }
  if (!was_empty || progress_.expects_sleep_) {
    return false;
  }
  const bool has_worked = Clock::now() - memory_.forecast.last_post() < time_for_an_ack &&
                          step_until(length_of_empty_poll, [](bool worked) { return worked; });
  memory_.is_polling = !has_worked;
  return has_worked;
}

void Shift::await(const std::function<bool()>& has_happened) {
  if (card_ == nullptr) {
    return;
  }
  if (memory_.waits_to_skip != 0) {
    --memory_.waits_to_skip;
    return;
  }
  unsigned& penalty = memory_.skips_after_failure;
  if (step_until(longest_wait_for_event, [&](bool worked) {
        if (worked) {
          look();
        }
        return has_happened();
      })) {
    penalty /= 2;
  } else {
    memory_.waits_to_skip = penalty;
    penalty = std::min(2 * penalty + 1, most_skipped_waits);
  }
}

}  // namespace compat
