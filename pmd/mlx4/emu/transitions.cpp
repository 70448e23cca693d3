// What each change of a QP's state takes from its mailbox.
#include "pmd/mlx4/emu/queue_pair.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using hw::QpContext;
using hw::QpPath;
using hw::QpState;
using Optional = hw::QpOptionalParameter;

template <class... Parameters>
constexpr uint32_t mask_of(Parameters... parameters) {
  return (to_underlying(parameters) | ...);
}

constexpr uint32_t path_mask =
    mask_of(Optional::primary_addr_path, Optional::sched_queue, Optional::counter_index);
constexpr uint32_t requester_mask =
    mask_of(Optional::sra_max, Optional::retry_count, Optional::rnr_retry, Optional::ack_timeout);

struct Transition {
  Opcode opcode;
  QpState from;
  generic::QpState to;
  uint32_t required;  // taken whether or not optpar names them
};

constexpr auto transitions = std::to_array<Transition>({
    {Opcode::init2init_qp, QpState::init, generic::QpState::init, 0},
    {Opcode::init2rtr_qp, QpState::init, generic::QpState::rtr,
     path_mask | mask_of(Optional::rra_max, Optional::rnr_timeout)},
    {Opcode::rtr2rts_qp, QpState::rtr, generic::QpState::rts, requester_mask},
    {Opcode::rts2rts_qp, QpState::rts, generic::QpState::rts, 0},
    {Opcode::sqerr2rts_qp, QpState::sqer, generic::QpState::rts, 0},
    {Opcode::rts2sqd_qp, QpState::rts, generic::QpState::sqd, 0},
    {Opcode::sqd2sqd_qp, QpState::sqd, generic::QpState::sqd, 0},
    {Opcode::sqd2rts_qp, QpState::sqd, generic::QpState::rts, 0},
});

void take_parameters(View<QpContext> context, ConstView<QpContext> request, uint32_t mask) {
  const auto named = [&](Optional parameter) { return (mask & to_underlying(parameter)) != 0; };
  for (const auto& [parameter, field] : {std::pair{Optional::rre, QpContext::rre},
                                         {Optional::rwe, QpContext::rwe},
                                         {Optional::rae, QpContext::rae},
                                         {Optional::q_key, QpContext::qkey},
                                         {Optional::rnr_timeout, QpContext::min_rnr_nak},
                                         {Optional::sra_max, QpContext::log_sra_max},
                                         {Optional::rra_max, QpContext::log_rra_max},
                                         {Optional::retry_count, QpContext::retry_count},
                                         {Optional::rnr_retry, QpContext::rnr_retry},
                                         {Optional::pm_state, QpContext::pm_state}}) {
    if (named(parameter)) {
      context.set(field, request.get(field));
    }
  }
  const auto path = context.at(QpContext::pri_path);
  const Record<QpPath> old{path};
  const auto wanted = request.at(QpContext::pri_path);
  if (named(Optional::primary_addr_path)) {
    std::ranges::copy(wanted.bytes(), path.bytes().begin());
  }
  for (const auto& [parameter, field] : {std::pair{Optional::pkey_index, QpPath::pkey_index},
                                         {Optional::ack_timeout, QpPath::ack_timeout},
                                         {Optional::sched_queue, QpPath::sched_queue},
                                         {Optional::counter_index, QpPath::counter_index}}) {
    path.set(field, (named(parameter) ? wanted : old.view()).get(field));
  }
}

void take_fields(View<QpContext> context, ConstView<QpContext> request,
                 std::initializer_list<Field<QpContext>> fields) {
  for (const auto field : fields) {
    context.set(field, request.get(field));
  }
}

}  // namespace

QpState QueuePair::state() const {
  // By the transport's state.
  constexpr std::array states{QpState::rst, QpState::init, QpState::rtr, QpState::rts,
                              QpState::sqd, QpState::sqer, QpState::err};
  return transport_->draining() ? QpState::sq_draining
                                : states.at(to_underlying(transport_->state()));
}

