#include "lib/emu/local/engine_runner.hpp"

#include <algorithm>

namespace rdmadev::emu {
namespace {

constexpr std::chrono::microseconds neglect{200};
constexpr auto relaxed = std::memory_order_relaxed;

thread_local QuickClock thread_clock;

}  // namespace

PostedWrites* EngineRunner::writes_for(unsigned bar, uint64_t offset, uint64_t value,
                                       unsigned size) {
  const std::optional<unsigned> engine = model_.engine_for_write(bar, offset, value, size);
  if (!engine) {
    return nullptr;
  }
  EngineState& state = engines_[*engine];
  if (state.owner.load(relaxed) != std::this_thread::get_id()) {
    state.owner.store(std::this_thread::get_id(), relaxed);
  }
  return &state.writes;
}

bool EngineRunner::step(unsigned engine) { return step(engine, thread_clock.now()); }

bool EngineRunner::step_own() {
  const std::thread::id self = std::this_thread::get_id();
  const Time now = thread_clock.now();
  bool has_one = false;
  bool worked = false;
  for (unsigned engine = 0; engine < engines_.size(); ++engine) {
    EngineState& state = engines_[engine];
    if (state.owner.load(relaxed) != self) {
      if (now - state.stepped_at.load(relaxed) < neglect) {
        continue;
      }
      state.owner.store(self, relaxed);
    }
    has_one = true;
    worked = step(engine, now) || worked;
  }
  for (auto state = engines_.begin(); !has_one && state != engines_.end(); ++state) {
    const std::thread::id owner = state->owner.load(relaxed);
    if (std::any_of(engines_.begin(), state,
                    [&](const EngineState& other) { return other.owner.load(relaxed) == owner; })) {
      state->owner.store(self, relaxed);
      has_one = true;
    }
  }
  return worked;
}

bool EngineRunner::step(unsigned engine, Time now) {
  EngineState& state = engines_[engine];
  const std::unique_lock taken{state.taken, std::try_to_lock};
  if (!taken) {
    return false;
  }
  const std::unique_lock running{state.running, std::try_to_lock};
  if (!running) {
    return false;
  }
  if (now - state.stepped_at.load(relaxed) > neglect / 4) {
    state.stepped_at.store(now, relaxed);
  }
  stepping_engine = engine;
  const bool written = state.writes.deliver_to(model_);
  const bool worked = model_.step_engine(engine, now);
  if (model_.needs_whole_step()) [[unlikely]] {
    needs_whole_step_.store(true, relaxed);
  }
  return worked || written;
}

void EngineRunner::stop() {
  for (EngineState& state : engines_) {
    state.taken.lock();
  }
}

void EngineRunner::deliver_writes() {
  for (EngineState& state : engines_) {
    state.writes.deliver_to(model_);
  }
}

void EngineRunner::start() {
  needs_whole_step_.store(model_.needs_whole_step(), relaxed);
  for (EngineState& state : engines_) {
    state.taken.unlock();
  }
}

// Unlocks first and then locks all in index order, so that two engines doing this cannot deadlock.
void EngineRunner::pause_others() {
  engines_[stepping_engine].running.unlock();
  for (EngineState& state : engines_) {
    state.running.lock();
  }
}

void EngineRunner::resume_others() {
  for (EngineState& state : engines_) {
    if (&state != &engines_[stepping_engine]) {
      state.running.unlock();
    }
  }
}

}  // namespace rdmadev::emu
