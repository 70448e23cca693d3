// Creating and destroying a QP.
#include "pmd/mlx4/driver/queue_pair.hpp"

#include "lib/rdmadev/jobs.hpp"
#include "pmd/mlx4/driver/poll.hpp"
#include "pmd/mlx4/driver/post.hpp"

namespace rdmadev::mlx4 {

Result<std::unique_ptr<QueuePair>> QueuePair::create(Adapter& adapter, rdmadev_pd& pd,
                                                     const rdmadev_qp_init_attr& init,
                                                     uint32_t spare_cq) {
  RDMADEV_TRY(adapter.device.check_running());
  auto qp = std::make_unique<QueuePair>(adapter);
  qp->pd = &pd;
  qp->init = init;
  qp->spare_cq_ = spare_cq;
  if (init.qp_type >= special_qp::smi) {
    qp->special_type = std::exchange(qp->init.qp_type, RDMADEV_QPT_UD);
  }
  qp->size_send_queue();
  RDMADEV_TRY(qp->allocate_rings());
  RDMADEV_TRY(qp->take_number());

  if (qp->special_type == 0 && qp->send.capacity != 0) {
    qp->doorbell_page_ = adapter.uars.take();
  }
  qp->send.doorbell = adapter.uars.doorbell_for(qp->doorbell_page_, qp->number);
  choose_post_functions(*qp);
  adapter.qps.set(qp->number, qp.get());
  return qp;
}

// A block holds a fast registration, a bind, and every atomic but the masked compare-and-swap.
void QueuePair::size_send_queue() {
  const rdmadev_info& limits = device.info();
  rdmadev_qp_cap& cap = init.cap;
  const bool mads = builds_headers() && special_type != raw_ethernet_qp;
  const uint32_t header = mads ? mad_wqe_overhead : header_bytes(init.qp_type);
  const bool masks = (init.flags & RDMADEV_QP_CREATE_MASKED_ATOMICS) != 0;
  uint32_t stride =
      std::bit_ceil(std::max(header + std::max(cap.max_send_sge, 1U) * hw::wqe_unit_size,
                             (masks ? 2 : 1) * hw::wqe_block_size));
  while (inline_room(header, stride) < cap.max_inline_data) {
    stride *= 2;
  }
  const uint32_t headroom = hw::send_headroom(log2_floor(stride));
  send.stride = stride;
  send.headroom_bytes = headroom * send.stride;
  send.size = std::bit_ceil(cap.max_send_wr + headroom);
  send.slots = std::make_unique<SendSlot[]>(send.size);
  if (cap.max_send_wr == 0) {
    return;
  }
  const uint32_t usable = std::min(stride, adapter.caps.max_send_wqe());
  cap.max_send_wr = send.capacity = send.size - headroom;
  cap.max_send_sge = std::min((usable - header) / hw::wqe_unit_size, limits.max_sge);
  cap.max_inline_data = std::min(inline_room(header, usable), limits.max_inline_data);
  send.always.srcrb_flags =
      (init.flags & RDMADEV_QP_CREATE_SIG_ALL) != 0 ? hw::control::cq_update : 0;
  if ((limits.capabilities & RDMADEV_CAP_ATOMIC) != 0) {
    send.atomic_bytes = sizeof(uint64_t);
  }
  if ((init.flags & RDMADEV_QP_CREATE_MEMORY_OPS) != 0) {
    send.key_changes.reserve(send.capacity);
  }
}

// The card expects both rings of a QP that has no shared queue, however small.
Result<> QueuePair::allocate_rings() {
  if (init.cap.max_recv_wr != 0) {
    receive.size_for(init.cap);
  }
  const uint64_t send_bytes = send.size * send.stride;
  const uint64_t receive_bytes = std::max<uint64_t>(receive.ring_bytes(), hw::wqe_unit_size);
  rings_ = RDMADEV_TRY(adapter.allocate_queue(send_bytes + receive_bytes, "a queue pair"));
  // The ring with the larger stride comes first.
  const bool receive_first = receive.wqe_bytes() > send.stride;
  send.ring = rings_.buffer.data() + (receive_first ? receive_bytes : 0);
  send.ring_end = send.ring + send_bytes;
  receive.ring = rings_.buffer.data() + (receive_first ? 0 : send_bytes);
  send.clear();
  record_ = RDMADEV_TRY(adapter.doorbell_records.take());
  receive.record = record_.get();
  return {};
}

Result<> QueuePair::take_number() {
  if (special_type == special_qp::smi || special_type == special_qp::gsi) {
    number = hw::special_qp(adapter.special_qps, special_type == special_qp::gsi ? 1 : 0,
                            adapter.port.number());
    return {};
  }
  number_ = RDMADEV_TRY(adapter.take_qp());
  number = *number_ | (arc4random() & spare_qp_bits) |
           (init.qp_type == RDMADEV_QPT_XRC_RECV ? hw::qpn_xrc_target : 0);
  return {};
}

void QueuePair::forget_work() {
  for_each_cq<CompletionQueue>(init, [&](CompletionQueue& cq) { cq.remove_entries_of(number); });
  send.clear();
  receive.head = receive.tail = 0;
  publish_receives(receive.record, 0);
}

// In RESET the card has given the QP back.
Result<std::unique_ptr<Job>> QueuePair::start_destroy() {
  return on_success(RDMADEV_TRY(start_modify({}, RDMADEV_QP_STATE)),
                    [this] { adapter.qps.set(number, nullptr); });
}

}  // namespace rdmadev::mlx4
