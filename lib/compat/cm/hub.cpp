// Carries the native connection manager's events to the program's channels, on progress threads.
#include "lib/compat/cm/id.hpp"
#include "lib/compat/verbs/reporting.hpp"

namespace compat::cm {
namespace {

Hub& the_hub() { return process_wide<Hub>(); }

// The contexts whose holds on their devices a fork() has paused.
thread_local std::array<ibv_context*, most_devices> paused_contexts{};

void fill_private_data(Event& event, const rdmadev_cm_event& from) {
  std::copy_n(from.private_data, from.private_data_len, event.data.begin());
  // Both kinds of parameters begin with these two.
  event.param.conn.private_data = from.private_data_len != 0 ? event.data.data() : nullptr;
  event.param.conn.private_data_len = from.private_data_len;
}

void fill_offer(Event& event, const rdmadev_cm_event& from) {
  const bool is_request = from.type == RDMADEV_CM_EVENT_CONNECT_REQUEST;
  if (event.id->qp_type == IBV_QPT_UD && from.type == RDMADEV_CM_EVENT_ESTABLISHED) {
    event.param.ud.ah_attr = address_of(query_id(from.id).path);
    event.param.ud.qp_num = from.qp_num;
    event.param.ud.qkey = from.qkey;
  } else if (event.id->qp_type != IBV_QPT_UD &&
             (is_request || from.type == RDMADEV_CM_EVENT_CONNECT_RESPONSE)) {
    rdma_conn_param& offer = event.param.conn;
    offer.responder_resources = from.responder_resources;
    offer.initiator_depth = from.initiator_depth;
    offer.retry_count = is_request ? from.retry_count : 0;
    offer.rnr_retry_count = from.rnr_retry_count;
    offer.srq = from.srq;
    offer.qp_num = from.qp_num;
  }
}

std::unique_ptr<Event> event_for(Id& id, const rdmadev_cm_event& from) {
  auto event = std::make_unique<Event>();
  event->id = &id;
  event->event = static_cast<rdma_cm_event_type>(from.type);
  event->status = from.status;
  if (from.type == RDMADEV_CM_EVENT_ROUTE_RESOLVED) {
    // rdmadev does both steps at once, which leaves rdma_resolve_route() only its event.
    event->event = RDMA_CM_EVENT_ADDR_RESOLVED;
  } else if (from.type == RDMADEV_CM_EVENT_ADDR_ERROR && !is_infiniband()) {
    event->status = -ETIMEDOUT;
  } else if (from.type == RDMADEV_CM_EVENT_DISCONNECTED && from.status > 0) {
    event->event = RDMA_CM_EVENT_REJECTED;
  }
  fill_private_data(*event, from);
  fill_offer(*event, from);
  return event;
}

void deliver_request(const rdmadev_cm_event& from) {
  Id& listener = *hub().ids.at(from.listen_id);
  auto request = std::make_unique<Id>();
  request->native = from.id;
  request->stage = Stage::requested;
  request->is_on_device = true;
  request->ps = listener.ps;
  request->qp_type = listener.qp_type;
  show_addresses(*request);
  show_path(*request);
  std::unique_ptr<Event> event = event_for(*request, from);
  event->listen_id = &listener;
  decltype(Hub::ids) entry{{from.id, request.get()}};
  hub().ids.reserve(hub().ids.size() + 1);
  listener.home->events.push(std::move(event), &listener);
  hub().ids.merge(entry);
  std::ignore = request.release();
}

void deliver(const rdmadev_cm_event& from) {
  if (from.type == RDMADEV_CM_EVENT_CONNECT_REQUEST) {
    return deliver_request(from);
  }
  Id& id = *hub().ids.at(from.id);
  // Linux tells nothing of a request until it is accepted; rdma_accept() fails instead.
  if (id.stage == Stage::requested || id.stage == Stage::broken) {
    return;
  }
  id.home->events.push(event_for(id, from), &id);
  if (id.stage == Stage::resolving) {
    id.stage = from.status == 0 ? Stage::address_resolved : Stage::bound;
    if (from.status == 0) {
      id.is_on_device = true;
      drop_siblings(id);
    }
  }
}

// A listener on a wildcard address belongs to no device, and so hears nothing.
void tell_of_removal() {
  for (auto next = hub().ids.begin(); next != hub().ids.end();) {
    if (Id& id = *(next++)->second; id.is_on_device && id.device == selected_device()) {
      if (id.stage != Stage::requested) {
        announce(id, RDMA_CM_EVENT_DEVICE_REMOVAL);
      }
      withdraw(id);
    }
  }
}

// The kernel tells the peers of a process that has ended. Its other threads may still use their
// ids.
void tell_peers() {
  // The MAD agent holds only so many messages.
  constexpr size_t ids_per_flush = 1024;
  size_t told = 0;
  bool link_works = true;
  for (const auto& [native, id] : hub().ids) {
    if (id->device != selected_device()) {
      continue;
    }
    if (id->stage >= Stage::requested && rdmadev_cm_disconnect(native) != 0) {
      rdmadev_cm_reject(native, nullptr, 0);
    }
    if (++told % ids_per_flush == 0) {
      link_works = link_works && rdmadev_cm_flush(adapter().events) == 0;
    }
  }
  if (link_works) {
    rdmadev_cm_flush(adapter().events);
  }
}

// With a full heap it throws, and goes on from there at its next call.
bool deliver_events() {
  std::optional<rdmadev_cm_event>& next = adapter().undelivered;
  for (bool found = false;; found = true) {
    if (!next) {
      rdmadev_cm_event event;
      if (rdmadev_cm_get_event(adapter().events, &event) != 0) {
        return found;
      }
      next = event;
    }
    try {
      deliver(*next);
    } catch (const Failure& failure) {
      if (failure.code == ENOMEM) {
        return found;
      }
      // The device has stopped, and cannot describe a request's path.
      if (!hub().ids.contains(next->id)) {
        rdmadev_cm_destroy_id(next->id);
      }
    }
    next.reset();
  }
}

bool forward_events() {
  const std::lock_guard lock{the_hub().mutex};
  if (!the_hub().is_attached || adapter().events == nullptr) {
    return false;
  }
  if (is_exiting()) {
    if (!std::exchange(adapter().has_told_peers, true)) {
      tell_peers();
    }
    return false;
  }
  const bool found = deliver_events();
  if (device_has_failed() && !adapter().has_told_of_removal) {
    tell_of_removal();
    adapter().has_told_of_removal = true;
  }
  return found;
}

// Gives back what the hub itself has on a device, unless the program still uses any of it.
bool detach(Hub& idle, Adapter& held) {
  if (const std::lock_guard lock{idle.mutex}; !idle.ids.empty() || device_has_failed()) {
    return false;
  }
  if (ibv_dealloc_pd(held.pd) != 0) {
    return false;
  }
  const std::lock_guard lock{idle.mutex};
  idle.is_attached = false;
  rdmadev_cm_destroy_channel(std::exchange(held.events, nullptr));
  return true;
}

// A daemon may look around, release everything, fork, and use the devices in the child. This runs
// before libibverbs' handler, which closes those that nobody holds.
void before_fork() {
  const int error = errno;
  errno_of(
      [] {
        for (const DeviceNumber number : all_devices()) {
          const DeviceScope on{number};
          Adapter& held = the_hub().adapters[number];
          if (held.verbs != nullptr && !has_other_threads() &&
              (held.events == nullptr || detach(the_hub(), held))) {
            paused_contexts[number] = held.verbs;
            pause_use_of_device(held.verbs);
          }
        }
      },
      {"fork"});
  errno = error;
}

void after_fork() {
  for (ibv_context*& context : paused_contexts) {
    if (context != nullptr) {
      resume_use_of_device(std::exchange(context, nullptr));
    }
  }
}

// The context stays for ever, since programs keep the pointer.
void open_context(Adapter& fresh) {
  std::unique_ptr<ibv_context, decltype(&ibv_close_device)> verbs{
      made_by_verb(ibv_open_device(visible_device())), ibv_close_device};
  watch(forward_events);
  fresh.verbs = verbs.release();
  static std::once_flag once;
  std::call_once(once, [] { pthread_atfork(before_fork, after_fork, after_fork); });
}

void attach(Adapter& detached) {
  if (detached.verbs == nullptr) {
    open_context(detached);
  }
  std::unique_ptr<ibv_pd, decltype(&ibv_dealloc_pd)> pd{made_by_verb(ibv_alloc_pd(detached.verbs)),
                                                        ibv_dealloc_pd};
  check(rdmadev_cm_create_channel(device(), &detached.events));
  reporting::leave_out(pd.get());
  detached.pd = pd.release();
}

void attach(Hub& detached) {
  require(has_device(), ENODEV, "start the program with rdmadev-run");
  const std::lock_guard lock{detached.attaching};
  for (const DeviceNumber number : all_devices()) {
    // A device that has gone before the first id must not keep the program from the others.
    if (const DeviceScope on{number};
        detached.adapters[number].events == nullptr && !device_has_failed()) {
      attach(detached.adapters[number]);
    }
  }
  detached.is_attached = true;
}

}  // namespace

Hub& hub() {
  if (!the_hub().is_attached) {
    attach(the_hub());
  }
  return the_hub();
}

void step_now() {
  const Uncancellable scope;
  const HiddenAccesses hidden;
  try {
    rdmadev_progress(device());
    const std::lock_guard lock{hub().mutex};
    deliver_events();
  } catch (const std::bad_alloc&) {
    // The progress thread delivers them once there is room.
    return;
  }
}

void announce(Id& id, rdma_cm_event_type type) {
  auto event = std::make_unique<Event>();
  event->id = &id;
  event->event = type;
  id.home->events.push(std::move(event), &id);
}

}  // namespace compat::cm
