// Does a device's background work for an application that sleeps on a descriptor.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "lib/bus/pci_function.hpp"

namespace rdmadev {

class ProgressThread {
 public:
  // The step says whether the driver or a protocol had work.
  using Step = std::function<bool()>;

  ProgressThread() = default;
  ProgressThread(const ProgressThread&) = delete;
  ~ProgressThread() { stop(); }

  // It does nothing a second time. Calls must not overlap each other, or stop().
  Result<> start(PciFunction& function, Step step);
  void stop();

  // Any thread may call these two.
  bool is_running() const { return function_ != nullptr; }
  // For work that the card knows nothing of, such as a message that has been queued.
  void wake() const;

 private:
  void run(PciFunction& function, const Step& step) const;

  std::atomic<PciFunction*> function_ = nullptr;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace rdmadev
