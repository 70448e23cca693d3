#include "pmd/mlx5/emu/verbs/srq.hpp"

namespace rdmadev::mlx5::emu {

using hw::CommandStatus;
using hw::Opcode;
using hw::Wq;

generic::Take Srq::take(generic::ReceiveWqe& wqe) {
  const std::lock_guard lock{lock_};
  if (!parts_.queue.holds(1)) {
    return generic::Take::empty;
  }
  wqe.pd = parts_.pd->number();
  const generic::Take result = parts_.queue.take(wqe);
  if (limit_ != 0 && !parts_.queue.holds(limit_)) {
    limit_ = 0;
    post_queue_event(hca_, hw::EventType::srq_rq_limit, id());
  }
  return result;
}

// What the four contexts say, each in its own way.
struct Srqs::Request {
  SrqKind kind;
  std::span<const std::byte> context;
  uint32_t log_size;
  uint32_t log_stride;
  uint32_t log_page_size;
  uint32_t page_offset;
  uint64_t doorbell_record;
  uint32_t pd;
  uint16_t limit;
  bool signature;
  std::optional<uint32_t> xrcd;
  std::optional<uint32_t> cq;
  uint32_t user_index = hw::no_user_index;
  std::optional<uint32_t> log_tags;
  bool rendezvous_offload;

  // An Srqc or an XrcSrqc.
  template <class Context>
  static Request of(SrqKind kind, ConstView<Context> context, uint32_t log_size, uint64_t record) {
    return {.kind = kind,
            .context = context.bytes(),
            .log_size = log_size,
            .log_stride = context.get(Context::log_rq_stride) + log2_floor(hw::wqe_unit_size),
            .log_page_size = context.get(Context::log_page_size),
            .page_offset = context.get(Context::page_offset),
            .doorbell_record = record,
            .pd = context.get(Context::pd),
            .limit = context.template get<uint16_t>(Context::lwm),
            .signature = context.template get<bool>(Context::wq_signature),
            .xrcd = context.get(Context::xrcd),
            .cq = context.get(Context::cqn)};
  }

