#include "pmd/mlx5/emu/verbs/transitions.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::Ads;
using hw::CmdHcaCap;
using hw::CommandStatus;
using hw::Opcode;
using hw::Qpc;
using hw::QpState;
using hw::ServiceType;
namespace optpar = hw::optpar;

constexpr uint32_t access = optpar::rre | optpar::rwe | optpar::rae;
constexpr uint32_t migration = optpar::alt_addr_path | optpar::pm_state;
constexpr uint32_t port_and_pkey = optpar::pri_port | optpar::pkey_index;

struct Transition {
  Opcode opcode;
  QpState from;
  generic::QpState to;
  uint32_t implied;   // optional parameters that it always takes
  uint32_t optional;  // those that it may be given, on a service that has them
};

// No command enters SQD: on a card only a signature error does.
constexpr std::array<Transition, transition_opcodes.size()> transitions{{
    {Opcode::rst2init_qp, QpState::rst, generic::QpState::init,
     access | port_and_pkey | optpar::q_key | optpar::counter_set_id, 0},
    {Opcode::init2init_qp, QpState::init, generic::QpState::init, 0,
     access | port_and_pkey | optpar::q_key},
    {Opcode::init2rtr_qp, QpState::init, generic::QpState::rtr, optpar::rnr_timeout,
     access | optpar::pkey_index | optpar::q_key | optpar::alt_addr_path},
    {Opcode::rtr2rts_qp, QpState::rtr, generic::QpState::rts, 0,
     access | migration | optpar::rnr_timeout | optpar::q_key},
    {Opcode::rts2rts_qp, QpState::rts, generic::QpState::rts, 0,
     access | migration | optpar::rnr_timeout | optpar::q_key | optpar::counter_set_id},
    {Opcode::sqerr2rts_qp, QpState::sqer, generic::QpState::rts, 0,
     access | optpar::rnr_timeout | optpar::q_key},
    {Opcode::sqd_rts_qp, QpState::sqd, generic::QpState::rts, 0,
     access | optpar::rnr_timeout | optpar::q_key},
}};

bool is_connected(ServiceType service) {
  return service == ServiceType::rc || service == ServiceType::uc || service == ServiceType::xrc;
}

uint32_t parameters_of(ServiceType service) {
  constexpr uint32_t common = port_and_pkey | optpar::counter_set_id;
  if (service == ServiceType::uc) {
    return common | migration | optpar::rwe;
  }
  return is_connected(service) ? common | migration | access | optpar::rnr_timeout
                               : common | optpar::q_key;
}

template <class Layout>
void take(ConstView<Layout> from, View<Layout> to, std::initializer_list<Field<Layout>> fields) {
  for (const auto field : fields) {
    to.set(field, from.get(field));
  }
}

void take_parameters(uint32_t mask, ConstView<Qpc> from, View<Qpc> to) {
  const std::initializer_list<std::pair<uint32_t, Field<Qpc>>> fields{
      {optpar::rre, Qpc::rre},           {optpar::rwe, Qpc::rwe},
      {optpar::rae, Qpc::rae},           {optpar::rae, Qpc::atomic_mode},
      {optpar::q_key, Qpc::q_key},       {optpar::rnr_timeout, Qpc::min_rnr_nak},
      {optpar::pm_state, Qpc::pm_state}, {optpar::counter_set_id, Qpc::counter_set_id}};
  for (const auto& [bit, field] : fields) {
    if ((mask & bit) != 0) {
      take(from, to, {field});
    }
  }
  const auto from_path = from.at(Qpc::primary_address_path);
  const auto to_path = to.at(Qpc::primary_address_path);
  if ((mask & optpar::pkey_index) != 0) {
    take(from_path, to_path, {Ads::pkey_index});
  }
  if ((mask & optpar::pri_port) != 0) {
    take(from_path, to_path, {Ads::vhca_port_num});
  }
  if ((mask & optpar::alt_addr_path) != 0) {
    std::ranges::copy(from.at(Qpc::secondary_address_path).bytes(),
                      to.at(Qpc::secondary_address_path).bytes().begin());
  }
}

void take_receiver(ConstView<Qpc> from, View<Qpc> to) {
  take(from, to, {Qpc::mtu, Qpc::log_msg_max});
  if (is_connected(to.get<ServiceType>(Qpc::st))) {
    take(from, to, {Qpc::remote_qpn, Qpc::log_rra_max, Qpc::next_rcv_psn});
    const auto path = to.at(Qpc::primary_address_path);
    const Record<Ads> before{path};
    std::ranges::copy(from.at(Qpc::primary_address_path).bytes(), path.bytes().begin());
    take(before.view(), path, {Ads::pkey_index, Ads::vhca_port_num, Ads::ack_timeout});
  }
}

