// What stands behind librdmacm's handles.
#pragma once

#include <rdma/rdma_cma.h>
#include <rdmadev_cm.h>

#include <memory>
#include <optional>
#include <unordered_map>

#include "lib/compat/mailbox.hpp"

namespace compat::cm {

struct Id;

struct Event final : rdma_cm_event {
  Event() : rdma_cm_event{} {}

  // Whose channel it goes to, and who cannot be destroyed while the program holds it.
  Id& owner() const;

  std::array<uint8_t, sizeof(rdmadev_cm_event::private_data)> data{};
};

struct Channel final : rdma_event_channel {
  Channel() : rdma_event_channel{} { fd = events.descriptor(); }

  Mailbox<std::unique_ptr<Event>> events;
};

struct Id final : rdma_cm_id {
  Id() : rdma_cm_id{} {}

  rdmadev_cm_id* native = nullptr;
  // A synchronous id has one, and its calls wait there for their events.
  std::unique_ptr<Channel> own_channel;
  Unacknowledged held_events;
  ibv_sa_path_rec path{};
  std::optional<ibv_qp_init_attr> qp_for_requests;  // of a listening endpoint
};

inline Id& self(rdma_cm_id* id) { return static_cast<Id&>(*id); }
inline Channel& self(rdma_event_channel* channel) { return static_cast<Channel&>(*channel); }
inline Id& Event::owner() const { return self(listen_id != nullptr ? listen_id : id); }

// What the process's ids share. All their events come through one channel of rdmadev's.
struct Hub {
  ibv_context* verbs = nullptr;
  ibv_pd* pd = nullptr;
  rdmadev_cm_channel* events = nullptr;
  // Held from taking an event to delivering it, and while an id moves or goes.
  std::mutex mutex;
  std::unordered_map<rdmadev_cm_id*, std::unique_ptr<Id>> ids;
};
Hub& hub();

inline void check_verb(int error) { require(error == 0, error, "a verb has failed"); }
template <class T>
T* made_by_verb(T* object) {
  require(object != nullptr, errno, "a verb has failed");
  return object;
}

// Copies the id's addresses to where programs read them. Any but a wildcard ties it to the device.
void show_addresses(Id& id);
void show_route(Id& id);
void announce(Id& id, rdma_cm_event_type type);
// Finishes a call that has given 0 or errno. A synchronous id then waits for the call's event.
int conclude(rdma_cm_id* id, int error);

void move_qp(rdma_cm_id* id, ibv_qp_state state);
void make_qp_ready(rdma_cm_id* id, uint8_t responder_resources, uint8_t initiator_depth);

}  // namespace compat::cm
