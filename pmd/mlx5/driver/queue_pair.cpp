// Creating and destroying a QP.
#include "pmd/mlx5/driver/queue_pair.hpp"

#include "lib/rdmadev/jobs.hpp"
#include "lib/rdmadev/mad_port.hpp"
#include "pmd/mlx5/driver/completion_queue.hpp"
#include "pmd/mlx5/driver/memory_keys.hpp"
#include "pmd/mlx5/driver/post.hpp"
#include "pmd/mlx5/driver/queue_pages.hpp"
#include "pmd/mlx5/driver/shared_receive_queue.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::Qpc;

// The units of a WQE that come before its data.
uint32_t header_units(uint32_t type) {
  switch (type) {
    case RDMADEV_QPT_UD:
      return 1 + sizeof(hw::AddressVector) / hw::wqe_unit_size;
    case RDMADEV_QPT_XRC_SEND:
      return 3;
    default:
      return 2;
  }
}

uint32_t inline_units(const rdmadev_qp_cap& cap) {
  return divide_up(sizeof(hw::InlineSegment) + cap.max_inline_data, hw::wqe_unit_size);
}

uint32_t largest_wqe_blocks(const rdmadev_qp_init_attr& init) {
  const rdmadev_qp_cap& cap = init.cap;
  // An atomic has its operands, then one element.
  const uint32_t atomic_units = init.qp_type == RDMADEV_QPT_UD ? 1 : 2;
  const uint32_t blocks = divide_up(
      header_units(init.qp_type) + std::max({cap.max_send_sge, inline_units(cap), atomic_units}),
      hw::wqe_units_per_block);
  return (init.flags & RDMADEV_QP_CREATE_MEMORY_OPS) != 0 ? std::max(blocks, umr_wqe_blocks)
                                                          : blocks;
}

// What each request counts for when the queue is sized. libmlx5 leaves room for data behind a bind,
// and its programs come to rely on the depth that results: 16 if they ask for 10.
uint32_t blocks_per_request(const rdmadev_qp_init_attr& init) {
  constexpr uint32_t as_libmlx5 = RDMADEV_QP_CREATE_CARD_CHECKS | RDMADEV_QP_CREATE_MEMORY_OPS;
  const rdmadev_qp_cap& cap = init.cap;
  if ((init.flags & as_libmlx5) != as_libmlx5) {
    return largest_wqe_blocks(init);
  }
  const uint32_t data_units =
      std::max(cap.max_send_sge, cap.max_inline_data != 0 ? inline_units(cap) : 0);
  return umr_wqe_blocks + divide_up(data_units, hw::wqe_units_per_block);
}

Result<> size_send_queue(SendQueue& send, rdmadev_qp_init_attr& init, const rdmadev_info& limits) {
  rdmadev_qp_cap& cap = init.cap;
  const uint32_t wqe_blocks = largest_wqe_blocks(init);
  const uint32_t request_blocks = blocks_per_request(init);
  const uint32_t blocks = std::bit_ceil(cap.max_send_wr * request_blocks);
  if (blocks > limits.max_qp_wr) {
    return fail(EINVAL,
                "{} send requests of {} bytes do not fit the device's queue of {} KiB: lower "
                "max_send_wr, max_send_sge or max_inline_data",
                cap.max_send_wr, request_blocks * hw::wqe_block_size,
                limits.max_qp_wr * hw::wqe_block_size / 1024);
  }
  const uint32_t data_units = wqe_blocks * hw::wqe_units_per_block - header_units(init.qp_type);
  cap.max_send_wr = send.capacity = blocks / request_blocks;
  cap.max_send_sge = std::min(data_units, limits.max_sge);
  cap.max_inline_data = std::min<uint32_t>(
      data_units * hw::wqe_unit_size - sizeof(hw::InlineSegment), limits.max_inline_data);

  send.blocks = blocks;
  send.slot_memory = std::make_unique<SendSlot[]>(blocks);
  send.slots = {send.slot_memory.get(), (blocks - 1) * SlotRing::slot_bytes};
  if ((limits.capabilities & RDMADEV_CAP_ATOMIC) != 0) {
    send.atomic_bytes = sizeof(uint64_t);
  }
  if ((init.flags & RDMADEV_QP_CREATE_MEMORY_OPS) != 0) {
    send.key_changes.reserve(send.capacity);
  }
  return {};
}

void size_receive_queue(ReceiveQueue& receive, rdmadev_qp_cap& cap) {
  // The send ring follows, and must start on a block.
  cap.max_recv_wr =
      std::max(cap.max_recv_wr, hw::wqe_units_per_block / std::bit_ceil(cap.max_recv_sge));
  receive.size_for(cap);
}