Result<generic::Path> QueuePair::path_of(ConstView<QpContext> context) const {
  const auto given = context.at(QpContext::pri_path);
  const uint32_t schedule = given.get(QpPath::sched_queue);
  generic::Path path{.gid = load<wire::Gid>(given.at(QpPath::rgid).data()),
                     .flow_label = given.get(QpPath::flow_label),
                     .source_index = given.get<uint8_t>(QpPath::mgid_index),
                     .hop_limit = given.get<uint8_t>(QpPath::hop_limit),
                     .traffic_class = given.get<uint8_t>(QpPath::tclass),
                     .global = given.get<bool>(QpPath::grh)};
  if (!port_->ethernet()) {
    path.lid = given.get(QpPath::rlid);
    path.path_bits = given.get(QpPath::mlid);
    path.service_level = schedule >> hw::sched_ib_sl_shift & 0xf;
    return path;
  }
  const generic::LocalAddress* source = port_->port().address(path.source_index);
  const auto& source_mac = port_->mac(given.get(QpPath::mlid));
  const bool tagged = (given.get(QpPath::fl) & hw::path_cvlan) != 0;
  path.vlan = tagged ? port_->vlan(given.get(QpPath::vlan_index)) : std::nullopt;
  if (!path.global || given.get<hw::PathLinkType>(QpPath::link_type) != hw::PathLinkType::eth) {
    return refuse(CommandStatus::bad_param,
                  "a RoCE path needs a GRH, and Ethernet as its link type");
  }
  if (source == nullptr || !source_mac || tagged != path.vlan.has_value()) {
    return refuse(CommandStatus::bad_param,
                  "the path names an empty entry of the GID, MAC or VLAN table");
  }
  if (source->roce_v1 != (context.get<hw::RoceMode>(QpContext::roce_mode) == hw::RoceMode::v1)) {
    return refuse(CommandStatus::bad_param, "roce_mode is not that of the source GID");
  }
  path.mac = load<wire::Mac>(given.at(QpPath::dmac).data());
  path.source_mac = *source_mac;
  path.service_level = schedule >> hw::sched_priority_shift & 7;
  path.udp_source_port = context.get(QpContext::roce_entropy) | hw::roce_entropy(0, 0);
  return path;
}

Result<generic::QpAttributes> QueuePair::attributes_of(ConstView<QpContext> context,
                                                       generic::QpState state) const {
  namespace rights = generic::rights;
  const auto path = context.at(QpContext::pri_path);
  generic::QpAttributes attributes{
      .pd = context.get(QpContext::pd),
      .privileged = context.get<bool>(QpContext::rlkey),
      .shared_receive = parts_.srq != nullptr,
      .remote_rights =
          static_cast<generic::Rights>(context.get(QpContext::rre) * rights::remote_read |
                                       context.get(QpContext::rwe) * rights::remote_write |
                                       context.get(QpContext::rae) * rights::remote_atomic),
      .pkey = port_->pkey(path.get(QpPath::pkey_index)),
      .qkey = context.get(QpContext::qkey),
      .remote_qp = context.get(QpContext::remote_qpn),
      .mtu = 128U << context.get(QpContext::mtu),
      .max_message = 1U << context.get(QpContext::msg_max),
      .receive_psn = context.get(QpContext::next_recv_psn),
      .send_psn = context.get(QpContext::next_send_psn),
      .ack_timeout = path.get<uint8_t>(QpPath::ack_timeout),
      .retry_count = context.get<uint8_t>(QpContext::retry_count),
      .rnr_retry = context.get<uint8_t>(QpContext::rnr_retry),
      .min_rnr_timer = context.get<uint8_t>(QpContext::min_rnr_nak),
      .initiator_depth = static_cast<uint8_t>(1U << context.get(QpContext::log_sra_max)),
      .responder_depth = static_cast<uint8_t>(1U << context.get(QpContext::log_rra_max))};
  if (state < generic::QpState::rtr || ethernet_) {
    return attributes;
  }
  constexpr uint32_t mtu_4096 = 5;
  if (context.get(QpContext::mtu) - 1 >= mtu_4096) {
    return refuse(CommandStatus::bad_param, "there is no MTU {}", context.get(QpContext::mtu));
  }
  RDMADEV_TRY(check_limit("msg_max", context.get(QpContext::msg_max), log_max_message));
  RDMADEV_TRY(check_limit("log_rra_max", context.get(QpContext::log_rra_max),
                          card_.profile.log_reads_per_qp));
  if (!builds_headers_ && type_ != generic::QpType::ud) {
    attributes.path = RDMADEV_TRY(path_of(context));
  }
  return attributes;
}

