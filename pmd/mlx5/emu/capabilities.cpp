#include "pmd/mlx5/emu/capabilities.hpp"

#include "lib/emu/port.hpp"
#include "pmd/mlx5/emu/bar.hpp"
#include "pmd/mlx5/emu/ethernet/ethernet.hpp"
#include "pmd/mlx5/emu/verbs/verbs.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::AtomicCaps;
using hw::CapabilityType;
using hw::CmdHcaCap;
using hw::CommandStatus;
using hw::RoceCap;

constexpr uint32_t default_log_max_qp = 14;

void advertise_core(View<CmdHcaCap> general, hw::PortType port_type) {
  general.set(CmdHcaCap::port_type, port_type)
      .set(CmdHcaCap::num_ports, 1)
      .set(CmdHcaCap::ib_virt, port_type == hw::PortType::ib)
      .set(CmdHcaCap::set_deth_sqpn, port_type == hw::PortType::ib)
      .set(CmdHcaCap::cmdif_checksum, hw::CommandChecksum::both_ways)
      .set(CmdHcaCap::fast_teardown, true)
      .set(CmdHcaCap::force_teardown, true)
      .set(CmdHcaCap::max_qp_cnt, queue_counter_limit - 1)
      .set(CmdHcaCap::rts2rts_qp_counters_set_id, true)
      .set(CmdHcaCap::out_of_seq_cnt, true)
      .set(CmdHcaCap::retransmission_q_counters, true)
      .set(CmdHcaCap::enhanced_error_q_counters, true)
      .set(CmdHcaCap::cc_query_allowed, true)
      .set(CmdHcaCap::pcam_reg, true)
      .set(CmdHcaCap::umem_uid_0, true)
      .set(CmdHcaCap::log_max_eq, 8)
      .set(CmdHcaCap::log_max_eq_sz, 22)
      .set(CmdHcaCap::log_max_pd, 24)
      .set(CmdHcaCap::log_pg_sz, 12)
      .set(CmdHcaCap::uar_sz, log_bar_megabytes)
      .set(CmdHcaCap::log_uar_page_sz, 8)
      .set(CmdHcaCap::log_bf_reg_size, 9)
      .set(CmdHcaCap::local_ca_ack_delay, 16)
      // The internal timer counts nanoseconds.
      .set(CmdHcaCap::device_frequency_mhz, 1'000)
      .set(CmdHcaCap::device_frequency_khz, 1'000'000);
}

void advertise_roce(Capabilities& capabilities) {
  capabilities.general.view().set(CmdHcaCap::roce, true);
  capabilities.roce.view()
      .set(RoceCap::sw_r_roce_src_udp_port, true)
      .set(RoceCap::roce_version, hw::roce_version_2_cap)
      .set(RoceCap::l3_type, hw::roce_l3_type_ipv4_cap | hw::roce_l3_type_ipv6_cap)
      .set(RoceCap::r_roce_dest_udp_port, 4791)
      .set(RoceCap::r_roce_min_src_udp_port, 0xc000)
      .set(RoceCap::r_roce_max_src_udp_port, 0xffff)
      .set(RoceCap::roce_address_table_size, rdmadev::emu::Port::address_table_size);
}

// How a model's capabilities meet the emulator's. One that is in none of the lists is a feature or
// a limit, of which the card gets the lesser: it never offers what the emulator cannot do.
template <class Layout>
struct Blend {
  std::initializer_list<Field<Layout>> demands;   // on the driver, so the greater value holds
  std::initializer_list<Field<Layout>> bit_sets;  // of features
  std::initializer_list<Field<Layout>> fixed;     // by the emulator's own build, or by its port
};

template <class Layout>
void take_on(const NamedCapabilities<Layout>& model, Record<Layout>& capabilities,
             const Blend<Layout>& blend) {
  for (const auto& [field, theirs] : model) {
    const auto is_among = [bit = field.bit](std::initializer_list<Field<Layout>> fields) {
      return std::ranges::find(fields, bit, &Field<Layout>::bit) != fields.end();
    };
    const uint32_t own = capabilities.view().get(field);
    if (is_among(blend.demands)) {
      capabilities.view().set(field, std::max(own, theirs));
    } else if (is_among(blend.bit_sets)) {
      capabilities.view().set(field, own & theirs);
    } else if (!is_among(blend.fixed)) {
      capabilities.view().set(field, std::min(own, theirs));
    }
  }
}

void take_on(const Model& model, Capabilities& capabilities) {
  take_on(model.general, capabilities.general,
          {.demands = {CmdHcaCap::sq_ts_format, CmdHcaCap::rq_ts_format,
                       CmdHcaCap::umr_modify_entity_size_disabled,
                       CmdHcaCap::umr_modify_atomic_disabled, CmdHcaCap::umr_indirect_mkey_disabled,
                       CmdHcaCap::mkc_order_write_after_write_ro_only},
           .fixed = {CmdHcaCap::port_type, CmdHcaCap::num_ports, CmdHcaCap::uar_sz,
                     CmdHcaCap::log_pg_sz, CmdHcaCap::log_uar_page_sz, CmdHcaCap::log_bf_reg_size,
                     CmdHcaCap::device_frequency_mhz, CmdHcaCap::device_frequency_khz}});
  take_on(model.roce, capabilities.roce,
          {.demands = {RoceCap::qp_ts_format, RoceCap::r_roce_min_src_udp_port},
           .bit_sets = {RoceCap::roce_version, RoceCap::l3_type},
           .fixed = {RoceCap::r_roce_dest_udp_port}});
  take_on(model.atomic, capabilities.atomic,
          {.bit_sets = {AtomicCaps::atomic_operations, AtomicCaps::atomic_size_qp}});
  take_on(model.ethernet, capabilities.ethernet,
          {.demands = {hw::PerProtocolNetworkingOffloadCaps::wqe_inline_mode}});
}

// Like a card, it takes the fields that may be set and ignores the others.
template <class Layout>
Outcome<> apply(std::span<const std::byte> bytes, const Record<Layout>& maximum,
                Record<Layout>& current, std::initializer_list<Field<Layout>> settable,
                CommandLog& log) {
  const ConstView<Layout> wanted{bytes.data()};
  Record<Layout> taken;
  Record<Layout> excess;
  for (const Field<Layout> field : settable) {
    const uint32_t value = wanted.get(field);
    taken.view().set(field, value);
    excess.view().set(field, value > maximum.view().get(field) ? value : 0);
  }
  log.add_detail(taken.view());
  if (const std::string names = describe(excess.view()); !names.empty()) {
    return refuse(CommandStatus::bad_parameter, "above the maximum:{}", names);
  }
  for (const Field<Layout> field : settable) {
    current.view().set(field, wanted.get(field));
  }
  return {};
}

std::span<const std::byte> page_of(const Capabilities& capabilities, CapabilityType type) {
  const auto general = capabilities.general.view();
  const auto offered = [&](Field<CmdHcaCap> bit, auto view) {
    return general.get<bool>(bit) ? view.bytes() : std::span<const std::byte>{};
  };
  switch (type) {
    case CapabilityType::general:
      return general.bytes();
    case CapabilityType::atomic:
      return offered(CmdHcaCap::atomic, capabilities.atomic.view());
    case CapabilityType::roce:
      return offered(CmdHcaCap::roce, capabilities.roce.view());
    case CapabilityType::ethernet_offloads:
      return offered(CmdHcaCap::eth_net_offloads, capabilities.ethernet.view());
    case CapabilityType::flow_table:
      return offered(CmdHcaCap::nic_flow_table, capabilities.flow_tables.view());
    case CapabilityType::qos: {
      // It has neither packet pacing nor schedulers.
      static const Record<CmdHcaCap> zeros;
      return offered(CmdHcaCap::qos, zeros.view());
    }
    default:
      return {};
  }
}

}  // namespace