std::vector<DmaRun> first_bytes(std::span<const DmaRun> runs, uint64_t bytes) {
  std::vector<DmaRun> first;
  for (auto run = runs.begin(); bytes != 0; ++run) {
    first.push_back({run->iova, std::min(run->length, bytes)});
    bytes -= first.back().length;
  }
  return first;
}

hw::ServiceType service_type(uint32_t type) {
  switch (type) {
    case RDMADEV_QPT_RC:
      return hw::ServiceType::rc;
    case RDMADEV_QPT_UC:
      return hw::ServiceType::uc;
    case RDMADEV_QPT_UD:
    case special_qp::gsi_sender:
      return hw::ServiceType::ud;
    case special_qp::smi:
      return hw::ServiceType::qp0;
    case special_qp::gsi:
      return hw::ServiceType::qp1;
    case umr_qp:
      return hw::ServiceType::reg_umr;
    default:
      return hw::ServiceType::xrc;
  }
}

}  // namespace

Result<Started<QueuePair>> QueuePair::start_create(Adapter& adapter, rdmadev_pd& pd,
                                                   const rdmadev_qp_init_attr& init,
                                                   Placeholders placeholders) {
  auto qp = std::make_unique<QueuePair>(adapter);
  qp->pd = &pd;
  qp->init = init;
  if (init.qp_type >= special_qp::smi) {
    qp->special_type = std::exchange(qp->init.qp_type, RDMADEV_QPT_UD);
  }
  if (init.qp_type == special_qp::gsi_sender && adapter.caps[hw::CmdHcaCap::set_deth_sqpn] == 0) {
    return fail(EOPNOTSUPP, "the firmware sends MADs only with the P_Key at index 0");
  }
  qp->placeholders_ = placeholders;
  RDMADEV_TRY(qp->allocate_rings());
  auto job =
      adapter.firmware.start(RDMADEV_TRY(qp->creation()), [&self = *qp](const Command& done) {
        self.attach(done.out<hw::CreateQpOut>().get(hw::CreateQpOut::qpn));
      });
  return Started<QueuePair>{std::move(qp), std::move(job)};
}

Result<std::unique_ptr<QueuePair>> QueuePair::create(Adapter& adapter, rdmadev_pd& pd,
                                                     const rdmadev_qp_init_attr& init) {
  auto started = RDMADEV_TRY(start_create(adapter, pd, init));
  RDMADEV_TRY(adapter.firmware.wait(*started.job));
  return std::move(started.object);
}

Result<> QueuePair::allocate_rings() {
  uint64_t send_bytes = 0;
  if (init.cap.max_send_wr != 0) {
    RDMADEV_TRY(size_send_queue(send, init, device.info()));
    send_bytes = uint64_t{send.blocks} * hw::wqe_block_size;
  }
  if (init.cap.max_recv_wr != 0) {
    size_receive_queue(receive, init.cap);
  }
  const uint64_t receive_bytes = receive.ring_bytes();
  if (receive_bytes + send_bytes != 0) {
    const uint64_t overhang = (largest_wqe_blocks(init) - 1) * hw::wqe_block_size;
    rings_ = RDMADEV_TRY(
        device.memory().allocate(receive_bytes + send_bytes + overhang, "a queue pair"));
    receive.ring = rings_.data();
    send.ring = rings_.data() + receive_bytes;
    send.ring_end = send.ring + send_bytes;
  }

  record_ = RDMADEV_TRY(adapter.doorbell_records.take());
  receive.record = record_.get() + offsetof(hw::QpDoorbellRecord, receive_counter);
  send.record = record_.get() + offsetof(hw::QpDoorbellRecord, send_counter);
  const bool is_users_sender = special_type == 0 && send.capacity != 0;
  place_ = is_users_sender
               ? adapter.uars.take()
               : adapter.uars.shared(special_type == umr_qp ? hw::uar_fast_path_register : 0);
  send.doorbell = place_.doorbell;
  choose_post_functions(*this);
  return {};
}

void QueuePair::write_identity(View<Qpc> context) const {
  context.set(Qpc::st, service_type(special_type != 0 ? special_type : init.qp_type))
      .set(Qpc::deth_sqpn, special_type == special_qp::gsi_sender)
      .set(Qpc::pm_state, hw::PathMigrationState::migrated)
      .set(Qpc::pd, number_of(*pd))
      .set(Qpc::cqn_snd, init.send_cq != nullptr ? number_of(*init.send_cq) : placeholders_.cq)
      .set(Qpc::cqn_rcv, init.recv_cq != nullptr ? number_of(*init.recv_cq) : placeholders_.cq);
}

// On RC and UC, as in Linux. The CQEs of tag matching keep those bytes for other things.
// Only by request, since a receive's keys and memory must then last until it has been polled.
bool QueuePair::takes_payloads_in_cqes() const {
  return adapter.device.settings().scatter_to_cqe &&
         adapter.caps[hw::CmdHcaCap::sctr_data_cqe] != 0 &&
         (init.qp_type == RDMADEV_QPT_RC || init.qp_type == RDMADEV_QPT_UC) &&
         (init.srq == nullptr || init.srq->attr.srq_type != RDMADEV_SRQT_TM);
}

