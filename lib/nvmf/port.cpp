#include "lib/nvmf/port.hpp"

#include <arpa/inet.h>

#include <algorithm>

namespace nvmf {
namespace {

std::optional<Refusal> fault_of(const rdmadev_cm_event& event, const QueueRequest& request) {
  if (event.private_data_len < sizeof request) {
    return Refusal::length;
  }
  if (request.format != 0) {
    return Refusal::format;
  }
  if (request.queue_id > max_io_queues) {
    return Refusal::queue_id;
  }
  if (request.host_send_size == 0 || request.host_send_size >= max_queue_depth) {
    return Refusal::send_size;
  }
  if (request.host_receive_size == 0) {
    return Refusal::receive_size;
  }
  if (event.initiator_depth == 0) {
    return Refusal::responder_resources;  // its data could not be read
  }
  return std::nullopt;
}

}  // namespace

Port::Port(rdmadev_device* device, rdmadev_pd* pd, Subsystems& subsystems, const PortConfig& config)
    : subsystems_(subsystems),
      id_(config.index + 1),
      is_infiniband_(is_infiniband(device)),
      events_(rdmadev::create_event_channel(device)),
      channel_(rdmadev::cm_create_channel(device)),
      listener_(rdmadev::cm_create_id(channel_.get())) {
  rdmadev::check(rdmadev_query(device, &info_));
  const unsigned pollers = config.threads + 1;
  for (unsigned index = 0; index < pollers; ++index) {
    pollers_.push_back(std::make_unique<Poller>(device, events_.get(), pd, subsystems,
                                                index == 0 ? admin_sizes : io_sizes,
                                                config.index * pollers + index));
  }
  if (config.type_of_service) {
    rdmadev::check(
        rdmadev_cm_set_option(listener_.get(), RDMADEV_CM_OPT_TOS, *config.type_of_service));
  }
  const sockaddr_in6 any{.sin6_family = AF_INET6, .sin6_port = htons(config.port)};
  rdmadev::check(rdmadev_cm_bind(listener_.get(), reinterpret_cast<const sockaddr*>(&any)));
  rdmadev::check(rdmadev_cm_listen(listener_.get(), 0));
  subsystems.add_addresses(addresses_of(device, config.port, id_));
}

bool Port::has_room_for_orders() const {
  return std::ranges::all_of(pollers_, &Poller::has_room_for_orders);
}

Activity Port::poll_control(Time now) {
  take_device_events();
  const bool has_worked = take_cm_events();
  const Activity activity = pollers_[0]->poll(now);
  return has_worked ? Activity::busy : activity;
}

void Port::take_device_events() {
  for (rdmadev_event event;
       has_room_for_orders() && rdmadev_get_channel_event(events_.get(), &event) == 0;) {
    take_device_event(event);
  }
}

void Port::take_device_event(const rdmadev_event& event) {
  switch (event.type) {
    case RDMADEV_EVENT_QP_LAST_WQE_REACHED:
      return order(event.context, Order::Kind::last_receive_taken);
    case RDMADEV_EVENT_QP_FATAL:
    case RDMADEV_EVENT_QP_REQ_ERR:
    case RDMADEV_EVENT_QP_ACCESS_ERR:
      return order(event.context, Order::Kind::fail);
    case RDMADEV_EVENT_PORT_ACTIVE:
    case RDMADEV_EVENT_PORT_ERR:
      return subsystems_.log().write(Topic::devices, "device {} ({}): the link is {}", id_, name(),
                                     event.type == RDMADEV_EVENT_PORT_ERR ? "down" : "up");
    case RDMADEV_EVENT_CQ_ERR:
    case RDMADEV_EVENT_SRQ_ERR:
      if (const auto owner =
              std::ranges::find(pollers_, event.context, &std::unique_ptr<Poller>::get);
          owner != pollers_.end()) {
        subsystems_.log().write(
            Topic::devices, "device {} ({}): a {} queue has failed; closing its {} connections",
            id_, name(), event.type == RDMADEV_EVENT_CQ_ERR ? "completion" : "shared receive",
            (*owner)->load());
        (*owner)->order({Order::Kind::queues_failed});
      }
      return;
    case RDMADEV_EVENT_DEVICE_FATAL:
      if (!has_failed_.exchange(true)) {
        subsystems_.log().write(
            "device {} ({}) has failed: its firmware has stopped, or it was removed; closing its "
            "connections",
            id_, name());
        subsystems_.remove_addresses(id_);
        order_all(Order::Kind::device_failed);
        stop();
      }
      return;
    default:
      return;
  }
}

bool Port::take_cm_events() {
  bool any = false;
  for (rdmadev_cm_event event;
       has_room_for_orders() && rdmadev_cm_get_event(channel_.get(), &event) == 0; any = true) {
    if (event.type == RDMADEV_CM_EVENT_CONNECT_REQUEST) {
      take_request(event);
    } else if (event.type != RDMADEV_CM_EVENT_ESTABLISHED) {
      order(event.context, Order::Kind::close);
    }
  }
  return any;
}

void Port::take_request(const rdmadev_cm_event& event) {
  const auto request = load<QueueRequest>(event.private_data);
  Order accept{.kind = Order::Kind::accept,
               .id = rdmadev::CmId(event.id),
               .queue_id = request.queue_id,
               .depth = static_cast<uint16_t>(request.host_send_size + 1)};
  Poller& admin = *pollers_[0];
  try {
    // The address that this host has called is the one to tell it in discovery.
    rdmadev_cm_info info{.size = sizeof info};
    rdmadev_cm_query(event.id, &info);
    accept.port = port_address(info.local, is_infiniband_, id_);
    accept.peer = port_address(info.remote, is_infiniband_, id_).address;
  } catch (const std::bad_alloc&) {
    return admin.refuse(accept, Refusal::no_resources, "the heap is full");
  }
  if (const std::optional<Refusal> fault = fault_of(event, request)) {
    return admin.refuse(accept, *fault, name_of(*fault));
  }
  const auto poller =
      request.queue_id == 0
          ? pollers_.begin()
          : std::ranges::max_element(pollers_.begin() + 1, pollers_.end(), {}, &Poller::room);
  if ((*poller)->load() == Poller::max_connections) {
    return admin.refuse(accept, Refusal::no_resources,
                        request.queue_id == 0
                            ? "the device has all the controllers that it can serve"
                            : "every lcore is full; give the target more with -l");
  }
  // Events carry a number and no pointer, since the poller may have ended the connection by then.
  accept.serial = ++requests_ * pollers_.size() + (poller - pollers_.begin());
  rdmadev_cm_set_context(event.id, reinterpret_cast<void*>(accept.serial));
  (*poller)->order(std::move(accept));
}

void Port::order(void* context, Order::Kind kind) {
  const auto serial = reinterpret_cast<uintptr_t>(context);
  pollers_[serial % pollers_.size()]->order({kind, serial});
}

void Port::order_all(Order::Kind kind) {
  for (const auto& poller : pollers_) {
    poller->order({kind});
  }
}

void Port::stop() {
  if (listener_) {
    listener_.reset();
    order_all(Order::Kind::close_all);
  }
}

bool Port::has_stopped() const {
  return !listener_ && std::ranges::none_of(pollers_, &Poller::load);
}

}  // namespace nvmf
