#include "pmd/mlx4/emu/receive_queue.hpp"

namespace rdmadev::mlx4::emu {

using generic::Take;
using hw::SrqContext;

Take ReceiveQueue::take(generic::ReceiveWqe& wqe) {
  if (available(1) == 0) {
    return Take::empty;
  }
  ++taken_;
  wqe.cookie = next_;
  wqe.pd = pd_;
  wqe.segments.count = 0;
  const std::byte* const bytes = buffer_.at(shape_.place(next_++));
  if (bytes == nullptr) [[unlikely]] {
    return Take::malformed;
  }
  generic::WqeReader reader{{bytes, shape_.stride()}};
  if (linked_) {
    next_ = reader.take<hw::SrqNextSegment>().next_wqe_index;
  }
  while (reader.left() != 0) {
    const auto data = reader.take<hw::DataSegment>();
    if (data.lkey == hw::invalid_lkey) {
      break;
    }
    wqe.segments.items[wqe.segments.count++] = generic::segment_of(data);
  }
  return Take::taken;
}

Take Srq::take(generic::ReceiveWqe& wqe) {
  const Take result = queue.take(wqe);
  if (limit != 0 && result != Take::empty && queue.available(limit) < limit) {
    limit = 0;
    events.post(make_event(hw::EventType::srq_limit, number));
  }
  return result;
}

Result<Record<SrqContext>> Srq::query() const {
  auto record = RDMADEV_TRY(context.load());
  record.view().set(SrqContext::limit_watermark, limit).set(SrqContext::wqe_counter, queue.taken());
  return record;
}

Srqs::Srqs(const Card& card, const Cqs& cqs, CommandTable& commands)
    : card_(card), cqs_(cqs), table_(card.icm, card.profile, card.profile.srqc, hw::CmptType::srq) {
  commands.add(Opcode::sw2hw_srq, this, &Srqs::create);
  commands.add(Opcode::arm_srq, this, &Srqs::arm);
  commands.add(Opcode::query_srq, &table_, &ObjectTable<Srq>::query);
  commands.add(Opcode::hw2sw_srq, &table_, &ObjectTable<Srq>::give_back);
}

Result<> Srqs::create(Command& command) {
  const auto record = RDMADEV_TRY(command.input<SrqContext>());
  const auto request = record.view();
  const QueueShape shape{0, request.get(SrqContext::log_size),
                         log2_floor(hw::wqe_unit_size) + request.get(SrqContext::logstride)};
  RDMADEV_TRY(check_limit("log_size", shape.log_size, log_max_queue_size));
  RDMADEV_TRY(check_limit("the log of the stride", shape.log_stride, log_max_receive_stride));
  RDMADEV_TRY(check_limit("pg_offset", request.get(SrqContext::pg_offset), 0));
  if (shape.stride() < hw::srq_min_stride || request.get(SrqContext::srqn) != command.modifier) {
    return refuse(CommandStatus::bad_param,
                  "the stride is below 32 bytes, or srqn is not the modifier");
  }
  auto context = RDMADEV_TRY(table_.reserve<SrqContext>(command.modifier));
  auto buffer = RDMADEV_TRY(
      QueueBuffer::create(card_.profile, card_.icm, request, shape.bytes(), DmaDirection::read));
  const auto producer = RDMADEV_TRY(
      doorbell_record_at(card_.icm.dma(), request.get(SrqContext::db_rec_addr), sizeof(Be32)));
  std::shared_ptr<Cq> cq;
  if (const uint32_t cqn = request.get(SrqContext::cqn); cqn != 0) {
    cq = RDMADEV_TRY(cqs_.table().get(cqn));
  }
  RDMADEV_TRY(context.store(record));
  table_.insert(command.modifier, std::make_shared<Srq>(Srq{command.modifier,
                                                            card_.events,
                                                            std::move(context),
                                                            {std::move(buffer), shape, producer,
                                                             request.get(SrqContext::pd), true},
                                                            request.get(SrqContext::xrcd),
                                                            std::move(cq),
                                                            0}));
  return {};
}

Result<> Srqs::arm(const Command& command) {
  const auto srq = RDMADEV_TRY(table_.get(command.modifier));
  RDMADEV_TRY(check_limit("the limit", command.in_param, 1U << log_max_queue_size));
  srq->limit = static_cast<uint16_t>(command.in_param);
  return {};
}

}  // namespace rdmadev::mlx4::emu
