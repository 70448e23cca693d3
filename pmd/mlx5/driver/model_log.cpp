#include "pmd/mlx5/driver/model_log.hpp"

#include "lib/base/log.hpp"
#include "pmd/mlx5/driver/access_register.hpp"
#include "pmd/mlx5/driver/nic_vport.hpp"
#include "pmd/mlx5/driver/port.hpp"
#include "pmd/mlx5/hw/ethernet.hpp"
#include "pmd/mlx5/hw/pci_ids.hpp"

namespace rdmadev::mlx5 {
namespace {

void log_setting(std::string_view section, std::string_view name, uint32_t value) {
  log(LogLevel::info, "model: {}.{}={:#x}", section, name, value);
}

// For what the emulator takes as a key, and not from a model.
void log_emulator_key(std::string_view key) { log(LogLevel::info, "model key: {}", key); }

// Of the layout's fields, those that are listed, or else all.
template <class Layout, class Read>
void log_fields(std::string_view section, const Read& read,
                std::initializer_list<Field<Layout>> only) {
  Layout::each_field([&](std::string_view name, auto field) {
    if constexpr (std::is_same_v<decltype(field), Field<Layout>>) {
      if (only.size() == 0 || std::ranges::count(only, field.bit, &Field<Layout>::bit) != 0) {
        log_setting(section, name, read(field));
      }
    }
  });
}

template <class Layout>
void log_section(std::string_view section, const Result<Record<Layout>>& answer,
                 std::initializer_list<Field<Layout>> only = {}) {
  if (!answer) {
    return log(LogLevel::info, "model: # no section {}: {}", section, answer.error().message);
  }
  log_fields(section, [&](Field<Layout> field) { return answer->view().get(field); }, only);
}

template <class Layout>
Result<Record<Layout>> query_maximum(Firmware& firmware, hw::CapabilityType type) {
  return query_capabilities<Layout>(firmware, type, hw::CapabilityMode::maximum);
}

template <class Register>
Result<Record<Register>> query_register(Firmware& firmware, hw::RegisterId id,
                                        Record<Register> index = {}) {
  if constexpr (requires { Register::local_port; }) {
    index.view().set(Register::local_port, port_number);
  }
  return read_register(firmware, id, index);
}

// An emulated link is up, so a link that is down gets one of the modes that the port offers.
Result<Record<hw::PtysReg>> query_link_modes(Firmware& firmware) {
  using hw::PtysReg;
  Record<PtysReg> link;
  link.view().set(PtysReg::proto_mask, hw::PtysProtocol::en);
  link = RDMADEV_TRY(query_register(firmware, hw::RegisterId::ptys, link));
  const auto modes = link.view();
  if (modes.get(PtysReg::eth_proto_oper) == 0 && modes.get(PtysReg::ext_eth_proto_oper) == 0) {
    modes.set(PtysReg::eth_proto_oper, std::bit_floor(modes.get(PtysReg::eth_proto_capability)))
        .set(PtysReg::ext_eth_proto_oper,
             std::bit_floor(modes.get(PtysReg::ext_eth_proto_capability)));
  }
  return link;
}

void log_ethernet_port(Firmware& firmware, const Capabilities& caps) {
  if (const auto nic = query_nic_vport(firmware)) {
    const auto mac = nic->view().at(hw::NicVportContext::permanent_address).bytes();
    log_setting("function", "has_mac", load<MacAddress>(mac.last<6>().data()) != MacAddress{});
  }
  if (caps[hw::CmdHcaCap::eth_net_offloads] != 0) {
    log_section("ethernet", query_maximum<hw::PerProtocolNetworkingOffloadCaps>(
                                firmware, hw::CapabilityType::ethernet_offloads));
  }
  log_section("ptys", query_link_modes(firmware));
  if (caps[hw::CmdHcaCap::qcam_reg] != 0) {
    log_section("qcam", query_register<hw::QcamReg>(firmware, hw::RegisterId::qcam));
  }
}

}  // namespace

void log_model_of_function(Firmware& firmware, PciId id, uint32_t issi) {
  using hw::CmdHcaCap;
  using hw::InitialSeg;
  log_setting("function", "device_id", id.device);
  log_setting("function", "owns_port", !hw::find_pci_device(id.device)->virtual_function);
  if (issi == 0) {
    log_emulator_key("issi=0");
  }
  log_fields("init", [&](Field<InitialSeg> field) { return firmware.registers().read(field); },
             {InitialSeg::fw_rev_major, InitialSeg::fw_rev_minor, InitialSeg::fw_rev_subminor,
              InitialSeg::embedded_cpu, InitialSeg::cmd_exec_to, InitialSeg::cmd_q_init_to});
  if (firmware.timeouts().are_stated_by_card()) {
    log_section("dtor", query_register<hw::DtorReg>(firmware, hw::RegisterId::dtor));
  }

  const auto general = query_maximum<CmdHcaCap>(firmware, hw::CapabilityType::general);
  log_section("general", general);
  if (!general) {
    return;
  }
  if (general->view().get<hw::PortType>(CmdHcaCap::port_type) != hw::PortType::eth) {
    log_emulator_key("link=ib");
  }
  if (general->view().get<bool>(CmdHcaCap::atomic)) {
    log_section("atomic", query_maximum<hw::AtomicCaps>(firmware, hw::CapabilityType::atomic));
  }
  if (general->view().get<bool>(CmdHcaCap::roce)) {
    log_section("roce", query_maximum<hw::RoceCap>(firmware, hw::CapabilityType::roce));
  }
}

void log_model_of_port(Firmware& firmware, const Capabilities& caps) {
  using Vport = hw::HcaVportContext;
  if (caps[hw::CmdHcaCap::pcam_reg] != 0) {
    const auto features = query_register<hw::PcamReg>(firmware, hw::RegisterId::pcam);
    log_section("pcam", features);
    if (caps.is_ethernet() && features && features->view().get<bool>(hw::PcamReg::pplm)) {
      log_section("pplm", query_register<hw::PplmReg>(firmware, hw::RegisterId::pplm));
    }
  }
  if (caps.is_ethernet()) {
    log_ethernet_port(firmware, caps);
  } else {
    log_section("hca_vport", Port{firmware, caps}.query_infiniband(),
                {Vport::has_smi, Vport::grh_required, Vport::sm_lid});
  }
}

void log_model_of_mtu(uint32_t mtu) { log_emulator_key(fmt::format("mtu={}", mtu)); }

}  // namespace rdmadev::mlx5
