#include "lib/emu/local/engine_crew.hpp"

#include <algorithm>

namespace rdmadev::emu {
namespace {

constexpr std::chrono::microseconds neglect{200};
constexpr auto relaxed = std::memory_order_relaxed;

thread_local QuickClock thread_clock;

}  // namespace

PostedWrites* EngineCrew::writes_for(unsigned bar, uint64_t offset, uint64_t value, unsigned size) {
  const std::optional<unsigned> engine = model_.engine_for_write(bar, offset, value, size);
  if (!engine) {
    return nullptr;
  }
  Seat& seat = seats_[*engine];
  if (seat.owner.load(relaxed) != std::this_thread::get_id()) {
    seat.owner.store(std::this_thread::get_id(), relaxed);
  }
  return &seat.writes;
}

bool EngineCrew::step(unsigned engine) { return step(engine, thread_clock.now()); }

bool EngineCrew::step_own() {
  const std::thread::id self = std::this_thread::get_id();
  const Time now = thread_clock.now();
  bool has_one = false;
  bool worked = false;
  for (unsigned engine = 0; engine < seats_.size(); ++engine) {
    Seat& seat = seats_[engine];
    if (seat.owner.load(relaxed) != self) {
      if (now - seat.stepped_at.load(relaxed) < neglect) {
        continue;
      }
      seat.owner.store(self, relaxed);
    }
    has_one = true;
    worked = step(engine, now) || worked;
  }
  for (auto seat = seats_.begin(); !has_one && seat != seats_.end(); ++seat) {
    const std::thread::id owner = seat->owner.load(relaxed);
    if (std::any_of(seats_.begin(), seat,
                    [&](const Seat& other) { return other.owner.load(relaxed) == owner; })) {
      seat->owner.store(self, relaxed);
      has_one = true;
    }
  }
  return worked;
}

bool EngineCrew::step(unsigned engine, Time now) {
  Seat& seat = seats_[engine];
  const std::unique_lock taken{seat.taken, std::try_to_lock};
  if (!taken) {
    return false;
  }
  const std::unique_lock running{seat.running, std::try_to_lock};
  if (!running) {
    return false;
  }
  if (now - seat.stepped_at.load(relaxed) > neglect / 4) {
    seat.stepped_at.store(now, relaxed);
  }
  stepping_engine = engine;
  const bool written = seat.writes.deliver_to(model_);
  const bool worked = model_.step_engine(engine, now);
  if (model_.needs_whole_step()) [[unlikely]] {
    needs_whole_step_.store(true, relaxed);
  }
  return worked || written;
}

void EngineCrew::stop() {
  for (Seat& seat : seats_) {
    seat.taken.lock();
  }
}

void EngineCrew::deliver_writes() {
  for (Seat& seat : seats_) {
    seat.writes.deliver_to(model_);
  }
}

void EngineCrew::start() {
  needs_whole_step_.store(model_.needs_whole_step(), relaxed);
  for (Seat& seat : seats_) {
    seat.taken.unlock();
  }
}

// Letting go first, and taking all in one order, keeps two such engines from a deadlock.
void EngineCrew::pause_others() {
  seats_[stepping_engine].running.unlock();
  for (Seat& seat : seats_) {
    seat.running.lock();
  }
}

void EngineCrew::resume_others() {
  for (Seat& seat : seats_) {
    if (&seat != &seats_[stepping_engine]) {
      seat.running.unlock();
    }
  }
}

}  // namespace rdmadev::emu
