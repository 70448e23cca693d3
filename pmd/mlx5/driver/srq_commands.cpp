#include "pmd/mlx5/driver/srq_commands.hpp"

#include <rdmadev.h>

#include "pmd/mlx5/driver/queue_pages.hpp"
#include "pmd/mlx5/hw/srq.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5 {
namespace {

using hw::Opcode;

template <class In, class Out, class Context>
Result<Command> create_with_srq_context(Opcode opcode, NestedField<In, Context> place,
                                        const SrqShape& shape) {
  const auto pages = RDMADEV_TRY(QueuePages::of(shape.memory, Context::page_offset));
  Command command = Command::make<In, Out>(opcode, pages.list_bytes());
  pages.write_list(command.in<In>(), In::pas);
  command.in<In>()
      .at(place)
      .set(Context::log_page_size, pages.log_page_size())
      .set(Context::page_offset, pages.page_offset())
      .set(Context::log_rq_stride, shape.log_wqe_bytes - log2_floor(hw::wqe_unit_size))
      .set(Context::pd, shape.pd)
      .set(Context::cqn, shape.cq)
      .set(Context::xrcd, shape.xrcd);
  return command;
}

template <class In, class Out, class Context>
Result<Command> create_with_work_queue(Opcode opcode, NestedField<In, Context> place,
                                       const SrqShape& shape) {
  using hw::Wq;
  const auto pages = RDMADEV_TRY(QueuePages::of(shape.memory, Wq::page_offset));
  Command command = Command::make<In, Out>(opcode, pages.list_bytes());
  const View<Wq> queue = command.in<In>().at(place).at(Context::wq);
  pages.write_list(queue, Wq::pas);
  queue.set(Wq::log_wq_pg_sz, pages.log_page_size())
      .set(Wq::page_offset, pages.page_offset())
      .set(Wq::log_wq_stride, shape.log_wqe_bytes)
      .set(Wq::log_wq_sz, shape.log_size)
      .set(Wq::pd, shape.pd)
      .set(Wq::dbr_addr, shape.record);
  return command;
}

Result<Command> create_srq(const SrqShape& shape) {
  using In = hw::CreateSrqIn;
  Command command = RDMADEV_TRY(create_with_srq_context<In, hw::CreateSrqOut>(
      Opcode::create_srq, In::srq_context_entry, shape));
  command.in<In>()
      .at(In::srq_context_entry)
      .set(hw::Srqc::log_srq_size, shape.log_size)
      .set(hw::Srqc::dbr_addr, shape.record);
  return command;
}

Result<Command> create_xrc_srq(const SrqShape& shape) {
  using In = hw::CreateXrcSrqIn;
  Command command = RDMADEV_TRY(create_with_srq_context<In, hw::CreateXrcSrqOut>(
      Opcode::create_xrc_srq, In::xrc_srq_context_entry, shape));
  const uint64_t record = to_underlying(shape.record);
  command.in<In>()
      .at(In::xrc_srq_context_entry)
      .set(hw::XrcSrqc::log_xrc_srq_size, shape.log_size)
      .set(hw::XrcSrqc::user_index, shape.user_index)
      .set(hw::XrcSrqc::db_record_addr_h, record >> 32)
      .set(hw::XrcSrqc::db_record_addr_l, record >> 2);
  return command;
}

Result<Command> create_rmp(const SrqShape& shape) {
  using In = hw::CreateRmpIn;
  Command command =
      RDMADEV_TRY(create_with_work_queue<In, hw::CreateRmpOut>(Opcode::create_rmp, In::ctx, shape));
  command.in<In>().at(In::ctx).set(hw::Rmpc::state, hw::RmpState::rdy);
  return command;
}

Result<Command> create_xrq(const SrqShape& shape) {
  using In = hw::CreateXrqIn;
  using hw::Xrqc;
  Command command = RDMADEV_TRY(
      create_with_work_queue<In, hw::CreateXrqOut>(Opcode::create_xrq, In::xrq_context, shape));
  command.in<In>()
      .at(In::xrq_context)
      .set(Xrqc::topology, hw::XrqTopology::tag_matching)
      .set(Xrqc::offload, shape.rendezvous ? hw::xrq_offload_rendezvous : 0)
      .set(Xrqc::user_index, shape.user_index)
      .set(Xrqc::cqn, shape.cq)
      .at(Xrqc::tag_matching_topology_context)
      .set(hw::TagMatchingTopologyContext::log_matching_list_sz, shape.log_tag_list_size);
  return command;
}

template <hw::ArmRqMode mode>
Command arm_rq(uint32_t number, uint32_t limit) {
  Command command = Command::naming(Opcode::arm_rq, hw::ArmRqIn::srq_number, number);
  command.set_op_mod(mode);
  command.in<hw::ArmRqIn>().set(hw::ArmRqIn::lwm, limit);
  return command;
}

Command arm_xrc_srq(uint32_t number, uint32_t limit) {
  Command command = Command::naming(Opcode::arm_xrc_srq, hw::ArmXrcSrqIn::xrc_srqn, number);
  command.set_op_mod(hw::arm_xrc_srq_op_mod);
  command.in<hw::ArmXrcSrqIn>().set(hw::ArmXrcSrqIn::lwm, limit);
  return command;
}

Command arm_rmp(uint32_t number, uint32_t limit) {
  using In = hw::ModifyRmpIn;
  Command command = Command::naming(Opcode::modify_rmp, In::rmpn, number);
  const View<In> in = command.in<In>().set(In::rmp_state, hw::RmpState::rdy);
  in.at(In::bitmask).set(hw::RmpBitmask::lwm, true);
  in.at(In::ctx).set(hw::Rmpc::state, hw::RmpState::rdy).at(hw::Rmpc::wq).set(hw::Wq::lwm, limit);
  return command;
}

template <Opcode opcode, auto field, class Out = hw::MboxOut>
Command naming(uint32_t number) {
  return Command::naming<Out>(opcode, field, number);
}

// A field of a reply, through the parts that lead to it.
template <class Out, auto... steps>
uint32_t reply_field(const Command& command) {
  const auto descend = [](const auto& self, auto view, auto step, auto... rest) {
    if constexpr (sizeof...(rest) == 0) {
      return view.get(step);
    } else {
      return self(self, view.at(step), rest...);
    }
  };
  return descend(descend, command.out<Out>(), steps...);
}

constexpr SrqCommands srq = {
    create_srq,
    naming<Opcode::destroy_srq, hw::DestroySrqIn::srqn>,
    arm_rq<hw::ArmRqMode::srq>,
    naming<Opcode::query_srq, hw::QuerySrqIn::srqn, hw::QuerySrqOut>,
    reply_field<hw::CreateSrqOut, hw::CreateSrqOut::srqn>,
    reply_field<hw::QuerySrqOut, hw::QuerySrqOut::srq_context_entry, hw::Srqc::lwm>,
};

constexpr SrqCommands xrc_srq = {
    create_xrc_srq,
    naming<Opcode::destroy_xrc_srq, hw::DestroyXrcSrqIn::xrc_srqn>,
    arm_xrc_srq,
    naming<Opcode::query_xrc_srq, hw::QueryXrcSrqIn::xrc_srqn, hw::QueryXrcSrqOut>,
    reply_field<hw::CreateXrcSrqOut, hw::CreateXrcSrqOut::xrc_srqn>,
    reply_field<hw::QueryXrcSrqOut, hw::QueryXrcSrqOut::xrc_srq_context_entry, hw::XrcSrqc::lwm>,
};

constexpr SrqCommands rmp = {
    create_rmp,
    naming<Opcode::destroy_rmp, hw::DestroyRmpIn::rmpn>,
    arm_rmp,
    naming<Opcode::query_rmp, hw::QueryRmpIn::rmpn, hw::QueryRmpOut>,
    reply_field<hw::CreateRmpOut, hw::CreateRmpOut::rmpn>,
    reply_field<hw::QueryRmpOut, hw::QueryRmpOut::rmp_context, hw::Rmpc::wq, hw::Wq::lwm>,
};

constexpr SrqCommands xrq = {
    create_xrq,
    naming<Opcode::destroy_xrq, hw::DestroyXrqIn::xrqn>,
    arm_rq<hw::ArmRqMode::xrq>,
    naming<Opcode::query_xrq, hw::QueryXrqIn::xrqn, hw::QueryXrqOut>,
    reply_field<hw::CreateXrqOut, hw::CreateXrqOut::xrqn>,
    reply_field<hw::QueryXrqOut, hw::QueryXrqOut::xrq_context, hw::Xrqc::wq, hw::Wq::lwm>,
};

}  // namespace

const SrqCommands& srq_commands_for(uint32_t srq_type, uint32_t issi) {
  if (issi == 0) {
    return srq;
  }
  return srq_type == RDMADEV_SRQT_XRC ? xrc_srq : srq_type == RDMADEV_SRQT_TM ? xrq : rmp;
}

}  // namespace rdmadev::mlx5
