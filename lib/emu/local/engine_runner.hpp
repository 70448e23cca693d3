// Runs a card's engines side by side. A step writes only to its own engine's cache lines.
#pragma once

#include <thread>
#include <vector>

#include "lib/emu/engines.hpp"
#include "lib/emu/local/posted_writes.hpp"
#include "lib/emu/local/quick_clock.hpp"

namespace rdmadev::emu {

class EngineRunner {
 public:
  explicit EngineRunner(PciModel& model) : model_(model), engines_(model.engines()) {}

  // The queue for a BAR write that concerns one engine, or null. The caller becomes its owner.
  PostedWrites* writes_for(unsigned bar, uint64_t offset, uint64_t value, unsigned size);

  // Each returns whether there was work. step_own() is for a polling thread. It runs the engines
  // whose doorbells it rang last and those left idle too long. If it has none, it takes one from a
  // thread that has two.
  bool step(unsigned engine);
  bool step_own();
  bool needs_whole_step() const { return needs_whole_step_.load(std::memory_order_relaxed); }

  // Between steps, for one thread at a time. Writes are delivered while the engines are stopped.
  void stop();
  void deliver_writes();
  void start();

  // Whoever steps the engine holds it.
  StepLock& step_lock(unsigned engine) { return engines_[engine].taken; }

  // Within a step.
  void pause_others();
  void resume_others();

 private:
  struct EngineState {
    // Other threads read these, so they change seldom.
    alignas(64) std::atomic<std::thread::id> owner;
    std::atomic<Time> stepped_at = Time{};

    alignas(64) StepLock taken;  // for all of a step
    StepLock running;            // for as much of it as is not paused
    PostedWrites writes;
  };

  bool step(unsigned engine, Time now);

  PciModel& model_;
  std::vector<EngineState> engines_;
  std::atomic<bool> needs_whole_step_ = true;
};

}  // namespace rdmadev::emu
