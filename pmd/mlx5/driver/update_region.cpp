#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/memory_keys.hpp"
#include "pmd/mlx5/driver/post.hpp"

namespace rdmadev::mlx5 {
namespace {

// Rings for the one request that has been written, and waits for its completion.
Result<> run_request(QueuePair& qp) {
  qp.send.ring_doorbell();

  Deadline deadline{qp.device.settings().timeout};
  rdmadev_wc completion{};
  while (qp.init.send_cq->poll(qp.init.send_cq, &completion, 1) == 0) {
    if (!qp.device.function().step() && deadline.has_passed()) {
      return fail(ETIMEDOUT, "the device did not finish changing a region");
    }
  }
  if (completion.status != RDMADEV_WC_SUCCESS) {
    return fail(EIO, "the device refused to change the region: {}",
                rdmadev_wc_status_str(completion.status));
  }
  return {};
}

Result<> run_update(QueuePair& qp, uint32_t key, uint32_t access, std::span<const Iova> pages) {
  RDMADEV_TRY(qp.connect_to_itself());
  size_t done = 0;
  do {
    const size_t next = write_region_update(qp, key, access, pages, done);
    if (Result<> ran = run_request(qp); !ran) {
      // Unless the first request was refused, nobody knows what the key reaches now.
      if (done != 0 || ran.error().code == ETIMEDOUT) {
        qp.adapter.firmware.fail(ran.error());
      }
      return ran;
    }
    done = next;
  } while (done < pages.size());
  return {};
}

}  // namespace

// No command changes a key, so this takes a QP. It is rare enough to make one each time.
Result<> update_region(Adapter& adapter, const rdmadev_mr& region, uint32_t access,
                       std::span<const Iova> pages) {
  const auto cq = RDMADEV_TRY(CompletionQueue::create(adapter, 1));
  const Result<> changed = catch_bad_alloc([&]() -> Result<> {
    const rdmadev_qp_init_attr init{.qp_type = RDMADEV_QPT_RC,
                                    .send_cq = cq.get(),
                                    .recv_cq = cq.get(),
                                    .cap = {.max_send_wr = 1},
                                    .flags = RDMADEV_QP_CREATE_MEMORY_OPS};
    const auto started = RDMADEV_TRY(QueuePair::start_create(adapter, *region.pd, init));
    RDMADEV_TRY(adapter.firmware.wait(*started.job));
    Result<> result = run_update(*started.object, region.key.value, access, pages);
    adapter.device.abandon(*started.object);
    return result;
  });
  adapter.device.abandon(*cq);
  return changed;
}

}  // namespace rdmadev::mlx5
