#include "pmd/qedr/emu/roce.hpp"

namespace rdmadev::qedr::emu {

using hw::RdmaRamrod;

template <class Object>
Result<std::shared_ptr<Object>> Roce::Table<Object>::get(uint16_t number, const char* kind) const {
  if (find(number) == nullptr) {
    return fail(ENOENT, "there is no such {}", kind);
  }
  return objects_[number];
}

template <class Object>
void Roce::Table<Object>::put(uint16_t number, std::shared_ptr<Object> object) {
  objects_.resize(std::max<size_t>(objects_.size(), number + 1));
  objects_[number] = std::move(object);
  ++count_;
}

template <class Object>
Result<> Roce::Table<Object>::remove(uint16_t number, const char* kind) {
  if (find(number) == nullptr || objects_[number].use_count() != 1) {
    return fail(EBUSY, "there is no such {}, or a QP uses it", kind);
  }
  objects_[number].reset();
  --count_;
  return {};
}

Result<> Roce::execute(Ramrod& ramrod) {
  switch (RdmaRamrod{ramrod.command}) {
    case RdmaRamrod::func_init:
      return fail(EEXIST, "RDMA is open already");
    case RdmaRamrod::func_close:
      RDMADEV_TRY(ramrod.input<hw::FuncClose>());
      if (!cqs_.empty() || !srqs_.empty() || !dying_.empty() || around_.keys.in_use()) {
        return fail(EBUSY, "a CQ, an SRQ, a QP's context or a task is still in use");
      }
      return {};
    case RdmaRamrod::register_mr:
      return around_.keys.register_task(ramrod);
    case RdmaRamrod::deregister_mr:
      return around_.keys.deregister_task(ramrod);
    case RdmaRamrod::create_cq:
      return create_cq(ramrod);
    case RdmaRamrod::destroy_cq:
      return destroy_cq(ramrod);
    case RdmaRamrod::create_srq:
      return create_srq(ramrod);
    case RdmaRamrod::modify_srq:
      return modify_srq(ramrod);
    case RdmaRamrod::destroy_srq:
      return srqs_.remove(
          RDMADEV_TRY(ramrod.input<hw::DestroySrq>()).view().get(hw::DestroySrq::srq_idx), "SRQ");
    case RdmaRamrod::create_qp:
      if (std::ranges::count(dying_, ramrod.cid) != 0) {
        return fail(EBUSY, "the context is busy until destroy_qp_done");
      }
      return ramrod.cid % 2 == 0 ? create_responder(ramrod) : create_requester(ramrod);
    case RdmaRamrod::modify_qp:
    case RdmaRamrod::query_qp:
    case RdmaRamrod::destroy_qp:
      return execute_on_half(ramrod);
    default:
      return unknown_ramrod();
  }
}

Result<> Roce::create_cq(const Ramrod& ramrod) {
  if (cqs_.find(ramrod.cid) != nullptr) {
    return fail(EEXIST, "the context has a CQ already");
  }
  cqs_.put(ramrod.cid, RDMADEV_TRY(Cq::create(ramrod, around_.events, notifications_)));
  return {};
}

Result<> Roce::destroy_cq(const Ramrod& ramrod) {
  Record<hw::DestroyCqOutput> output;
  output.view().set(hw::DestroyCqOutput::cnq_num,
                    RDMADEV_TRY(cqs_.get(ramrod.cid, "CQ"))->notified());
  RDMADEV_TRY(ramrod.output(output));
  return cqs_.remove(ramrod.cid, "CQ");
}

Result<> Roce::create_srq(const Ramrod& ramrod) {
  const auto record = RDMADEV_TRY(ramrod.input<hw::CreateSrq>());
  const uint16_t number = record.view().get(hw::CreateSrq::srq_idx);
  if (srqs_.find(number) != nullptr) {
    return fail(EEXIST, "the SRQ exists already");
  }
  srqs_.put(number, RDMADEV_TRY(Srq::create(around_.card, record.view(), around_.events)));
  return {};
}

Result<> Roce::modify_srq(const Ramrod& ramrod) {
  const auto record = RDMADEV_TRY(ramrod.input<hw::ModifySrq>());
  const auto srq = RDMADEV_TRY(srqs_.get(record.view().get(hw::ModifySrq::srq_idx), "SRQ"));
  srq->arm(record.view().get(hw::ModifySrq::wqe_limit));
  return {};
}

Result<> Roce::create_responder(const Ramrod& ramrod) {
  using hw::CreateResponder;
  const auto record = RDMADEV_TRY(ramrod.input<CreateResponder>());
  const auto request = record.view();
  if (qps_.find(ramrod.cid / 2) != nullptr) {
    return fail(EEXIST, "the context has a QP already");
  }
  auto cq = RDMADEV_TRY(cqs_.get(request.get(CreateResponder::cq_cid), "CQ"));
  std::shared_ptr<Srq> srq;
  if (request.get<bool>(CreateResponder::srq_flg)) {
    srq = RDMADEV_TRY(srqs_.get(request.get(CreateResponder::srq_idx), "SRQ"));
  }
  auto qp = reserve::make_shared<QueuePair>(around_);
  RDMADEV_TRY(qp->create_responder(ramrod.cid, request, std::move(cq), std::move(srq)));
  qps_.put(ramrod.cid / 2, std::move(qp));
  return {};
}

Result<> Roce::create_requester(const Ramrod& ramrod) {
  const auto record = RDMADEV_TRY(ramrod.input<hw::CreateRequester>());
  auto cq = RDMADEV_TRY(cqs_.get(record.view().get(hw::CreateRequester::cq_cid), "CQ"));
  const auto qp = RDMADEV_TRY(qps_.get(ramrod.cid / 2, "responder"));
  return qp->create_requester(record.view(), std::move(cq));
}

Result<> Roce::execute_on_half(const Ramrod& ramrod) {
  const bool requester = ramrod.cid % 2 != 0;
  QueuePair* qp = qps_.find(ramrod.cid / 2);
  if (qp == nullptr || !qp->has(requester)) {
    return fail(ENOENT, "the context has no half of a QP");
  }
  if (RdmaRamrod{ramrod.command} == RdmaRamrod::query_qp) {
    return ramrod.output(qp->query(requester));
  }
  if (RdmaRamrod{ramrod.command} == RdmaRamrod::modify_qp) {
    return requester
               ? qp->modify_requester(RDMADEV_TRY(ramrod.input<hw::ModifyRequester>()).view())
               : qp->modify_responder(RDMADEV_TRY(ramrod.input<hw::ModifyResponder>()).view());
  }
  RDMADEV_TRY(ramrod.output(Record<hw::DestroyQpOutput>{}));
  qp->destroy(requester);
  if (dying_.empty()) {
    release_time_ = Clock::now() + std::chrono::microseconds{around_.card.whim.below(2000)};
  }
  dying_.push_back(ramrod.cid);
  return qp->has(!requester) ? Result<>{} : qps_.remove(ramrod.cid / 2, "QP");
}

bool Roce::ring(uint32_t dpi, uint32_t offset, uint64_t value, unsigned size) {
  const auto doorbell = load<hw::QueueDoorbell>(&value);
  if (offset == hw::dpi::cq_consumer) {
    Cq* cq = cqs_.find(doorbell.icid);
    return size == sizeof(hw::CqDoorbell) && cq != nullptr &&
           cq->ring(dpi, load<hw::CqDoorbell>(&value));
  }
  QueuePair* qp = qps_.find(doorbell.icid / 2);
  const bool requester = doorbell.icid % 2 != 0;
  // A doorbell with a payload starts like any other. Its WQE is in the queue too, and is read
  // there.
  if (offset == hw::dpi::sq_producer || offset == 0) {
    return requester && size >= sizeof doorbell &&
           (qp == nullptr || qp->ring_send(dpi, doorbell.value));
  }
  if (offset == hw::dpi::rq_producer) {
    return !requester && size == sizeof doorbell &&
           (qp == nullptr || qp->ring_receive(dpi, doorbell.value));
  }
  return offset < hw::dpi::dpm_end;
}

void Roce::flush_notifications() {
  for (auto& [number, queue] : notifications_) {
    queue.flush();
  }
}

bool Roce::step(Time now) {
  if (dying_.empty() || (around_.card.whim.awkward() && now < release_time_)) [[likely]] {
    return false;
  }
  for (const uint16_t cid : std::exchange(dying_, {})) {
    around_.events.raise(hw::AsyncEvent::destroy_qp_done, cid);
  }
  return true;
}

}  // namespace rdmadev::qedr::emu
