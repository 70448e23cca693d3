#include "lib/rdmadev/service.hpp"

#include <rte_lcore.h>
#include <rte_memory.h>
#include <rte_service.h>
#include <rte_service_component.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

namespace rdmadev {
namespace {

// DPDK's table of services is not thread-safe.
std::mutex table_mutex;

}  // namespace

Result<std::unique_ptr<Service>> Service::start(std::function<bool()> step) {
  // Without an EAL there is no service lcore, and no table to look in.
  if (rte_lcore_count() == 0) {
    return nullptr;
  }
  auto service = std::make_unique<Service>(std::move(step));
  const std::lock_guard lock{table_mutex};
  std::vector<uint32_t> lcores(RTE_MAX_LCORE);
  lcores.resize(rte_service_lcore_list(lcores.data(), lcores.size()));
  if (lcores.empty()) {
    return nullptr;
  }
  const uint32_t lcore = service->lcore_ =
      std::ranges::min(lcores, {}, rte_service_lcore_count_services);

  static unsigned serial = 0;
  rte_service_spec spec{
      .callback = [](void* self) { return static_cast<Service*>(self)->run() ? 0 : -EAGAIN; },
      .callback_userdata = service.get(),
      .socket_id = SOCKET_ID_ANY};
  fmt::format_to_n(spec.name, sizeof spec.name - 1, "rdmadev_{}", serial++);
  if (rte_service_component_register(&spec, &service->id_) != 0) {
    return fail(ENOSPC, "DPDK's table of services is full: close a device, or another service");
  }
  service->steps_.store(0, std::memory_order_release);
  rte_service_map_lcore_set(service->id_, lcore, 1);
  rte_service_component_runstate_set(service->id_, 1);
  rte_service_runstate_set(service->id_, 1);
  rte_service_lcore_start(lcore);
  return service;
}

bool Service::run() {
  const uint64_t steps = steps_.load(std::memory_order_acquire);
  const bool worked = step_();
  steps_.store(steps + 1, std::memory_order_release);
  return worked;
}

Service::~Service() {
  if (id_ == unregistered) {
    return;
  }
  rte_service_runstate_set(id_, 0);
  // Only its own lcore can see that it has stopped, and the caller may be another service there.
  if (rte_lcore_id() == lcore_) {
    rte_service_run_iter_on_app_lcore(id_, 0);
  }
  while (rte_service_may_be_active(id_) == 1) {
    std::this_thread::yield();
  }
  (void)steps_.load(std::memory_order_acquire);
  const std::lock_guard lock{table_mutex};
  rte_service_component_unregister(id_);
}

}  // namespace rdmadev
