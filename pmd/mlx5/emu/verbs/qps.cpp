#include "pmd/mlx5/emu/verbs/qps.hpp"

#include "pmd/mlx5/emu/verbs/transitions.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using generic::QpType;
using hw::CmdHcaCap;
using hw::CommandStatus;
using hw::Opcode;
using hw::Qpc;
using hw::RqType;
using hw::ServiceType;

Outcome<> check_features(ConstView<Qpc> context) {
  if (context.get<hw::PathMigrationState>(Qpc::pm_state) != hw::PathMigrationState::migrated) {
    return refuse(CommandStatus::bad_parameter, "a QP must be created with pm_state 3, migrated");
  }
  for (const auto field :
       {Qpc::wq_signature, Qpc::ulp_stateless_offload_mode, Qpc::req_e2e_credit_mode}) {
    if (context.get(field) != 0) {
      return refuse(CommandStatus::bad_parameter, "the QP feature at bit {:#x} is not offered",
                    field.bit);
    }
  }
  if (name_of(context.get<RqType>(Qpc::rq_type)).empty() ||
      name_of(context.get<hw::RequesterScatter>(Qpc::cs_req)).empty() ||
      name_of(context.get<hw::ResponderScatter>(Qpc::cs_res)).empty()) {
    return refuse(CommandStatus::bad_parameter, "rq_type, cs_req or cs_res has a reserved value");
  }
  // The device writes the WQEs of a rendezvous itself.
  if (context.get(Qpc::offload_type) != 0 &&
      (!context.get<bool>(Qpc::no_sq) || context.get<ServiceType>(Qpc::st) != ServiceType::rc)) {
    return refuse(CommandStatus::bad_parameter, "rendezvous offload needs an RC QP with no_sq");
  }
  return check_doorbell_record(context.get(Qpc::dbr_addr));
}

}  // namespace

Qps::Qps(QueuePair::Surroundings surroundings, const Cqs& cqs, const Transports& transports,
         uint64_t seed)
    : surroundings_(surroundings),
      hca_(surroundings.hca),
      cqs_(cqs),
      transports_(transports),
      table_(hca_.pages(), "QP", hca_.capability(CmdHcaCap::log_max_qp), seed) {
  CommandTable& commands = hca_.commands();
  commands.add(Opcode::create_qp, this, &Qps::create);
  add_destroy_command(commands, Opcode::destroy_qp, table_, hw::DestroyQpIn::qpn);
  commands.add(Opcode::query_qp, this, &Qps::query);
  commands.add(Opcode::to_err_qp, this, &Qps::to_error);
  commands.add(Opcode::to_rst_qp, this, &Qps::to_reset);
  for (const Opcode opcode : transition_opcodes) {
    commands.add(opcode, this, &Qps::modify);
  }
}

Outcome<QpType> Qps::type_of(ConstView<Qpc> context) const {
  switch (context.get<ServiceType>(Qpc::st)) {
    case ServiceType::rc:
      return QpType::rc;
    case ServiceType::uc:
      return QpType::uc;
    case ServiceType::ud:
      return QpType::ud;
    case ServiceType::xrc:
      return context.get<bool>(Qpc::no_sq) ? QpType::xrc_target : QpType::xrc_initiator;
    case ServiceType::qp1:
      return QpType::gsi;
    case ServiceType::reg_umr:
      return QpType::local;
    case ServiceType::qp0:
      if (hca_.vport().type() == hw::PortType::ib) {
        return QpType::smi;
      }
  }
  return refuse(CommandStatus::bad_parameter, "this port has no service type {:#x}",
                context.get(Qpc::st));
}