void take_sender(ConstView<Qpc> from, View<Qpc> to) {
  take(from, to,
       {Qpc::next_send_psn, Qpc::log_sra_max, Qpc::retry_count, Qpc::rnr_retry,
        Qpc::log_ack_req_freq});
  take(from.at(Qpc::primary_address_path), to.at(Qpc::primary_address_path), {Ads::ack_timeout});
}

Outcome<> check_roce_path(const Hca& hca, ConstView<Ads> path) {
  if (!hca.vport().roce_enabled()) {
    return refuse(CommandStatus::bad_parameter, "RoCE is not enabled on the vport");
  }
  if (hca.vport().roce_address(path.get(Ads::src_addr_index)) == nullptr) {
    return refuse(CommandStatus::bad_parameter, "RoCE address {} is not set",
                  path.get(Ads::src_addr_index));
  }
  const uint32_t lowest = hca.capabilities().roce.view().get(hw::RoceCap::r_roce_min_src_udp_port);
  if (path.get(Ads::udp_sport) < lowest) {
    return refuse(CommandStatus::bad_parameter, "udp_sport {:#x} is below {:#x}",
                  path.get(Ads::udp_sport), lowest);
  }
  return {};
}

Outcome<> check_receiver(const Hca& hca, ConstView<Qpc> context) {
  if (name_of(context.get<hw::QpMtu>(Qpc::mtu)).empty()) {
    return refuse(CommandStatus::bad_parameter, "{} is no MTU", context.get(Qpc::mtu));
  }
  RDMADEV_TRY(check_limit("log_msg_max", context.get(Qpc::log_msg_max),
                          hca.capability(CmdHcaCap::log_max_msg)));
  if (!is_connected(context.get<ServiceType>(Qpc::st))) {
    return {};
  }
  const auto path = context.at(Qpc::primary_address_path);
  if (path.get<bool>(Ads::fl)) {
    return refuse(CommandStatus::bad_parameter, "forced loopback is not offered");
  }
  if (hca.vport().type() == hw::PortType::eth) {
    return check_roce_path(hca, path);
  }
  if (hca.vport().requires_grh() && !path.get<bool>(Ads::grh)) {
    return refuse(CommandStatus::bad_parameter, "this function's paths need a GRH");
  }
  return {};
}

Outcome<> check_context(const Hca& hca, ConstView<Qpc> context) {
  const auto path = context.at(Qpc::primary_address_path);
  if (path.get(Ads::vhca_port_num) != 1) {
    return refuse(CommandStatus::bad_parameter, "there is no port {}",
                  path.get(Ads::vhca_port_num));
  }
  if (path.get(Ads::pkey_index) >= 128U << hca.capability(CmdHcaCap::pkey_table_size)) {
    return refuse(CommandStatus::bad_parameter, "there is no P_Key index {}",
                  path.get(Ads::pkey_index));
  }
  if (context.get<hw::PathMigrationState>(Qpc::pm_state) != hw::PathMigrationState::migrated) {
    return refuse(CommandStatus::bad_parameter, "path migration is not offered");
  }
  const auto atomics = context.get<hw::AtomicMode>(Qpc::atomic_mode);
  if (context.get<bool>(Qpc::rae) &&
      (atomics == hw::AtomicMode::none || name_of(atomics).empty())) {
    return refuse(CommandStatus::bad_parameter, "rae does not go with atomic_mode {}",
                  to_underlying(atomics));
  }
  RDMADEV_TRY(check_limit("log_rra_max", context.get(Qpc::log_rra_max),
                          hca.capability(CmdHcaCap::log_max_ra_res_qp)));
  return check_limit("log_sra_max", context.get(Qpc::log_sra_max),
                     hca.capability(CmdHcaCap::log_max_ra_req_qp));
}

generic::Path path_of(const Hca& hca, ConstView<Ads> ads) {
  generic::Path path{.gid = load<wire::Gid>(ads.at(Ads::rgid_rip).data()),
                     .flow_label = ads.get(Ads::flow_label),
                     .source_index = ads.get<uint8_t>(Ads::src_addr_index),
                     .hop_limit = ads.get<uint8_t>(Ads::hop_limit)};
  if (hca.vport().type() == hw::PortType::eth) {
    path.mac = load<wire::Mac>(&ads.bytes()[Ads::rmac_47_32.bit / 8]);
    path.udp_source_port = ads.get<uint16_t>(Ads::udp_sport);
    path.traffic_class = static_cast<uint8_t>(ads.get(Ads::dscp) << 2 | ads.get(Ads::ecn));
    path.service_level = ads.get<uint8_t>(Ads::eth_prio);
    path.global = true;
  } else {
    path.lid = ads.get<uint16_t>(Ads::rlid);
    path.traffic_class = ads.get<uint8_t>(Ads::tclass);
    path.service_level = ads.get<uint8_t>(Ads::sl);
    path.global = ads.get<bool>(Ads::grh);
  }
  return path;
}

