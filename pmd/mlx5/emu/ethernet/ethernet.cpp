#include "pmd/mlx5/emu/ethernet/ethernet.hpp"

#include "lib/base/log.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CmdHcaCap;
using hw::CommandStatus;
using hw::Opcode;
using hw::Rqc;
using hw::Sqc;
using hw::SqcState;

constexpr unsigned log_max_objects = 16;
constexpr unsigned log_max_queue_size = 15;
constexpr unsigned wqes_per_step = 32;
constexpr std::chrono::microseconds full_link_pause{100};

template <class Context>
Outcome<RawQueueParts> parts_of(Hca& hca, Verbs& verbs, ConstView<Context> context,
                                std::span<const std::byte> page_list) {
  if (context.template get<SqcState>(Context::state) != SqcState::rst) {
    return refuse(CommandStatus::bad_parameter, "a queue must be created in the reset state");
  }
  RDMADEV_TRY(
      check_timestamp_format(hca.capability(std::is_same_v<Context, Sqc> ? CmdHcaCap::sq_ts_format
                                                                         : CmdHcaCap::rq_ts_format),
                             context.get(Context::ts_format)));
  auto parts = RDMADEV_TRY(RawQueueParts::create(hca, verbs, context.at(Context::wq),
                                                 context.get(Context::cqn), page_list));
  parts.user_index = context.get(Context::user_index);
  parts.flushes = context.template get<bool>(Context::flush_in_error_en);
  return parts;
}

}  // namespace

Ethernet::Ethernet(Hca& hca, Verbs& verbs)
    : hca_(hca),
      verbs_(verbs),
      domains_(hca.pages(), "transport domain", 1, 1U << log_max_objects),
      tises_(hca.pages(), "TIS", 1, 1U << log_max_objects),
      sqs_(hca.pages(), "SQ", first_sq, first_sq + (1U << log_max_objects)),
      rqs_(hca.pages(), "RQ", first_rq, first_rq + (1U << log_max_objects)),
      tirs_(hca, domains_, rqs_),
      steering_(hca, tirs_.table()) {
  add_commands(hca.commands());
  hca.vport().port().on_raw_frame([this](auto frame) { receive(frame, nullptr); });
}

Ethernet::~Ethernet() { hca_.vport().port().on_raw_frame({}); }

void Ethernet::advertise(Capabilities& capabilities) {
  using Offloads = hw::PerProtocolNetworkingOffloadCaps;
  const auto general = capabilities.general.view();
  general.set(CmdHcaCap::eth_net_offloads, true)
      .set(CmdHcaCap::nic_flow_table, true)
      .set(CmdHcaCap::pad_tx_eth_packet, true)
      .set(CmdHcaCap::log_max_wq_sz, log_max_queue_size)
      .set(CmdHcaCap::log_max_rqt_size, Tirs::log_max_rqt_size)
      .set(CmdHcaCap::log_max_rqt, Tirs::log_max_objects)
      .set(CmdHcaCap::log_max_tir, Tirs::log_max_objects)
      .set(CmdHcaCap::log_max_current_uc_list, Vport::log_max_addresses)
      .set(CmdHcaCap::log_max_current_mc_list, Vport::log_max_addresses)
      .set(CmdHcaCap::log_max_vlan_list, Vport::log_max_vlans);
  for (const auto limit : {CmdHcaCap::log_max_transport_domain, CmdHcaCap::log_max_tis,
                           CmdHcaCap::log_max_sq, CmdHcaCap::log_max_rq}) {
    general.set(limit, log_max_objects);
  }
  capabilities.ethernet.view()
      .set(Offloads::csum_cap, true)
      .set(Offloads::cqe_checksum_full, true)
      .set(Offloads::vlan_cap, true)
      .set(Offloads::self_lb_en_modifiable, true)
      .set(Offloads::max_lso_cap, RawSendQueue::log_max_packet)
      .set(Offloads::wqe_inline_mode, hw::CapInlineMode::l2)
      .set(Offloads::rss_ind_tbl_cap, Tirs::log_max_rqt_size);
  Steering::advertise(capabilities.flow_tables.view());
}