// One buffer holds the receive queue, then the send queue.
Outcome<> Qps::add_queues(ConstView<Qpc> context, std::span<const std::byte> pages,
                          QueuePair::Parts& parts) const {
  const bool has_rq = context.get<RqType>(Qpc::rq_type) == RqType::regular;
  const bool has_sq = !context.get<bool>(Qpc::no_sq);
  const ReceiveShape rq{hw::WqType::cyclic, context.get(Qpc::log_rq_size),
                        context.get(Qpc::log_rq_stride) + log2_floor(hw::wqe_unit_size)};
  const uint32_t log_sq_size = context.get(Qpc::log_sq_size);
  const uint64_t rq_bytes = has_rq ? rq.bytes() : 0;
  const uint64_t sq_bytes = has_sq ? uint64_t{hw::wqe_block_size} << log_sq_size : 0;

  RDMADEV_TRY(check_limit("a queue's log size", std::max(rq.log_size, log_sq_size),
                          hca_.capability(CmdHcaCap::log_max_qp_sz)));
  RDMADEV_TRY(check_limit("the receive stride", uint64_t{1} << rq.log_stride,
                          hca_.capability(CmdHcaCap::max_wqe_sz_rq)));
  if (has_sq && rq_bytes % hw::wqe_block_size != 0) {
    return refuse(CommandStatus::bad_parameter,
                  "a receive queue of {} bytes leaves the send queue misaligned", rq_bytes);
  }
  const auto memory = RDMADEV_TRY(QueueMemory::create(
      hca_.host(),
      {rq_bytes + sq_bytes, context.get(Qpc::log_page_size), context.get(Qpc::page_offset)},
      pages));

  const uint64_t record = context.get(Qpc::dbr_addr);
  if (has_rq) {
    parts.receive_queue.emplace(memory, rq, DoorbellRecord{hca_.dma(), record});
  }
  if (has_sq) {
    auto uar = RDMADEV_TRY(hca_.uars().use(context.get(Qpc::uar_page)));
    parts.send_cq = RDMADEV_TRY(cqs_.table().use(context.get(Qpc::cqn_snd)));
    parts.send_queue = {
        memory, rq_bytes, log_sq_size,
        DoorbellRecord{hca_.dma(), record + offsetof(hw::QpDoorbellRecord, send_counter)},
        std::move(uar)};
  }
  return {};
}

Outcome<> Qps::add_receiver(ConstView<Qpc> context, QpType type, QueuePair::Parts& parts) const {
  const auto rq_type = context.get<RqType>(Qpc::rq_type);
  if (type == QpType::xrc_target || type == QpType::xrc_initiator || type == QpType::local) {
    if (rq_type == RqType::regular) {
      return refuse(CommandStatus::bad_parameter, "XRC and UMR QPs have no receive queue");
    }
    if (type == QpType::xrc_target) {
      parts.xrcd = RDMADEV_TRY(surroundings_.srqs.domains().use(context.get(Qpc::xrcd)));
    }
    return {};
  }
  if (rq_type == RqType::shared) {
    parts.srq = Use{RDMADEV_TRY(surroundings_.srqs.table().get(context.get(Qpc::srqn_rmpn_xrqn)))};
    if (parts.srq->parts().kind == SrqKind::xrc_srq ||
        (parts.srq->tags() != nullptr && type != QpType::rc)) {
      return refuse(CommandStatus::bad_parameter, "this service cannot use that {}",
                    name_of(parts.srq->parts().kind));
    }
  }
  if (rq_type != RqType::zero_size) {
    parts.receive_cq = RDMADEV_TRY(cqs_.table().use(context.get(Qpc::cqn_rcv)));
  }
  return {};
}

