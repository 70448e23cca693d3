#include "lib/rdmadev/special_queue.hpp"

#include <algorithm>

#include "lib/rdmadev/qp_rules.hpp"

namespace rdmadev {
namespace {

constexpr uint32_t management_qkey = 0x80010000;
constexpr size_t special_burst = 32;

// The caller holds the lock, and has it again afterwards.
Result<> finish_job(Device& device, Device::Lock& lock, std::unique_ptr<Job> job) {
  rdmadev_op* const op = device.begin(std::move(job), [](bool) {});
  lock.unlock();
  Result<> result = device.wait(*op);
  lock.lock();
  return result;
}

}  // namespace

Result<std::unique_ptr<SpecialQueue>> SpecialQueue::create(rdmadev_pd& pd, const Shape& shape) {
  Device& device = pd.device;
  auto queue = std::make_unique<SpecialQueue>(pd, shape);
  {
    auto lock = device.lock();
    queue->headers_ =
        RDMADEV_TRY(device.memory().allocate(send_depth * sizeof(MadBytes), "MAD headers"));
    auto started = RDMADEV_TRY(device.hca().start_create_qp(
        pd, {.qp_type = shape.type,
             .send_cq = shape.send_cq,
             .recv_cq = shape.receive_cq,
             .cap = {.max_send_wr = send_depth,
                     .max_recv_wr = shape.receive_depth,
                     .max_send_sge = 2,
                     .max_recv_sge = shape.receive_depth != 0 ? 1U : 0U}}));
    RDMADEV_TRY(finish_job(device, lock, std::move(started.job)));
    queue->qp_ = std::move(started.object);
    queue->qp_->enter_state(RDMADEV_QPS_RESET);
  }
  RDMADEV_TRY(result_of(rdmadev_reg_mr(&pd, queue->headers_.data(), queue->headers_.size(), 0,
                                       &queue->header_region_)));
  RDMADEV_TRY(queue->bring_up());
  return queue;
}

SpecialQueue::~SpecialQueue() {
  Device& device = pd_.device;
  const auto lock = device.lock();
  for (Object* object : std::initializer_list<Object*>{qp_.get(), ah_.get(), header_region_}) {
    if (object != nullptr) {
      device.abandon(*object);
    }
  }
  if (header_region_ != nullptr) {
    device.discard(*header_region_);
  }
  qp_.reset();
  ah_.reset();
  headers_ = {};
}

Result<> SpecialQueue::move_to(uint32_t state, uint32_t mask) {
  const rdmadev_qp_attr next{.qp_state = state,
                             .qkey = shape_.type == special_qp::smi ? 0 : management_qkey,
                             .pkey_index = shape_.pkey_index};
  auto lock = pd_.device.lock();
  RDMADEV_TRY(
      finish_job(pd_.device, lock, RDMADEV_TRY(qp_->start_modify(next, RDMADEV_QP_STATE | mask))));
  qp_->attr = next;
  qp_->enter_state(state);
  return {};
}

Result<> SpecialQueue::bring_up() {
  RDMADEV_TRY(move_to(RDMADEV_QPS_INIT, RDMADEV_QP_QKEY | RDMADEV_QP_PKEY_INDEX));
  RDMADEV_TRY(move_to(RDMADEV_QPS_RTR, 0));
  return move_to(RDMADEV_QPS_RTS, RDMADEV_QP_SQ_PSN);
}

void SpecialQueue::supply(std::span<const MadBuffer> buffers) {
  while (!buffers.empty()) {
    std::array<rdmadev_sge, special_burst> elements;
    std::array<rdmadev_recv_wr, special_burst> requests;
    const size_t count = std::min(buffers.size(), special_burst);
    for (size_t index = 0; index < count; ++index) {
      const auto address = reinterpret_cast<uint64_t>(buffers[index].data);
      elements[index] = {address, buffer_size, buffers[index].key};
      requests[index] = {address, &elements[index], 1};
    }
    const uint16_t posted = rdmadev_post_recv(qp_.get(), requests.data(), count);
    for (const rdmadev_recv_wr& request : std::span{requests}.first(posted)) {
      posted_ids_[(oldest_posted_ + posted_++) % posted_ids_.size()] = request.wr_id;
    }
    broken_ = broken_ || posted != count;
    buffers = buffers.subspan(count);
  }
}

bool SpecialQueue::complete_receive(const rdmadev_wc& completion) {
  if (posted_ == 0 || completion.wr_id != posted_ids_[oldest_posted_]) {
    return false;
  }
  oldest_posted_ = (oldest_posted_ + 1) % posted_ids_.size();
  --posted_;
  broken_ = broken_ || completion.status != RDMADEV_WC_SUCCESS;
  return true;
}

Result<> SpecialQueue::aim(const rdmadev_path& path) {
  if (ah_ && std::memcmp(&path, &ah_path_, sizeof path) == 0) {
    return {};
  }
  RDMADEV_TRY(check_path(path, pd_.device.port()));
  if (ah_) {
    RDMADEV_TRY(ah_->destroy());
    ah_.reset();
  }
  ah_ = RDMADEV_TRY(pd_.device.hca().create_ah(path));
  ah_->pd = &pd_;
  ah_path_ = path;
  return {};
}

Result<size_t> SpecialQueue::send(const rdmadev_mad_address& to, std::span<const OutgoingMad> mads,
                                  uint64_t serial) {
  const size_t count = std::min({mads.size(), special_burst, send_depth - (sent_ - completed_)});
  if (count == 0 || broken_) {
    return 0;
  }
  RDMADEV_TRY(aim(to.path));
  std::array<std::array<rdmadev_sge, 2>, special_burst> elements;
  std::array<rdmadev_send_wr, special_burst> requests;
  for (size_t index = 0; index < count; ++index) {
    const OutgoingMad& mad = mads[index];
    const size_t slot = (sent_ + index) % send_depth;
    const auto header_size = static_cast<uint32_t>(mad.header.size());
    std::byte* const header = headers_.data() + slot * sizeof(MadBytes);
    std::memcpy(header, mad.header.data(), header_size);
    serials_[slot] = serial + index;
    elements[index] = {
        {{reinterpret_cast<uint64_t>(header), header_size, header_region_->key.value},
         {reinterpret_cast<uint64_t>(mad.payload.data), RDMADEV_MAD_SIZE - header_size,
          mad.payload.key}}};
    requests[index] = {
        .wr_id = sent_ + index + 1,
        .sg_list = elements[index].data(),
        .num_sge = static_cast<uint16_t>(mad.payload.data != nullptr ? 2 : 1),
        .opcode = RDMADEV_WR_SEND,
        .wr = {.ud = {ah_.get(), to.qp_num, to.qp_num == 0 ? 0 : management_qkey}},
        .reserved = to.pkey_index | uint32_t{to.path_bits} << special_qp::path_bits_shift};
  }
  requests[count - 1].send_flags = RDMADEV_SEND_SIGNALED;
  // They differ only in their bytes, so all are refused or none.
  const uint16_t posted = rdmadev_post_send(qp_.get(), requests.data(), count);
  sent_ += posted;
  if (posted == 0) {
    return fail(-rdmadev_errno(), "{}", rdmadev_error());
  }
  return posted;
}

void SpecialQueue::complete_send(const rdmadev_wc& completion) {
  completed_ = completion.wr_id;
  broken_ = broken_ || completion.status != RDMADEV_WC_SUCCESS;
}

std::optional<uint64_t> SpecialQueue::oldest_in_flight() const {
  return completed_ == sent_ ? std::nullopt : std::optional{serials_[completed_ % send_depth]};
}

void SpecialQueue::recover() {
  if (!broken_ || completed_ != sent_) {
    return;
  }
  const Result<> recovered = catch_bad_alloc([&]() -> Result<> {
    rdmadev_qp_attr current = qp_->attr;
    {
      const auto lock = pd_.device.lock();
      RDMADEV_TRY(qp_->query(current));
      qp_->enter_state(current.qp_state);
    }
    if (current.qp_state == RDMADEV_QPS_SQE) {
      RDMADEV_TRY(move_to(RDMADEV_QPS_RTS, 0));
    } else if (current.qp_state != RDMADEV_QPS_RTS) {
      if (posted_ != 0) {
        return {};
      }
      RDMADEV_TRY(move_to(RDMADEV_QPS_RESET, 0));
      RDMADEV_TRY(bring_up());
    }
    broken_ = false;
    return {};
  });
  // A later step tries again if memory was short.
  if (!recovered && recovered.error().code != ENOMEM) {
    const auto lock = pd_.device.lock();
    pd_.device.fail(recovered.error());
  }
}

}  // namespace rdmadev
