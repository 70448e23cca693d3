// Asynchronous events that wait for the application.
#pragma once

#include <list>
#include <map>

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

// An event replaces a waiting one of the same type and object, which bounds the queue.
class EventQueue {
 public:
  // The object is null for an event of the device or its port.
  void push(const Object* object, const rdmadev_event& event);
  std::optional<rdmadev_event> pop();
  void forget(const Object* object);
  bool empty() const { return entries_.empty(); }

 private:
  struct Entry {
    const Object* object;
    rdmadev_event event;
  };

  std::list<Entry> entries_;
  std::map<std::pair<const Object*, uint32_t>, std::list<Entry>::iterator> places_;
};

}  // namespace rdmadev
