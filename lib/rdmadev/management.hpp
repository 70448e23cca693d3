// The protocols that a kernel would run for a device: ARP, management datagrams and connections.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/rdmadev/service.hpp"

namespace rdmadev {

class Task {
 public:
  // It runs with the management lock, while the device and all earlier tasks still work.
  virtual ~Task() = default;
  // One bounded step, with the management lock. It says whether it found work. It may throw
  // std::bad_alloc where that loses no more than a packet.
  virtual bool step(Time now) = 0;
};

// The tasks call each other, so they share the management lock. Take it before the device's lock.
class Management {
 public:
  // It is recursive. No task steps while it is held, so its holder may poll a CQ.
  class Lock {
   public:
    explicit Lock(Management& owner);
    Lock(const Lock&) = delete;
    ~Lock();

   private:
    Management& owner_;
  };

  [[nodiscard]] Lock lock() { return Lock{*this}; }

  // These two need the lock.
  template <class T>
  T* find() const {
    for (const std::unique_ptr<Task>& task : tasks_) {
      if (auto* found = dynamic_cast<T*>(task.get())) {
        return found;
      }
    }
    return nullptr;
  }
  template <class T>
  Result<T*> add(std::unique_ptr<T> task) {
    T* handle = task.get();
    return adopt(std::move(task)).map([&] { return handle; });
  }

  // Steps the tasks, unless a service lcore does or the lock is taken.
  void progress() {
    if (driven_by_callers_.load(std::memory_order_relaxed)) {
      step();
    }
  }
  // The same, even with a service lcore. It says whether there was work.
  bool step();
  // The listener is called, with the lock, after each step that found work.
  void on_work(std::function<void()> listener) {
    const Lock held = lock();
    on_work_ = std::move(listener);
  }
  // Ends the tasks, newest first. For a caller without the lock.
  void stop();

 private:
  Result<> adopt(std::unique_ptr<Task> task);

  std::recursive_mutex mutex_;
  unsigned holds_ = 0;
  // A mutex is not fair, and a service lcore would otherwise take it again and again.
  std::atomic<unsigned> waiters_ = 0;
  std::atomic<bool> driven_by_callers_ = false;
  std::vector<std::unique_ptr<Task>> tasks_;
  std::function<void()> on_work_;
  std::unique_ptr<Service> service_;
};

}  // namespace rdmadev
