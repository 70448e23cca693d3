// Creating, resizing, cleaning and destroying a CQ.
#include "pmd/mlx5/driver/completion_queue.hpp"

#include "pmd/mlx5/driver/cqe_scatter.hpp"
#include "pmd/mlx5/driver/poll.hpp"
#include "pmd/mlx5/driver/queue_pages.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::Cqc;

Result<DmaBuffer> allocate_ring(Device& device, uint32_t size) {
  return device.memory().allocate(uint64_t{size} * sizeof(hw::Cqe), "a completion queue");
}

template <class In, class Out>
Result<Command> command_with_ring(hw::Opcode opcode, const DmaBuffer& memory, uint32_t size) {
  const auto pages = RDMADEV_TRY(QueuePages::of(memory.runs(), Cqc::page_offset));
  Command command = Command::make<In, Out>(opcode, pages.list_bytes());
  pages.write_list(command.in<In>(), In::pas);
  command.in<In>()
      .at(In::cq_context)
      .set(Cqc::log_cq_size, log2_ceil(size))
      .set(Cqc::log_page_size, pages.log_page_size());
  return command;
}

}  // namespace

CqeRing::CqeRing(std::byte* memory, uint32_t size, uint32_t first)
    : entries_(reinterpret_cast<hw::Cqe*>(memory)), size_(size) {
  // As if an earlier pass had filled the ring, so that the owner bit alone tells what is new.
  for (uint32_t counter = first - size; counter != first; ++counter) {
    at(counter).op_own =
        to_underlying(hw::CqeOpcode::invalid) << hw::cqe_opcode_shift | owner_at(counter);
  }
}

CompletionQueue::CompletionQueue(Adapter& adapter)
    : PolledQueue(adapter.device), adapter_(adapter) {}

Result<std::unique_ptr<CompletionQueue>> CompletionQueue::create(Adapter& adapter,
                                                                 uint32_t entries) {
  using In = hw::CreateCqIn;
  using Out = hw::CreateCqOut;
  const uint32_t size = ring_size_for(entries);
  auto cq = std::make_unique<CompletionQueue>(adapter);
  cq->memory_ = RDMADEV_TRY(allocate_ring(adapter.device, size));
  cq->ring_ = {cq->memory_.data(), size};
  cq->record_ = RDMADEV_TRY(adapter.doorbell_records.take());
  cq->read_from(0);
  cq->publish_consumed();

  Command command =
      RDMADEV_TRY(command_with_ring<In, Out>(hw::Opcode::create_cq, cq->memory_, size));
  command.in<In>()
      .at(In::cq_context)
      .set(Cqc::uar_page, adapter.lifecycle.uar())
      .set(Cqc::c_eqn_or_apu_element, adapter.firmware.event_queue())
      .set(Cqc::dbr_addr, DmaLinePool::iova_of(cq->record_));
  cq->number_ = RDMADEV_TRY(adapter.firmware.run(std::move(command))).out<Out>().get(Out::cqn);
  adapter.cqs.set(cq->number_, cq.get());
  return cq;
}

Result<std::unique_ptr<Job>> CompletionQueue::start_destroy() {
  return adapter_.firmware.start_release(
      Command::naming(hw::Opcode::destroy_cq, hw::DestroyCqIn::cqn, number_),
      [this](const Command&) { adapter_.cqs.forget(number_, this); });
}

bool CompletionQueue::holds_completion(bool solicited_only) const {
  return any_written(ring_, consumed_, [&](const hw::Cqe& cqe) {
    return !solicited_only || (cqe.op_own & hw::cqe_solicited) != 0 ||
           cqe.opcode() == hw::CqeOpcode::req_err || cqe.opcode() == hw::CqeOpcode::resp_err;
  });
}

bool CompletionQueue::arm(bool solicited_only) {
  const Be32 word = hw::cq_arm_word(events_seen_, solicited_only, consumed_);
  write_doorbell_record(record_.get() + offsetof(hw::CqDoorbellRecord, arm), word);
  // The device may read the record as soon as it sees the doorbell.
  rte_io_wmb();
  device.function().write64(
      0, uint64_t{adapter_.lifecycle.uar()} * hw::uar_page_size + hw::uar_cq_doorbell,
      std::bit_cast<uint64_t>(hw::CqArmDoorbell{word, number_}));
  return true;
}

// The device ignores a request that carries the sequence number of the one that it has answered.
void CompletionQueue::on_completion_event() {
  ++events_seen_;
  device.report(RDMADEV_EVENT_COMPLETION, *this);
}

Result<> CompletionQueue::resize(uint32_t entries) {
  const auto switch_ring = [this](uint32_t size) -> Result<std::pair<CqeRing, DmaBuffer>> {
    DmaBuffer memory = RDMADEV_TRY(allocate_ring(device, size));
    const CqeRing ring{memory.data(), size, consumed_ + 1};
    using In = hw::ModifyCqIn;
    using enum hw::CqResizeField;
    Command command =
        RDMADEV_TRY(command_with_ring<In, hw::MboxOut>(hw::Opcode::modify_cq, memory, size));
    command.set_op_mod(hw::ModifyCqMode::resize);
    command.in<In>()
        .set(In::cqn, number_)
        .set(In::modify_field_select_resize_field_select,
             to_underlying(log_size) | to_underlying(page_offset) | to_underlying(page_size));
    RDMADEV_TRY(adapter_.firmware.execute(std::move(command)));
    return std::pair{ring, std::move(memory)};
  };
  return resize_cq(*this, entries, switch_ring,
                   [](const hw::Cqe& cqe) { return cqe.opcode() == hw::CqeOpcode::resize_cq; });
}

CqeOwners CqeRing::owners_of(const hw::Cqe& cqe) {
  const bool sent = cqe.opcode() == hw::CqeOpcode::req || cqe.opcode() == hw::CqeOpcode::req_err;
  return {cqe.qpn(), sent ? no_owner : srq_as_owner(cqe.srqn_uidx & 0xffffff)};
}

void CompletionQueue::remove_entries_of(CqeOwner owner) {
  rdmadev_wc unseen;
  // The receives' buffers may be gone already.
  remove_entries(owner, [&](const hw::Cqe& cqe) { complete(without_payload(cqe), unseen); });
  publish_consumed();
}

}  // namespace rdmadev::mlx5