// A QP runs on its CQ's engine, and CQs get engines round-robin, so a thread's queues share one.
unsigned Qps::engine_for(QpType type, const QueuePair::Parts& parts) {
  const bool is_ordinary = type == QpType::rc || type == QpType::uc || type == QpType::ud ||
                           type == QpType::xrc_initiator;
  // A list of tags has no lock, and an XRC target may meet one.
  if (!is_ordinary || (parts.srq && parts.srq->parts().tags)) {
    return 0;
  }
  std::optional<unsigned> engine;
  for (const Cq* cq : {parts.send_cq.get(), parts.receive_cq.get()}) {
    engine = engine || cq == nullptr ? engine : cq->engine;
  }
  const unsigned chosen = engine ? *engine : engines_given_++ % transports_.size();
  for (Cq* cq : {parts.send_cq.get(), parts.receive_cq.get()}) {
    if (cq != nullptr && !cq->engine) {
      cq->engine = chosen;
    }
  }
  return chosen;
}

Outcome<> Qps::create(const Call<hw::CreateQpIn, hw::CreateQpOut>& call) {
  const auto context = call.in.at(hw::CreateQpIn::qpc);
  const QpType type = RDMADEV_TRY(type_of(context));
  RDMADEV_TRY(check_features(context));
  RDMADEV_TRY(
      check_timestamp_format(hca_.capability(CmdHcaCap::roce) != 0
                                 ? hca_.capabilities().roce.view().get(hw::RoceCap::qp_ts_format)
                                 : hca_.capability(CmdHcaCap::sq_ts_format),
                             context.get(Qpc::ts_format)));
  if (context.get(Qpc::deth_sqpn) != 0 && (hca_.capability(CmdHcaCap::set_deth_sqpn) == 0 ||
                                           context.get<ServiceType>(Qpc::st) != ServiceType::ud)) {
    return refuse(CommandStatus::bad_parameter, "deth_sqpn needs a UD QP, and set_deth_sqpn");
  }
  QueuePair::Parts parts;
  // The UMR QP belongs to no PD.
  if (type != QpType::local) {
    parts.pd = RDMADEV_TRY(hca_.pds().use(context.get(Qpc::pd)));
  }
  RDMADEV_TRY(add_receiver(context, type, parts));
  RDMADEV_TRY(add_queues(context, call.in_tail, parts));

  const unsigned engine = engine_for(type, parts);
  QueuePair* qp = RDMADEV_TRY(
      table_.create_in_share(engine, transports_.size(), surroundings_, context, std::move(parts)));
  const Result<bool> joined =
      catch_bad_alloc([&]() -> Result<bool> { return qp->join(*transports_[engine], type); });
  if (!joined.value_or(false)) {
    RDMADEV_TRY(table_.destroy(qp->id()));
    if (!joined) {
      return refuse(CommandStatus::no_resources, "the process is out of memory");
    }
    return refuse(CommandStatus::resource_busy, "the port has its {} already",
                  name_of(context.get<ServiceType>(Qpc::st)));
  }
  call.out.set(hw::CreateQpOut::qpn, qp->id());
  return {};
}

Outcome<> Qps::query(const Call<hw::QueryQpIn, hw::QueryQpOut>& call) {
  const QueuePair* qp = RDMADEV_TRY(table_.get(call.in.get(hw::QueryQpIn::qpn)));
  qp->query(call.out.at(hw::QueryQpOut::qpc));
  return {};
}

Outcome<> Qps::modify(const Call<hw::ModifyQpIn>& call) {
  return run_transition(hca_, *RDMADEV_TRY(table_.get(call.in.get(hw::ModifyQpIn::qpn))), call);
}

Outcome<> Qps::to_error(const Call<hw::Qp2errIn>& call) {
  QueuePair* qp = RDMADEV_TRY(table_.get(call.in.get(hw::Qp2errIn::qpn)));
  if (!qp->move_to_error()) {
    return refuse(CommandStatus::bad_qp_state, "QP {:#x} cannot go from {} to the error state",
                  qp->id(), name_of(qp->state()));
  }
  return {};
}

Outcome<> Qps::to_reset(const Call<hw::Qp2rstIn>& call) {
  RDMADEV_TRY(table_.get(call.in.get(hw::Qp2rstIn::qpn)))->reset();
  return {};
}

}  // namespace rdmadev::mlx5::emu