CapabilitySettings::CapabilitySettings(hw::PortType port_type, const Options& options) {
  advertise_core(maximum_.general.view(), port_type);
  if (port_type == hw::PortType::eth) {
    advertise_roce(maximum_);
    Ethernet::advertise(maximum_);
    // Linux offers DCB only with the first two.
    const bool owns_port = options.model[FunctionTraits::owns_port] != 0;
    maximum_.general.view()
        .set(CmdHcaCap::vport_group_manager, owns_port)
        .set(CmdHcaCap::qos, owns_port)
        .set(CmdHcaCap::qcam_reg, true);
  }
  Verbs::advertise(maximum_);
  maximum_.general.view()
      .set(CmdHcaCap::vport_counters, options.vport_counters)
      .set(CmdHcaCap::bf, options.blueflame)
      .set(CmdHcaCap::relaxed_ordering_write_umr, !options.umr_keeps_atomic_right)
      .set(CmdHcaCap::relaxed_ordering_read_umr, !options.umr_keeps_atomic_right)
      .set(CmdHcaCap::umr_modify_entity_size_disabled, options.umr_keeps_page_size)
      .set(CmdHcaCap::umr_modify_atomic_disabled, options.umr_keeps_atomic_right);
  if (options.issi == 0) {
    // CREATE_SRQ has no user index for a CQE to carry.
    maximum_.general.view().set(CmdHcaCap::cqe_version, 0);
  }
  take_on(options.model, maximum_);
  maximum_.atomic.view().set(
      AtomicCaps::atomic_req_8B_endianness_mode,
      maximum_.atomic.view().get(AtomicCaps::supported_atomic_req_8B_endianness_mode_1));
  restore_defaults();
}

