// Reading counters, adding them, and steering an emulated port.
#include <rdmadev_counters.h>
#include <rdmadev_emu.h>

#include "lib/rdmadev/api.hpp"

namespace rdmadev {
namespace {

Result<> store_counters(const CounterList& list, rdmadev_counter* counters, uint32_t& count) {
  if (counters == nullptr && count != 0) {
    return fail(EINVAL, "counters is NULL, so *count must be 0");
  }
  for (size_t index = 0; index < std::min<size_t>(count, list.size()); ++index) {
    counters[index] = {.value = list[index].value};
    list[index].name.copy(counters[index].name, sizeof counters->name - 1);
  }
  count = list.size();
  return {};
}

}  // namespace

Result<CounterList> read_port_counters(Device& device) {
  CounterList list = RDMADEV_TRY(device.hca().read_counters());
  for (const auto& [name, value] : device.function().own_counters()) {
    list.push_back({name, value});
  }
  device.added_counters().append_to(list);
  return list;
}
}  // namespace rdmadev

using namespace rdmadev;

int rdmadev_port_counters(rdmadev_device* dev, rdmadev_counter* counters, uint32_t* count) {
  return api_call(__func__, {dev, count}, [&]() -> Result<> {
    const auto lock = dev->lock();
    return store_counters(RDMADEV_TRY(read_port_counters(*dev)), counters, *count);
  });
}

int rdmadev_enable_qp_counters(rdmadev_qp* qp) {
  return api_call(__func__, {qp}, [&]() -> Result<> {
    const auto lock = qp->device.lock();
    if (qp->counted) {
      return {};
    }
    RDMADEV_TRY(await_idle(*qp));
    if (qp->state != RDMADEV_QPS_RESET && qp->state != RDMADEV_QPS_RTS) {
      return fail(EINVAL, "QP {} must be in RESET or RTS", qp->number);
    }
    RDMADEV_TRY(qp->enable_counters());
    qp->counted = true;
    return {};
  });
}

int rdmadev_qp_counters(rdmadev_qp* qp, rdmadev_counter* counters, uint32_t* count) {
  return api_call(__func__, {qp, count}, [&]() -> Result<> {
    const auto lock = qp->device.lock();
    if (!qp->counted) {
      return fail(ENODATA, "QP {} has no counters of its own: call rdmadev_enable_qp_counters()",
                  qp->number);
    }
    return store_counters(RDMADEV_TRY(qp->read_counters()), counters, *count);
  });
}

int rdmadev_add_counters(rdmadev_device* dev, const char* const* names, const uint64_t* values,
                         uint32_t count) {
  return api_call(__func__, {dev, names, values},
                  [&] { return dev->added_counters().add({names, count}, values); });
}

int rdmadev_remove_counters(rdmadev_device* dev, const uint64_t* values) {
  return api_call(__func__, {dev, values}, [&] { return dev->added_counters().remove(values); });
}

int rdmadev_emu_set(rdmadev_device* dev, const char* settings) {
  return api_call(__func__, {dev, settings}, [&]() -> Result<> {
    DeviceArgs args =
        RDMADEV_TRY(DeviceArgs::parse(fmt::format("{},{}", dev->info().name, settings)));
    return dev->function().adjust(args);
  });
}
