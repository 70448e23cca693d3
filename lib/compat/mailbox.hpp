// A queue of events behind a descriptor, which is readable while the queue is not empty.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "lib/compat/call.hpp"

namespace compat {

// The descriptor is a socket that holds one byte. Peeking at that waits as a read of the kernel's
// channels does, with O_NONBLOCK, SA_RESTART and cancellation, and a cancelled thread takes
// nothing.
template <class Event>
class Mailbox {
 public:
  Mailbox() {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends_.data()) != 0) {
      fail(errno, "cannot make a descriptor for events");
    }
  }
  Mailbox(const Mailbox&) = delete;
  ~Mailbox() { shut(); }

  void shut() {
    const std::lock_guard lock{mutex_};
    events_.clear();
    for (int& end : ends_) {
      close(std::exchange(end, -1));
    }
  }

  int descriptor() const { return ends_[0]; }

  size_t size() {
    const std::lock_guard lock{mutex_};
    return events_.size();
  }

  void push(Event event) {
    const std::lock_guard lock{mutex_};
    events_.push_back(std::move(event));
    if (events_.size() == 1) {
      send(ends_[1], "", 1, MSG_NOSIGNAL);
    }
  }

  // Shows the oldest event to `accept`, and removes it if that agrees. False if there is none.
  template <class Accept>
  bool offer(const Accept& accept) {
    const std::lock_guard lock{mutex_};
    if (events_.empty()) {
      return false;
    }
    if (accept(events_.front())) {
      events_.pop_front();
      settle();
    }
    return true;
  }

  // Waits for an event, and hands it to `take` before extract() can miss it. Gives 0 or errno.
  template <class Take>
  int await(const Take& take) {
    const auto accept = [&](Event& event) { return take(event), true; };
    for (bool taken = false;;) {
      if (const int error = errno_of([&] { taken = offer(accept); }); error != 0 || taken) {
        return error;
      }
      char byte = 0;
      const ssize_t peeked = recv(ends_[0], &byte, 1, MSG_PEEK);
      // It has been shut, and may be gone. On the kernel's channels that leaves a reader waiting.
      while (peeked == 0 || (peeked < 0 && errno == EBADF)) {
        pause();
      }
      if (peeked < 0) {
        return errno;
      }
    }
  }

  template <class Matches>
  std::vector<Event> extract(const Matches& matches) {
    const std::lock_guard lock{mutex_};
    std::vector<Event> taken;
    std::deque<Event> kept;
    for (Event& event : events_) {
      matches(event) ? taken.push_back(std::move(event)) : kept.push_back(std::move(event));
    }
    events_ = std::move(kept);
    settle();
    return taken;
  }

 private:
  void settle() {
    if (char byte = 0; events_.empty()) {
      recv(ends_[0], &byte, 1, MSG_DONTWAIT);
    }
  }

  std::array<int, 2> ends_{};
  std::mutex mutex_;
  std::deque<Event> events_;
};

// Counts the events that a program holds. What they name cannot go until they are acknowledged.
class Unacknowledged {
 public:
  void add() {
    const std::lock_guard lock{mutex_};
    ++count_;
  }
  void acknowledge(unsigned events) {
    if (!in_forked_child) {
      const std::lock_guard lock{mutex_};
      count_ -= std::min(events, count_);
      changed_.notify_all();
    }
  }
  void await_none() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  unsigned count_ = 0;
};

}  // namespace compat
