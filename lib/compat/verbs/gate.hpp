// libibverbs is thread-safe, while rdmadev lets one thread at a time use a CQ and the queues that
// complete on it. So those share a lock, and threads that have queues of their own never meet.
#pragma once

#include <memory>
#include <mutex>

#include "lib/compat/call.hpp"

namespace compat {

class Gate {
 public:
  bool is_inherited() const { return origin_.is_inherited(); }

  std::unique_lock<std::mutex> enter() const {
    for (Node* node = first_.get();; node = node->successor.get()) {
      if (std::unique_lock lock{node->mutex}; node->successor == nullptr) {
        return lock;
      }
    }
  }

  // From now on, entering either enters both.
  void join(const Gate& other) const {
    const std::lock_guard only_joiner{*joining_};
    std::shared_ptr<Node> lower = last();
    std::shared_ptr<Node> higher = other.last();
    if (lower != higher) {
      if (lower->rank > higher->rank) {
        std::swap(lower, higher);
      }
      higher->rank = std::max(higher->rank, lower->rank + 1);
      const std::lock_guard lock{lower->mutex};
      lower->successor = std::move(higher);
    }
  }

 private:
  struct alignas(64) Node {
    std::mutex mutex;
    std::shared_ptr<Node> successor;  // set once
    unsigned rank = 0;                // the longest way that leads here
  };

  std::shared_ptr<Node> last() const {
    std::shared_ptr<Node> node = first_;
    while (node->successor != nullptr) {
      node = node->successor;
    }
    return node;
  }

  struct JoiningMutex : std::mutex {};

  Origin origin_;
  std::mutex* joining_ = &process_wide<JoiningMutex>();
  std::shared_ptr<Node> first_ = std::make_shared<Node>();
};

// Runs a post or a poll. It throws nothing, and the body gives 0 or errno.
template <class Body>
int through(const Gate& gate, const Body& body) {
  if (gate.is_inherited()) [[unlikely]] {
    return ENODEV;
  }
  const Uncancellable scope;
  const HiddenAccesses hidden;
  const auto lock = gate.enter();
  return body();
}

// Why the device took fewer requests than it was given.
inline int refusal(const Call& call) {
  call.say(rdmadev_error());
  return -rdmadev_errno();
}

}  // namespace compat
