#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/memory_keys.hpp"
#include "pmd/mlx5/driver/post.hpp"

namespace rdmadev::mlx5 {
namespace {

Result<> run_rights_change(QueuePair& qp, uint32_t key, uint32_t access) {
  RDMADEV_TRY(qp.connect_to_itself());
  write_rights_change(qp, key, access);
  qp.send.doorbell.is_mapped() ? qp.send.ring_doorbell<true>() : qp.send.ring_doorbell<false>();

  const Time deadline = Clock::now() + qp.device.settings().timeout;
  rdmadev_wc completion{};
  while (qp.init.send_cq->poll(qp.init.send_cq, &completion, 1) == 0) {
    if (!qp.device.function().step() && Clock::now() > deadline) {
      // Nobody knows which rights the key has now.
      const Error error{ETIMEDOUT, "the device did not finish changing a region's rights"};
      qp.adapter.firmware.fail(error);
      return tl::unexpected(error);
    }
  }
  if (completion.status != RDMADEV_WC_SUCCESS) {
    return fail(EIO, "the device refused to change the region's rights: {}",
                rdmadev_wc_status_str(completion.status));
  }
  return {};
}

}  // namespace

// No command changes a key, so this takes a QP. It is rare enough to make one each time.
Result<> change_rights(Adapter& adapter, const rdmadev_mr& region, uint32_t access) {
  const auto cq = RDMADEV_TRY(CompletionQueue::create(adapter, 1));
  const Result<> changed = [&]() -> Result<> {
    const rdmadev_qp_init_attr init{.qp_type = RDMADEV_QPT_RC,
                                    .send_cq = cq.get(),
                                    .recv_cq = cq.get(),
                                    .cap = {.max_send_wr = 1},
                                    .flags = RDMADEV_QP_CREATE_MEMORY_OPS};
    const auto started = RDMADEV_TRY(QueuePair::start_create(adapter, *region.pd, init));
    RDMADEV_TRY(adapter.firmware.wait(*started.job));
    Result<> result = run_rights_change(*started.object, region.key.value, access);
    adapter.abandon(*started.object);
    return result;
  }();
  adapter.abandon(*cq);
  return changed;
}

}  // namespace rdmadev::mlx5
