// libibverbs is thread-safe, while rdmadev lets one thread at a time use a CQ and the queues that
// complete on it. So those share a lock, and threads that have queues of their own never meet.
//
// Nearly always one thread does all the posting and polling, so the lock is biased. The thread that
// it favours enters with plain loads and stores. Any other takes a mutex and withdraws the favour,
// with a membarrier(2) in place of the fence that the favoured thread has left out.
#pragma once

#include <memory>
#include <mutex>
#include <thread>

#include "lib/compat/call.hpp"

namespace compat {

// A thread's own way into one lock. It is never given to another thread, since a thread that has
// lost the favour may still write to it.
class ThreadSlot {
 public:
  // It fails unless this is the calling thread's slot, and is favoured.
  bool enter() {
    const uintptr_t caller = this_thread();
    if (favoured_.load(std::memory_order_relaxed) != caller) [[unlikely]] {
      return false;
    }
    is_inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (favoured_.load(std::memory_order_acquire) != caller) [[unlikely]] {
      leave();
      return false;
    }
    return true;
  }
  void leave() { is_inside_.store(false, std::memory_order_release); }

 private:
  friend class BiasedLock;

  // In a forked child it differs from the parent's, so that no inherited slot admits the child.
  static uintptr_t this_thread() {
    return reinterpret_cast<uintptr_t>(__builtin_thread_pointer()) + fork_count();
  }

  std::atomic<uintptr_t> favoured_ = 0;  // the thread, or 0
  std::atomic<bool> is_inside_ = false;
  uintptr_t thread_ = 0;
};

class BiasedLock {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }

  // The rest need the lock. This one gives the caller's slot if it has earned the favour, or null.
  ThreadSlot* ask_for_favour();
  void withdraw_favour();

 private:
  std::mutex mutex_;
  std::array<ThreadSlot, 4> slots_;  // further threads always take the mutex
  ThreadSlot* favourite_ = nullptr;
  uintptr_t last_thread_ = 0;
  uint32_t streak_ = 0;  // how often in a row that thread has asked
  uint32_t streak_needed_ = 1;
};

class Gate {
 public:
  using Lock = std::unique_lock<BiasedLock>;

  Gate() = default;
  Gate(const Gate&) = delete;
  // For a gate that nobody uses yet.
  Gate& operator=(const Gate& other) {
    if (this != &other) {
      first_ = other.first_;
    }
    return *this;
  }

  bool is_inherited() const { return origin_.is_inherited(); }

  // The slot of the thread that was last favoured here.
  ThreadSlot& slot() const { return *slot_.load(std::memory_order_acquire); }

  Lock enter() const;
  // The same, for a post or a poll. The thread may earn the favour by it.
  Lock enter_for_work() const;

  // From now on, entering either enters both.
  void join(const Gate& other) const;

 private:
  struct alignas(64) Node {
    BiasedLock lock;
    std::shared_ptr<Node> successor;  // set once
    unsigned rank = 0;                // the longest way that leads here
  };

  std::shared_ptr<Node> last() const;
  static bool may_favour();

  struct JoiningMutex : std::mutex {};
  static ThreadSlot no_slot;

  mutable std::atomic<ThreadSlot*> slot_ = &no_slot;
  bool may_favour_ = may_favour();
  Origin origin_;
  std::mutex* joining_ = &process_wide<JoiningMutex>();
  std::shared_ptr<Node> first_ = std::make_shared<Node>();
};

// A series of calls that one thread at a time may make, such as a batch of ibv_wr_*(). It is opened
// inside a gate, which is not held for that long.
class Section {
 public:
  bool is_open() const { return opener_.load(std::memory_order_acquire) != nullptr; }
  bool is_callers() const {
    return opener_.load(std::memory_order_relaxed) == __builtin_thread_pointer();
  }
  void open() { opener_.store(__builtin_thread_pointer(), std::memory_order_relaxed); }
  void close() { opener_.store(nullptr, std::memory_order_release); }

 private:
  std::atomic<const void*> opener_ = nullptr;
};

inline const Section never_open;

// Runs a post or a poll for a thread that is not favoured, once `blocker` is closed. It throws
// nothing, and the body gives 0 or errno.
template <class Body>
int through(const Gate& gate, const Section& blocker, const Body& body) {
  if (gate.is_inherited()) [[unlikely]] {
    return ENODEV;
  }
  const Uncancellable scope;
  const HiddenAccesses hidden;
  if (blocker.is_callers()) [[unlikely]] {
    narrate("this thread has yet to end the batch or the poll that it has started on that queue");
    return EDEADLK;
  }
  for (;; std::this_thread::yield()) {
    if (const auto lock = gate.enter_for_work(); !blocker.is_open()) {
      return body();
    }
  }
}

template <class Body>
int through(const Gate& gate, const Body& body) {
  return through(gate, never_open, body);
}

// Why the device took fewer requests than it was given.
inline int refusal(const Call& call) {
  call.say(rdmadev_error());
  return -rdmadev_errno();
}

}  // namespace compat
