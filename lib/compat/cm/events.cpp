// Channels, events, and the life of an id.
#include <atomic>
#include <cstdlib>
#include <deque>

#include "lib/compat/cm/id.hpp"
#include "lib/compat/name_table.hpp"

namespace compat::cm {
namespace {

Id* adopt_request(const Id& listener, const rdmadev_cm_event& request) {
  auto id = std::make_unique<Id>();
  id->native = request.id;
  id->ps = listener.ps;
  id->qp_type = listener.qp_type;
  id->channel = listener.channel;
  show_route(*id);
  return (hub().ids[request.id] = std::move(id)).get();
}

void fill_parameters(Event& event, const rdmadev_cm_event& from) {
  const auto length = static_cast<uint8_t>(from.private_data_len);
  std::copy_n(from.private_data, length, event.data.begin());
  const void* const data = length != 0 ? event.data.data() : nullptr;
  if (event.id->qp_type != IBV_QPT_UD) {
    event.param.conn = {.private_data = data,
                        .private_data_len = length,
                        .responder_resources = from.responder_resources,
                        .initiator_depth = from.initiator_depth,
                        .retry_count = from.retry_count,
                        .rnr_retry_count = from.rnr_retry_count,
                        .srq = static_cast<uint8_t>(from.srq),
                        .qp_num = from.qp_num};
    return;
  }
  rdmadev_cm_info info{.size = sizeof info};
  check(rdmadev_cm_query(from.id, &info));
  event.param.ud = {data, length, address_of(info.path), from.qp_num, from.qkey};
}

void deliver(const rdmadev_cm_event& from) {
  auto event = std::make_unique<Event>();
  const bool is_request = from.type == RDMADEV_CM_EVENT_CONNECT_REQUEST;
  event->id = hub().ids.at(is_request ? from.listen_id : from.id).get();
  event->event = static_cast<rdma_cm_event_type>(from.type);
  event->status = from.status;
  if (is_request) {
    event->listen_id = std::exchange(event->id, adopt_request(self(event->id), from));
  } else if (from.type == RDMADEV_CM_EVENT_ROUTE_RESOLVED) {
    // rdmadev does both steps at once, which leaves rdma_resolve_route() only its event.
    event->event = RDMA_CM_EVENT_ADDR_RESOLVED;
    show_route(self(event->id));
  }
  fill_parameters(*event, from);
  const Id& owner = event->owner();
  self(owner.channel).events.push(std::move(event), &owner);
}

// The kernel tells the peers of a process that has ended.
void take_leave() {
  for (const auto& [native, id] : hub().ids) {
    if (rdmadev_cm_disconnect(native) != 0) {
      rdmadev_cm_reject(native, nullptr, 0);
    }
  }
}

bool forward_events() {
  const std::lock_guard lock{hub().mutex};
  if (is_exiting()) {
    take_leave();
  }
  bool found = false;
  for (rdmadev_cm_event event; rdmadev_cm_get_event(hub().events, &event) == 0; found = true) {
    // With no memory for a request, its client is turned away.
    if (errno_of([&] { deliver(event); }) != 0 && !hub().ids.contains(event.id)) {
      rdmadev_cm_destroy_id(event.id);
    }
  }
  return found;
}

std::atomic<bool> has_made_ids = false;

Hub* start_hub() {
  auto started = std::make_unique<Hub>();
  check(rdmadev_cm_create_channel(device(), &started->events));
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices{
      made_by_verb(ibv_get_device_list(nullptr)), ibv_free_device_list};
  started->verbs = made_by_verb(ibv_open_device(*devices));
  started->pd = made_by_verb(ibv_alloc_pd(started->verbs));
  return started.release();
}

// Takes the id's waiting events, with those of the requests that the program has not seen.
auto take_events_of(Id& id) {
  auto& mailbox = self(id.channel).events;
  auto taken = mailbox.extract(&id);
  for (const auto& [event, subject] : taken) {
    if (event->listen_id != nullptr) {
      taken.splice(taken.end(), mailbox.extract(&self(event->id)));
    }
  }
  return taken;
}

std::unique_ptr<Id> withdraw(Id& id) {
  check(rdmadev_cm_destroy_id(id.native));
  return std::move(hub().ids.extract(id.native).mapped());
}

// With no channel, the id becomes synchronous.
void migrate(Id& id, rdma_event_channel* to) {
  std::unique_ptr<Channel> own = to == nullptr ? std::make_unique<Channel>() : nullptr;
  to = own ? own.get() : to;
  const std::lock_guard lock{hub().mutex};
  if (id.channel != nullptr) {
    for (auto& [event, subject] : take_events_of(id)) {
      event->id->channel = to;
      self(to).events.push(std::move(event), subject);
    }
  }
  id.channel = to;
  id.own_channel = std::move(own);
}

void detach_ids_from(const rdma_event_channel* channel) {
  const std::lock_guard lock{hub().mutex};
  for (const auto& [native, id] : hub().ids) {
    if (id->channel == channel) {
      id->own_channel = std::make_unique<Channel>();
      id->channel = id->own_channel.get();
    }
  }
}

// Programs such as rping destroy it while a thread of theirs is on its way back to wait there.
void retire(Channel& channel) {
  constexpr size_t most_retired = 16;
  static std::mutex mutex;
  static auto* const retired = new std::deque<std::unique_ptr<Channel>>;
  channel.events.shut();
  const std::lock_guard lock{mutex};
  retired->emplace_back(&channel);
  if (retired->size() > most_retired) {
    retired->pop_front();
  }
}

void release_last_event(rdma_cm_id* id) {
  if (id->event != nullptr) {
    rdma_ack_cm_event(std::exchange(id->event, nullptr));
  }
}

// What librdmacm does as the program takes an event. A QP is the program's, so its thread does it.
void act_on(Event& event) {
  rdma_cm_id* const id = event.id;
  if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    id->context = event.listen_id->context;
    if (self(event.listen_id).own_channel) {
      event.status = -errno_of([&] { migrate(self(id), nullptr); });
    }
  } else if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE && id->qp != nullptr) {
    event.status = -errno_of([&] {
      make_qp_ready(id, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH);
      check(rdmadev_cm_establish(self(id).native));
    });
    event.event = event.status == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
  }
  if (event.event == RDMA_CM_EVENT_REJECTED || event.event == RDMA_CM_EVENT_CONNECT_ERROR) {
    errno_of([&] { move_qp(id, IBV_QPS_ERR); });
  }
}

}  // namespace

