// The sides that one end runs, and the lcores that run them.
#pragma once

#include <atomic>
#include <future>
#include <memory>

#include "apps/perf/eal.hpp"
#include "apps/perf/runner.hpp"

namespace perf {

class Crew {
 public:
  // Each lcore gets a side for each role. `watch` is as for a Runner, and runs in this thread.
  Crew(const TestSetting& setting, std::initializer_list<Role> roles, const Eal& eal,
       const std::function<void()>& watch);
  Crew(const Crew&) = delete;
  ~Crew();

  // By lcore. Empty for a role that this end does not play.
  const std::vector<std::unique_ptr<Side>>& sides(Role role) const {
    return role == Role::client ? clients_ : servers_;
  }

  // Sets the other lcores going. This thread is the first, and runs in the next two calls.
  void start();
  // Only for a crew with clients.
  Finished measure();
  void run_until(const std::function<bool()>& over) { runners_.front().run_until(over); }
  // Passes on what went wrong on another lcore.
  void stop();

  // After stop(): lets the servers take the last of what their clients report.
  void await(const Finished& clients);
  uint64_t checked() const;
  // Once neither end needs the queues.
  void close();

 private:
  Timing lead(unsigned lcore);
  void work(unsigned lcore);
  void watch_others();

  const Options& options_;
  const Eal& eal_;
  std::vector<std::unique_ptr<Side>> clients_, servers_;
  std::vector<Runner> runners_;
  std::vector<Timing> timings_;
  std::atomic<unsigned> warm_ = 0;
  std::atomic<unsigned> timed_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::future<void>> others_;
};

}  // namespace perf
