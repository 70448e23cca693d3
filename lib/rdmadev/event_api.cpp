// Events, and the channels that carry them.
#include "lib/rdmadev/api.hpp"

namespace rdmadev {
namespace {

int take_event(std::string_view function, Device& device, EventQueue& queue, rdmadev_event* event,
               const char* none_waits) {
  std::optional<rdmadev_event> oldest;
  const int status = api_call(function, {event}, [&]() -> Result<> {
    device.progress();
    oldest = queue.pop();
    return {};
  });
  if (status != 0) {
    return status;
  }
  if (!oldest) {
    refuse(EAGAIN, none_waits);
    return -EAGAIN;
  }
  *event = *oldest;
  return 0;
}

Result<int> open_channel_descriptor(rdmadev_event_channel& channel) {
  const auto lock = channel.device.lock();
  const int descriptor = RDMADEV_TRY(channel.events.open_descriptor());
  RDMADEV_TRY(channel.device.start_progress_thread());
  return descriptor;
}

}  // namespace
}  // namespace rdmadev

using namespace rdmadev;

int rdmadev_get_event(rdmadev_device* dev, rdmadev_event* event) {
  if (dev == nullptr) {
    return report_null_argument(__func__);
  }
  return take_event(__func__, *dev, dev->events(), event, "rdmadev_get_event: no event is waiting");
}

int rdmadev_create_event_channel(rdmadev_device* dev, rdmadev_event_channel** channel) {
  return api_call(__func__, {dev, channel}, [&]() -> Result<> {
    const auto lock = dev->lock();
    *channel = dev->create_channel();
    return {};
  });
}

int rdmadev_destroy_event_channel(rdmadev_event_channel* channel) {
  return destroy_object(__func__, channel);
}

int rdmadev_get_channel_event(rdmadev_event_channel* channel, rdmadev_event* event) {
  if (channel == nullptr) {
    return report_null_argument(__func__);
  }
  return take_event(__func__, channel->device, channel->events, event,
                    "rdmadev_get_channel_event: no event is waiting");
}

int rdmadev_event_channel_fd(rdmadev_event_channel* channel) {
  return descriptor_of(__func__, channel, open_channel_descriptor);
}

const char* rdmadev_event_str(uint32_t type) {
  switch (type) {
    case RDMADEV_EVENT_CQ_ERR:
      return "CQ_ERR";
    case RDMADEV_EVENT_QP_FATAL:
      return "QP_FATAL";
    case RDMADEV_EVENT_QP_REQ_ERR:
      return "QP_REQ_ERR";
    case RDMADEV_EVENT_QP_ACCESS_ERR:
      return "QP_ACCESS_ERR";
    case RDMADEV_EVENT_COMM_EST:
      return "COMM_EST";
    case RDMADEV_EVENT_SQ_DRAINED:
      return "SQ_DRAINED";
    case RDMADEV_EVENT_DEVICE_FATAL:
      return "DEVICE_FATAL";
    case RDMADEV_EVENT_PORT_ACTIVE:
      return "PORT_ACTIVE";
    case RDMADEV_EVENT_PORT_ERR:
      return "PORT_ERR";
    case RDMADEV_EVENT_LID_CHANGE:
      return "LID_CHANGE";
    case RDMADEV_EVENT_PKEY_CHANGE:
      return "PKEY_CHANGE";
    case RDMADEV_EVENT_SRQ_ERR:
      return "SRQ_ERR";
    case RDMADEV_EVENT_SRQ_LIMIT_REACHED:
      return "SRQ_LIMIT_REACHED";
    case RDMADEV_EVENT_QP_LAST_WQE_REACHED:
      return "QP_LAST_WQE_REACHED";
    case RDMADEV_EVENT_CLIENT_REREGISTER:
      return "CLIENT_REREGISTER";
    case RDMADEV_EVENT_GID_CHANGE:
      return "GID_CHANGE";
    case RDMADEV_EVENT_COMPLETION:
      return "COMPLETION";
    default:
      return "an unknown event";
  }
}
