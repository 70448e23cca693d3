// Channels, taking events, and the life of an id.
#include <fcntl.h>

#include <cstdlib>

#include "lib/compat/cm/id.hpp"

namespace compat::cm {
namespace {

// These three need the hub's lock.
void move_home(Id& id, Channel* to) {
  std::list<Id*>& from = id.home != nullptr ? id.home->ids : id.unplaced;
  std::list<Id*>& into = to != nullptr ? to->ids : id.unplaced;
  into.splice(into.end(), from, id.place);
  id.home = to;
}

// Its waiting events go too, and with them the requests that the program has not seen.
void close_id(Id& id) {
  withdraw(id);
  if (id.home == nullptr) {
    return;
  }
  for (const auto& [event, subject] : id.home->events.extract(&id)) {
    if (event->listen_id != nullptr) {
      const std::unique_ptr<Id> request{&self(event->id)};
      withdraw(*request);
    }
  }
  move_home(id, nullptr);
}

// With no channel, the id becomes synchronous.
void migrate(Id& id, rdma_event_channel* channel) {
  std::unique_ptr<Channel> own = channel == nullptr ? std::make_unique<Channel>() : nullptr;
  Channel& to = own ? *own : self(channel);
  require_own(to.events.origin());
  if (id.home == &to) {
    return;
  }
  if (id.home != nullptr) {
    id.home->events.hand_over(&id, to.events);
  }
  move_home(id, &to);
  id.channel = &to;
  id.own_channel = std::move(own);
}

// Programs such as rping destroy it while a thread of theirs is on its way back to wait there.
void retire(Channel& channel) {
  static std::array<std::atomic<Channel*>, 16> retired{};
  static std::atomic<size_t> count = 0;
  channel.events.shut();
  delete retired[count++ % retired.size()].exchange(&channel);
}

// As in Linux, the backlog counts only the requests whose events have not been taken.
void take_request(Id& request, const Id& listener, Channel& channel) {
  const std::lock_guard lock{hub().mutex};
  request.context = listener.context;
  migrate(request, &channel);
  if (request.native != nullptr) {
    rdmadev_cm_leave_backlog(request.native);
  }
  if (listener.own_channel) {
    migrate(request, nullptr);
  }
}

void take_response(Event& event) {
  Id& id = self(event.id);
  event.status = -errno_on(
      &id,
      [&] {
        LockedId { &id } -> stage = Stage::responded;
        if (id.qp != nullptr) {
          finish_connecting(&id);
          event.event = RDMA_CM_EVENT_ESTABLISHED;
        }
      },
      "rdma_get_cm_event");
  if (event.status != 0) {
    event.event = RDMA_CM_EVENT_CONNECT_ERROR;
    errno_of(
        [&] {
          const LockedId locked{&id};
          id.stage = Stage::broken;
          id.home->events.extract(&id);
        },
        {"rdma_get_cm_event"});
  }
}

// What librdmacm does as the program takes an event. The id's public fields and its QP are the
// program's, so its own thread changes them.
void act_on(Event& event, Channel& channel) {
  rdma_cm_id* const id = event.id;
  const auto attempt = [&](const auto& step) { return -errno_on(id, step, "rdma_get_cm_event"); };
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      event.status = attempt([&] { show_addresses(*LockedId{id}); });
      event.event = event.status == 0 ? event.event : RDMA_CM_EVENT_ADDR_ERROR;
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      id->route.path_rec = &self(id).path;
      id->route.num_paths = 1;
      break;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
      id->route.path_rec = &self(id).path;
      id->route.num_paths = 1;
      event.status = attempt([&] { take_request(self(id), self(event.listen_id), channel); });
      break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      take_response(event);
      break;
    default:
      break;
  }
  if (event.event == RDMA_CM_EVENT_REJECTED || event.event == RDMA_CM_EVENT_CONNECT_ERROR) {
    attempt([&] { move_qp(id, IBV_QPS_ERR); });
  }
}

// `waiter` names the call for --verbose.
int take_event(Channel& channel, rdma_cm_event** event, const char* waiter) {
  if (is_verbose() && !channel.events.origin().is_inherited() && channel.events.size() == 0 &&
      (fcntl(channel.fd, F_GETFL) & O_NONBLOCK) == 0) {
    const Uncancellable scope;
    narrate("{}: waiting for an event on descriptor {}", waiter, channel.fd);
  }
  Event* taken = nullptr;
  const auto take = [&](std::unique_ptr<Event>& oldest) {
    taken = oldest.release();
    taken->owner().held_events.add();
  };
  if (channel.events.await(take, {waiter}) != 0) {
    return -1;
  }
  const Uncancellable scope;
  act_on(*taken, channel);
  narrate_event(*taken);
  *event = taken;
  return 0;
}

}  // namespace

