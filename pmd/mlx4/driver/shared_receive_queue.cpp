#include "pmd/mlx4/driver/shared_receive_queue.hpp"

#include "pmd/mlx4/driver/completion_queue.hpp"
#include "pmd/mlx4/driver/memory_keys.hpp"
#include "pmd/mlx4/hw/srq.hpp"

namespace rdmadev::mlx4 {

using hw::SrqContext;

Result<std::unique_ptr<SharedReceiveQueue>> SharedReceiveQueue::create(
    Adapter& adapter, rdmadev_pd& pd, const rdmadev_srq_attr& attr) {
  auto srq = std::make_unique<SharedReceiveQueue>(adapter, attr);
  srq->attr = attr;
  srq->attr.max_wr = srq->list.max_wr();
  srq->attr.max_sge = srq->list.max_sge();
  srq->post_recv.set(post_to_shared_queue<SharedReceiveQueue>);
  srq->number_ = RDMADEV_TRY(adapter.take_srq());
  srq->record_ = RDMADEV_TRY(adapter.doorbell_records.take());
  srq->list.lay_out(RDMADEV_TRY(srq->provide_ring()), srq->record_.get());

  Record<SrqContext> context;
  srq->memory_.pages.describe(context.view());
  context.view()
      .set(SrqContext::log_size, srq->list.log_size())
      .set(SrqContext::srqn, srq->number())
      .set(SrqContext::logstride, srq->list.log_wqe_bytes() - log2_floor(hw::wqe_unit_size))
      .set(SrqContext::xrcd, attr.xrcd != nullptr ? number_of(*attr.xrcd)
                                                  : adapter.caps[hw::QueryDevCapOut::rsvd_xrc])
      .set(SrqContext::cqn, attr.cq != nullptr ? number_of(*attr.cq) : 0)
      .set(SrqContext::pd, number_of(pd))
      .set(SrqContext::db_rec_addr, DmaLinePool::iova_of(srq->record_));
  RDMADEV_TRY(adapter.firmware.execute(
      {.opcode = hw::Opcode::sw2hw_srq, .modifier = srq->number(), .input = mailbox_of(context)}));
  adapter.srqs.set(srq->number(), srq.get());
  return srq;
}

Result<std::byte*> SharedReceiveQueue::provide_ring() {
  if (attr.buffer == nullptr) {
    memory_ = RDMADEV_TRY(adapter_.allocate_queue(list.bytes(), "a shared receive queue"));
    return memory_.buffer.data();
  }
  // The context has a field for an offset, but no public driver shows how it works.
  if (reinterpret_cast<uintptr_t>(attr.buffer) % dma_page_size != 0) {
    return fail(EINVAL, "this device needs the buffer to start on a 4 KiB page");
  }
  auto* const ring = static_cast<std::byte*>(attr.buffer);
  callers_memory_ = RDMADEV_TRY(device.memory().pin({ring, list.bytes()}, DmaAccess::read_write));
  memory_.pages = RDMADEV_TRY(adapter_.translations.write(callers_memory_.view().runs()));
  return ring;
}

Result<std::unique_ptr<Job>> SharedReceiveQueue::start_destroy() {
  return adapter_.firmware.start(
      hw2sw_command(hw::Opcode::hw2sw_srq, number()), [this](const Reply&) {
        if (attr.cq != nullptr) {
          static_cast<CompletionQueue*>(attr.cq)->remove_entries_of(srq_as_owner(number()));
        }
        adapter_.srqs.set(number(), nullptr);
      });
}

Result<> SharedReceiveQueue::arm(uint32_t limit) {
  return adapter_.firmware.execute(
      {.opcode = hw::Opcode::arm_srq, .modifier = number(), .parameter = limit});
}

Result<rdmadev_srq_info> SharedReceiveQueue::query() {
  const auto context =
      RDMADEV_TRY(adapter_.firmware.query<SrqContext>({hw::Opcode::query_srq, number()}));
  return rdmadev_srq_info{.srq_num = number(),
                          .max_wr = attr.max_wr,
                          .max_sge = attr.max_sge,
                          .srq_limit = context.view().get(SrqContext::limit_watermark)};
}

}  // namespace rdmadev::mlx4
