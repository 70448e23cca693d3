#include "pmd/mlx5/driver/tag_list.hpp"

#include "lib/rdmadev/jobs.hpp"
#include "pmd/mlx5/driver/shared_receive_queue.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::CqeTagOp;

// The device counts unexpected messages in 16 bits, so the caller must report well before that.
constexpr uint32_t max_unreported = 0x3fff;

}  // namespace

Result<std::unique_ptr<TagList>> TagList::create(Adapter& adapter, rdmadev_pd& pd,
                                                 SharedReceiveQueue& srq) {
  const rdmadev_qp_init_attr init{.qp_type = RDMADEV_QPT_RC,
                                  .send_cq = srq.attr.cq,
                                  .recv_cq = srq.attr.cq,
                                  .srq = &srq,
                                  .cap = {.max_send_wr = srq.attr.max_ops, .max_send_sge = 1}};
  auto list = std::make_unique<TagList>(srq);
  list->control_ = RDMADEV_TRY(QueuePair::create(adapter, pd, init));
  const Result<> connected = catch_bad_alloc([&] {
    list->pending_.resize(list->control_->send.blocks);
    return list->control_->connect_to_itself();
  });
  if (!connected) {
    adapter.device.abandon(*list->control_);
    return tl::unexpected(connected.error());
  }
  srq.post_tag_ops.set(post);
  return list;
}

TagList::TagList(SharedReceiveQueue& srq) : srq_(srq), tags_(srq.attr.max_tags + 1) {
  for (uint32_t index = 0; index < srq.attr.max_tags; ++index) {
    tags_[index].next_free = tail_ = index + 1;
  }
}

Result<std::unique_ptr<Job>> TagList::start_close() {
  if (control_ == nullptr) {
    return finished_job();
  }
  return on_success(RDMADEV_TRY(control_->start_destroy()), [this] { control_.reset(); });
}

void TagList::flush_operations() {
  if (control_ != nullptr) {
    control_->set_stranded(true);
  }
}

bool TagList::may_post(const rdmadev_tag_op& op) const {
  if (op.opcode > RDMADEV_TAG_SYNC || op.flags > (RDMADEV_TAG_SIGNALED | RDMADEV_TAG_REPORT)) {
    return refused(EINVAL, "post: the tag operation has an unknown opcode or flag");
  }
  if (control_ == nullptr || control_->send.room() == 0) {
    return refused(ENOMEM, "post: max_ops tag operations are in flight");
  }
  if (op.opcode == RDMADEV_TAG_ADD && head_ == tail_) {
    return refused(ENOMEM, "post: the tag list is full");
  }
  if (op.opcode == RDMADEV_TAG_ADD && op.sge.length > max_element_bytes) {
    return refused(EINVAL, "post: an element is 2 GiB or longer");
  }
  if (op.opcode == RDMADEV_TAG_DEL && (op.handle >= tags_.size() || tags_[op.handle].holds == 0)) {
    return refused(EINVAL, "post: the handle names no tag in the list");
  }
  return true;
}

void TagList::write(rdmadev_tag_op& op) {
  const bool wanted = (op.flags & RDMADEV_TAG_SIGNALED) != 0;
  // Only the CQE of a removal tells whether a message took the tag first.
  const bool signalled = wanted || op.opcode == RDMADEV_TAG_DEL;
  hw::TagMatchingSegment segment{.flags = signalled ? hw::tag_flag_cqe_request : uint8_t{0}};
  if ((op.flags & RDMADEV_TAG_REPORT) != 0) {
    segment.flags |= hw::tag_flag_sw_count;
    segment.sw_cnt = unexpected_reported_ = op.unexpected_cnt;
  }
  hw::TagOpcode opcode = hw::TagOpcode::nop;
  if (op.opcode == RDMADEV_TAG_ADD) {
    opcode = hw::TagOpcode::append;
    op.handle = std::exchange(head_, tags_[head_].next_free);
    tags_[op.handle] = {.wr_id = op.recv_wr_id,
                        .phase = static_cast<uint16_t>(unexpected_reported_),
                        .holds = 1,
                        .in_list = true};
    segment.index = head_;
    segment.append_tag = op.tag;
    segment.append_mask = op.mask;
  } else if (op.opcode == RDMADEV_TAG_DEL) {
    opcode = hw::TagOpcode::remove;
    segment.index = op.handle;
  }
  segment.opcode = to_underlying(opcode) << hw::tag_opcode_shift;

  SendQueue& queue = control_->send;
  const uint16_t block = queue.block();
  WqeWriter wqe = queue.next_wqe();
  wqe.add(segment);
  if (op.opcode == RDMADEV_TAG_ADD) {
    wqe.add(op.sge.length != 0 ? segment_of(op.sge) : ReceiveFormat::end_of_list);
  }
  queue.commit(wqe, hw::WqeOpcode::tag_matching, 0, 0, op.wr_id, RDMADEV_WC_TM_ADD + op.opcode);
  if (signalled) {
    pending_[pending_begun_++ & (pending_.size() - 1)] = {op.wr_id, block, op.opcode,
                                                          static_cast<uint16_t>(op.handle), wanted};
    if (op.opcode != RDMADEV_TAG_SYNC) {
      ++tags_[op.handle].holds;
    }
  }
}