void Ethernet::add_commands(CommandTable& commands) {
  add_alloc_command(commands, Opcode::alloc_transport_domain, domains_,
                    hw::AllocTransportDomainOut::transport_domain);
  add_destroy_command(commands, Opcode::dealloc_transport_domain, domains_,
                      hw::DeallocTransportDomainIn::transport_domain);
  commands.add(Opcode::create_tis, this, &Ethernet::create_tis);
  add_destroy_command(commands, Opcode::destroy_tis, tises_, hw::DestroyTisIn::tisn);
  commands.add(Opcode::create_sq, this, &Ethernet::create_sq);
  commands.add(Opcode::modify_sq, this, &Ethernet::modify_sq);
  add_destroy_command(commands, Opcode::destroy_sq, sqs_, hw::DestroySqIn::sqn);
  commands.add(Opcode::create_rq, this, &Ethernet::create_rq);
  commands.add(Opcode::modify_rq, this, &Ethernet::modify_rq);
  add_destroy_command(commands, Opcode::destroy_rq, rqs_, hw::DestroyRqIn::rqn);
}

Outcome<> Ethernet::create_tis(const Call<hw::CreateTisIn, hw::CreateTisOut>& call) {
  const auto context = call.in.at(hw::CreateTisIn::ctx);
  auto domain = RDMADEV_TRY(domains_.use(context.get(hw::Tisc::transport_domain)));
  call.out.set(hw::CreateTisOut::tisn, RDMADEV_TRY(tises_.create(std::move(domain)))->number());
  return {};
}

Outcome<> Ethernet::create_sq(const Call<hw::CreateSqIn, hw::CreateSqOut>& call) {
  const auto context = call.in.at(hw::CreateSqIn::ctx);
  auto parts = RDMADEV_TRY(parts_of(hca_, verbs_, context, call.in_tail));
  if (1U << parts.log_stride != hw::wqe_block_size) {
    return refuse(CommandStatus::bad_parameter, "an SQ's stride must be one basic block");
  }
  auto uar = RDMADEV_TRY(hca_.uars().use(context.at(Sqc::wq).get(hw::Wq::uar_page)));
  parts.needs_inline_header =
      hca_.capabilities().ethernet.view().get<hw::CapInlineMode>(
          hw::PerProtocolNetworkingOffloadCaps::wqe_inline_mode) != hw::CapInlineMode::not_required;
  // An SQ without a TIS can only run NOPs.
  Use<Tis> tis;
  if (context.get(Sqc::tis_lst_sz) != 0) {
    tis = RDMADEV_TRY(tises_.use(context.get(Sqc::tis_num_0)));
  }
  const auto* sq = RDMADEV_TRY(sqs_.create(std::move(parts), std::move(uar), std::move(tis)));
  call.out.set(hw::CreateSqOut::sqn, sq->number());
  return {};
}

Outcome<> Ethernet::modify_sq(const Call<hw::ModifySqIn>& call) {
  RawSendQueue* sq = RDMADEV_TRY(sqs_.get(call.in.get(hw::ModifySqIn::sqn)));
  if (call.in.get(hw::ModifySqIn::modify_bitmask) != 0) {
    return refuse(CommandStatus::bad_parameter, "only an SQ's state can be changed");
  }
  const auto state = call.in.at(hw::ModifySqIn::ctx).get<SqcState>(Sqc::state);
  RDMADEV_TRY(sq->change_state(call.in.get<SqcState>(hw::ModifySqIn::sq_state), state));
  if (state == SqcState::err) {
    schedule(sq->number());
  }
  return {};
}

