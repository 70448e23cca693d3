// Changing and reading a QP's state.
#include "lib/rdmadev/mad_port.hpp"
#include "lib/rdmadev/own_qp.hpp"
#include "lib/rdmadev/path_rules.hpp"
#include "pmd/mlx5/driver/queue_pair.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::Qpc;
namespace optional = hw::optpar;

// Requests an ACK every 256 packets (Linux's MLX5_IB_ACK_REQ_FREQ), and for a signalled message.
constexpr uint32_t log_ack_interval = 8;
constexpr uint32_t log_max_datagram = 12;

Result<hw::Opcode> transition(uint32_t from, uint32_t to) {
  switch (to) {
    case RDMADEV_QPS_INIT:
      return from == RDMADEV_QPS_RESET ? hw::Opcode::rst2init_qp : hw::Opcode::init2init_qp;
    case RDMADEV_QPS_RTR:
      return hw::Opcode::init2rtr_qp;
    case RDMADEV_QPS_RTS:
      return from == RDMADEV_QPS_RTR   ? hw::Opcode::rtr2rts_qp
             : from == RDMADEV_QPS_SQE ? hw::Opcode::sqerr2rts_qp
                                       : hw::Opcode::rts2rts_qp;
    default:
      return fail(EOPNOTSUPP, "mlx5 has no published command that drains a send queue (SQD)");
  }
}

// The command's opt_param_mask. Required attributes need no bit, and RST2INIT takes none.
uint32_t optional_fields(hw::Opcode opcode, uint32_t type, uint32_t mask) {
  if (opcode == hw::Opcode::rst2init_qp) {
    return 0;
  }
  const uint32_t rights =
      optional::rwe | (type == RDMADEV_QPT_UC ? 0 : optional::rre | optional::rae);
  const auto when = [&](uint32_t given, uint32_t bits) { return (mask & given) != 0 ? bits : 0; };
  return when(RDMADEV_QP_ACCESS_FLAGS | RDMADEV_QP_MAX_DEST_RD_ATOMIC, rights) |
         when(RDMADEV_QP_PKEY_INDEX, optional::pkey_index) |
         when(RDMADEV_QP_QKEY, optional::q_key) |
         when(RDMADEV_QP_MIN_RNR_TIMER,
              opcode == hw::Opcode::init2rtr_qp ? 0 : optional::rnr_timeout);
}

void write_rights(View<Qpc> context, const rdmadev_qp_attr& attr) {
  const uint32_t rights = granted_rights(attr);
  const bool atomics = (rights & RDMADEV_ACCESS_REMOTE_ATOMIC) != 0;
  context.set(Qpc::rwe, (rights & RDMADEV_ACCESS_REMOTE_WRITE) != 0)
      .set(Qpc::rre, (rights & RDMADEV_ACCESS_REMOTE_READ) != 0)
      .set(Qpc::rae, atomics)
      .set(Qpc::atomic_mode, atomics ? hw::AtomicMode::ib_spec : hw::AtomicMode::none);
}

uint32_t mtu_code(uint32_t bytes) {
  return to_underlying(hw::QpMtu::bytes_256) + log2_floor(bytes / 256);
}

rdmadev_qp_state state_of(hw::QpState state) {
  switch (state) {
    case hw::QpState::rst:
      return RDMADEV_QPS_RESET;
    case hw::QpState::init:
      return RDMADEV_QPS_INIT;
    case hw::QpState::rtr:
      return RDMADEV_QPS_RTR;
    case hw::QpState::rts:
      return RDMADEV_QPS_RTS;
    case hw::QpState::sqer:
      return RDMADEV_QPS_SQE;
    default:
      return RDMADEV_QPS_ERR;
  }
}

}  // namespace

Result<std::unique_ptr<Job>> QueuePair::start_modify(const rdmadev_qp_attr& next, uint32_t mask) {
  Firmware& firmware = adapter.firmware;
  if (next.qp_state == RDMADEV_QPS_RESET) {
    return firmware.start_release(Command::naming(hw::Opcode::to_rst_qp, hw::Qp2rstIn::qpn, number),
                                  [this](const Command&) { forget_work(); });
  }
  if (next.qp_state == RDMADEV_QPS_ERR) {
    return firmware.start_release(
        Command::naming(hw::Opcode::to_err_qp, hw::Qp2errIn::qpn, number));
  }

  using In = hw::ModifyQpIn;
  const hw::Opcode opcode = RDMADEV_TRY(transition(state, next.qp_state));
  Command command = Command::naming(opcode, In::qpn, number);
  const View<Qpc> context =
      command.in<In>()
          .set(In::opt_param_mask, optional_fields(opcode, init.qp_type, mask))
          .at(In::qpc);
  write_identity(context);
  RDMADEV_TRY(write_attributes(context, next, mask));
  if (opcode == hw::Opcode::rst2init_qp) {
    context.set(Qpc::counter_set_id,
                counter_set_ != 0 ? counter_set_ : adapter.counters.shared_set());
  }
  if (opcode == hw::Opcode::rst2init_qp && receive.capacity != 0) {
    context.set(Qpc::dbr_addr, DmaLinePool::iova_of(record_));
  }
  // Linux names the port of QP0 and QP1 in every transition.
  if (opcode == hw::Opcode::rst2init_qp || (mask & RDMADEV_QP_PATH) != 0 || special_type != 0) {
    context.at(Qpc::primary_address_path).set(hw::Ads::vhca_port_num, port_number);
  }
  return firmware.start(std::move(command));
}

