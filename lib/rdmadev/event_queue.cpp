#include "lib/rdmadev/event_queue.hpp"

#include <algorithm>

namespace rdmadev {

void EventQueue::push(std::span<EventSlot> source, const rdmadev_event& event) {
  const std::lock_guard lock{mutex_};
  auto slot = std::ranges::find_if(source, [&](const EventSlot& other) {
    return other.is_linked() && other.event.type == event.type;
  });
  if (slot == source.end()) {
    // If all others are taken, the last one is free.
    slot = std::find_if_not(source.begin(), source.end() - 1,
                            [](const EventSlot& other) { return other.is_linked(); });
  }
  slot->event = event;
  waiting_.push_back(*slot);
  may_have_entries_ = true;
}

std::optional<rdmadev_event> EventQueue::pop() {
  if (!may_have_entries_) {
    return std::nullopt;
  }
  const std::lock_guard lock{mutex_};
  if (waiting_.empty()) {
    may_have_entries_ = false;
    return std::nullopt;
  }
  EventSlot& oldest = waiting_.front();
  oldest.unlink();
  return oldest.event;
}

void EventQueue::forget(std::span<EventSlot> source) {
  const std::lock_guard lock{mutex_};
  for (EventSlot& slot : source) {
    slot.unlink();
  }
}

}  // namespace rdmadev
