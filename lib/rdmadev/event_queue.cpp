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
  update_descriptor();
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
  update_descriptor();
  return oldest.event;
}

void EventQueue::forget(std::span<EventSlot> source) {
  const std::lock_guard lock{mutex_};
  for (EventSlot& slot : source) {
    slot.unlink();
  }
  update_descriptor();
}

Result<int> EventQueue::open_descriptor() {
  const std::lock_guard lock{mutex_};
  const int number = RDMADEV_TRY(descriptor_.open());
  update_descriptor();
  return number;
}

void EventQueue::update_descriptor() {
  descriptor_.update([this] { return !waiting_.empty(); });
}

}  // namespace rdmadev