void release_last_event(rdma_cm_id* id) {
  if (id->event != nullptr) {
    rdma_ack_cm_event(std::exchange(id->event, nullptr));
  }
}

int conclude(rdma_cm_id* id, int error, const char* function) {
  if (error != 0) {
    return -1;
  }
  const DeviceScope on{self(id).device};
  step_now();
  if (!self(id).own_channel) {
    return 0;
  }
  release_last_event(id);
  if (take_event(self(id->channel), &id->event, name_of_call(function, id).data()) != 0) {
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

// Closing the kernel's channel ends the connections of the ids that the program has left on it.
void rdma_destroy_event_channel(rdma_event_channel* channel) {
  errno_of_cleanup(self(channel).events.origin(), [&] {
    for (const std::list<Id*>& ids = self(channel).ids; !ids.empty();) {
      const std::lock_guard lock{hub().mutex};
      close_id(*ids.front());
    }
    retire(self(channel));
  });
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  return zero_or_minus_one([&] {
    const bool is_linuxs = ps == RDMA_PS_IB || ps == RDMA_PS_IPOIB;
    require(ps == RDMA_PS_TCP || ps == RDMA_PS_UDP, is_linuxs ? EOPNOTSUPP : EINVAL,
            "the port spaces are RDMA_PS_TCP and RDMA_PS_UDP");
    auto made = std::make_unique<Id>();
    made->context = context;
    made->ps = ps;
    made->qp_type = ps == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;
    const std::lock_guard lock{hub().mutex};
    made->device = first_attached_device();
    made->native = make_native(*made, made->device);
    try {
      migrate(*made, channel);
    } catch (...) {
      withdraw(*made);
      throw;
    }
    *id = made.release();
  });
}

int rdma_destroy_id(rdma_cm_id* id) {
  if (self(id).origin.is_inherited()) {
    return 0;
  }
  const Line name = name_of_call(__func__, id);
  const auto destroy = [&] {
    select_device(self(id).device);
    release_last_event(id);
    const std::unique_ptr<Id> gone{&self(id)};
    std::unique_lock lock{hub().mutex};
    close_id(*gone);
    lock.unlock();
    if (gone->stage >= Stage::requested) {
      step_now();
    }
    gone->held_events.await_none({name.data()});
  };
  return zero_or_minus_one(destroy, {name.data()});
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return zero_or_minus_one_on(id, [&] {
    require(channel != nullptr || !self(id).own_channel, EINVAL, "it has no channel as it is");
    migrate(*LockedId{id}, channel);
    release_last_event(id);
    self(id).held_events.await_none({name_of_call("rdma_migrate_id", id).data()});
  });
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  if (event == nullptr) {
    return zero_or_minus_one([] { fail(EINVAL, "the place for the event is NULL"); });
  }
  return take_event(self(channel), event, __func__);
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  if (event == nullptr) {
    return zero_or_minus_one([] { fail(EINVAL, "the event is NULL"); });
  }
  const std::unique_ptr<Event> done{static_cast<Event*>(event)};
  done->owner().held_events.acknowledge(1);
  return 0;
}

// As under Linux, a device that has been removed is no longer listed.
ibv_context** rdma_get_devices(int* num_devices) {
  int count = 0;
  ibv_context** const list = result_or_null([&] {
    const Hub& attached = hub();
    auto contexts = std::make_unique<ibv_context*[]>(device_count() + 1);
    for (const DeviceNumber number : all_devices() | std::views::filter(is_present)) {
      contexts[count++] = attached.adapters[number].verbs;
    }
    return contexts.release();
  });
  if (num_devices != nullptr) {
    *num_devices = count;
  }
  return list;
}

void rdma_free_devices(ibv_context** list) { delete[] list; }
