// Events on their way from whoever runs the protocol to whoever asks for them.
#pragma once

#include <rdmadev_cm.h>

#include <atomic>
#include <deque>
#include <memory>
#include <optional>

struct rte_ring;

namespace rdmadev::cm {

class Manager;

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

class Channel {
 public:
  explicit Channel(Manager& owner);
  Channel(const Channel&) = delete;
  ~Channel();

  // These two need the management lock.
  void post(const rdmadev_cm_event& event, std::shared_ptr<IdState> id);
  // Moves into the ring what had no room there. It says whether there was any.
  bool flush();

  std::optional<rdmadev_cm_event> take();

  Manager& manager;
  size_t ids = 0;

 private:
  struct Posted {
    rdmadev_cm_event event;
    std::shared_ptr<IdState> id;
  };
  struct FreeRing {
    void operator()(rte_ring* ring) const;
  };

  std::unique_ptr<rte_ring, FreeRing> ring_;
  std::deque<std::unique_ptr<Posted>> overflow_;
};

}  // namespace rdmadev::cm

struct rdmadev_cm_channel final : rdmadev::cm::Channel {
  using Channel::Channel;
};
