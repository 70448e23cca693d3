// The thread that keeps the device going while the program does something else.
#pragma once

#include <rdmadev.h>
#include <rte_cycles.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

namespace compat {

class Progress {
 public:
  // Returns after stop().
  void run(rdmadev_device* device, bool emulated);
  void stop();
  // After run() has returned: lets it run again.
  void reset();
  bool is_stopping() const { return stopping_; }
  void watch(std::function<bool()> look);

  // The program polls, which steps an emulated card.
  void note_poll() { last_poll_.store(rte_rdtsc(), std::memory_order_relaxed); }
  // While a CQ is armed, the program may stop polling at any moment.
  void count_armed(int change);

 private:
  using Clock = std::chrono::steady_clock;

  bool look();
  bool program_is_polling() const;
  void stand_by();
  void serve_emulator();
  void serve_card();

  std::atomic<rdmadev_device*> device_ = nullptr;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> armed_ = 0;
  std::mutex standby_mutex_;
  std::condition_variable standby_over_;
  std::mutex watchers_mutex_;
  std::vector<std::function<bool()>> watchers_;
  alignas(64) std::atomic<uint64_t> last_poll_ = 0;
};

Progress& progress();

}  // namespace compat
