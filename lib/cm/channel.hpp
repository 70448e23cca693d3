// The queue of CM events, from the thread that runs the protocol to the application.
#pragma once

#include <rdmadev_cm.h>

#include <atomic>
#include <list>
#include <memory>
#include <optional>

#include "lib/rdmadev/event_descriptor.hpp"

struct rte_ring;

namespace rdmadev::cm {

class Manager;

// Whether the application knows of an id.
enum class Standing : uint8_t {
  unseen,  // a request whose event has not been taken
  known,
  destroyed,
};

// An id's waiting events share this, so they can outlive it and be dropped.
struct IdState {
  std::atomic<void*> context;
  std::atomic<Standing> standing = Standing::known;
};

// An id allocates these ahead, so that a full heap cannot lose an event.
struct PostedEvent {
  rdmadev_cm_event event;
  std::shared_ptr<IdState> id;
  PostedEvent* next_in_overflow;
};

class Channel {
 public:
  explicit Channel(Manager& owner);
  Channel(const Channel&) = delete;
  ~Channel();

  // These four need the management lock.
  void post(std::unique_ptr<PostedEvent> posted);
  Result<int> open_descriptor();
  // Moves into the ring what had no room there. It says whether there was any.
  bool flush();
  bool is_overflowing() const { return overflow_first_ != nullptr; }

  std::optional<rdmadev_cm_event> take();

  Manager& manager;
  size_t ids = 0;
  std::list<rdmadev_cm_channel>::iterator place;  // among the manager's

 private:
  struct FreeRing {
    void operator()(rte_ring* ring) const;
  };

  std::optional<rdmadev_cm_event> dequeue();
  void update_descriptor();

  EventDescriptor descriptor_;
  std::unique_ptr<rte_ring, FreeRing> ring_;
  PostedEvent* overflow_first_ = nullptr;
  PostedEvent* overflow_last_ = nullptr;
};

}  // namespace rdmadev::cm

struct rdmadev_cm_channel final : rdmadev::cm::Channel {
  using Channel::Channel;
};
