#include "pmd/mlx5/emu/port_registers.hpp"

#include <algorithm>

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::PaosReg;
using hw::PmtuReg;
using hw::PortStatus;
using hw::PtysReg;
using hw::RegisterId;

constexpr uint32_t min_mtu = 64;

// An InfiniBand link's nominal speed, on every model: four lanes of EDR.
constexpr uint32_t infiniband_4x = 1 << 2;
constexpr uint32_t infiniband_edr = 1 << 5;
constexpr uint32_t one_virtual_lane = 1;

}  // namespace

template <class Register>
Outcome<> PortRegisters::access_as(const AccessCall& call) {
  if (call.in_tail.size() < Register::size_bytes) {
    return refuse(CommandStatus::bad_input_length, "the input has {} of the register's {} bytes",
                  call.in_tail.size(), Register::size_bytes);
  }
  if (call.out_tail.size() < Register::size_bytes) {
    return refuse(CommandStatus::bad_output_length, "the output has {} of the register's {} bytes",
                  call.out_tail.size(), Register::size_bytes);
  }
  const ConstView<Register> given{call.in_tail.data()};
  log_.add_detail(given);
  if constexpr (requires { Register::local_port; }) {
    if (given.get(Register::local_port) != Vport::number) {
      return refuse(CommandStatus::bad_parameter, "local_port is {}, and ports count from 1",
                    given.get(Register::local_port));
    }
  }
  if (static_cast<hw::AccessRegisterOpMod>(call.op_mod) == hw::AccessRegisterOpMod::write) {
    if constexpr (requires { write(given); }) {
      RDMADEV_TRY(write(given));
    } else {
      return refuse(CommandStatus::bad_parameter, "the register is read-only on this card");
    }
  }
  std::ranges::copy(given.bytes(), call.out_tail.begin());
  read(View<Register>{call.out_tail.data()});
  return {};
}

template <class Register>
Outcome<> PortRegisters::access_if_listed(bool is_listed, const AccessCall& call) {
  if (!is_listed) {
    return refuse(CommandStatus::bad_parameter, "neither PCAM nor QCAM lists the register");
  }
  return access_as<Register>(call);
}

Outcome<> PortRegisters::access(const AccessCall& call) {
  if (name_of(static_cast<hw::AccessRegisterOpMod>(call.op_mod)).empty()) {
    return refuse(CommandStatus::bad_operation, "there is no register operation {}", call.op_mod);
  }
  switch (call.in.get<RegisterId>(hw::AccessRegisterIn::register_id)) {
    case RegisterId::host_endianness:
      return access_as<hw::HostEndiannessReg>(call);
    case RegisterId::pmtu:
      return access_as<PmtuReg>(call);
    case RegisterId::paos:
      return access_as<PaosReg>(call);
    case RegisterId::ptys:
      return access_as<PtysReg>(call);
    case RegisterId::pvlc:
      return access_as<hw::PvlcReg>(call);
    case RegisterId::pfcc:
      return access_as<hw::PfccReg>(call);
    case RegisterId::qcam:
      return access_as<hw::QcamReg>(call);
    case RegisterId::qpts:
      return access_if_listed<hw::QptsReg>(model_.qcam.view().get<bool>(hw::QcamReg::qpts), call);
    case RegisterId::qpdpm:
      return access_if_listed<hw::QpdpmReg>(model_.qcam.view().get<bool>(hw::QcamReg::qpdpm), call);
    case RegisterId::pplm:
      return access_if_listed<hw::PplmReg>(model_.pcam.view().get<bool>(hw::PcamReg::pplm), call);
    case RegisterId::ppcnt:
      if (!vport_.owns_port()) {
        return refuse_as_port_is_not_owned();
      }
      return access_as<hw::PpcntReg>(call);
    case RegisterId::pcam:
      return access_as<hw::PcamReg>(call);
    case RegisterId::node_desc:
      return access_as<hw::NodeDescReg>(call);
    case RegisterId::dtor:
      if (model_.init.view().get(hw::InitialSeg::cmd_q_init_to) != 0) {
        return access_as<hw::DtorReg>(call);
      }
  }
  return refuse(CommandStatus::bad_parameter, "this card has no such register");
}

Outcome<> PortRegisters::write(ConstView<hw::HostEndiannessReg> value) {
  if (value.get(hw::HostEndiannessReg::he) != 0) {
    return refuse(CommandStatus::bad_parameter, "only a little-endian host is supported");
  }
  return {};
}

void PortRegisters::read(View<hw::HostEndiannessReg> value) {
  value.set(hw::HostEndiannessReg::he, 0);
}

uint32_t PortRegisters::max_mtu() const {
  return vport_.type() == hw::PortType::eth ? vport_.max_ethernet_mtu() : Vport::infiniband_mtu;
}

Outcome<> PortRegisters::write(ConstView<PmtuReg> value) {
  const uint32_t mtu = value.get(PmtuReg::admin_mtu);
  if (mtu < min_mtu || mtu > max_mtu()) {
    return refuse(CommandStatus::bad_parameter, "the port's MTU must be from {} to {}", min_mtu,
                  max_mtu());
  }
  // Linux treats a refusal here as an error, so a virtual function's write succeeds, to no effect.
  if (vport_.owns_port()) {
    vport_.set_port_mtu(mtu);
  }
  return {};
}

