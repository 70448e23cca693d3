// Many programs post a request and then wait for the peer's reply outside the library: they watch
// memory, or sleep in epoll. Only the progress thread can then deliver the reply, and waking it
// takes ten times as long as the round trip itself. This class learns that habit, so that the
// posting thread can wait for the reply inside its post, much as a socket does with SO_BUSY_POLL.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace compat {

class ReplyForecast {
 public:
  using Time = std::chrono::steady_clock::time_point;
  enum class Receiver : uint8_t {
    poller,        // the program, which was polling for it
    caller,        // the program, which happened to be in the library
    other_thread,  // the progress thread
  };

  static constexpr std::chrono::microseconds longest_wait{50};
  static constexpr unsigned posts_between_checks = 512;

  // Messages have come from peers, by `now` at the latest, and no post has waited for them.
  void note_arrival(Receiver receiver, Time now) {
    if (posts_ == 0) {
      return;
    }
    if (posts_ != usual_posts_) {
      usual_posts_ = posts_;
      confidence_ = 0;
    }
    // The reply will come sooner once no thread has to be woken for it.
    if (receiver == Receiver::other_thread && now - last_post_ < 2 * longest_wait) {
      gain_confidence();
    } else if (receiver != Receiver::caller && confidence_ != 0) {
      --confidence_;
    }
    posts_ = 0;
  }

  // Whether the caller should wait for a reply. Now and then it is told not to, since only that
  // shows whether the program has begun to post more before it waits.
  bool note_post(Time now) {
    last_post_ = now;
    if (++posts_ > usual_posts_) {
      confidence_ = 0;
    }
    return posts_ == usual_posts_ && confidence_ >= enough_confidence &&
           ++waits_ % posts_between_checks != 0;
  }

  void note_wait(bool was_answered) {
    if (was_answered) {
      gain_confidence();
      posts_ = 0;
    } else {
      confidence_ -= enough_confidence;
    }
  }

  Time last_post() const { return last_post_; }
  // If so, the reply is likely to be several messages too.
  bool request_is_several_posts() const { return usual_posts_ > 1; }

 private:
  static constexpr unsigned enough_confidence = 2;
  static constexpr unsigned most_confidence = 4;

  void gain_confidence() { confidence_ = std::min(confidence_ + 1, most_confidence); }

  Time last_post_;
  uint64_t posts_ = 0;  // since the last arrival
  uint64_t usual_posts_ = 0;
  unsigned confidence_ = 0;
  unsigned waits_ = 0;
};

}  // namespace compat