generic::QpAttributes attributes_of(const Hca& hca, ConstView<Qpc> context) {
  namespace rights = generic::rights;
  const auto path = context.at(Qpc::primary_address_path);
  generic::QpAttributes attributes;
  attributes.pd = context.get(Qpc::pd);
  attributes.privileged = context.get<bool>(Qpc::rlky);
  attributes.shared_receive = context.get<hw::RqType>(Qpc::rq_type) == hw::RqType::shared;
  attributes.remote_rights = context.get(Qpc::rre) * rights::remote_read |
                             context.get(Qpc::rwe) * rights::remote_write |
                             context.get(Qpc::rae) * rights::remote_atomic;
  attributes.pkey = hca.vport().subnet_agent().pkey(path.get(Ads::pkey_index));
  attributes.sends_as_qp1 = context.get(Qpc::deth_sqpn) == 1;
  attributes.qkey = context.get(Qpc::q_key);
  attributes.path = path_of(hca, path);
  attributes.remote_qp = context.get(Qpc::remote_qpn);
  attributes.mtu = 128U << std::clamp(context.get(Qpc::mtu), 1U, 5U);
  attributes.max_message = 1U << context.get(Qpc::log_msg_max);
  attributes.receive_psn = context.get(Qpc::next_rcv_psn);
  attributes.send_psn = context.get(Qpc::next_send_psn);
  attributes.ack_timeout = path.get<uint8_t>(Ads::ack_timeout);
  attributes.retry_count = context.get<uint8_t>(Qpc::retry_count);
  attributes.rnr_retry = context.get<uint8_t>(Qpc::rnr_retry);
  attributes.min_rnr_timer = context.get<uint8_t>(Qpc::min_rnr_nak);
  attributes.initiator_depth = 1U << context.get(Qpc::log_sra_max);
  attributes.responder_depth = 1U << context.get(Qpc::log_rra_max);
  attributes.big_endian_atomic_result =
      hca.capabilities().atomic.view().get<hw::AtomicReqMode>(
          hw::AtomicCaps::atomic_req_8B_endianness_mode) == hw::AtomicReqMode::be;
  return attributes;
}

}  // namespace

Outcome<> run_transition(const Hca& hca, QueuePair& qp, const Call<hw::ModifyQpIn>& call) {
  const Transition& transition = *std::ranges::find(transitions, call.opcode, &Transition::opcode);
  const auto given = call.in.at(hw::ModifyQpIn::qpc);
  const auto service = qp.context().get<ServiceType>(Qpc::st);
  const uint32_t mask = call.in.get(hw::ModifyQpIn::opt_param_mask);
  if (qp.state() != transition.from) {
    return refuse(CommandStatus::bad_qp_state, "QP {:#x} is in {}, not in {}", qp.id(),
                  name_of(qp.state()), name_of(transition.from));
  }
  // Linux leaves st out when it only moves a QP to another counter set.
  if (mask != optpar::counter_set_id && given.get<ServiceType>(Qpc::st) != service) {
    return refuse(CommandStatus::bad_parameter, "st is {}, but the QP is of service {}",
                  given.get(Qpc::st), name_of(service));
  }
  if (const uint32_t extra = mask & ~(transition.optional & parameters_of(service)); extra != 0) {
    return refuse(CommandStatus::bad_parameter, "{} on {} has no optional parameters {:#x}",
                  name_of(call.opcode), name_of(service), extra);
  }

  Record<Qpc> next{qp.context()};
  take_parameters(mask | (transition.implied & parameters_of(service)), given, next.view());
  if (call.opcode == Opcode::init2rtr_qp) {
    take_receiver(given, next.view());
    RDMADEV_TRY(check_receiver(hca, next.view()));
  } else if (call.opcode == Opcode::rtr2rts_qp) {
    take_sender(given, next.view());
  }
  RDMADEV_TRY(check_context(hca, next.view()));
  const bool names_set = ((mask | transition.implied) & optpar::counter_set_id) != 0;
  const uint32_t set_id = names_set ? next.view().get(Qpc::counter_set_id) : 0;
  const QueueCounter* set = set_id != 0 ? RDMADEV_TRY(hca.counter_sets().get(set_id)) : nullptr;
  if (!qp.move_to(transition.to, next.view(), attributes_of(hca, next.view()))) {
    return refuse(CommandStatus::bad_qp_state, "QP {:#x} cannot make this transition", qp.id());
  }
  if (names_set) {
    qp.count_in(set);
  }
  return {};
}

}  // namespace rdmadev::mlx5::emu
