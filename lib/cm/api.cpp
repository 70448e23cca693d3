// The public functions.
#include "lib/rdmadev/api.hpp"

#include "lib/cm/manager.hpp"

using namespace rdmadev;

namespace {

// Runs the body with the management lock of a channel's or an id's device.
template <class Handle, class Body>
int locked_call(std::string_view function, Handle* handle,
                std::initializer_list<const void*> required, const Body& body) {
  const auto locked = [&]() -> Result<> {
    Device& device = handle->manager.device();
    Result<> result = [&] {
      const auto lock = device.management().lock();
      return body();
    }();
    // The call may have queued a message, or have kept the thread from a step.
    device.progress_thread().wake();
    return result;
  };
  return handle == nullptr ? api_call(function, {handle}, locked)
                           : api_call(function, required, locked);
}

Result<int> open_cm_descriptor(rdmadev_cm_channel& channel) {
  Device& device = channel.manager.device();
  const auto management_lock = device.management().lock();
  const int descriptor = RDMADEV_TRY(channel.open_descriptor());
  const auto lock = device.lock();
  RDMADEV_TRY(device.start_progress_thread());
  return descriptor;
}

}  // namespace

int rdmadev_cm_create_channel(rdmadev_device* dev, rdmadev_cm_channel** channel) {
  return api_call(__func__, {dev, channel}, [&]() -> Result<> {
    const auto lock = dev->management().lock();
    *channel = &RDMADEV_TRY(cm::Manager::start(*dev))->create_channel();
    return {};
  });
}

int rdmadev_cm_destroy_channel(rdmadev_cm_channel* channel) {
  return locked_call(__func__, channel, {}, [&] { return channel->manager.destroy(*channel); });
}

int rdmadev_cm_flush(rdmadev_cm_channel* channel) {
  return locked_call(__func__, channel, {}, [&]() -> Result<> {
    if (!channel->manager.flush()) {
      return fail(ETIMEDOUT, "the link has stopped taking packets");
    }
    return {};
  });
}

int rdmadev_cm_create_id(rdmadev_cm_channel* channel, uint32_t port_space, void* context,
                         rdmadev_cm_id** id) {
  return locked_call(__func__, channel, {id}, [&]() -> Result<> {
    if (port_space != RDMADEV_CM_PS_TCP && port_space != RDMADEV_CM_PS_UDP) {
      return fail(EOPNOTSUPP, "port space {:#x} is neither RDMADEV_CM_PS_TCP nor RDMADEV_CM_PS_UDP",
                  port_space);
    }
    *id = &channel->manager.create_id(*channel, port_space, context);
    return {};
  });
}

int rdmadev_cm_destroy_id(rdmadev_cm_id* id) {
  return locked_call(__func__, id, {}, [&] {
    id->manager.destroy(*id, Clock::now());
    return Result<>{};
  });
}

int rdmadev_cm_set_context(rdmadev_cm_id* id, void* context) {
  return locked_call(__func__, id, {}, [&] {
    id->set_context(context);
    return Result<>{};
  });
}

int rdmadev_cm_set_option(rdmadev_cm_id* id, uint32_t option, uint32_t value) {
  return locked_call(__func__, id, {}, [&] { return id->set_option(option, value); });
}

int rdmadev_cm_bind(rdmadev_cm_id* id, const sockaddr* address) {
  return locked_call(__func__, id, {address}, [&]() -> Result<> {
    return id->bind(RDMADEV_TRY(cm::SocketAddress::read(*address)));
  });
}

int rdmadev_cm_listen(rdmadev_cm_id* id, uint32_t backlog) {
  return locked_call(__func__, id, {}, [&] { return id->listen(backlog); });
}

int rdmadev_cm_leave_backlog(rdmadev_cm_id* id) {
  return locked_call(__func__, id, {}, [&] {
    id->leave_backlog();
    return Result<>{};
  });
}

