// Carries the device's events to contexts and completion channels.
#include <fcntl.h>

#include <unordered_set>

#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/query.hpp"
#include "lib/compat/verbs/shift.hpp"
#include "lib/rdmadev/device.hpp"

namespace compat {
namespace {

struct Switchboard {
  // Held from taking an event to delivering it, so that its object cannot be freed in between.
  std::mutex mutex;
  std::unordered_set<Context*> contexts;
  // Taken from the device. It stays here while the heap has no room to deliver it.
  std::optional<rdmadev_event> undelivered;
  uint64_t events_taken = 0;
  std::atomic<bool> device_failed = false;
};

Switchboard& switchboard() { return per_device<Switchboard>(); }

enum class Subject : uint8_t { cq, srq, qp, port };

Subject subject_of(ibv_event_type type) {
  switch (type) {
    case IBV_EVENT_CQ_ERR:
      return Subject::cq;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return Subject::srq;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return Subject::qp;
    default:
      return Subject::port;
  }
}

Resource* resource_of(const ibv_async_event& event) {
  switch (subject_of(event.event_type)) {
    case Subject::cq:
      return &self(event.element.cq);
    case Subject::srq:
      return &self(event.element.srq);
    case Subject::qp:
      return &self(event.element.qp);
    default:
      return nullptr;
  }
}

// An object's context in rdmadev is its libibverbs handle.
void deliver(const rdmadev_event& event) {
  if (event.type == RDMADEV_EVENT_COMPLETION) {
    Cq& cq = self(static_cast<ibv_cq*>(event.context));
    cq.set_armed(false);
    self(cq.channel).events.push(&cq, &cq);
    return;
  }
  ibv_async_event out{.event_type = static_cast<ibv_event_type>(event.type)};
  if (subject_of(out.event_type) == Subject::port) {
    out.element.port_num = only_port;
    out.event_type == IBV_EVENT_DEVICE_FATAL ? void(switchboard().device_failed = true)
                                             : refresh_sysfs();
    for (Context* context : switchboard().contexts) {
      if (context->last_port_event != switchboard().events_taken) {
        context->events.push(out);
        context->last_port_event = switchboard().events_taken;
      }
    }
    narrate("event: {}", ibv_event_type_str(out.event_type));
    return;
  }
  // All three kinds of handle lie at the same place in the event, and begin with their context.
  out.element.cq = static_cast<ibv_cq*>(event.context);
  self(out.element.cq->context).events.push(out, event.context);
  const char* const name = ibv_event_type_str(out.event_type);
  const Subject subject = subject_of(out.event_type);
  (subject == Subject::qp    ? call_on(out.element.qp, "event")
   : subject == Subject::srq ? call_on(out.element.srq, "event")
                             : call_on(out.element.cq, "event"))
      .say(name);
}

bool is_blocking(const Channel& channel) { return (fcntl(channel.fd, F_GETFL) & O_NONBLOCK) == 0; }

// An event that comes soon then wakes neither this thread nor the progress thread.
void step_card_before_sleeping(Channel& channel) {
  if (channel.origin.is_inherited() || channel.armed_cqs == 0 || channel.events.size() != 0) {
    return;
  }
  const DeviceScope on{channel.device};
  if (Shift shift{progress()}; is_blocking(channel)) {
    progress().expect_sleep();
    shift.await([&] { return channel.events.size() != 0; });
  }
}

// The lock keeps out an event that has disarmed its CQ and is not yet on the channel.
void warn_if_nothing_is_armed(Channel& channel) {
  const Uncancellable scope;
  const DeviceScope on{channel.device};
  const std::lock_guard lock{switchboard().mutex};
  if (channel.armed_cqs == 0 && channel.events.size() == 0 && is_blocking(channel)) {
    Call{"ibv_get_cq_event", "descriptor", static_cast<uint32_t>(channel.fd)}.say(
        "waiting, but no CQ of this channel has been armed with ibv_req_notify_cq");
  }
}

}  // namespace

bool device_has_failed() { return switchboard().device_failed; }

void listen_to_port(Context& context, bool listening) {
  const std::lock_guard lock{switchboard().mutex};
  if (listening) {
    context.last_port_event = switchboard().events_taken;
    switchboard().contexts.insert(&context);
  } else {
    switchboard().contexts.erase(&context);
  }
}

bool forward_events(rdmadev_device* device) {
  const std::lock_guard lock{switchboard().mutex};
  std::optional<rdmadev_event>& next = switchboard().undelivered;
  for (bool found = false;; found = true) {
    if (!next) {
      // rdmadev_get_event() would step the card again, while this holds the lock.
      next = device->events().pop();
      if (!next) {
        return found;
      }
      ++switchboard().events_taken;
    }
    deliver(*next);
    next.reset();
  }
}

void drop_events(ibv_context* context, const void* handle) {
  const std::lock_guard lock{switchboard().mutex};
  if (auto& next = switchboard().undelivered; next && next->context == handle) {
    next.reset();
  }
  self(context).events.extract(handle);
}

}  // namespace compat

using namespace compat;

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const int error = self(context).events.await([&](const ibv_async_event& oldest) {
    *event = oldest;
    if (Resource* subject = resource_of(oldest)) {
      subject->held_events.add();
    }
  });
  return error == 0 ? 0 : -1;
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (Resource* subject = resource_of(*event)) {
    subject->held_events.acknowledge(1);
  }
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return result_or_null([&]() -> ibv_comp_channel* {
    require_own(context);
    auto channel = std::make_unique<Channel>();
    channel->context = context;
    channel->fd = channel->events.descriptor();
    return adopt(std::move(channel), context);
  });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) { return destroy_plain(self(channel)); }

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  if (is_verbose() && !self(channel).origin.is_inherited()) {
    warn_if_nothing_is_armed(self(channel));
  }
  step_card_before_sleeping(self(channel));
  const int error = self(channel).events.await([&](Cq* fired) {
    fired->held_events.add();
    *cq = fired->classic();
    *cq_context = fired->cq_context;
  });
  return error == 0 ? 0 : -1;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) { self(cq).held_events.acknowledge(nevents); }
