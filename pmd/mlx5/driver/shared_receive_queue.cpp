#include "pmd/mlx5/driver/shared_receive_queue.hpp"

#include "lib/rdmadev/jobs.hpp"
#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/memory_keys.hpp"

namespace rdmadev::mlx5 {

Result<std::unique_ptr<XrcDomain>> XrcDomain::create(Adapter& adapter) {
  auto domain = std::make_unique<XrcDomain>(adapter);
  domain->number_ =
      RDMADEV_TRY(adapter.firmware.ask(hw::Opcode::alloc_xrcd, hw::AllocXrcdOut::xrcd));
  return domain;
}

Result<std::unique_ptr<Job>> XrcDomain::start_destroy() {
  return adapter_.firmware.start_release(
      Command::naming(hw::Opcode::dealloc_xrcd, hw::DeallocXrcdIn::xrcd, number_));
}

uint64_t SharedReceiveQueue::buffer_size(const rdmadev_srq_attr& attr) {
  return ReceiveList<ReceiveFormat>{attr}.bytes();
}

Result<std::unique_ptr<SharedReceiveQueue>> SharedReceiveQueue::create(Adapter& adapter,
                                                                       rdmadev_pd& pd,
                                                                       const rdmadev_srq_attr& attr,
                                                                       Placeholders placeholders) {
  const SrqCommands& commands = srq_commands_for(attr.srq_type, adapter.caps.issi());
  auto srq = std::make_unique<SharedReceiveQueue>(adapter, commands, attr);
  srq->pd = &pd;
  srq->attr = attr;
  srq->attr.max_wr = srq->list.max_wr();
  srq->attr.max_sge = srq->list.max_sge();
  srq->record_ = RDMADEV_TRY(adapter.doorbell_records.take());
  srq->post_recv.set(post_to_shared_queue<SharedReceiveQueue>);
  if (attr.cq != nullptr) {
    static_cast<CompletionQueue&>(*attr.cq).serves_shared_queues = true;
  }

  const SrqShape shape{
      .memory = RDMADEV_TRY(srq->provide_ring()),
      .record = DmaLinePool::iova_of(srq->record_),
      .log_size = srq->list.log_size(),
      .log_wqe_bytes = srq->list.log_wqe_bytes(),
      .pd = number_of(pd),
      .cq = attr.cq != nullptr ? number_of(*attr.cq) : placeholders.cq,
      .xrcd = attr.xrcd != nullptr ? number_of(*attr.xrcd) : placeholders.xrcd,
      .user_index = adapter.caps[hw::CmdHcaCap::cqe_version] != 0 ? hw::no_user_index : 0,
      .log_tag_list_size = log2_ceil(attr.max_tags + 1),
      .rendezvous = adapter.caps[hw::CmdHcaCap::rndv_offload_rc] != 0};
  Command creation = RDMADEV_TRY(commands.create(shape));

  // Only now, with nothing left to refuse, is the caller's buffer written.
  srq->list.lay_out(srq->ring_, srq->record_.get());
  srq->number_ = commands.number_in(RDMADEV_TRY(adapter.firmware.run(std::move(creation))));
  adapter.srqs.set(srq->number_, srq.get());

  if (attr.srq_type == RDMADEV_SRQT_TM) {
    auto tags = catch_bad_alloc([&] { return TagList::create(adapter, pd, *srq); });
    if (!tags) {
      adapter.device.abandon(*srq);
      return tl::unexpected(tags.error());
    }
    srq->tags = *std::move(tags);
  }
  return srq;
}

Result<std::span<const DmaRun>> SharedReceiveQueue::provide_ring() {
  if (attr.buffer == nullptr) {
    own_memory_ =
        RDMADEV_TRY(device.memory().allocate(buffer_size(attr), "a shared receive queue"));
    ring_ = own_memory_.data();
    return own_memory_.runs();
  }
  ring_ = static_cast<std::byte*>(attr.buffer);
  callers_memory_ =
      RDMADEV_TRY(device.memory().pin({ring_, buffer_size(attr)}, DmaAccess::read_write));
  return callers_memory_.view().runs();
}

Result<std::unique_ptr<Job>> SharedReceiveQueue::start_destroy() {
  return and_then(tags != nullptr ? RDMADEV_TRY(tags->start_close()) : finished_job(), [this] {
    return adapter_.firmware.start_release(commands_.destroy(number_), [this](const Command&) {
      if (attr.cq != nullptr) {
        static_cast<CompletionQueue*>(attr.cq)->remove_entries_of(srq_as_owner(number()));
      }
      adapter_.srqs.forget(number_, this);
    });
  });
}

void SharedReceiveQueue::on_device_failure() {
  if (tags != nullptr) {
    tags->flush_operations();
  }
}

Result<> SharedReceiveQueue::arm(uint32_t limit) {
  return adapter_.firmware.execute(commands_.arm(number_, limit));
}

Result<rdmadev_srq_info> SharedReceiveQueue::query() {
  const Command reply = RDMADEV_TRY(adapter_.firmware.run(commands_.query(number_)));
  return rdmadev_srq_info{.srq_num = number_,
                          .max_wr = attr.max_wr,
                          .max_sge = attr.max_sge,
                          .srq_limit = commands_.limit_in(reply)};
}

}  // namespace rdmadev::mlx5