int rdmadev_cm_resolve(rdmadev_cm_id* id, const sockaddr* peer, uint32_t timeout_ms) {
  return locked_call(__func__, id, {peer}, [&]() -> Result<> {
    RDMADEV_TRY(check_range("timeout_ms", timeout_ms, 1, UINT32_MAX));
    return id->resolve(RDMADEV_TRY(cm::SocketAddress::read(*peer)),
                       std::chrono::milliseconds{timeout_ms}, Clock::now());
  });
}

int rdmadev_cm_attach_qp(rdmadev_cm_id* id, rdmadev_qp* qp, uint32_t access) {
  return locked_call(__func__, id, {qp}, [&] { return id->attach(*qp, access); });
}

int rdmadev_cm_connect(rdmadev_cm_id* id, const rdmadev_cm_param* param) {
  return locked_call(__func__, id, {}, [&] { return id->connect(param, Clock::now()); });
}

int rdmadev_cm_accept(rdmadev_cm_id* id, const rdmadev_cm_param* param) {
  return locked_call(__func__, id, {}, [&] { return id->accept(param, Clock::now()); });
}

int rdmadev_cm_reject(rdmadev_cm_id* id, const void* private_data, uint32_t length) {
  return locked_call(__func__, id, {length != 0 ? private_data : id}, [&] {
    return id->reject({static_cast<const std::byte*>(private_data), length}, Clock::now());
  });
}

int rdmadev_cm_disconnect(rdmadev_cm_id* id) {
  return locked_call(__func__, id, {}, [&] { return id->disconnect(Clock::now()); });
}

int rdmadev_cm_init_qp_attr(rdmadev_cm_id* id, rdmadev_qp_attr* attr, uint32_t* mask) {
  return locked_call(__func__, id, {attr, mask}, [&]() -> Result<> {
    const cm::Transition transition = RDMADEV_TRY(id->transition_to(attr->qp_state));
    *mask = transition.mask;
    return write_sized(*attr, transition.attr);
  });
}

int rdmadev_cm_establish(rdmadev_cm_id* id) {
  return locked_call(__func__, id, {}, [&] { return id->establish(Clock::now()); });
}

int rdmadev_cm_query(rdmadev_cm_id* id, rdmadev_cm_info* info) {
  return locked_call(__func__, id, {info}, [&] { return write_sized(*info, id->describe()); });
}

int rdmadev_cm_get_event(rdmadev_cm_channel* channel, rdmadev_cm_event* event) {
  std::optional<rdmadev_cm_event> oldest;
  const int status = api_call(__func__, {channel, event}, [&] {
    channel->manager.device().progress();
    oldest = channel->take();
    return Result<>{};
  });
  if (oldest) {
    *event = *oldest;
  } else if (status == 0) {
    refuse(EAGAIN, "rdmadev_cm_get_event: no event is waiting");
    return -EAGAIN;
  }
  return status;
}

int rdmadev_cm_channel_fd(rdmadev_cm_channel* channel) {
  return descriptor_of(__func__, channel, open_cm_descriptor);
}

const char* rdmadev_cm_event_str(uint32_t type) {
  switch (type) {
    case RDMADEV_CM_EVENT_ADDR_ERROR:
      return "ADDR_ERROR";
    case RDMADEV_CM_EVENT_ROUTE_RESOLVED:
      return "ROUTE_RESOLVED";
    case RDMADEV_CM_EVENT_CONNECT_REQUEST:
      return "CONNECT_REQUEST";
    case RDMADEV_CM_EVENT_CONNECT_RESPONSE:
      return "CONNECT_RESPONSE";
    case RDMADEV_CM_EVENT_CONNECT_ERROR:
      return "CONNECT_ERROR";
    case RDMADEV_CM_EVENT_UNREACHABLE:
      return "UNREACHABLE";
    case RDMADEV_CM_EVENT_REJECTED:
      return "REJECTED";
    case RDMADEV_CM_EVENT_ESTABLISHED:
      return "ESTABLISHED";
    case RDMADEV_CM_EVENT_DISCONNECTED:
      return "DISCONNECTED";
    case RDMADEV_CM_EVENT_TIMEWAIT_EXIT:
      return "TIMEWAIT_EXIT";
    default:
      return "an unknown event";
  }
}
