// Queries, progress and operations in flight.
#include "lib/base/clock.hpp"
#include "lib/rdmadev/api.hpp"

using namespace rdmadev;

void rdmadev_progress(rdmadev_device* dev) { dev->progress(); }

int rdmadev_wait(rdmadev_device* dev, uint32_t timeout_us) {
  const std::chrono::microseconds timeout{timeout_us};
  if (dev->info().doorbell == RDMADEV_DOORBELL_TRAPPED && !dev->progress_thread().is_running()) {
    return dev->function().await_work(timeout) ? 1 : 0;
  }
  sleep_for(std::min<Duration>(timeout, std::chrono::milliseconds{1}));
  return 0;
}

int rdmadev_query(rdmadev_device* dev, rdmadev_info* info) {
  return api_call(__func__, {dev, info}, [&] { return write_sized(*info, dev->info()); });
}

int rdmadev_query_port(rdmadev_device* dev, rdmadev_port_info* info) {
  return api_call(__func__, {dev, info}, [&]() -> Result<> {
    const auto lock = dev->lock();
    rdmadev_port_info port = RDMADEV_TRY(dev->hca().query_port());
    if (port.link_layer == RDMADEV_LINK_LAYER_ETHERNET && port.state == RDMADEV_PORT_ACTIVE) {
      port.speed_mbps = RDMADEV_TRY(dev->hca().query_speed());
    }
    return write_sized(*info, port);
  });
}

int rdmadev_query_ethernet(rdmadev_device* dev, rdmadev_ethernet_info* info) {
  return api_call(__func__, {dev, info}, [&]() -> Result<> {
    const auto lock = dev->lock();
    if (dev->port().link_layer != RDMADEV_LINK_LAYER_ETHERNET) {
      return fail(EOPNOTSUPP, "{} has an InfiniBand port", dev->info().name);
    }
    rdmadev_ethernet_info port{};
    std::ranges::copy(dev->hca().dscp_map(), port.dscp_priority);
    RDMADEV_TRY(dev->hca().query_ethernet(port));
    return write_sized(*info, port);
  });
}

int rdmadev_query_gid(rdmadev_device* dev, uint32_t index, rdmadev_gid* gid) {
  return api_call(__func__, {dev, gid}, [&]() -> Result<> {
    const auto lock = dev->lock();
    if (index >= dev->port().gid_count) {
      return fail(EINVAL, "there is no GID {}: the port has {}", index, dev->port().gid_count);
    }
    *gid = RDMADEV_TRY(dev->hca().query_gid(index));
    return {};
  });
}

int rdmadev_op_poll(rdmadev_op* op) {
  bool ended = false;
  const int status = api_call(__func__, {op}, [&]() -> Result<> {
    // Another thread may hold the lock for as long as a command takes.
    const auto lock = op->device.try_lock();
    const std::optional<Result<>> result = lock ? op->device.poll(*op) : std::nullopt;
    ended = result.has_value();
    return result.value_or(Result<>{});
  });
  if (status == 0 && !ended) {
    refuse(EINPROGRESS, "rdmadev_op_poll: the firmware has not answered yet");
    return -EINPROGRESS;
  }
  return status;
}