  static Outcome<Request> of(SrqKind kind, std::span<const std::byte> context, ConstView<Wq> wq) {
    if (wq.get<hw::WqType>(Wq::wq_type) != hw::WqType::linked_list) {
      return refuse(CommandStatus::bad_parameter, "a shared queue must be a linked list");
    }
    return Request{.kind = kind,
                   .context = context,
                   .log_size = wq.get(Wq::log_wq_sz),
                   .log_stride = wq.get(Wq::log_wq_stride),
                   .log_page_size = wq.get(Wq::log_wq_pg_sz),
                   .page_offset = wq.get(Wq::page_offset),
                   .doorbell_record = wq.get(Wq::dbr_addr),
                   .pd = wq.get(Wq::pd),
                   .limit = wq.get<uint16_t>(Wq::lwm),
                   .signature = wq.get<bool>(Wq::wq_signature)};
  }
};

namespace {

template <class Context>
void report(const Srq& srq, View<Context> context) {
  const ReceiveQueue& queue = srq.parts().queue;
  context.set(Context::lwm, srq.limit());
  if constexpr (std::is_same_v<Context, Wq>) {
    context.set(Wq::hw_counter, queue.taken()).set(Wq::sw_counter, queue.posted());
  } else {
    context.set(Context::wqe_cnt, queue.posted() - queue.taken());
  }
}

}  // namespace

Srqs::Srqs(Hca& hca, const Cqs& cqs, uint64_t seed)
    : hca_(hca),
      cqs_(cqs),
      domains_(hca.pages(), "XRC domain", 1, 1U << hca.capability(hw::CmdHcaCap::log_max_xrcd)),
      table_(hca.pages(), "SRQ", hca.capability(hw::CmdHcaCap::log_max_srq), seed) {
  add_xrcd_commands();
  if (hca.issi() == 0) {
    add_srq_commands();
  } else {
    add_xrc_srq_commands();
    add_rmp_commands();
    add_xrq_commands();
  }
}

Outcome<ReceiveQueue> Srqs::queue_of(const Request& request,
                                     std::span<const std::byte> pages) const {
  const ReceiveShape shape{hw::WqType::linked_list, request.log_size, request.log_stride};
  const uint64_t stride = uint64_t{1} << shape.log_stride;
  RDMADEV_TRY(check_limit("the queue's log size", shape.log_size,
                          hca_.capability(hw::CmdHcaCap::log_max_srq_sz)));
  // Linux lets a WQE have max_wqe_sz_rq bytes of data segments, after the link.
  RDMADEV_TRY(check_limit("the stride", stride, 2 * hca_.capability(hw::CmdHcaCap::max_wqe_sz_rq)));
  if (stride < sizeof(hw::SrqNextSegment) + sizeof(hw::DataSegment)) {
    return refuse(CommandStatus::bad_parameter, "a stride of {} bytes holds no data segment",
                  stride);
  }
  if (request.signature) {
    return refuse(CommandStatus::bad_parameter, "WQE signatures are not offered");
  }
  RDMADEV_TRY(check_doorbell_record(request.doorbell_record));
  auto memory = RDMADEV_TRY(QueueMemory::create(
      hca_.host(), {shape.bytes(), request.log_page_size, request.page_offset}, pages));
  return ReceiveQueue{std::move(memory), shape, {hca_.dma(), request.doorbell_record}};
}

Outcome<uint32_t> Srqs::create(const Request& request, std::span<const std::byte> pages) {
  auto queue = RDMADEV_TRY(queue_of(request, pages));
  Srq::Parts parts{.kind = request.kind,
                   .queue = std::move(queue),
                   .user_index = request.user_index,
                   .rendezvous_offload = request.rendezvous_offload,
                   .context = {request.context.begin(), request.context.end()}};
  parts.pd = RDMADEV_TRY(hca_.pds().use(request.pd));
  if (request.xrcd) {
    parts.xrcd = RDMADEV_TRY(domains_.use(*request.xrcd));
  }
  if (request.cq) {
    parts.cq = RDMADEV_TRY(cqs_.table().use(*request.cq));
  }
  if (request.log_tags) {
    RDMADEV_TRY(check_limit("log_matching_list_sz", *request.log_tags,
                            hca_.capability(hw::CmdHcaCap::log_tag_matching_list_sz)));
    parts.tags.emplace(*request.log_tags);
  }
  Srq* srq = RDMADEV_TRY(table_.create(hca_, std::move(parts)));
  srq->arm(request.limit);
  return srq->id();
}

Outcome<Srq*> Srqs::get(SrqKind kind, uint32_t number) const {
  Srq* srq = RDMADEV_TRY(table_.get(number));
  if (srq->parts().kind != kind) {
    return refuse(CommandStatus::bad_resource, "{:#x} is an {}, not an {}", number,
                  name_of(srq->parts().kind), name_of(kind));
  }
  return srq;
}

Outcome<> Srqs::arm(SrqKind kind, uint32_t number, uint16_t limit) const {
  RDMADEV_TRY(get(kind, number))->arm(limit);
  return {};
}

Outcome<Srq*> Srqs::query(SrqKind kind, uint32_t number, std::span<std::byte> context) const {
  Srq* srq = RDMADEV_TRY(get(kind, number));
  std::ranges::copy(srq->parts().context, context.begin());
  return srq;
}

template <class In>
void Srqs::add_destroy(Opcode opcode, SrqKind kind, Field<In> number) {
  hca_.commands().add<In>(opcode, [=, this](const Call<In>& call) -> Outcome<> {
    return table_.destroy(RDMADEV_TRY(get(kind, call.in.get(number)))->id());
  });
}

void Srqs::add_xrcd_commands() {
  CommandTable& commands = hca_.commands();
  add_alloc_command(commands, Opcode::alloc_xrcd, domains_, hw::AllocXrcdOut::xrcd);
  add_destroy_command(commands, Opcode::dealloc_xrcd, domains_, hw::DeallocXrcdIn::xrcd);
  commands.add<hw::ArmRqIn>(Opcode::arm_rq, [this](const Call<hw::ArmRqIn>& call) -> Outcome<> {
    const auto mode = static_cast<hw::ArmRqMode>(call.op_mod);
    if (name_of(mode).empty()) {
      return refuse(CommandStatus::bad_operation, "ARM_RQ has no op_mod {}", call.op_mod);
    }
    return arm(mode == hw::ArmRqMode::srq ? SrqKind::srq : SrqKind::xrq,
               call.in.get(hw::ArmRqIn::srq_number), call.in.get<uint16_t>(hw::ArmRqIn::lwm));
  });
}

void Srqs::add_srq_commands() {
  using hw::Srqc;
  CommandTable& commands = hca_.commands();
  commands.add<hw::CreateSrqIn, hw::CreateSrqOut>(
      Opcode::create_srq, [this](const auto& call) -> Outcome<> {
        const ConstView<Srqc> context = call.in.at(hw::CreateSrqIn::srq_context_entry);
        const auto request = Request::of(SrqKind::srq, context, context.get(Srqc::log_srq_size),
                                         context.get(Srqc::dbr_addr));
        call.out.set(hw::CreateSrqOut::srqn, RDMADEV_TRY(create(request, call.in_tail)));
        return {};
      });
  commands.add<hw::QuerySrqIn, hw::QuerySrqOut>(
      Opcode::query_srq, [this](const auto& call) -> Outcome<> {
        const View<Srqc> context = call.out.at(hw::QuerySrqOut::srq_context_entry);
        const uint32_t number = call.in.get(hw::QuerySrqIn::srqn);
        report(*RDMADEV_TRY(query(SrqKind::srq, number, context.bytes())), context);
        return {};
      });
  add_destroy(Opcode::destroy_srq, SrqKind::srq, hw::DestroySrqIn::srqn);
}

void Srqs::add_xrc_srq_commands() {
  using hw::XrcSrqc;
  CommandTable& commands = hca_.commands();
  commands.add<hw::CreateXrcSrqIn, hw::CreateXrcSrqOut>(
      Opcode::create_xrc_srq, [this](const auto& call) -> Outcome<> {
        const ConstView<XrcSrqc> context = call.in.at(hw::CreateXrcSrqIn::xrc_srq_context_entry);
        const uint64_t record = uint64_t{context.get(XrcSrqc::db_record_addr_h)} << 32 |
                                context.get(XrcSrqc::db_record_addr_l) << 2;
        auto request =
            Request::of(SrqKind::xrc_srq, context, context.get(XrcSrqc::log_xrc_srq_size), record);
        request.user_index = context.get(XrcSrqc::user_index);
        call.out.set(hw::CreateXrcSrqOut::xrc_srqn, RDMADEV_TRY(create(request, call.in_tail)));
        return {};
      });
  commands.add<hw::QueryXrcSrqIn, hw::QueryXrcSrqOut>(
      Opcode::query_xrc_srq, [this](const auto& call) -> Outcome<> {
        const View<XrcSrqc> context = call.out.at(hw::QueryXrcSrqOut::xrc_srq_context_entry);
        const uint32_t number = call.in.get(hw::QueryXrcSrqIn::xrc_srqn);
        report(*RDMADEV_TRY(query(SrqKind::xrc_srq, number, context.bytes())), context);
        return {};
      });
  commands.add<hw::ArmXrcSrqIn>(
      Opcode::arm_xrc_srq, [this](const Call<hw::ArmXrcSrqIn>& call) -> Outcome<> {
        if (call.op_mod != hw::arm_xrc_srq_op_mod) {
          return refuse(CommandStatus::bad_operation, "ARM_XRC_SRQ has no op_mod {}", call.op_mod);
        }
        return arm(SrqKind::xrc_srq, call.in.get(hw::ArmXrcSrqIn::xrc_srqn),
                   call.in.get<uint16_t>(hw::ArmXrcSrqIn::lwm));
      });
  add_destroy(Opcode::destroy_xrc_srq, SrqKind::xrc_srq, hw::DestroyXrcSrqIn::xrc_srqn);
}

void Srqs::add_rmp_commands() {
  using hw::ModifyRmpIn;
  using hw::Rmpc;
  using hw::RmpState;
  CommandTable& commands = hca_.commands();
  commands.add<hw::CreateRmpIn, hw::CreateRmpOut>(
      Opcode::create_rmp, [this](const auto& call) -> Outcome<> {
        const ConstView<Rmpc> context = call.in.at(hw::CreateRmpIn::ctx);
        if (context.get<RmpState>(Rmpc::state) != RmpState::rdy) {
          return refuse(CommandStatus::bad_parameter, "an RMP must be created ready");
        }
        const auto request =
            RDMADEV_TRY(Request::of(SrqKind::rmp, context.bytes(), context.at(Rmpc::wq)));
        call.out.set(hw::CreateRmpOut::rmpn, RDMADEV_TRY(create(request, call.in_tail)));
        return {};
      });
  commands.add<hw::QueryRmpIn, hw::QueryRmpOut>(
      Opcode::query_rmp, [this](const auto& call) -> Outcome<> {
        const View<Rmpc> context = call.out.at(hw::QueryRmpOut::rmp_context);
        const uint32_t number = call.in.get(hw::QueryRmpIn::rmpn);
        report(*RDMADEV_TRY(query(SrqKind::rmp, number, context.bytes())), context.at(Rmpc::wq));
        return {};
      });
  commands.add<ModifyRmpIn>(Opcode::modify_rmp, [this](const Call<ModifyRmpIn>& call) -> Outcome<> {
    const auto context = call.in.at(ModifyRmpIn::ctx);
    Srq* srq = RDMADEV_TRY(get(SrqKind::rmp, call.in.get(ModifyRmpIn::rmpn)));
    if (call.in.get<RmpState>(ModifyRmpIn::rmp_state) != RmpState::rdy ||
        context.get<RmpState>(Rmpc::state) != RmpState::rdy) {
      return refuse(CommandStatus::bad_resource_state, "an RMP goes only from ready to ready");
    }
    if (call.in.at(ModifyRmpIn::bitmask).get<bool>(hw::RmpBitmask::lwm)) {
      srq->arm(context.at(Rmpc::wq).get<uint16_t>(Wq::lwm));
    }
    return {};
  });
  add_destroy(Opcode::destroy_rmp, SrqKind::rmp, hw::DestroyRmpIn::rmpn);
}

void Srqs::add_xrq_commands() {
  using hw::Xrqc;
  using Topology = hw::TagMatchingTopologyContext;
  CommandTable& commands = hca_.commands();
  commands.add<hw::CreateXrqIn, hw::CreateXrqOut>(
      Opcode::create_xrq, [this](const auto& call) -> Outcome<> {
        const ConstView<Xrqc> context = call.in.at(hw::CreateXrqIn::xrq_context);
        auto request =
            RDMADEV_TRY(Request::of(SrqKind::xrq, context.bytes(), context.at(Xrqc::wq)));
        RDMADEV_TRY(check_limit("topology", context.get(Xrqc::topology),
                                to_underlying(hw::XrqTopology::tag_matching)));
        request.cq = context.get(Xrqc::cqn);
        request.user_index = context.get(Xrqc::user_index);
        request.rendezvous_offload = context.get(Xrqc::offload) == hw::xrq_offload_rendezvous;
        if (context.get<hw::XrqTopology>(Xrqc::topology) == hw::XrqTopology::tag_matching) {
          request.log_tags =
              context.at(Xrqc::tag_matching_topology_context).get(Topology::log_matching_list_sz);
        }
        call.out.set(hw::CreateXrqOut::xrqn, RDMADEV_TRY(create(request, call.in_tail)));
        return {};
      });
  commands.add<hw::QueryXrqIn, hw::QueryXrqOut>(
      Opcode::query_xrq, [this](const auto& call) -> Outcome<> {
        const View<Xrqc> context = call.out.at(hw::QueryXrqOut::xrq_context);
        const uint32_t number = call.in.get(hw::QueryXrqIn::xrqn);
        Srq* srq = RDMADEV_TRY(query(SrqKind::xrq, number, context.bytes()));
        report(*srq, context.at(Xrqc::wq));
        if (const TagList* tags = srq->tags()) {
          context.at(Xrqc::tag_matching_topology_context)
              .set(Topology::append_next_index, tags->next())
              .set(Topology::sw_phase_cnt, tags->software_count())
              .set(Topology::hw_phase_cnt, tags->hardware_count());
        }
        return {};
      });
  add_destroy(Opcode::destroy_xrq, SrqKind::xrq, hw::DestroyXrqIn::xrqn);
}

}  // namespace rdmadev::mlx5::emu