Outcome<> check_timestamp_format(uint32_t capability, uint32_t format) {
  using enum hw::TimestampCapability;
  const auto offered = static_cast<hw::TimestampCapability>(capability);
  const auto wanted = static_cast<hw::TimestampFormat>(format);
  if (name_of(wanted).empty() ||
      offered == (wanted == hw::TimestampFormat::free_running ? real_time : free_running)) {
    return refuse(CommandStatus::bad_parameter,
                  "ts_format is {}, and the card's time stamps are {}", format, name_of(offered));
  }
  return {};
}

Outcome<> CapabilitySettings::check_offered(hw::Opcode opcode) const {
  constexpr std::pair<hw::Opcode, Field<CmdHcaCap>> optional_commands[] = {
      {hw::Opcode::alloc_xrcd, CmdHcaCap::xrc},
      {hw::Opcode::create_xrq, CmdHcaCap::tag_matching},
      {hw::Opcode::create_umem, CmdHcaCap::umem_uid_0},
      {hw::Opcode::query_cong_statistics, CmdHcaCap::cc_query_allowed}};
  for (const auto& [command, capability] : optional_commands) {
    if (command == opcode && current_.general.view().get(capability) == 0) {
      return refuse(CommandStatus::bad_operation, "this model lacks the command's capability");
    }
  }
  return {};
}

void CapabilitySettings::restore_defaults() {
  current_ = maximum_;
  const auto general = current_.general.view();
  general.set(CmdHcaCap::cmdif_checksum, hw::CommandChecksum::none)
      .set(CmdHcaCap::log_uar_page_sz, 0)
      .set(CmdHcaCap::log_max_qp, std::min(general.get(CmdHcaCap::log_max_qp), default_log_max_qp));
  current_.roce.view().set(RoceCap::sw_r_roce_src_udp_port, false);
  current_.atomic.view().set(AtomicCaps::atomic_req_8B_endianness_mode, hw::AtomicReqMode::be);
}

Outcome<> CapabilitySettings::query(uint16_t op_mod, std::span<std::byte> capability) const {
  const bool current = (op_mod & 1) == to_underlying(hw::CapabilityMode::current);
  const auto page =
      page_of(current ? current_ : maximum_, static_cast<CapabilityType>(op_mod >> 1));
  if (page.empty()) {
    return refuse(CommandStatus::bad_parameter, "capabilities of type {:#x} are not offered",
                  op_mod >> 1);
  }
  std::ranges::copy(page, capability.begin());
  return {};
}

Outcome<> CapabilitySettings::set(uint16_t op_mod, std::span<const std::byte> capability,
                                  CommandLog& log) {
  const auto type = static_cast<CapabilityType>(op_mod >> 1);
  if (!page_of(maximum_, type).empty()) {
    switch (type) {
      case CapabilityType::general:
        return apply(capability, maximum_.general, current_.general,
                     {CmdHcaCap::log_max_qp, CmdHcaCap::pkey_table_size, CmdHcaCap::cmdif_checksum,
                      CmdHcaCap::cqe_version, CmdHcaCap::uar_4k, CmdHcaCap::log_uar_page_sz},
                     log);
      case CapabilityType::atomic:
        return apply(capability, maximum_.atomic, current_.atomic,
                     {AtomicCaps::atomic_req_8B_endianness_mode}, log);
      case CapabilityType::roce:
        return apply(capability, maximum_.roce, current_.roce, {RoceCap::sw_r_roce_src_udp_port},
                     log);
      default:
        break;
    }
  }
  return refuse(CommandStatus::bad_parameter, "capabilities of type {:#x} cannot be set",
                op_mod >> 1);
}

}  // namespace rdmadev::mlx5::emu
