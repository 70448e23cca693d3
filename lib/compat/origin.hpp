// A child that is forked while the device is open leaves all of its parent's state as it finds it,
// since the parent's other threads may have been changing it, and starts with state of its own.
#pragma once

#include <atomic>
#include <memory>

namespace compat {

// How many such forks lie between the program's start and this process.
unsigned fork_count();

// Remembers the process in which an object was made.
class Origin {
 public:
  bool is_inherited() const { return fork_count_ != fork_count(); }

 private:
  unsigned fork_count_ = fork_count();
};

// The process's one T. It is never destroyed, as the program's threads may go on calling while it
// exits. Two threads may each make one, of which one is kept, so its constructor must do no more.
template <class T>
T& process_wide() {
  struct Instance {
    const Instance* parents;  // so that a leak checker finds it
    Origin origin{};
    T value{};
  };
  static std::atomic<Instance*> current;
  Instance* found = current;
  if (found == nullptr || found->origin.is_inherited()) {
    std::unique_ptr<Instance> made{new Instance{found}};
    if (current.compare_exchange_strong(found, made.get())) {
      found = made.release();
    }
  }
  return found->value;
}

}  // namespace compat
