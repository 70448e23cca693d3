// A QP's changes of state. Each takes a whole context, and a mask of its optional parts.
// The fields are those that Linux's __mlx4_ib_modify_qp() sets.
#include "lib/rdmadev/path_rules.hpp"
#include "pmd/mlx4/driver/completion_queue.hpp"
#include "pmd/mlx4/driver/memory_keys.hpp"
#include "pmd/mlx4/driver/shared_receive_queue.hpp"

namespace rdmadev::mlx4 {
namespace {

using hw::QpContext;
using hw::QpPath;
using Optional = hw::QpOptionalParameter;

// By rdmadev_qp_state.
constexpr std::array card_states{hw::QpState::rst, hw::QpState::init, hw::QpState::rtr,
                                 hw::QpState::rts, hw::QpState::sqd,  hw::QpState::sqer,
                                 hw::QpState::err};

hw::Opcode transition(uint32_t from, uint32_t to) {
  using enum hw::Opcode;
  switch (to) {
    case RDMADEV_QPS_INIT:
      return from == RDMADEV_QPS_RESET ? rst2init_qp : init2init_qp;
    case RDMADEV_QPS_RTR:
      return init2rtr_qp;
    case RDMADEV_QPS_SQD:
      return from == RDMADEV_QPS_SQD ? sqd2sqd_qp : rts2sqd_qp;
    case RDMADEV_QPS_RTS:
      return from == RDMADEV_QPS_RTR   ? rtr2rts_qp
             : from == RDMADEV_QPS_SQD ? sqd2rts_qp
             : from == RDMADEV_QPS_SQE ? sqerr2rts_qp
                                       : rts2rts_qp;
    default:
      return to_err_qp;
  }
}

hw::QpService service_of(const QueuePair& qp) {
  switch (qp.init.qp_type) {
    case RDMADEV_QPT_RC:
      return hw::QpService::rc;
    case RDMADEV_QPT_UC:
      return hw::QpService::uc;
    case RDMADEV_QPT_UD:
      return qp.builds_headers() ? hw::QpService::mlx : hw::QpService::ud;
    default:
      return hw::QpService::xrc;
  }
}

uint32_t mtu_code(uint32_t bytes) { return log2_floor(bytes / 128); }

}  // namespace

Result<std::unique_ptr<Job>> QueuePair::start_modify(const rdmadev_qp_attr& next, uint32_t mask) {
  if (next.qp_state == RDMADEV_QPS_RESET) {
    if (state == RDMADEV_QPS_RESET) {
      return finished_job();
    }
    return adapter.firmware.start({.opcode = hw::Opcode::to_rst_qp,
                                   .modifier = number,
                                   .op_modifier = hw::qp_reset_directly,
                                   .releases = true},
                                  [this](const Reply&) { forget_work(); });
  }
  if ((mask & RDMADEV_QP_PATH) != 0) {
    RDMADEV_TRY(adapter.port.own().check_family(next.path));
  }
  const hw::Opcode opcode = transition(state, next.qp_state);
  Record<hw::ModifyQpIn> request;
  const auto context = request.view()
                           .at(hw::ModifyQpIn::context)
                           .set(QpContext::state, card_states.at(next.qp_state));
  write_identity(context);
  if (opcode == hw::Opcode::rst2init_qp) {
    write_memory(context);
  }
  request.view().set(hw::ModifyQpIn::optpar,
                     write_route(context, next, mask) | write_attributes(context, next, mask));
  return adapter.firmware.start(
      {.opcode = opcode,
       .modifier = number | (opcode == hw::Opcode::rts2sqd_qp ? hw::qp_drained_event : 0),
       .input = mailbox_of(request),
       .releases = opcode == hw::Opcode::to_err_qp});
}

void QueuePair::write_identity(View<QpContext> context) const {
  constexpr uint32_t log_ack_interval = 8;
  constexpr uint32_t log_unit = log2_floor(hw::wqe_unit_size);
  const uint32_t send_cq = init.send_cq != nullptr ? number_of(*init.send_cq) : spare_cq_;
  context.set(QpContext::st, service_of(*this))
      .set(QpContext::pm_state, hw::PathMigration::migrated)
      .set(QpContext::pd, number_of(*pd))
      .set(QpContext::log_rq_size, log2_floor(receive.capacity))
      .set(QpContext::log_rq_stride, log2_floor(receive.max_segments))
      .set(QpContext::log_sq_size, log2_floor(send.size))
      .set(QpContext::log_sq_stride, log2_floor(send.stride) - log_unit)
      .set(QpContext::usr_page, adapter.uars.uar_of(doorbell_page_))
      .set(QpContext::local_qpn, number)
      .set(QpContext::ack_req_freq, log_ack_interval)
      .set(QpContext::fre, (init.flags & RDMADEV_QP_CREATE_MEMORY_OPS) != 0)
      .set(QpContext::cqn_send, send_cq)
      .set(QpContext::cqn_recv, init.recv_cq != nullptr ? number_of(*init.recv_cq) : send_cq);
  if (init.srq != nullptr) {
    // A shared queue has no credits to offer.
    context.set(QpContext::srq_en, true)
        .set(QpContext::srqn, number_of(*init.srq))
        .set(QpContext::ric, true);
  }
}

void QueuePair::write_memory(View<QpContext> context) const {
  rings_.pages.describe(context);
  if (init.srq == nullptr && service_of(*this) != hw::QpService::xrc) {
    context.set(QpContext::db_rec_addr, DmaLinePool::iova_of(record_));
  }
  context.set(QpContext::xrcd, init.xrcd != nullptr ? number_of(*init.xrcd) : 0)
      .set(QpContext::param3, special_type == raw_ethernet_qp ? hw::qp_keep_vlan : 0);
}

uint32_t QueuePair::write_attributes(View<QpContext> context, const rdmadev_qp_attr& next,
                                     uint32_t mask) const {
  uint32_t optional = 0;
  const auto given = [&](uint32_t bits, uint32_t value, Optional parameter = {}) {
    optional |= (mask & bits) != 0 ? to_underlying(parameter) : 0;
    return (mask & bits) != 0 ? value : 0;
  };
  constexpr uint32_t rights_bits = RDMADEV_QP_ACCESS_FLAGS | RDMADEV_QP_MAX_DEST_RD_ATOMIC;
  const auto grants = [&](uint32_t right) { return (granted_rights(next) & right) != 0 ? 1U : 0U; };
  context.set(QpContext::remote_qpn, given(RDMADEV_QP_DEST_QPN, next.dest_qp_num))
      .set(QpContext::next_recv_psn, given(RDMADEV_QP_RQ_PSN, next.rq_psn))
      .set(QpContext::next_send_psn, given(RDMADEV_QP_SQ_PSN, next.sq_psn))
      .set(QpContext::qkey, given(RDMADEV_QP_QKEY, next.qkey, Optional::q_key))
      .set(QpContext::min_rnr_nak,
           given(RDMADEV_QP_MIN_RNR_TIMER, next.min_rnr_timer, Optional::rnr_timeout))
      .set(QpContext::retry_count,
           given(RDMADEV_QP_RETRY_CNT, next.retry_cnt, Optional::retry_count))
      .set(QpContext::rnr_retry, given(RDMADEV_QP_RNR_RETRY, next.rnr_retry, Optional::rnr_retry))
      .set(QpContext::log_sra_max,
           given(RDMADEV_QP_MAX_QP_RD_ATOMIC, log2_ceil(next.max_rd_atomic), Optional::sra_max))
      .set(QpContext::log_rra_max, given(RDMADEV_QP_MAX_DEST_RD_ATOMIC,
                                         log2_ceil(next.max_dest_rd_atomic), Optional::rra_max))
      .set(QpContext::rwe, given(rights_bits, grants(RDMADEV_ACCESS_REMOTE_WRITE), Optional::rwe))
      .set(QpContext::rre, given(rights_bits, grants(RDMADEV_ACCESS_REMOTE_READ), Optional::rre))
      .set(QpContext::rae, given(rights_bits, grants(RDMADEV_ACCESS_REMOTE_ATOMIC), Optional::rae))
      .at(QpContext::pri_path)
      .set(QpPath::pkey_index, given(RDMADEV_QP_PKEY_INDEX, next.pkey_index, Optional::pkey_index))
      .set(QpPath::ack_timeout, given(RDMADEV_QP_TIMEOUT, next.timeout, Optional::ack_timeout));
  return optional;
}

uint32_t QueuePair::write_route(View<QpContext> context, const rdmadev_qp_attr& next,
                                uint32_t mask) const {
  const Port& port = adapter.port;
  const auto path = context.at(QpContext::pri_path);
  const bool datagrams = init.qp_type == RDMADEV_QPT_UD;
  const bool to_rtr = next.qp_state == RDMADEV_QPS_RTR;
  uint32_t optional = 0;
  if (special_type == raw_ethernet_qp) {
    context.set(QpContext::mtu, hw::qp_mtu_raw_ethernet)
        .set(QpContext::msg_max, QpContext::msg_max.max());
    path.set(QpPath::link_type, hw::PathLinkType::eth);
  } else if (datagrams) {
    constexpr uint32_t log_longest_mad = 11;
    constexpr uint32_t log_longest_datagram = 13;
    context.set(QpContext::mtu, mtu_code(wire::max_payload))
        .set(QpContext::msg_max, builds_headers() ? log_longest_mad : log_longest_datagram);
  } else if ((mask & RDMADEV_QP_PATH_MTU) != 0) {
    context.set(QpContext::mtu, mtu_code(next.path_mtu))
        .set(QpContext::msg_max, adapter.caps[hw::QueryDevCapOut::log_max_msg_sz]);
  }
  if ((mask & RDMADEV_QP_PATH) != 0) {
    port.encode(next.path, path);
    optional = to_underlying(Optional::primary_addr_path) | to_underlying(Optional::sched_queue);
  }
  if (to_rtr) {
    const bool v2 = port.is_roce_v2() && (!datagrams || special_type == special_qp::gsi_sender);
    context.set(QpContext::roce_mode, v2 ? hw::RoceMode::v2 : hw::RoceMode::v1);
    path.set(QpPath::counter_index, hw::no_counter);
  }
  if (to_rtr && datagrams) {
    path.set(QpPath::sched_queue,
             port.schedule(special_type == special_qp::smi ? hw::sched_qp0 : hw::sched_default));
    if (port.is_ethernet() && !builds_headers()) {
      path.set(QpPath::grh, true).set(QpPath::link_type, hw::PathLinkType::eth);
      optional = to_underlying(Optional::primary_addr_path);
    } else if (port.is_ethernet() && special_type != raw_ethernet_qp) {
      path.set(QpPath::feup, hw::feup_keep_source_mac);
    }
  }
  if (state == RDMADEV_QPS_RTR && next.qp_state == RDMADEV_QPS_RTS &&
      adapter.caps.has_extension(hw::bmme::roce_v1_v2)) {
    const uint32_t flow = next.path.flow_label;
    context.set(QpContext::roce_entropy,
                flow != 0 ? udp_port_of(flow) : hw::roce_entropy(number, next.dest_qp_num));
  }
  return optional;
}

Result<> QueuePair::query(rdmadev_qp_attr& current) {
  if (state == RDMADEV_QPS_RESET || device.failure()) {
    current.qp_state = state == RDMADEV_QPS_RESET ? RDMADEV_QPS_RESET : RDMADEV_QPS_ERR;
    return {};
  }
  const auto reply =
      RDMADEV_TRY(adapter.firmware.query<hw::ModifyQpIn>({hw::Opcode::query_qp, number}));
  const auto context = reply.view().at(hw::ModifyQpIn::context);
  const auto reported = context.get<hw::QpState>(QpContext::state);
  const size_t index =
      std::ranges::find(card_states,
                        reported == hw::QpState::sq_draining ? hw::QpState::sqd : reported) -
      card_states.begin();
  current.qp_state = std::min<size_t>(index, RDMADEV_QPS_ERR);
  current.rq_psn = context.get(QpContext::next_recv_psn);
  current.sq_psn = context.get(QpContext::next_send_psn);
  return {};
}

}  // namespace rdmadev::mlx4
