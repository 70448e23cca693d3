#include "pmd/qedr/driver/completion_queue.hpp"

#include "lib/rdmadev/jobs.hpp"
#include "pmd/qedr/driver/poll.hpp"

namespace rdmadev::qedr {

CompletionQueue::CompletionQueue(Adapter& adapter, Number number)
    : PolledQueue(adapter.device),
      adapter_(adapter),
      number_(std::move(number)),
      doorbell_(adapter.doorbells, adapter.doorbells.rdma_region + hw::dpi::cq_consumer) {}

Result<std::unique_ptr<rdmadev_cq>> CompletionQueue::create(Adapter& adapter, uint32_t entries) {
  using hw::CreateCq;
  auto cq = std::make_unique<CompletionQueue>(adapter, RDMADEV_TRY(adapter.cq_numbers.take()));
  const uint32_t number = cq->number();
  const uint32_t size = ring_size_for(entries + doorbell_interval);
  static_assert(size_t{2} * doorbell_interval * sizeof(hw::Cqe) >= ring_page.bytes());
  RDMADEV_TRY(adapter.contexts.provide_connection(number));
  cq->memory_ = RDMADEV_TRY(
      QueueMemory::allocate(adapter.device.memory(), size * sizeof(hw::Cqe), "a completion queue"));
  cq->ring_ = {reinterpret_cast<hw::Cqe*>(cq->memory_.data()), size - 1};
  cq->read_from(0);

  Record<CreateCq> create;
  create.view()
      .set(CreateCq::cq_handle, number)
      .set(CreateCq::pbl_addr, cq->memory_.page_list())
      .set(CreateCq::pbl_num_pages, cq->memory_.pages())
      .set(CreateCq::max_cqes, size - 1)
      .set(CreateCq::cnq_id, adapter.board.notification_queues.first)
      .set(CreateCq::toggle_bit, !adapter.cq_toggles[number]);
  RDMADEV_TRY(adapter.slow_path.execute({hw::RdmaRamrod::create_cq, number, create}));
  adapter.cq_toggles.flip(number);
  adapter.cqs.set(number, cq.get());
  return cq;
}

// A notification that is still on its way finds no CQ, or one that is not armed, or gives the next
// owner of the number an early event.
Result<std::unique_ptr<Job>> CompletionQueue::start_destroy() {
  return on_success(
      adapter_.slow_path.start_release({Ramrod{hw::RdmaRamrod::destroy_cq, number()}}),
      [this] { adapter_.cqs.set(number(), nullptr); });
}

void CompletionQueue::ring_doorbell() {
  // The card may overwrite an entry once the doorbell has passed it.
  rte_io_rmb();
  published_ = consumed_;
  doorbell_.ring(std::bit_cast<uint64_t>(hw::CqDoorbell{
      static_cast<uint16_t>(number()), armed_, to_underlying(hw::DbAggCmd::set), consumed_}));
}

// An entry does not say whether its message was solicited, so any receive counts.
bool CompletionQueue::holds_completion(bool solicited_only) const {
  return any_written(ring_, consumed_, [&](const hw::Cqe& cqe) {
    return !solicited_only || cqe.type() != hw::CqeType::requester || cqe.status != 0;
  });
}

bool CompletionQueue::arm(bool solicited_only) {
  uint8_t unarmed = 0;
  if (solicited_only) {
    armed_.compare_exchange_strong(unarmed, hw::cq_arm_solicited);
  } else {
    armed_ = hw::cq_arm;
  }
  ring_doorbell();
  return true;
}

// A poll's doorbell may have armed the CQ again before this, for an event that nobody wants.
void CompletionQueue::on_notification() {
  armed_ = 0;
  if (wants_event) {
    device.report(RDMADEV_EVENT_COMPLETION, *this);
  }
}

void CompletionQueue::remove_entries_of(const QueuePair& qp) {
  const uint32_t before = consumed_;
  remove_entries(qp.handle(), [&](const hw::Cqe& cqe) {
    if (cqe.type() == hw::CqeType::responder_srq && qp.init.srq != nullptr) {
      ++static_cast<SharedReceiveQueue*>(qp.init.srq)->list.completed;
    }
  });
  if (consumed_ != before && !device.has_failed()) {
    ring_doorbell();
  }
}

}  // namespace rdmadev::qedr
