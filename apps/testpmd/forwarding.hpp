// Streams between the devices, and the lcores that run them.
#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <vector>

#include "apps/traffic/local_pair.hpp"

namespace testpmd {

using Stream = traffic::LocalPair;
using Traffic = traffic::PairSettings;
using Clock = std::chrono::steady_clock;

// Device 0 sends to device 1, 2 to 3 and so on. One that is left over sends to itself.
class Forwarding {
 public:
  struct Settings {
    Traffic traffic;
    uint32_t qps = 1;
    std::vector<unsigned> lcores;
  };

  explicit Forwarding(const std::deque<app::Device>& devices);
  Forwarding(const Forwarding&) = delete;
  ~Forwarding() { halt(); }

  // The workers that no service has taken.
  static std::vector<unsigned> free_lcores();

  const Settings& settings() const { return settings_; }
  // Fails while it runs.
  Settings& change();
  // The traffic, and which lcore runs which loop.
  std::string plan() const;

  bool is_running() const { return !flows_.empty(); }
  void start();
  // Runs the loops that are the main lcore's for a moment, and says whether it has any.
  bool step_main_lcore();
  // A line for each stream that has failed since the last call.
  std::string take_failures();

  // Stopping takes these steps, so that the caller can wait in its own way.
  void drain();
  bool has_drained() const;
  uint64_t messages() const;
  // Returns the verdict on the data, and fails if it is wrong.
  std::string finish();
  // Of all that have been stopped: those that had failed, had not finished, or had wrong data.
  uint64_t failed_streams() const { return failed_streams_; }

  // Of the streams that begin or end at the device, or else of all.
  std::string stats(std::optional<size_t> device = {});
  void clear_stats(std::optional<size_t> device);

 private:
  struct Pair {
    size_t from;
    size_t to;
    uint64_t messages = 0;
    uint64_t errors = 0;
    uint64_t messages_at_clear = 0;
    uint64_t errors_at_clear = 0;
    uint64_t messages_at_look = 0;
    Clock::time_point last_look;

    bool has(std::optional<size_t> device) const {
      return !device || from == device || to == device;
    }
  };

  struct Flow {
    std::unique_ptr<Stream> stream;
    size_t pair;
    bool reported = false;
  };

  // Stream s has the loops 2s, its requester, and 2s + 1. They go to the lcores in turn.
  struct Lcore {
    Forwarding* owner;
    unsigned id;
    size_t first_loop;

    void step() const;
  };

  std::vector<Pair> make_pairs() const;
  void count();
  void halt();

  const std::deque<app::Device>& devices_;
  Settings settings_;
  Traffic last_traffic_;
  std::vector<Pair> pairs_;
  std::vector<Flow> flows_;
  std::vector<Lcore> lcores_;
  uint64_t failed_streams_ = 0;
  std::atomic<bool> halting_ = false;
  Clock::time_point last_count_;
};

}  // namespace testpmd
