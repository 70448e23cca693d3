// A queue of events behind a descriptor that behaves as the kernel's event channels do.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "lib/compat/call.hpp"

namespace compat {

// What poll() says of writing. The kernel's umad descriptor is always writable, and those of verbs
// and the connection manager never are.
enum class Writable : bool { never, always };

// A socket that holds one byte while there are events. Peeking at that byte waits as a read of the
// kernel's channels does, with O_NONBLOCK, SA_RESTART and cancellation, and takes nothing.
class EventDescriptor {
 public:
  explicit EventDescriptor(Writable writable) {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends_.data()) != 0) {
      fail(errno, "cannot make a descriptor for events");
    }
    if (writable == Writable::never) {
      fill_send_buffer();
    }
  }
  EventDescriptor(const EventDescriptor&) = delete;
  ~EventDescriptor() { shut(); }

  int number() const { return ends_[0]; }

  void shut() {
    for (int& end : ends_) {
      close(std::exchange(end, -1));
    }
  }

  // Every event sends a byte, because edge-triggered epoll and SIGIO report each arrival.
  void raise() {
    if (send(ends_[1], "", 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1 && std::exchange(raised_, true)) {
      take_byte();
    }
  }

  void lower() {
    if (std::exchange(raised_, false)) {
      take_byte();
    }
  }

  // Waits until it is raised. Gives 0 or errno.
  int await() const {
    char byte = 0;
    const ssize_t peeked = recv(ends_[0], &byte, 1, MSG_PEEK);
    // It has been shut, and may be gone. On the kernel's channels that leaves a reader waiting.
    while (peeked == 0 || (peeked < 0 && (errno == EBADF || errno == ECONNRESET))) {
      pause();
    }
    return peeked < 0 ? errno : 0;
  }

 private:
  // Nobody reads the other end, so the socket stays full. Linux raises the size to its minimum.
  void fill_send_buffer() const {
    const int size = 1;
    setsockopt(ends_[0], SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    const std::array<char, 2048> filler{};
    while (send(ends_[0], filler.data(), filler.size(), MSG_NOSIGNAL | MSG_DONTWAIT) > 0) {
    }
  }

  void take_byte() const {
    char byte = 0;
    recv(ends_[0], &byte, 1, MSG_DONTWAIT);
  }

  std::array<int, 2> ends_{};
  bool raised_ = false;
};

template <class Event>
class Mailbox {
 public:
  struct Entry {
    Event event;
    const void* subject;  // the object that it is about, if any
  };
  using Entries = std::list<Entry>;

  explicit Mailbox(Writable writable = Writable::never) : descriptor_(writable) {}

  void shut() {
    const std::lock_guard lock{mutex_};
    by_subject_.clear();
    entries_.clear();
    descriptor_.shut();
  }

  int descriptor() const { return descriptor_.number(); }

  const Origin& origin() const { return origin_; }

  size_t size() {
    const std::lock_guard lock{mutex_};
    return entries_.size();
  }

  // If the heap is full, this throws and leaves the mailbox and the event as they were.
  template <class Given>
  void push(Given&& event, const void* subject = nullptr) {
    Entries added(1);
    const std::lock_guard lock{mutex_};
    by_subject_.emplace(subject, added.begin());
    added.front() = {std::forward<Given>(event), subject};
    entries_.splice(entries_.end(), added);
    descriptor_.raise();
  }

  // Shows the oldest event to `accept`, and removes it if that agrees. False if there is none.
  template <class Accept>
  bool offer(const Accept& accept) {
    const std::lock_guard lock{mutex_};
    if (entries_.empty()) {
      return false;
    }
    if (accept(entries_.front().event)) {
      // A multimap keeps equal keys in the order of their insertion.
      by_subject_.erase(by_subject_.lower_bound(entries_.front().subject));
      entries_.pop_front();
      lower_if_empty();
    }
    return true;
  }

  // Waits for an event, and hands it to `take` before extract() can miss it. Gives 0 or errno.
  template <class Take>
  int await(const Take& take, const Call& call = {__builtin_FUNCTION()}) {
    const auto accept = [&](Event& event) { return take(event), true; };
    bool taken = false;
    const auto look = [&] {
      require_own(origin_);
      taken = offer(accept);
    };
    for (;;) {
      if (const int error = errno_of(look, call); error != 0 || taken) {
        return error;
      }
      if (const int error = descriptor_.await()) {
        return error;
      }
    }
  }

  // Removes the events about one object, oldest first. It visits no others, and allocates nothing.
  Entries extract(const void* subject) {
    const std::lock_guard lock{mutex_};
    Entries taken;
    for (auto [place, end] = by_subject_.equal_range(subject); place != end;) {
      taken.splice(taken.end(), entries_, place->second);
      place = by_subject_.erase(place);
    }
    lower_if_empty();
    return taken;
  }

  // Moves the events about one object behind those of another mailbox. It allocates nothing.
  void hand_over(const void* subject, Mailbox& to) {
    const std::scoped_lock lock{mutex_, to.mutex_};
    for (auto [place, end] = by_subject_.equal_range(subject); place != end;) {
      to.entries_.splice(to.entries_.end(), entries_, place->second);
      to.by_subject_.insert(by_subject_.extract(place++));
      to.descriptor_.raise();
    }
    lower_if_empty();
  }

 private:
  void lower_if_empty() {
    if (entries_.empty()) {
      descriptor_.lower();
    }
  }

  Origin origin_;
  std::mutex mutex_;
  EventDescriptor descriptor_;
  Entries entries_;
  std::multimap<const void*, typename Entries::iterator> by_subject_;
};

// Counts the events that a program holds. What they name cannot go until they are acknowledged.
class Unacknowledged {
 public:
  void add() {
    const std::lock_guard lock{mutex_};
    ++count_;
  }
  void acknowledge(unsigned events) {
    if (!origin_.is_inherited()) {
      const std::lock_guard lock{mutex_};
      count_ -= std::min(events, count_);
      changed_.notify_all();
    }
  }
  void await_none(const Call& call) {
    std::unique_lock lock{mutex_};
    if (count_ != 0) {
      call.say(line_of("waiting until the program acknowledges {} event(s)", count_).data());
    }
    changed_.wait(lock, [this] { return count_ == 0; });
  }

 private:
  Origin origin_;
  std::mutex mutex_;
  std::condition_variable changed_;
  unsigned count_ = 0;
};

}  // namespace compat
