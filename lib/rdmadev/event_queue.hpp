// Asynchronous events that wait for the application.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

// An event replaces a waiting one of the same type and object, which bounds the queue. It has a
// lock of its own, since the device's may be held for as long as a command takes.
class EventQueue {
 public:
  // The object is null for an event of the device or its port.
  void push(const Object* object, const rdmadev_event& event);
  std::optional<rdmadev_event> pop();
  void forget(const Object* object);

 private:
  struct Entry {
    const Object* object;
    rdmadev_event event;
  };

  std::atomic<bool> may_have_entries_ = false;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::map<std::pair<const Object*, uint32_t>, std::list<Entry>::iterator> places_;
};

}  // namespace rdmadev
