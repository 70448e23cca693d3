// Creating, resizing, cleaning and destroying a CQ.
#include "pmd/mlx4/driver/completion_queue.hpp"

#include "pmd/mlx4/driver/poll.hpp"
#include "pmd/mlx4/hw/registers.hpp"
#include "pmd/mlx4/hw/uar.hpp"

namespace rdmadev::mlx4 {

using hw::CqContext;

Result<CompletionQueue::Buffer> CompletionQueue::Buffer::allocate(Adapter& adapter, uint32_t size) {
  const unsigned log_stride = adapter.caps.log_cqe_size();
  auto memory =
      RDMADEV_TRY(adapter.allocate_queue(uint64_t{size} << log_stride, "a completion queue"));
  const CqeRing ring{memory.buffer.data(), size, log_stride};
  return Buffer{ring, std::move(memory)};
}

Record<CqContext> CompletionQueue::Buffer::context() const {
  Record<CqContext> context;
  memory.pages.describe(context.view().set(CqContext::log_size, log2_floor(ring.size())));
  return context;
}

CompletionQueue::CompletionQueue(Adapter& adapter)
    : PolledQueue(adapter.device), adapter_(adapter) {}

Result<std::unique_ptr<CompletionQueue>> CompletionQueue::create(Adapter& adapter,
                                                                 uint32_t entries) {
  auto cq = std::make_unique<CompletionQueue>(adapter);
  cq->number_ = RDMADEV_TRY(adapter.take_cq());
  Buffer buffer = RDMADEV_TRY(Buffer::allocate(adapter, ring_size_for(entries)));
  cq->record_ = RDMADEV_TRY(adapter.doorbell_records.take());
  auto context = buffer.context();
  cq->ring_ = buffer.ring;
  cq->memory_ = std::move(buffer.memory);
  cq->read_from(0);
  context.view()
      .set(CqContext::usr_page, adapter.uar)
      .set(CqContext::comp_eqn, adapter.events.number())
      .set(CqContext::db_rec_addr, DmaLinePool::iova_of(cq->record_));
  const uint8_t filled =
      adapter.caps[hw::QueryDevCapOut::sw_cq_init] != 0 ? hw::cq_initialised_by_driver : 0;
  RDMADEV_TRY(adapter.firmware.execute({.opcode = hw::Opcode::sw2hw_cq,
                                        .modifier = cq->number(),
                                        .op_modifier = filled,
                                        .input = mailbox_of(context)}));
  adapter.cqs.set(cq->number(), cq.get());
  return cq;
}

Result<std::unique_ptr<Job>> CompletionQueue::start_destroy() {
  return adapter_.firmware.start(hw2sw_command(hw::Opcode::hw2sw_cq, number()),
                                 [this](const Reply&) { adapter_.cqs.set(number(), nullptr); });
}

// An entry does not say whether its message was solicited, so any receive counts.
bool CompletionQueue::holds_completion(bool solicited_only) const {
  return any_written(ring_, consumed_, [&](const hw::Cqe& cqe) {
    return !solicited_only || !cqe.is_send() || hw::CqeOpcode{cqe.opcode()} == hw::CqeOpcode::error;
  });
}

bool CompletionQueue::arm(bool solicited_only) {
  const auto command = solicited_only ? hw::CqArmCommand::solicited : hw::CqArmCommand::next;
  const uint32_t request = sequence_ % 4 << hw::cq_arm_sequence_shift |
                           uint32_t{to_underlying(command)} << hw::cq_arm_command_shift;
  const uint32_t index = consumed_ & hw::cq_counter_mask;
  write_doorbell_record(record_.get() + offsetof(hw::CqDoorbellRecord, arm), request | index);
  // The device may read the record as soon as it sees the doorbell.
  rte_io_wmb();
  device.function().write64(hw::doorbell_bar, adapter_.uar_offset() + hw::uar_cq_doorbell,
                            std::bit_cast<uint64_t>(hw::CqArmDoorbell{request | number(), index}));
  return true;
}

// The device ignores a request that carries the sequence number of the one that it has answered.
void CompletionQueue::on_completion_event() {
  ++sequence_;
  device.report(RDMADEV_EVENT_COMPLETION, *this);
}

Result<> CompletionQueue::resize(uint32_t entries) {
  const auto switch_ring = [this](uint32_t size) -> Result<Buffer> {
    Buffer next = RDMADEV_TRY(Buffer::allocate(adapter_, size));
    RDMADEV_TRY(adapter_.firmware.execute({.opcode = hw::Opcode::modify_cq,
                                           .modifier = number(),
                                           .op_modifier = to_underlying(hw::ModifyCqMode::resize),
                                           .input = mailbox_of(next.context())}));
    return next;
  };
  return resize_cq(*this, entries, switch_ring, [](const hw::Cqe& cqe) {
    return cqe.opcode() == to_underlying(hw::CqeOpcode::resize);
  });
}

void CompletionQueue::remove_entries_of(CqeOwner owner) {
  rdmadev_wc unseen;
  remove_entries(owner, [&](const hw::Cqe& cqe) { complete(cqe, unseen); });
  publish_consumed();
}

}  // namespace rdmadev::mlx4