Result<Command> QueuePair::creation() const {
  using In = hw::CreateQpIn;
  // The device has no use for the spare memory after the send ring.
  const auto runs = first_bytes(rings_.runs(), send.ring_end - rings_.data());
  const auto pages = RDMADEV_TRY(QueuePages::of(runs, Qpc::page_offset));
  Command command = Command::make<In, hw::CreateQpOut>(hw::Opcode::create_qp, pages.list_bytes());
  pages.write_list(command.in<In>(), In::pas);

  const View<Qpc> context = command.in<In>().at(In::qpc);
  write_identity(context);
  context.set(Qpc::log_page_size, pages.log_page_size())
      .set(Qpc::uar_page, place_.uar)
      .set(Qpc::dbr_addr, DmaLinePool::iova_of(record_))
      .set(Qpc::ts_format, adapter.caps.qp_timestamps())
      .set(Qpc::fre, (init.flags & RDMADEV_QP_CREATE_MEMORY_OPS) != 0)
      .set(Qpc::no_sq, send.capacity == 0)
      .set(Qpc::log_sq_size, log2_ceil(send.blocks))
      .set(Qpc::log_rq_size, log2_ceil(receive.capacity))
      .set(Qpc::log_rq_stride, log2_ceil(receive.max_segments));
  if (adapter.caps[hw::CmdHcaCap::cqe_version] != 0) {
    context.set(Qpc::user_index, hw::no_user_index);
  }

  if (takes_payloads_in_cqes()) {
    context.set(Qpc::cs_res, hw::ResponderScatter::up_to_32b);
  }
  if (special_type == umr_qp) {
    // As Linux's create_kernel_qp() makes it.
    context.set(Qpc::pd, 0).set(Qpc::latency_sensitive, true).set(Qpc::rlky, true);
  }

  if (service_type(init.qp_type) == hw::ServiceType::xrc) {
    context.set(Qpc::rq_type, hw::RqType::shared)
        .set(Qpc::srqn_rmpn_xrqn, placeholders_.srq)
        .set(Qpc::xrcd, init.xrcd != nullptr ? number_of(*init.xrcd) : placeholders_.xrcd);
  } else if (init.srq != nullptr) {
    // The device runs a rendezvous through the QP's send side, so that must be free.
    const bool rendezvous = init.srq->attr.srq_type == RDMADEV_SRQT_TM && send.capacity == 0 &&
                            adapter.caps[hw::CmdHcaCap::rndv_offload_rc] != 0;
    context.set(Qpc::rq_type, hw::RqType::shared)
        .set(Qpc::srqn_rmpn_xrqn, number_of(*init.srq))
        .set(Qpc::offload_type, rendezvous ? hw::qp_offload_rendezvous : 0);
  } else {
    context.set(Qpc::rq_type, receive.capacity == 0 ? hw::RqType::zero_size : hw::RqType::regular);
  }
  return command;
}

void QueuePair::attach(uint32_t qpn) {
  number = qpn;
  number_in_completion = Vector32{0, 0, qpn, 0};
  send.clear(number, (init.flags & RDMADEV_QP_CREATE_SIG_ALL) != 0);
  adapter.qps.set(qpn, this);
}

void QueuePair::forget_work() {
  for_each_cq<CompletionQueue>(init, [&](CompletionQueue& cq) { cq.remove_entries_of(number); });
  send.clear(number, (init.flags & RDMADEV_QP_CREATE_SIG_ALL) != 0);
  receive.head = receive.tail = 0;
  store(record_.get(), hw::QpDoorbellRecord{});
}

Result<std::unique_ptr<Job>> QueuePair::start_destroy() {
  // The reset stops the QP, and takes its completions off the CQs.
  auto reset =
      state == RDMADEV_QPS_RESET ? finished_job() : RDMADEV_TRY(start_modify({}, RDMADEV_QP_STATE));
  auto destruction = and_then(std::move(reset), [this] {
    attr = {};
    enter_state(RDMADEV_QPS_RESET);
    return adapter.firmware.start_release(
        Command::naming(hw::Opcode::destroy_qp, hw::DestroyQpIn::qpn, number),
        [this](const Command&) { adapter.qps.forget(number, this); });
  });
  if (counter_set_ == 0) {
    return destruction;
  }
  // The QP is gone, and its number may be another's, whatever becomes of its counters.
  return and_then(std::move(destruction), [this] {
    counted = false;
    return followed_by(adapter.counters.start_remove_set(counter_set_),
                       [](const Result<>&) { return finished_job(); });
  });
}

}  // namespace rdmadev::mlx5
