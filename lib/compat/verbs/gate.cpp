#include "lib/compat/verbs/gate.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace compat {
namespace {

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

struct Membarrier {
  bool is_registered = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
};

}  // namespace

void BiasedLock::lock() {
  mutex_.lock();
  if (favourite_ != nullptr && favourite_->thread_ != ThreadSlot::this_thread()) {
    withdraw_favour();
  }
}

ThreadSlot* BiasedLock::ask_for_favour() {
  const uintptr_t caller = ThreadSlot::this_thread();
  streak_ = std::exchange(last_thread_, caller) == caller ? streak_ + 1 : 1;
  if (favourite_ == nullptr && streak_ >= streak_needed_) {
    const auto slot = std::ranges::find_if(
        slots_, [&](const ThreadSlot& one) { return one.thread_ == caller || one.thread_ == 0; });
    if (slot != slots_.end()) {
      favourite_ = &*slot;
      slot->favoured_ = slot->thread_ = caller;
    }
  }
  return favourite_;
}

void BiasedLock::withdraw_favour() {
  constexpr uint32_t longest_streak_needed = 1 << 15;
  ThreadSlot* const slot = std::exchange(favourite_, nullptr);
  if (slot == nullptr) {
    return;
  }
  slot->favoured_ = 0;
  if (slot->thread_ == ThreadSlot::this_thread()) {
    return;
  }
  // After this, either that thread sees that it has lost the favour, or we see that it is inside.
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    // A seccomp filter has come since. No CPU holds back a store for this long.
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
  }
  // It sleeps, since a thread of higher priority that only yielded would keep the CPU.
  while (slot->is_inside_.load(std::memory_order_acquire)) {
    std::this_thread::sleep_for(std::chrono::microseconds{1});
  }
  // That took microseconds, so threads that take turns soon stay with the mutex.
  streak_ = 0;
  streak_needed_ = std::min(streak_needed_ * 8, longest_streak_needed);
}

ThreadSlot Gate::no_slot;

// A favoured thread skips what through() guards against. That is safe only where nothing watches
// or narrates its calls. A poll that steps an emulated card always takes the guarded way.
bool Gate::may_favour() {
  return !is_verbose() && !HiddenAccesses::has_sanitizer() &&
         process_wide<Membarrier>().is_registered;
}

Gate::Lock Gate::enter() const {
  for (Node* node = first_.get();; node = node->successor.get()) {
    if (Lock lock{node->lock}; node->successor == nullptr) {
      return lock;
    }
  }
}

Gate::Lock Gate::enter_for_work() const {
  Lock lock = enter();
  if (ThreadSlot* const slot = may_favour_ ? lock.mutex()->ask_for_favour() : nullptr) {
    slot_.store(slot, std::memory_order_release);
  }
  return lock;
}

void Gate::join(const Gate& other) const {
  const std::lock_guard only_joiner{*joining_};
  std::shared_ptr<Node> lower = last();
  std::shared_ptr<Node> higher = other.last();
  if (lower != higher) {
    if (lower->rank > higher->rank) {
      std::swap(lower, higher);
    }
    higher->rank = std::max(higher->rank, lower->rank + 1);
    const std::lock_guard lock{lower->lock};
    lower->lock.withdraw_favour();
    lower->successor = std::move(higher);
  }
}

std::shared_ptr<Gate::Node> Gate::last() const {
  std::shared_ptr<Node> node = first_;
  while (node->successor != nullptr) {
    node = node->successor;
  }
  return node;
}

}  // namespace compat
