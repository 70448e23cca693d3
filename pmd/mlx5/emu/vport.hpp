// The function's port as the firmware presents it: its state, its addresses and their commands.
#pragma once

#include <optional>
#include <vector>

#include "lib/emu/subnet_agent.hpp"
#include "pmd/mlx5/emu/command_table.hpp"
#include "pmd/mlx5/emu/model.hpp"
#include "pmd/mlx5/emu/pause_counts.hpp"
#include "pmd/mlx5/hw/capabilities.hpp"
#include "pmd/mlx5/hw/vport.hpp"

namespace rdmadev::mlx5::emu {

struct RoceAddress {
  wire::Gid gid;
  wire::Mac mac;
  std::optional<uint16_t> vlan;
  hw::RoceL3Type l3_type;
};

// Frames without RDMA, in one direction.
struct FrameCounters {
  rdmadev::emu::TrafficCount unicast, multicast, broadcast;

  void count(std::span<const std::byte> frame);
};

class Vport {
 public:
  static constexpr uint8_t number = 1;
  // What an Ethernet MTU counts here beyond the payload: the header, a VLAN tag and the FCS.
  static constexpr uint32_t frame_overhead = 22;
  static constexpr uint32_t infiniband_mtu = 4096;
  static constexpr unsigned log_max_addresses = 7;
  static constexpr unsigned log_max_vlans = 12;

  Vport(rdmadev::emu::Port& port, const Model& model);

  void add_commands(CommandTable& commands);
  void reset();

  rdmadev::emu::Port& port() const { return port_; }
  rdmadev::emu::SubnetAgent& subnet_agent() { return subnet_agent_; }
  hw::PortType type() const;
  uint16_t lid() const { return port_.lid(); }
  bool owns_port() const { return model_[FunctionTraits::owns_port] != 0; }
  bool requires_grh() const {
    return model_.hca_vport.view().get<bool>(hw::HcaVportContext::grh_required);
  }

  bool roce_enabled() const { return settings_.roce_enabled; }
  // Null for an empty entry.
  const RoceAddress* roce_address(uint32_t index) const;

  // PMTU. A frame must fit both this and the vport's own MTU.
  uint32_t max_ethernet_mtu() const { return port_.largest_mtu() + frame_overhead; }
  uint32_t port_mtu() const { return settings_.port_mtu; }
  void set_port_mtu(uint32_t mtu);
  // On InfiniBand a subnet manager may lower it.
  uint32_t operational_mtu() const;

  // Whether frames for this address get as far as the flow tables.
  bool accepts(const wire::Mac& destination) const;
  FrameCounters& frames_sent() { return settings_.sent; }
  FrameCounters& frames_received() { return settings_.received; }
  // They are the physical port's, so a reset keeps them.
  PauseCounts& pauses_received() { return pauses_received_; }

  // Ports count from 1, and a card with one port also takes 0.
  static Outcome<> check_port(uint32_t port);

 private:
  struct Settings {
    wire::Mac mac{};
    uint32_t port_mtu = 1500 + frame_overhead;
    uint32_t vport_mtu = 1500 + frame_overhead;
    bool roce_enabled = false;
    bool all_unicast = false;
    bool all_multicast = false;
    bool all_frames = false;
    // By hw::AllowedListType. Each entry is as the command gave it.
    std::array<std::vector<uint64_t>, 3> allowed;
    std::array<std::optional<RoceAddress>, rdmadev::emu::Port::address_table_size> roce_addresses;
    FrameCounters sent, received;
  };

  template <class In>
  static Outcome<> check_own(ConstView<In> in) {
    if (in.template get<bool>(In::other_vport)) {
      return refuse(hw::CommandStatus::bad_parameter, "this function manages no other vport");
    }
    if constexpr (requires { In::port_num; }) {
      return check_port(in.get(In::port_num));
    }
    return {};
  }

  using QueryNicCall = Call<hw::QueryNicVportContextIn, hw::QueryNicVportContextOut>;
  Outcome<> query_nic_context(const QueryNicCall& call);
  Outcome<> modify_nic_context(const Call<hw::ModifyNicVportContextIn>& call);
  Outcome<> set_allowed_list(const Call<hw::ModifyNicVportContextIn>& call);
  Outcome<> query_state(const Call<hw::QueryVportStateIn, hw::QueryVportStateOut>& call);
  Outcome<> query_counters(const Call<hw::QueryVportCounterIn, hw::QueryVportCounterOut>& call);
  Outcome<> set_roce_address(const Call<hw::SetRoceAddressIn>& call);
  Outcome<> query_roce_address(const Call<hw::QueryRoceAddressIn, hw::QueryRoceAddressOut>& call);
  Outcome<> check_roce_index(uint32_t index, uint32_t port) const;
  void publish_roce_address(uint32_t index);

  Outcome<> query_hca_context(
      const Call<hw::QueryHcaVportContextIn, hw::QueryHcaVportContextOut>& call);
  Outcome<> modify_hca_context(const Call<hw::ModifyHcaVportContextIn>& call);
  Outcome<> query_gid(const Call<hw::QueryHcaVportGidIn, hw::QueryHcaVportGidOut>& call);
  Outcome<> query_pkey(const Call<hw::QueryHcaVportPkeyIn, hw::QueryHcaVportPkeyOut>& call);
  Outcome<> answer_mad(const Call<hw::MadIfcIn, hw::MadIfcOut>& call);

  rdmadev::emu::Port& port_;
  const Model& model_;
  rdmadev::emu::SubnetAgent subnet_agent_;
  Settings settings_;
  PauseCounts pauses_received_;
};

}  // namespace rdmadev::mlx5::emu
