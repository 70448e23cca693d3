#include "pmd/qedr/driver/queue_pair.hpp"

#include "lib/rdmadev/jobs.hpp"
#include "pmd/qedr/driver/poll.hpp"
#include "pmd/qedr/driver/sender.hpp"

namespace rdmadev::qedr {

QueuePair::QueuePair(Adapter& adapter, Number pair)
    : rdmadev_qp(adapter.device),
      send(adapter.doorbells, hw::dpi::sq_producer, 2 * *pair + 1),
      receive(adapter.doorbells, hw::dpi::rq_producer, 2 * *pair),
      adapter_(adapter),
      pair_(std::move(pair)) {
  number = hw::qp_number_base | receive.connection;
}

// It needs no ramrod.
Result<std::unique_ptr<rdmadev_qp>> QueuePair::create(Adapter& adapter, rdmadev_pd& pd,
                                                      const rdmadev_qp_init_attr& attr) {
  RDMADEV_TRY(adapter.device.check_running());
  DmaMemory& memory = adapter.device.memory();
  auto qp = std::make_unique<QueuePair>(adapter, RDMADEV_TRY(adapter.qp_pairs.take()));
  RDMADEV_TRY(adapter.contexts.provide_connection(qp->send.connection));
  qp->pd = &pd;
  qp->init = attr;

  // Two elements come before the data, and an atomic has two more.
  rdmadev_qp_cap& cap = qp->init.cap;
  const uint32_t data_elements =
      std::max({cap.max_send_sge,
                static_cast<uint32_t>(divide_up(cap.max_inline_data, hw::wqe_element_size)), 2U});
  cap.max_send_sge = std::min(data_elements, hw::max_sges);
  cap.max_inline_data = data_elements * hw::wqe_element_size;
  // The requester wants a ring, even if nothing is ever posted.
  RDMADEV_TRY(qp->send.allocate(memory, cap.max_send_wr, 2 + data_elements, "a send queue"));
  if (attr.srq == nullptr) {
    qp->receive.max_elements = cap.max_recv_sge = std::max(cap.max_recv_sge, 1U);
    RDMADEV_TRY(qp->receive.allocate(memory, cap.max_recv_wr, cap.max_recv_sge, "a receive queue"));
  }
  qp->read_queues_ = RDMADEV_TRY(memory.allocate(2 * ring_page.bytes(), "a QP's READs in flight"));
  if ((attr.flags & RDMADEV_QP_CREATE_MEMORY_OPS) != 0) {
    qp->send.key_changes.reserve(cap.max_send_wr);
  }
  qp->send.always_flags = (attr.flags & RDMADEV_QP_CREATE_SIG_ALL) != 0 ? hw::wqe_flag::comp : 0;
  qp->pmd_post_send = rdmadev::post_send<Sender>;
  qp->pmd_post_recv = post_to_own_queue<QueuePair>;
  adapter.qps.set(qp->handle(), qp.get());
  return qp;
}

Result<std::unique_ptr<Job>> QueuePair::start_destroy() {
  return on_success(adapter_.slow_path.start_release(to_reset()), [this] {
    settle(RDMADEV_QPS_RESET);
    adapter_.qps.set(handle(), nullptr);
  });
}

void QueuePair::on_device_failure() { has_responder_ = has_requester_ = false; }

void QueuePair::flush_in_software(bool wanted) {
  const bool is_new = wanted && !is_stranded();
  set_stranded(wanted);
  // Only the CQ's own thread may look whether any receive waits.
  if (is_new && !device.has_failed() && init.recv_cq != nullptr && init.srq == nullptr &&
      !has_responder_) {
    static_cast<CompletionQueue*>(init.recv_cq)->on_notification();
  }
}

void QueuePair::settle(uint32_t next) {
  // The device may have failed since it answered.
  if (device.has_failed()) {
    has_responder_ = has_requester_ = false;
  }
  send.has_doorbell = has_requester_;
  if (next == RDMADEV_QPS_RESET) {
    for_each_cq<CompletionQueue>(init, [&](CompletionQueue& cq) { cq.remove_entries_of(*this); });
    send.clear();
    receive.rewind();
  }
  flush_in_software(device.has_failed() ? next != RDMADEV_QPS_RESET
                                        : next == RDMADEV_QPS_ERR && !has_requester_);
  if (next == RDMADEV_QPS_ERR && state == RDMADEV_QPS_INIT && init.srq != nullptr) {
    // Another thread may answer the event with a post at once.
    enter_state(next);
    device.report(RDMADEV_EVENT_QP_LAST_WQE_REACHED, *this);
  }
}

Result<> QueuePair::query(rdmadev_qp_attr& current) {
  using hw::QueryQpOutput;
  current.qp_state =
      device.has_failed() && state != RDMADEV_QPS_RESET ? RDMADEV_QPS_ERR : state.load();
  Ramrods ramrods;
  for (const auto& [exists, connection, psn] :
       {std::tuple{has_responder_, receive.connection, &current.rq_psn},
        {has_requester_, send.connection, &current.sq_psn}}) {
    if (exists) {
      ramrods.emplace_back(hw::RdmaRamrod::query_qp, connection).on_success =
          [&current, psn = psn](const Ramrod::Output& bytes) {
            const ConstView<QueryQpOutput> output{bytes.data()};
            *psn = output.get(QueryQpOutput::psn) & wire::mask24;
            if (output.get<bool>(QueryQpOutput::err_flg)) {
              current.qp_state = RDMADEV_QPS_ERR;
            }
          };
    }
  }
  RDMADEV_TRY(adapter_.slow_path.execute(std::move(ramrods)));
  if (current.qp_state == RDMADEV_QPS_ERR) {
    settle(RDMADEV_QPS_ERR);
  }
  return {};
}

}  // namespace rdmadev::qedr