uint16_t TagList::post(rdmadev_srq* handle, rdmadev_tag_op* ops, uint16_t count) {
  TagList& list = *static_cast<SharedReceiveQueue*>(handle)->tags;
  uint16_t posted = 0;
  for (; posted < count && list.may_post(ops[posted]); ++posted) {
    list.write(ops[posted]);
  }
  if (posted != 0) {
    list.control_->send.ring_doorbell();
  }
  return posted;
}

void TagList::release(uint16_t index) {
  if (--tags_[index].holds == 0) {
    tags_[std::exchange(tail_, index)].next_free = index;
  }
}

bool TagList::complete(const hw::Cqe& cqe, rdmadev_wc& completion) {
  switch (static_cast<CqeTagOp>(cqe.app_op)) {
    case CqeTagOp::append:
    case CqeTagOp::remove:
    case CqeTagOp::noop:
      return complete_operation(cqe, completion);
    case CqeTagOp::unexpected:
      completion.opcode = RDMADEV_WC_TM_RECV;
      if (++unexpected_seen_ - unexpected_reported_ > max_unreported) {
        completion.wc_flags |= RDMADEV_WC_TM_SYNC_REQ;
      }
      break;
    case CqeTagOp::no_tag:
      completion.opcode = RDMADEV_WC_TM_NO_TAG;
      break;
    default:
      return complete_match(cqe, completion);
  }
  completion.wr_id = srq_.list.take(cqe.wqe_counter);
  return true;
}

bool TagList::complete_operation(const hw::Cqe& cqe, rdmadev_wc& completion) {
  if (pending_ended_ == pending_begun_ || control_ == nullptr) {
    return false;
  }
  const Pending done = pending_[pending_ended_++ & (pending_.size() - 1)];
  control_->send.retire(done.block, false);
  completion = {.wr_id = done.wr_id,
                .opcode = static_cast<uint8_t>(RDMADEV_WC_TM_ADD + done.opcode)};
  if (done.opcode == RDMADEV_TAG_SYNC) {
    return done.wanted;
  }

  const auto head = load<hw::TagCqeHead>(&cqe);
  Tag& tag = tags_[done.tag];
  if (head.hw_phase_cnt != tag.phase) {
    completion.wc_flags = RDMADEV_WC_TM_SYNC_REQ;
  }
  if (done.opcode == RDMADEV_TAG_DEL) {
    if ((head.success & hw::tag_cqe_success) != 0 && std::exchange(tag.in_list, false)) {
      release(done.tag);
    } else {
      completion.status = RDMADEV_WC_TM_ERR;
    }
  }
  release(done.tag);
  return done.wanted;
}

bool TagList::complete_match(const hw::Cqe& cqe, rdmadev_wc& completion) {
  using enum CqeTagOp;
  const uint16_t index = cqe.app_info;
  if (index >= tags_.size() || !tags_[index].in_list) {
    return false;
  }
  const auto op = static_cast<CqeTagOp>(cqe.app_op);
  completion.wr_id = tags_[index].wr_id;
  completion.opcode = RDMADEV_WC_TM_RECV;
  if (op == consumed_sw_rdnv || op == consumed_msg_sw_rdnv || op == msg_completion_canceled) {
    completion.status = RDMADEV_WC_TM_RNDV_INCOMPLETE;
  }
  // A long message completes twice: when it matches, and when its data is there.
  if (op != expected) {
    const auto header = load<hw::TagHeader>(&cqe);
    completion.wc_flags = RDMADEV_WC_TM_MATCH;
    completion.tm_tag = header.tag;
    completion.tm_priv = header.app_ctx;
  }
  if (op != consumed && op != consumed_sw_rdnv) {
    completion.wc_flags |= RDMADEV_WC_TM_DATA_VALID;
    tags_[index].in_list = false;
    release(index);
  }
  return true;
}

}  // namespace rdmadev::mlx5