Outcome<> Ethernet::create_rq(const Call<hw::CreateRqIn, hw::CreateRqOut>& call) {
  const auto context = call.in.at(hw::CreateRqIn::ctx);
  if (context.get<hw::RqcMemRqType>(Rqc::mem_rq_type) != hw::RqcMemRqType::memory_rq_inline ||
      context.get<bool>(Rqc::scatter_fcs)) {
    return refuse(CommandStatus::bad_parameter, "an RQ can neither use an RMP nor keep the FCS");
  }
  auto parts = RDMADEV_TRY(parts_of(hca_, verbs_, context, call.in_tail));
  if (const uint32_t stride = 1U << parts.log_stride;
      stride < sizeof(hw::DataSegment) || stride > hca_.capability(CmdHcaCap::max_wqe_sz_rq)) {
    return refuse(CommandStatus::bad_parameter, "an RQ's stride cannot be {}", stride);
  }
  Use<QueueCounter> counter;
  if (const uint32_t id = context.get(Rqc::counter_set_id); id != 0) {
    counter = RDMADEV_TRY(hca_.counter_sets().use(id));
  }
  const auto* rq =
      RDMADEV_TRY(rqs_.create(std::move(parts), std::move(counter), context.get<bool>(Rqc::vsd)));
  call.out.set(hw::CreateRqOut::rqn, rq->number());
  return {};
}

Outcome<> Ethernet::modify_rq(const Call<hw::ModifyRqIn>& call) {
  RawReceiveQueue* rq = RDMADEV_TRY(rqs_.get(call.in.get(hw::ModifyRqIn::rqn)));
  const auto context = call.in.at(hw::ModifyRqIn::ctx);
  const uint64_t selected = call.in.get(hw::ModifyRqIn::modify_bitmask);
  if ((selected & ~hw::modify_rq_vsd) != 0) {
    return refuse(CommandStatus::bad_parameter, "only an RQ's state and vsd can be changed");
  }
  RDMADEV_TRY(rq->change_state(call.in.get<SqcState>(hw::ModifyRqIn::rq_state),
                               context.get<SqcState>(Rqc::state)));
  if (selected != 0) {
    rq->keep_vlan_tags(context.get<bool>(Rqc::vsd));
  }
  rq->flush();
  return {};
}

void Ethernet::ring_send(uint32_t uar, uint32_t sq) {
  if (const RawSendQueue* queue = sqs_.find(sq); queue == nullptr || queue->uar() != uar) {
    log(LogLevel::warning, "emulated ConnectX: UAR {:#x} rang SQ {:#x}, which is not its", uar, sq);
    return;
  }
  schedule(sq);
}

void Ethernet::schedule(uint32_t sq) {
  if (std::ranges::find(rung_, sq) == rung_.end()) {
    rung_.push_back(sq);
  }
}

Time Ethernet::next_deadline() const {
  if (!unsent_.empty()) {
    return now_ + full_link_pause;
  }
  return rung_.empty() ? never : now_;
}

bool Ethernet::transmit() {
  bool worked = false;
  for (unsigned wqes = 0;; ++wqes) {
    for (; !unsent_.empty() && hca_.vport().port().send_raw(unsent_.front()); worked = true) {
      unsent_.pop_front();
    }
    if (!unsent_.empty() || rung_.empty() || wqes == wqes_per_step) {
      return worked;
    }
    RawSendQueue* sq = sqs_.find(rung_.front());
    rung_.pop_front();
    if (auto frames = sq != nullptr ? sq->run_next() : std::nullopt) {
      for (Frame& frame : *frames) {
        hca_.vport().frames_sent().count(frame);
        receive(frame, sq->tis()->domain.get());
        unsent_.push_back(std::move(frame));
      }
      rung_.push_back(sq->number());
      worked = true;
    }
  }
}

void Ethernet::receive(std::span<const std::byte> frame, const TransportDomain* sender) {
  if (sender == nullptr && hca_.vport().pauses_received().count(frame)) {
    return;
  }
  if (frame.size() < ethernet_header_size || !hca_.vport().accepts(load<wire::Mac>(frame.data()))) {
    return;
  }
  if (sender == nullptr) {
    hca_.vport().frames_received().count(frame);
  }
  steering_.steer({.bytes = frame, .headers = FrameHeaders{frame}, .sender = sender});
}

}  // namespace rdmadev::mlx5::emu
