// The ramrods that take a QP from one state to the next.
#include "lib/rdmadev/jobs.hpp"
#include "lib/rdmadev/path_rules.hpp"
#include "pmd/qedr/driver/completion_queue.hpp"
#include "pmd/qedr/driver/queue_pair.hpp"
#include "pmd/qedr/driver/shared_receive_queue.hpp"

namespace rdmadev::qedr {
namespace {

using hw::RdmaRamrod;

void store_gid(std::span<std::byte> to, wire::Gid gid, wire::Network network) {
  if (network == wire::Network::ipv4) {
    std::fill_n(gid.begin(), sizeof gid - sizeof(wire::Ipv4), 0);
  }
  store(to.data(), hw::swap_each<uint32_t>(gid));
}

template <class Layout>
void grant_rights(View<Layout> responder, const rdmadev_qp_attr& attr) {
  const uint32_t rights = granted_rights(attr);
  responder.set(Layout::rdma_rd_en, (rights & RDMADEV_ACCESS_REMOTE_READ) != 0)
      .set(Layout::rdma_wr_en, (rights & RDMADEV_ACCESS_REMOTE_WRITE) != 0)
      .set(Layout::atomic_en, (rights & RDMADEV_ACCESS_REMOTE_ATOMIC) != 0);
}

// The firmware counts milliseconds. Linux's qedr_modify_qp() rounds in the same way.
uint32_t timeout_in_milliseconds(uint32_t code) {
  constexpr uint32_t one_millisecond = 8;  // 4.096 us times 2^8
  return code == 0 ? 0 : 1U << (std::max(code, one_millisecond) - one_millisecond);
}

}  // namespace

// Each half has a copy of its own.
template <class Layout>
Record<Layout> QueuePair::describe_path(const rdmadev_qp_attr& next, const rdmadev_cq& cq) const {
  using enum wire::Network;
  const Board& board = adapter_.board;
  const wire::Addressing way = adapter_.port.own().addressing(next.path);
  Record<Layout> record;
  const View<Layout> view = record.view();
  view.set(Layout::roce_flavor, way.network == roce_v1 ? hw::RoceFlavor::plain_roce
                                : way.network == ipv4  ? hw::RoceFlavor::rroce_ipv4
                                                       : hw::RoceFlavor::rroce_ipv6)
      .set(Layout::traffic_class, way.traffic_class)
      .set(Layout::hop_limit, way.hop_limit)
      .set(Layout::flow_label, way.flow_label)
      .set(Layout::vlan_id,
           way.vlan ? *way.vlan | way.service_level << wire::vlan_priority_shift : 0)
      .set(Layout::udp_src_port, udp_port_of(flow_of(next.path, number, next.dest_qp_num)))
      .set(Layout::p_key, UINT16_MAX)
      .set(Layout::dst_qp_id, next.dest_qp_num)
      .set(Layout::mtu, next.path_mtu)
      .set(Layout::pd, number_of(*pd))
      .set(Layout::cq_cid, board.qualified(number_of(cq)))
      .set(Layout::qp_handle_for_cqe, handle())
      .set(Layout::qp_handle_for_async, handle())
      .set(Layout::stats_counter_id, board.counter_sets.first)
      .set(Layout::regular_latency_phy_queue, number_of(PhysicalQueue::offload, board))
      .set(Layout::low_latency_phy_queue, number_of(PhysicalQueue::low_latency, board));
  store(view.at(Layout::local_mac_addr).data(), hw::swap_each<uint16_t>(way.source.mac));
  store(view.at(Layout::remote_mac_addr).data(), hw::swap_each<uint16_t>(way.destination.mac));
  store_gid(view.at(Layout::src_gid), way.source.gid, way.network);
  store_gid(view.at(Layout::dst_gid), way.destination.gid, way.network);
  return record;
}

Ramrod QueuePair::create_responder(const rdmadev_qp_attr& next) {
  using hw::CreateResponder;
  Record<CreateResponder> record = describe_path<CreateResponder>(next, *init.recv_cq);
  const auto view = record.view()
                        .set(CreateResponder::initial_psn, next.rq_psn)
                        .set(CreateResponder::min_rnr_nak_timer, next.min_rnr_timer)
                        .set(CreateResponder::max_ird, next.max_dest_rd_atomic)
                        .set(CreateResponder::irq_pbl_addr, read_queues_.iova())
                        .set(CreateResponder::irq_num_pages, 1)
                        .set(CreateResponder::opaque_fid, adapter_.board.opaque_function);
  grant_rights(view, next);
  if (const auto* shared = static_cast<const SharedReceiveQueue*>(init.srq)) {
    view.set(CreateResponder::srq_flg, true).set(CreateResponder::srq_idx, shared->number());
  } else {
    view.set(CreateResponder::e2e_flow_control_en, true)
        .set(CreateResponder::rq_pbl_addr, receive.memory.page_list())
        .set(CreateResponder::rq_num_pages, receive.memory.pages());
  }
  Ramrod ramrod{RdmaRamrod::create_qp, receive.connection, record};
  ramrod.ready = [this] {
    return !adapter_.retiring[receive.connection] && !adapter_.retiring[send.connection];
  };
  // Until now the doorbell had no context to go to.
  ramrod.on_success = [this](const Ramrod::Output&) {
    has_responder_ = true;
    receive.doorbell.ring_again();
  };
  return ramrod;
}

Ramrod QueuePair::create_requester(const rdmadev_qp_attr& next) {
  using hw::CreateRequester;
  Record<CreateRequester> record =
      describe_path<CreateRequester>(next, init.send_cq != nullptr ? *init.send_cq : *init.recv_cq);
  record.view()
      .set(CreateRequester::initial_psn, next.sq_psn)
      .set(CreateRequester::ack_timeout_val, timeout_in_milliseconds(next.timeout))
      .set(CreateRequester::err_retry_cnt, next.retry_cnt)
      .set(CreateRequester::rnr_nak_cnt, next.rnr_retry)
      .set(CreateRequester::max_ord, std::max<uint8_t>(next.max_rd_atomic, 1))
      .set(CreateRequester::orq_pbl_addr, read_queues_.iova(ring_page.bytes()))
      .set(CreateRequester::orq_num_pages, 1)
      .set(CreateRequester::sq_pbl_addr, send.memory.page_list())
      .set(CreateRequester::sq_num_pages, send.memory.pages())
      .set(CreateRequester::fmr_and_reserved_en, (init.flags & RDMADEV_QP_CREATE_MEMORY_OPS) != 0);
  Ramrod ramrod{RdmaRamrod::create_qp, send.connection, record};
  ramrod.on_success = [this](const Ramrod::Output&) { has_requester_ = true; };
  return ramrod;
}

Ramrod QueuePair::modify_responder(const rdmadev_qp_attr& next, uint32_t mask) const {
  using hw::ModifyResponder;
  Record<ModifyResponder> record;
  grant_rights(record.view(), next);
  record.view()
      .set(ModifyResponder::move_to_err_flg, next.qp_state == RDMADEV_QPS_ERR)
      .set(ModifyResponder::rdma_ops_en_flg, (mask & RDMADEV_QP_ACCESS_FLAGS) != 0)
      .set(ModifyResponder::min_rnr_nak_timer_flg, (mask & RDMADEV_QP_MIN_RNR_TIMER) != 0)
      .set(ModifyResponder::min_rnr_nak_timer, next.min_rnr_timer);
  return {RdmaRamrod::modify_qp, receive.connection, record};
}

// A requester that is told neither to fail nor to drain goes on sending.
Ramrod QueuePair::modify_requester(uint32_t next) const {
  using hw::ModifyRequester;
  Record<ModifyRequester> record;
  record.view()
      .set(ModifyRequester::move_to_err_flg, next == RDMADEV_QPS_ERR)
      .set(ModifyRequester::move_to_sqd_flg, next == RDMADEV_QPS_SQD)
      .set(ModifyRequester::en_sqd_async_notify, next == RDMADEV_QPS_SQD);
  return {RdmaRamrod::modify_qp, send.connection, record};
}

// The event that ends the retirement may come before the ramrod's answer.
Ramrod QueuePair::destroy_half(uint32_t connection) {
  Ramrod ramrod{RdmaRamrod::destroy_qp, connection};
  ramrod.on_success = [this, connection](const Ramrod::Output&) {
    (connection == send.connection ? has_requester_ : has_responder_) = false;
    adapter_.retiring.flip(connection);
  };
  return ramrod;
}

Ramrods QueuePair::to_error() const {
  Ramrods ramrods;
  if (has_responder_) {
    ramrods.push_back(modify_responder({.qp_state = RDMADEV_QPS_ERR}, 0));
  }
  if (has_requester_) {
    ramrods.push_back(modify_requester(RDMADEV_QPS_ERR));
  }
  return ramrods;
}

// The firmware destroys only a half that has failed. The responder goes first, as in Linux's
// qed_roce_destroy_qp().
Ramrods QueuePair::to_reset() {
  Ramrods ramrods = to_error();
  if (has_responder_) {
    ramrods.push_back(destroy_half(receive.connection));
  }
  if (has_requester_) {
    ramrods.push_back(destroy_half(send.connection));
  }
  return ramrods;
}

Result<std::unique_ptr<Job>> QueuePair::start_modify(const rdmadev_qp_attr& next, uint32_t mask) {
  // A stopped card has no halves left, so these two need nothing of it.
  if (next.qp_state != RDMADEV_QPS_RESET && next.qp_state != RDMADEV_QPS_ERR) {
    RDMADEV_TRY(device.check_running());
  }
  if (next.pkey_index != 0) {
    return fail(EINVAL, "the port has no P_Key at index {}", next.pkey_index);
  }
  Ramrods ramrods;
  if (next.qp_state == RDMADEV_QPS_RESET) {
    ramrods = to_reset();
  } else if (next.qp_state == RDMADEV_QPS_ERR) {
    ramrods = to_error();
  } else if (next.qp_state == RDMADEV_QPS_RTR) {
    RDMADEV_TRY(adapter_.port.own().check_family(next.path));
    ramrods.push_back(create_responder(next));
  } else if (next.qp_state != RDMADEV_QPS_INIT) {
    // As in Linux's qed_roce_modify_qp(), a new requester comes before a change to the responder.
    if (!has_requester_) {
      ramrods.push_back(create_requester(next));
    }
    if ((mask & (RDMADEV_QP_ACCESS_FLAGS | RDMADEV_QP_MIN_RNR_TIMER)) != 0) {
      ramrods.push_back(modify_responder(next, mask));
    }
    if (has_requester_ && (state != RDMADEV_QPS_SQD || next.qp_state != RDMADEV_QPS_SQD)) {
      ramrods.push_back(modify_requester(next.qp_state));
    }
  }
  return on_success(adapter_.slow_path.start(std::move(ramrods)),
                    [this, reached = next.qp_state] { settle(reached); });
}

}  // namespace rdmadev::qedr
