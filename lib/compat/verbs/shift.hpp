// While the progress thread is on call (see progress.hpp), a thread of the program that enters the
// library steps the emulated card in its place. Waking another thread takes several microseconds,
// which is ten times as long as sending the message.
#pragma once

#include "lib/compat/call.hpp"
#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/progress.hpp"

namespace compat {

// The time for which one of the program's threads serves the card. At its end the thread finishes
// the work that it has found, or wakes the progress thread to do so.
class Shift {
 public:
  explicit Shift(Progress& progress);
  Shift(const Shift&) = delete;
  ~Shift();

  // These do nothing if another thread has the shift, or the progress thread is not on call.
  // After a post: waits for the peer's reply, if the program is known to need it next.
  void follow_post();
  // After a poll: if it was empty and an ACK is due, steps the card for a moment. True if the card
  // then did any work.
  bool follow_poll(bool was_empty);
  // Steps the card until the condition holds, for a few tens of microseconds at most. It gives up
  // at once if such waits have lately been in vain.
  void await(const std::function<bool()>& has_happened);

 private:
  using Clock = Progress::Clock;

  bool step();
  template <class Condition>
  bool step_until(Clock::duration longest, const Condition& holds_after_step);
  void look();
  bool take_arrivals();
  bool finish_work();

  Progress& progress_;
  Progress::ShiftMemory& memory_;
  const Uncancellable uncancellable_;
  const HiddenAccesses hidden_;
  rdmadev::emu::SteppedCard* card_ = nullptr;  // null without the shift
  bool needs_look_ = false;
  bool needs_progress_thread_ = false;
};

enum class Verb : uint8_t { send, poll, start_poll, other };

template <Verb verb, auto function, class... Arguments>
[[gnu::noinline]] int call_in_shift(Progress& progress, Arguments... arguments) {
  Shift shift{progress};
  const int result = function(arguments...);
  if constexpr (verb == Verb::send) {
    shift.follow_post();
  } else if constexpr (verb != Verb::other) {
    if (shift.follow_poll(result == (verb == Verb::poll ? 0 : ENOENT))) {
      return function(arguments...);
    }
  }
  return result;
}

// The entry for libibverbs' tables of a function that rings a doorbell or polls. On a real card it
// is the function itself.
template <Verb verb, auto function>
decltype(function) with_shift() {
  if (device_info().doorbell != RDMADEV_DOORBELL_TRAPPED) {
    return function;
  }
  return [](auto* queue, auto... arguments) {
    const DeviceNumber number = self(queue).device;
    const auto call = [&] {
      Progress* const progress = Progress::on_call(number);
      if (progress != nullptr) {
        return call_in_shift<verb, function>(*progress, queue, arguments...);
      }
      const int result = function(queue, arguments...);
      if (verb == Verb::send && result == 0) {
        Progress::follow_post(number);
      }
      return result;
    };
    // Arming a CQ speaks to progress(). Posts and polls need no selected device.
    if constexpr (verb == Verb::other && std::is_same_v<decltype(queue), ibv_cq*>) {
      const DeviceScope on{number};
      return call();
    } else {
      return call();
    }
  };
}

}  // namespace compat
