// What stands behind librdmacm's handles.
//
//   hub.cpp           the part of Linux's ucma.c: native events go to the program's channels
//   events.cpp        channels, taking events, and the life of an id
//   devices.cpp       an id's native ids, and the choice of its device
//   addresses.cpp     binding, listening, resolving and options
//   connection.cpp    connecting, and the QP's states
//   endpoint.cpp      an id's queues, and the calls that make a whole endpoint
#pragma once

#include <rdma/rdma_cma.h>
#include <rdmadev_cm.h>

#include <list>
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
  std::list<Id*> ids;
};

// Much as the states of an id in Linux's cma.c. From `requested` on it has a connection.
enum class Stage : uint8_t {
  idle,
  bound,
  listening,
  resolving,
  address_resolved,
  route_resolved,
  requested,  // by a client, and not accepted
  accepted,
  connecting,
  responded,  // the client has taken CONNECT_RESPONSE
  connected,
  broken,  // the client has taken CONNECT_ERROR, and hears no more
};

struct Id final : rdma_cm_id {
  Id() : rdma_cm_id{} {}

  Origin origin;

  // The hub's lock guards these.
  rdmadev_cm_id* native = nullptr;          // null once the device or the channel has gone
  DeviceNumber device = selected_device();  // that of `native`
  // By device. An id on a wildcard address holds its port on the other devices too, until it has
  // found a peer.
  std::array<rdmadev_cm_id*, most_devices> siblings{};
  bool is_ipv6_only = false;
  bool reuses_address = false;
  Stage stage = Stage::idle;
  bool is_on_device = false;
  Channel* home = nullptr;        // null for an unseen request, and once the channel has gone
  std::list<Id*> unplaced{this};  // its entry for the home's list, while it has no home
  std::list<Id*>::iterator place = unplaced.begin();

  // A synchronous id has one, and its calls wait there for their events.
  std::unique_ptr<Channel> own_channel;
  Unacknowledged held_events;
  uint8_t type_of_service = 0;
  std::optional<uint8_t> ack_timeout;
  ibv_sa_path_rec path{};
  std::optional<ibv_qp_init_attr> qp_for_requests;  // of a listening endpoint
};

inline Id& self(rdma_cm_id* id) { return static_cast<Id&>(*id); }
inline Channel& self(rdma_event_channel* channel) { return static_cast<Channel&>(*channel); }
inline Id& Event::owner() const { return self(listen_id != nullptr ? listen_id : id); }

// What the ids of one device share. All their events come through one channel of rdmadev's.
struct Adapter {
  ibv_context* verbs = nullptr;
  ibv_pd* pd = nullptr;
  rdmadev_cm_channel* events = nullptr;  // null until it has its PD and its channel

  // The hub's lock guards the rest.
  // Taken from the native channel. It stays here while the heap has no room to deliver it.
  std::optional<rdmadev_cm_event> undelivered;
  bool has_told_of_removal = false;
  bool has_told_peers = false;
};

// What the process's ids share.
struct Hub {
  std::array<Adapter, most_devices> adapters;
  std::atomic<bool> is_attached = false;  // every adapter has its PD and its channel
  std::mutex attaching;

  // Held from taking an event to delivering it, and for each use of a native id. It is never held
  // over a verb, which may wait for a progress thread.
  std::mutex mutex;
  std::unordered_map<rdmadev_cm_id*, Id*> ids;  // siblings too
};
// The first call opens every device, and so does the first after a fork() that found no id.
Hub& hub();
// The selected device's.
inline Adapter& adapter() { return hub().adapters[selected_device()]; }

// Whether it has not failed or been removed.
bool is_present(DeviceNumber device);
// Where an idle id has its native id. It is one that is present, if there is any.
DeviceNumber first_attached_device();

// Holds the hub's lock, and throws if the id's device or channel has gone.
class LockedId {
 public:
  explicit LockedId(rdma_cm_id* handle) : lock_(hub().mutex), id_(self(handle)) {
    require(id_.home != nullptr, EBADF, "the id's event channel has been destroyed");
    require(id_.native != nullptr, ENXIO, "the device has gone: destroy the id");
  }

  Id* operator->() const { return &id_; }
  Id& operator*() const { return id_; }

 private:
  std::lock_guard<std::mutex> lock_;
  Id& id_;
};

// These need the hub's lock.
// A native id on that device, with the id's options.
rdmadev_cm_id* make_native(Id& id, DeviceNumber device);
// Destroys the native ids, which tells the peer.
void withdraw(Id& id);
void drop_siblings(Id& id);
// These two are for an idle id. They give a native result, and leave the id idle if they fail.
int bind_to_owner(Id& id, const sockaddr& address, const ibv_gid& as_gid);
int bind_everywhere(Id& id, sockaddr_storage wildcard);
// Starts a bound id's resolution, on the device whose route to the peer is best.
void resolve_on_best_device(Id& id, const sockaddr& peer, const ibv_gid& as_gid, int timeout_ms);
// The native id and its siblings.
inline auto natives_of(const Id& id) {
  const auto on_device = [&id](DeviceNumber number) {
    return number == id.device ? id.native : id.siblings[number];
  };
  return all_devices() | std::views::transform(on_device) | std::views::filter(std::identity{});
}
void announce(Id& id, rdma_cm_event_type type);
// They copy what the native id knows to where programs read it.
void show_addresses(Id& id);
void show_path(Id& id);

// Sends what a call has queued on the selected device, and delivers its event. The progress thread
// may be asleep.
void step_now();

// Acknowledges the event that a synchronous call has left in the id.
void release_last_event(rdma_cm_id* id);
// Finishes a call that has given 0 or errno. A synchronous id then waits for the call's event.
int conclude(rdma_cm_id* id, int error, const char* function = __builtin_FUNCTION());

void move_qp(rdma_cm_id* id, ibv_qp_state state);
// Makes a client's QP ready, if it has one, and tells the server.
void finish_connecting(rdma_cm_id* id);

inline rdmadev_cm_info query_id(rdmadev_cm_id* native) {
  rdmadev_cm_info info{.size = sizeof info};
  check(rdmadev_cm_query(native, &info));
  return info;
}

inline void check_verb(int error) { require(error == 0, error, "a verb has failed"); }
template <class T>
T* made_by_verb(T* object) {
  require(object != nullptr, errno, "a verb has failed");
  return object;
}

// For --verbose, in the way of "rdma_connect on 192.0.2.1:40000 to 192.0.2.2:7471".
Line name_of_call(const char* function, const rdma_cm_id* id);
// Says why a connection has failed or ended.
void narrate_event(const rdma_cm_event& event);

// Runs the body of a public function that is given an id, with the id's device selected.
template <class Body>
int errno_on(const rdma_cm_id* id, const Body& body, const char* function = __builtin_FUNCTION()) {
  const Line name = name_of_call(function, id);
  const auto checked_body = [&] {
    require_own(static_cast<const Id*>(id)->origin);
    select_device(static_cast<const Id*>(id)->device);
    body();
  };
  return errno_of(checked_body, {name.data()});
}

template <class Body>
int zero_or_minus_one_on(const rdma_cm_id* id, const Body& body,
                         const char* function = __builtin_FUNCTION()) {
  return errno_on(id, body, function) == 0 ? 0 : -1;
}

}  // namespace compat::cm
