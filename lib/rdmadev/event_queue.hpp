// Asynchronous events that wait for the application.
#pragma once

#include <rdmadev.h>

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <span>

#include "lib/base/intrusive_list.hpp"
#include "lib/rdmadev/event_descriptor.hpp"

namespace rdmadev {

// Room for one waiting event. A source of events has a slot for each type that it can raise, so
// raising one allocates nothing.
struct EventSlot : ListNode {
  rdmadev_event event{};
};

// An event replaces a waiting one of the same type and source. The queue has a lock of its own,
// since the device's may be held for as long as a command takes.
class EventQueue {
 public:
  void push(std::span<EventSlot> source, const rdmadev_event& event);
  // An event of the device or its port, for which the queue has slots of its own.
  void push(rdmadev_event_type type) { push(device_events_, {.type = type}); }
  std::optional<rdmadev_event> pop();
  void forget(std::span<EventSlot> source);
  Result<int> open_descriptor();

 private:
  void update_descriptor();

  std::atomic<bool> may_have_entries_ = false;
  std::mutex mutex_;
  IntrusiveList<EventSlot> waiting_;
  std::array<EventSlot, 7> device_events_;
  EventDescriptor descriptor_;
};

}  // namespace rdmadev
