#include "pmd/mlx5/driver/counters.hpp"

#include "lib/rdmadev/jobs.hpp"
#include "pmd/mlx5/driver/priorities.hpp"
#include "pmd/mlx5/hw/vport.hpp"

namespace rdmadev::mlx5 {
namespace {

bool has_counter(const Capabilities& caps, Field<hw::QueryQCounterOut> field) {
  using Out = hw::QueryQCounterOut;
  if (field.bit < Out::out_of_sequence.bit) {
    return true;
  }
  if (field.bit == Out::out_of_sequence.bit) {
    return caps[hw::CmdHcaCap::out_of_seq_cnt] != 0;
  }
  return caps[field.bit <= Out::local_ack_timeout_err.bit
                  ? hw::CmdHcaCap::retransmission_q_counters
                  : hw::CmdHcaCap::enhanced_error_q_counters] != 0;
}

Result<CounterList> read_traffic(Firmware& firmware) {
  using Out = hw::QueryVportCounterOut;
  using Traffic = hw::TrafficCounter;
  const Command reply = RDMADEV_TRY(
      firmware.run(Command::make<hw::QueryVportCounterIn, Out>(hw::Opcode::query_vport_counter)));
  const auto out = reply.out<Out>();
  const auto sent = [&](Field64<Traffic> unit) {
    return out.at(Out::transmitted_ib_unicast).get(unit) +
           out.at(Out::transmitted_ib_multicast).get(unit);
  };
  const auto received = [&](Field64<Traffic> unit) {
    return out.at(Out::received_ib_unicast).get(unit) +
           out.at(Out::received_ib_multicast).get(unit);
  };
  // InfiniBand counts data in words of four bytes.
  return CounterList{{"port_xmit_packets", sent(Traffic::packets)},
                     {"port_xmit_data", sent(Traffic::octets) / 4},
                     {"port_rcv_packets", received(Traffic::packets)},
                     {"port_rcv_data", received(Traffic::octets) / 4}};
}

template <class Group>
Result<Record<Group>> read_group(Firmware& firmware, hw::PpcntGroup group, uint32_t priority = 0) {
  auto request = for_port<hw::PpcntReg>();
  request.view().set(hw::PpcntReg::grp, group).set(hw::PpcntReg::prio_tc, priority);
  const auto reply = RDMADEV_TRY(read_register(firmware, hw::RegisterId::ppcnt, request));
  return Record<Group>{ConstView<Group>{reply.view().at(hw::PpcntReg::counter_set).bytes().data()}};
}

}  // namespace

Result<> Counters::start(const PortFeatures& features) {
  if (caps_[hw::CmdHcaCap::max_qp_cnt] != 0) {
    hw::QueryQCounterOut::each_field([&](std::string_view name, Field<hw::QueryQCounterOut> field) {
      if (has_counter(caps_, field)) {
        fields_.emplace_back(name, field);
      }
    });
    removed_.resize(fields_.size());
    shared_set_ = RDMADEV_TRY(add_set());
  }
  // A virtual function may know of a counter, and yet lack the register that holds it.
  const bool has_register = features.has(hw::PcamReg::ppcnt);
  counts_icrc_errors_ = has_register && features.has(hw::PcamReg::rx_icrc_encapsulated_counter);
  counts_pauses_ = has_register && caps_.is_ethernet();
  if (counts_pauses_) {
    if (const auto flow = RDMADEV_TRY(read_flow_control(firmware_))) {
      lossless_priorities_ =
          flow->view().get(hw::PfccReg::pfctx) | flow->view().get(hw::PfccReg::pfcrx);
    }
  }
  wire_at_start_ = RDMADEV_TRY(read_wire());
  return {};
}

Result<> Counters::stop() {
  return shared_set_ != 0 ? remove_set(std::exchange(shared_set_, 0)) : Result<>{};
}

Result<uint32_t> Counters::add_set() {
  if (fields_.empty()) {
    return fail(EOPNOTSUPP, "the firmware has no counter sets");
  }
  const uint32_t set =
      RDMADEV_TRY(firmware_.ask(hw::Opcode::alloc_q_counter, hw::AllocQCounterOut::counter_set_id));
  sets_[set].resize(fields_.size());
  return set;
}

// A device that has failed keeps the values that were last read. The set leaves the table before
// the firmware can give its number to another.
std::unique_ptr<Job> Counters::start_remove_set(uint32_t set) {
  return followed_by(start_refresh(sets_.at(set), set), [this, set](const Result<>&) {
    std::ranges::transform(removed_, sets_.at(set), removed_.begin(), std::plus{});
    sets_.erase(set);
    return firmware_.start_release(
        Command::naming(hw::Opcode::dealloc_q_counter, hw::DeallocQCounterIn::counter_set_id, set));
  });
}

std::unique_ptr<Job> Counters::start_refresh(Values& values, uint32_t set) {
  using Out = hw::QueryQCounterOut;
  return firmware_.start(
      Command::naming<Out>(hw::Opcode::query_q_counter, hw::QueryQCounterIn::counter_set_id, set),
      [this, &values](const Command& reply) {
        for (size_t index = 0; index < values.size(); ++index) {
          extend_count(values[index], reply.out<Out>().get(fields_[index].second));
        }
      });
}

Result<> Counters::refresh(uint32_t set, Values& values) {
  return firmware_.wait(*start_refresh(values, set));
}

CounterList Counters::named(const Values& values) const {
  CounterList list;
  for (size_t index = 0; index < values.size(); ++index) {
    list.push_back({std::string{fields_[index].first}, values[index]});
  }
  return list;
}

Result<CounterList> Counters::read_set(uint32_t set) {
  RDMADEV_TRY(refresh(set, sets_.at(set)));
  return named(sets_.at(set));
}

Result<> Counters::read_pauses(uint8_t priorities, rdmadev_ethernet_info& counts) {
  using All = hw::Eth8023CntrsGrpDataLayout;
  using Each = hw::EthPerPrioGrpDataLayout;
  const auto all = RDMADEV_TRY(read_group<All>(firmware_, hw::PpcntGroup::ieee_802_3));
  counts.rx_pause_ctrl_phy = all.view().get(All::a_pause_mac_ctrl_frames_received_high);
  counts.tx_pause_ctrl_phy = all.view().get(All::a_pause_mac_ctrl_frames_transmitted_high);
  for (unsigned priority = 0; priority < ethernet_priorities; ++priority) {
    if ((priorities >> priority & 1) != 0) {
      const auto each =
          RDMADEV_TRY(read_group<Each>(firmware_, hw::PpcntGroup::per_priority, priority));
      counts.rx_prio_pause[priority] = each.view().get(Each::rx_pause_high);
      counts.tx_prio_pause[priority] = each.view().get(Each::tx_pause_high);
    }
  }
  return {};
}

Result<> Counters::describe_pauses(rdmadev_ethernet_info& info) {
  if (!counts_pauses_) {
    return {};
  }
  info.known |= RDMADEV_ETHERNET_PAUSE_COUNTS;
  return read_pauses(UINT8_MAX, info);
}

Result<CounterList> Counters::read_wire() {
  CounterList list;
  if (caps_[hw::CmdHcaCap::vport_counters] != 0) {
    list = RDMADEV_TRY(read_traffic(firmware_));
  }
  if (caps_[hw::CmdHcaCap::cc_query_allowed] != 0 && caps_.is_ethernet()) {
    using Out = hw::QueryCongStatisticsOut;
    const Command reply = RDMADEV_TRY(
        firmware_.run(Command::make<hw::MboxIn, Out>(hw::Opcode::query_cong_statistics)));
    const auto out = reply.out<Out>();
    list.insert(list.end(),
                {{"np_ecn_marked_roce_packets", out.get(Out::np_ecn_marked_roce_packets_high)},
                 {"np_cnp_sent", out.get(Out::np_cnp_sent_high)},
                 {"rp_cnp_handled", out.get(Out::rp_cnp_handled_high)}});
  }
  if (counts_icrc_errors_) {
    using Group = hw::EthExtendedCntrsGrpDataLayout;
    const auto group = RDMADEV_TRY(read_group<Group>(firmware_, hw::PpcntGroup::ethernet_extended));
    list.push_back({"rx_icrc_encapsulated", group.view().get(Group::rx_icrc_encapsulated_high)});
  }
  if (counts_pauses_) {
    rdmadev_ethernet_info counts{};
    RDMADEV_TRY(read_pauses(lossless_priorities_, counts));
    list.push_back({"rx_pause_ctrl_phy", counts.rx_pause_ctrl_phy});
    list.push_back({"tx_pause_ctrl_phy", counts.tx_pause_ctrl_phy});
    // Like ethtool -S, this lists only the priorities that have PFC.
    for (unsigned priority = 0; priority < ethernet_priorities; ++priority) {
      if ((lossless_priorities_ >> priority & 1) != 0) {
        list.push_back({fmt::format("rx_prio{}_pause", priority), counts.rx_prio_pause[priority]});
        list.push_back({fmt::format("tx_prio{}_pause", priority), counts.tx_prio_pause[priority]});
      }
    }
  }
  return list;
}

Result<CounterList> Counters::read_port() {
  CounterList list = RDMADEV_TRY(read_wire());
  for (size_t index = 0; index < list.size(); ++index) {
    list[index].value -= wire_at_start_[index].value;
  }
  Values sums = removed_;
  for (auto& [set, values] : sets_) {
    RDMADEV_TRY(refresh(set, values));
    std::ranges::transform(sums, values, sums.begin(), std::plus{});
  }
  std::ranges::move(named(sums), std::back_inserter(list));
  return list;
}

}  // namespace rdmadev::mlx5