Hub& hub() {
  static Hub* const instance = start_hub();
  return *instance;
}

// Not part of hub(): the progress thread calls that while it holds the lock that watch() takes.
static Hub& running_hub() {
  Hub& started = hub();
  static std::once_flag once;
  std::call_once(once, [] {
    watch(forward_events);
    has_made_ids = true;
  });
  return started;
}

void announce(Id& id, rdma_cm_event_type type) {
  auto event = std::make_unique<Event>();
  event->id = &id;
  event->event = type;
  const std::lock_guard lock{hub().mutex};
  self(id.channel).events.push(std::move(event), &id);
}

int conclude(rdma_cm_id* id, int error) {
  if (error != 0 || !self(id).own_channel) {
    return error == 0 ? 0 : -1;
  }
  release_last_event(id);
  if (rdma_get_cm_event(id->channel, &id->event) != 0) {
    return -1;
  }
  if (id->event->status == 0) {
    return 0;
  }
  errno = id->event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(id->event->status);
  return -1;
}

}  // namespace compat::cm

using namespace compat;
using namespace compat::cm;

// This opens nothing, so a program may still fork and use the device in the child.
rdma_event_channel* rdma_create_event_channel() {
  return result_or_null([]() -> rdma_event_channel* {
    require(has_device(), ENODEV, "start the program with rdmadev-run");
    return new Channel;
  });
}

// Ids that the program has left on it lose their events, as they do when the kernel's is closed.
void rdma_destroy_event_channel(rdma_event_channel* channel) {
  errno_of_cleanup([&] {
    if (has_made_ids) {
      detach_ids_from(channel);
    }
    retire(self(channel));
  });
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  return zero_or_minus_one([&] {
    require(ps == RDMA_PS_TCP || ps == RDMA_PS_UDP, EOPNOTSUPP,
            "the port spaces are RDMA_PS_TCP and RDMA_PS_UDP");
    Hub& shared = running_hub();
    auto made = std::make_unique<Id>();
    made->context = context;
    made->ps = ps;
    made->qp_type = ps == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;
    migrate(*made, channel);
    const std::lock_guard lock{shared.mutex};
    check(rdmadev_cm_create_id(shared.events, ps, nullptr, &made->native));
    std::unique_ptr<Id>& place = shared.ids[made->native];
    *id = (place = std::move(made)).get();
  });
}

int rdma_destroy_id(rdma_cm_id* id) {
  const int error = errno_of_cleanup([&] {
    release_last_event(id);
    std::unique_lock lock{hub().mutex};
    const std::unique_ptr<Id> gone = withdraw(self(id));
    for (const auto& [event, subject] : take_events_of(*gone)) {
      if (event->listen_id != nullptr) {
        withdraw(self(event->id));
      }
    }
    lock.unlock();
    gone->held_events.await_none({"rdma_destroy_id"});
  });
  return error == 0 ? 0 : -1;
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return zero_or_minus_one([&] {
    require(channel != nullptr || !self(id).own_channel, EINVAL, "it has no channel as it is");
    release_last_event(id);
    migrate(self(id), channel);
    self(id).held_events.await_none({"rdma_migrate_id"});
  });
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  Event* taken = nullptr;
  const int error = self(channel).events.await([&](std::unique_ptr<Event>& oldest) {
    taken = oldest.release();
    taken->owner().held_events.add();
  });
  if (error != 0) {
    return -1;
  }
  act_on(*taken);
  *event = taken;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  if (event == nullptr) {
    errno = EINVAL;
    return -1;
  }
  const std::unique_ptr<Event> done{static_cast<Event*>(event)};
  done->owner().held_events.acknowledge(1);
  return 0;
}

ibv_context** rdma_get_devices(int* num_devices) {
  ibv_context** const list = result_or_null([] { return new ibv_context*[2]{hub().verbs}; });
  if (num_devices != nullptr) {
    *num_devices = list != nullptr ? 1 : 0;
  }
  return list;
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

const char* rdma_event_str(rdma_cm_event_type event) {
#define NAME(type) {RDMA_CM_EVENT_##type, "RDMA_CM_EVENT_" #type}
  return name_in(
      {NAME(ADDR_RESOLVED), NAME(ADDR_ERROR), NAME(ROUTE_RESOLVED), NAME(ROUTE_ERROR),
       NAME(CONNECT_REQUEST), NAME(CONNECT_RESPONSE), NAME(CONNECT_ERROR), NAME(UNREACHABLE),
       NAME(REJECTED), NAME(ESTABLISHED), NAME(DISCONNECTED), NAME(DEVICE_REMOVAL),
       NAME(MULTICAST_JOIN), NAME(MULTICAST_ERROR), NAME(ADDR_CHANGE), NAME(TIMEWAIT_EXIT)},
      event);
#undef NAME
}