// A QP in RESET gets its counter set in RST2INIT, and one in RTS by RTS2RTS.
Result<> QueuePair::enable_counters() {
  const bool running = state == RDMADEV_QPS_RTS;
  if (running && adapter.caps[hw::CmdHcaCap::rts2rts_qp_counters_set_id] == 0) {
    return fail(EOPNOTSUPP, "this firmware gives counters only to a QP in RESET");
  }
  const uint32_t set = RDMADEV_TRY(adapter.counters.add_set());
  if (running) {
    using In = hw::ModifyQpIn;
    Command command = Command::naming(hw::Opcode::rts2rts_qp, In::qpn, number);
    const View<Qpc> context =
        command.in<In>().set(In::opt_param_mask, optional::counter_set_id).at(In::qpc);
    write_identity(context);
    context.set(Qpc::counter_set_id, set);
    if (Result<> moved = adapter.firmware.execute(std::move(command)); !moved) {
      (void)adapter.counters.remove_set(set);
      return moved;
    }
  }
  counter_set_ = set;
  return {};
}

Result<> QueuePair::connect_to_itself() {
  rdmadev_qp_attr attr{.path_mtu = 256, .dest_qp_num = number};
  uint32_t peer = 0;
  if (init.qp_type != RDMADEV_QPT_UD) {
    attr.path = RDMADEV_TRY(adapter.port.loopback_path());
    peer = RDMADEV_QP_PATH | RDMADEV_QP_DEST_QPN | RDMADEV_QP_MAX_DEST_RD_ATOMIC;
  }
  return move_to_rts(*this, attr, peer);
}

Result<> QueuePair::write_attributes(View<Qpc> context, const rdmadev_qp_attr& next,
                                     uint32_t mask) const {
  const auto given = [&](uint32_t bit, uint32_t value) { return (mask & bit) != 0 ? value : 0; };
  context.set(Qpc::log_ack_req_freq, log_ack_interval)
      .set(Qpc::remote_qpn, given(RDMADEV_QP_DEST_QPN, next.dest_qp_num))
      .set(Qpc::q_key, given(RDMADEV_QP_QKEY, next.qkey))
      .set(Qpc::next_rcv_psn, given(RDMADEV_QP_RQ_PSN, next.rq_psn))
      .set(Qpc::next_send_psn, given(RDMADEV_QP_SQ_PSN, next.sq_psn))
      .set(Qpc::min_rnr_nak, given(RDMADEV_QP_MIN_RNR_TIMER, next.min_rnr_timer))
      .set(Qpc::retry_count, given(RDMADEV_QP_RETRY_CNT, next.retry_cnt))
      .set(Qpc::rnr_retry, given(RDMADEV_QP_RNR_RETRY, next.rnr_retry))
      .set(Qpc::log_sra_max, given(RDMADEV_QP_MAX_QP_RD_ATOMIC, log2_ceil(next.max_rd_atomic)))
      .set(Qpc::log_rra_max,
           given(RDMADEV_QP_MAX_DEST_RD_ATOMIC, log2_ceil(next.max_dest_rd_atomic)));
  if ((mask & (RDMADEV_QP_ACCESS_FLAGS | RDMADEV_QP_MAX_DEST_RD_ATOMIC)) != 0) {
    write_rights(context, next);
  }

  const View<hw::Ads> path = context.at(Qpc::primary_address_path);
  path.set(hw::Ads::pkey_index, given(RDMADEV_QP_PKEY_INDEX, next.pkey_index))
      .set(hw::Ads::ack_timeout, given(RDMADEV_QP_TIMEOUT, next.timeout));
  if (special_type != 0 && special_type != umr_qp) {
    context.set(Qpc::mtu, hw::QpMtu::bytes_256)
        .set(Qpc::log_msg_max, log2_floor(RDMADEV_MAD_SIZE))
        .set(Qpc::deth_sqpn, special_type == special_qp::gsi_sender);
  } else if (init.qp_type == RDMADEV_QPT_UD) {
    context.set(Qpc::mtu, hw::QpMtu::bytes_4k).set(Qpc::log_msg_max, log_max_datagram);
  } else if ((mask & RDMADEV_QP_PATH) != 0) {
    context.set(Qpc::mtu, mtu_code(next.path_mtu))
        .set(Qpc::log_msg_max, adapter.caps[hw::CmdHcaCap::log_max_msg]);
    RDMADEV_TRY(adapter.port.encode(next.path, number, next.dest_qp_num, path));
  }
  return {};
}

Result<> QueuePair::query(rdmadev_qp_attr& current) {
  if (device.failure()) {
    current.qp_state = state == RDMADEV_QPS_RESET ? RDMADEV_QPS_RESET : RDMADEV_QPS_ERR;
    return {};
  }
  using Out = hw::QueryQpOut;
  const Command reply = RDMADEV_TRY(
      adapter.firmware.run(Command::naming<Out>(hw::Opcode::query_qp, hw::QueryQpIn::qpn, number)));
  const auto context = reply.out<Out>().at(Out::qpc);
  current.qp_state = state_of(context.get<hw::QpState>(Qpc::state));
  current.rq_psn = context.get(Qpc::next_rcv_psn);
  current.sq_psn = context.get(Qpc::next_send_psn);
  return {};
}

}  // namespace rdmadev::mlx5
