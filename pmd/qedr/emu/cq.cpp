#include "pmd/qedr/emu/cq.hpp"

namespace rdmadev::qedr::emu {

using hw::CreateCq;

Result<NotificationQueues> make_notification_queues(const Ramrod& func_init) {
  using hw::CnqParams, hw::FuncInit;
  Card& card = func_init.card;
  const auto record = RDMADEV_TRY(func_init.input<FuncInit>());
  const auto request = record.view();
  if (request.get(FuncInit::num_cnqs) > hw::max_cnqs || request.get<bool>(FuncInit::cq_ring_mode)) {
    return fail(EINVAL, "it has too many notification queues, or asks for 16-bit CQ indexes");
  }
  NotificationQueues queues;
  for (uint32_t index = 0; index < request.get(FuncInit::num_cnqs); ++index) {
    const auto queue = request.at(FuncInit::cnq_params[index]);
    const auto ring =
        RDMADEV_TRY(PagedRing::create(card.dma, queue.get(CnqParams::pbl_base_addr),
                                      queue.get(CnqParams::num_pbl_pages), DmaDirection::write));
    const auto status =
        RDMADEV_TRY(StatusIndex::of(queue.get(CnqParams::sb_num), queue.get(CnqParams::sb_index)));
    queues.try_emplace(request.get(FuncInit::cnq_start_offset) + index, card, ring, status,
                       hw::cnq_consumer(queue.get(CnqParams::queue_zone_num)));
  }
  return queues;
}

Result<std::shared_ptr<Cq>> Cq::create(const Ramrod& ramrod, EventRing& events,
                                       NotificationQueues& queues) {
  // Somewhere in the part of the context that is the CQ's.
  constexpr uint64_t toggle_offset = 0x1f3;
  Card& card = ramrod.card;
  const auto record = RDMADEV_TRY(ramrod.input<CreateCq>());
  const auto request = record.view();
  const auto ring =
      RDMADEV_TRY(PagedRing::create(card.dma, request.get(CreateCq::pbl_addr),
                                    request.get(CreateCq::pbl_num_pages), DmaDirection::write));
  if (request.get<bool>(CreateCq::is_two_level_pbl)) {
    return fail(EOPNOTSUPP, "the emulator has no CQs with two levels of PBL");
  }
  const Iova last_toggle{to_underlying(RDMADEV_TRY(card.registers.connection_context(ramrod.cid))) +
                         toggle_offset};
  const auto toggle = request.get<uint8_t>(CreateCq::toggle_bit);
  if (card.dma.load<uint8_t>(last_toggle) == toggle || !card.dma.store(last_toggle, toggle)) {
    return fail(EINVAL, "toggle_bit is as when the context was last used");
  }
  const auto queue = queues.find(request.get(CreateCq::cnq_id));
  return reserve::make_shared<Cq>(request, ring, events,
                                  queue == queues.end() ? nullptr : &queue->second);
}

Cq::Cq(ConstView<CreateCq> request, PagedRing ring, EventRing& events,
       AnnouncedRing<uint64_t>* notifications)
    : ring_(ring),
      events_(events),
      notifications_(notifications),
      handle_(request.get(CreateCq::cq_handle)),
      dpi_(request.get(CreateCq::dpi)),
      max_cqes_(request.get(CreateCq::max_cqes)) {}

bool Cq::ring(uint32_t dpi, hw::CqDoorbell doorbell) {
  const uint8_t arms = doorbell.agg_flags & (hw::cq_arm | hw::cq_arm_solicited);
  if (dpi != dpi_ || (arms != 0 && notifications_ == nullptr)) [[unlikely]] {
    return false;
  }
  consumed_ = doorbell.value;
  armed_ |= arms;
  if (armed_ != 0) {
    notify_if_due();
  }
  return true;
}

void Cq::notify_if_due() {
  // An entry that an earlier notification has announced raises no second one.
  const uint32_t unread = std::min(produced_ - consumed_, produced_ - announced_);
  if ((armed_ & hw::cq_arm) != 0 ? unread != 0 : produced_ - solicited_ < unread) {
    armed_ = 0;
    ++notified_;
    announced_ = produced_;
    notifications_->post(handle_);
  }
}

void Cq::overflow() {
  if (!std::exchange(broken_, true)) {
    events_.raise(hw::AsyncEvent::cq_overflow_err, handle_);
  }
}

}  // namespace rdmadev::qedr::emu