Result<> QueuePair::enter(generic::QpState state, const Record<QpContext>& context,
                          bool notify_drained) {
  generic::QpAttributes attributes = RDMADEV_TRY(attributes_of(context.view(), state));
  attributes.notify_drained = notify_drained;
  RDMADEV_TRY(home_.store(context));
  context_ = context;
  if (parts_.send_queue) {
    parts_.send_queue->set_source(*port_, context.view().at(QpContext::pri_path).get(QpPath::mlid));
  }
  transport_->modify(state, attributes);
  return {};
}

// Only INIT2RTR says which port a QP is on, but for QP0 and QP1, whose numbers do.
Result<> QueuePair::follow_schedule(ConstView<QpContext> context) {
  const uint32_t schedule = context.at(QpContext::pri_path).get(QpPath::sched_queue);
  PortControl* const named =
      RDMADEV_TRY(card_.ports.find(1 + (schedule >> hw::sched_port_shift & 1)));
  if (type_ == generic::QpType::local && !named->ethernet()) {
    return refuse(CommandStatus::bad_param, "port {} is not Ethernet", named->number());
  }
  if (named == port_) {
    return {};
  }
  if (state() != QpState::init || type_ == generic::QpType::smi || type_ == generic::QpType::gsi) {
    return refuse(CommandStatus::bad_param, "sched_queue names port {}, and the QP is on port {}",
                  named->number(), port_->number());
  }
  join(*named);
  return enter(generic::QpState::init, context_, false);
}

Result<> QueuePair::start() {
  // mlx4_en stamps its rings only once they are ready to send.
  if (parts_.send_queue && !ethernet_) {
    RDMADEV_TRY(parts_.send_queue->check_initial_state());
  }
  return enter(generic::QpState::init, context_, false);
}

Result<> QueuePair::modify(Command& command) {
  if (command.opcode == Opcode::to_err_qp) {
    transport_->modify(generic::QpState::error, transport_->attributes());
    return {};
  }
  const Transition& transition =
      *std::ranges::find(transitions, command.opcode, &Transition::opcode);
  const auto mailbox = RDMADEV_TRY(command.input<hw::ModifyQpIn>());
  const auto request = mailbox.view().at(hw::ModifyQpIn::context);
  if (state() != transition.from) {
    return refuse(CommandStatus::bad_qp_state, "the QP is in state {}", name_of(state()));
  }
  auto record = RDMADEV_TRY(home_.load());
  const auto context = record.view();
  // An RSS context lies over the paths, and was taken whole at first.
  if (!context.get<bool>(QpContext::rss)) {
    take_parameters(context, request,
                    transition.required | mailbox.view().get(hw::ModifyQpIn::optpar));
  }
  if (command.opcode == Opcode::init2rtr_qp) {
    take_fields(context, request,
                {QpContext::mtu, QpContext::msg_max, QpContext::remote_qpn,
                 QpContext::next_recv_psn, QpContext::roce_mode});
  } else if (command.opcode == Opcode::rtr2rts_qp) {
    take_fields(context, request, {QpContext::next_send_psn, QpContext::roce_entropy});
  }
  if (transition.to != generic::QpState::init && !context.get<bool>(QpContext::rss)) {
    RDMADEV_TRY(follow_schedule(context));
  }
  return enter(transition.to, record, (command.modifier & hw::qp_drained_event) != 0);
}

Result<Record<QpContext>> QueuePair::query() const {
  auto context = RDMADEV_TRY(home_.load());
  const generic::QpAttributes attributes = transport_->attributes();
  context.view()
      .set(QpContext::state, state())
      .set(QpContext::next_send_psn, attributes.send_psn)
      .set(QpContext::next_recv_psn, attributes.receive_psn)
      .set(QpContext::sq_wqe_counter, parts_.send_queue ? parts_.send_queue->fetched() : 0)
      .set(QpContext::rq_wqe_counter, parts_.receive_queue ? parts_.receive_queue->taken() : 0);
  return context;
}

}  // namespace rdmadev::mlx4::emu