void PortRegisters::read(View<PmtuReg> value) const {
  value.set(PmtuReg::max_mtu, max_mtu())
      .set(PmtuReg::admin_mtu, vport_.port_mtu())
      .set(PmtuReg::oper_mtu, vport_.operational_mtu());
}

Outcome<> PortRegisters::write(ConstView<PaosReg> value) {
  if (!value.get<bool>(PaosReg::ase)) {
    return {};
  }
  if (!vport_.owns_port()) {
    return refuse_as_port_is_not_owned();
  }
  const auto status = value.get<PortStatus>(PaosReg::admin_status);
  if (name_of(status).empty()) {
    return refuse(CommandStatus::bad_parameter, "admin_status must be up or down");
  }
  vport_.port().set_enabled(status == PortStatus::up);
  return {};
}

void PortRegisters::read(View<PaosReg> value) const {
  const auto status = [](bool up) { return up ? PortStatus::up : PortStatus::down; };
  value.set(PaosReg::admin_status, status(vport_.port().enabled()))
      .set(PaosReg::oper_status, status(vport_.port().link_up()));
}

Outcome<> PortRegisters::write(ConstView<hw::NodeDescReg> value) {
  std::ranges::copy(value.bytes(), vport_.subnet_agent().description().begin());
  return {};
}

void PortRegisters::read(View<hw::NodeDescReg> value) const {
  std::ranges::copy(vport_.subnet_agent().description(), value.bytes().begin());
}

void PortRegisters::read(View<PtysReg> value) const {
  if (vport_.type() == hw::PortType::eth) {
    link_.read(value);
  } else {
    value.set(PtysReg::ib_link_width_capability, infiniband_4x)
        .set(PtysReg::ib_link_width_admin, infiniband_4x)
        .set(PtysReg::ib_link_width_oper, infiniband_4x)
        .set(PtysReg::ib_proto_capability, infiniband_edr)
        .set(PtysReg::ib_proto_admin, infiniband_edr)
        .set(PtysReg::ib_proto_oper, infiniband_edr);
  }
}

// The other groups count symbol errors and the like, which this link never has. It sends no pauses.
void PortRegisters::read(View<hw::PpcntReg> value) const {
  using Set = hw::Eth8023CntrsGrpDataLayout;
  const auto set = value.at(hw::PpcntReg::counter_set);
  std::ranges::fill(set.bytes(), std::byte{});
  if (value.get<hw::PpcntGroup>(hw::PpcntReg::grp) == hw::PpcntGroup::ieee_802_3) {
    const auto& counters = vport_.port().counters();
    set.set(Set::a_frames_transmitted_ok_high,
            counters.rdma_sent.packets + counters.raw_sent.packets)
        .set(Set::a_octets_transmitted_ok_high, counters.rdma_sent.bytes + counters.raw_sent.bytes)
        .set(Set::a_frames_received_ok_high,
             counters.rdma_received.packets + counters.raw_received.packets)
        .set(Set::a_octets_received_ok_high,
             counters.rdma_received.bytes + counters.raw_received.bytes)
        .set(Set::a_pause_mac_ctrl_frames_received_high, vport_.pauses_received().frames);
  } else if (value.get<hw::PpcntGroup>(hw::PpcntReg::grp) == hw::PpcntGroup::per_priority) {
    using Each = hw::EthPerPrioGrpDataLayout;
    View<Each>{set.bytes().data()}.set(Each::rx_pause_high, vport_.pauses_received().by_priority.at(
                                                                value.get(hw::PpcntReg::prio_tc)));
  } else if (value.get<hw::PpcntGroup>(hw::PpcntReg::grp) == hw::PpcntGroup::ethernet_extended) {
    using Extended = hw::EthExtendedCntrsGrpDataLayout;
    View<Extended>{set.bytes().data()}.set(Extended::rx_icrc_encapsulated_high,
                                           vport_.port().counters().bad_icrc);
  }
}

void PortRegisters::read(View<hw::PcamReg> value) const {
  std::ranges::copy(model_.pcam.view().bytes(), value.bytes().begin());
  if (vport_.type() != hw::PortType::eth) {
    value.set(hw::PcamReg::rx_icrc_encapsulated_counter, false);
  }
}

void PortRegisters::read(View<hw::QcamReg> value) const {
  std::ranges::copy(model_.qcam.view().bytes(), value.bytes().begin());
}

void PortRegisters::read(View<hw::DtorReg> value) const {
  std::ranges::copy(model_.dtor.view().bytes(), value.bytes().begin());
}

void PortRegisters::read(View<hw::PvlcReg> value) {
  value.set(hw::PvlcReg::vl_hw_cap, one_virtual_lane)
      .set(hw::PvlcReg::vl_admin, one_virtual_lane)
      .set(hw::PvlcReg::vl_operational, one_virtual_lane);
}

}  // namespace rdmadev::mlx5::emu
