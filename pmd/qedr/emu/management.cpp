#include "pmd/qedr/emu/management.hpp"

#include "pmd/qedr/hw/pci_ids.hpp"

namespace rdmadev::qedr::emu {
namespace {

using hw::DriverMailbox;
using hw::MfwCommand;
using hw::MfwMailbox;
using hw::MfwResponse;

constexpr uint32_t directory_address = hw::reg::mcp_scratch + 0x1000;
constexpr uint32_t nvm_pointer_address = hw::reg::mcp_scratch + 0x1800;
constexpr uint32_t nvm_offset = 0x8000;

// Each has a page of the scratch memory.
constexpr uint32_t section_address(hw::PublicSection section) {
  return hw::reg::mcp_scratch + 0x2000 + 0x1000 * to_underlying(section);
}
constexpr uint32_t driver_mailbox = section_address(hw::PublicSection::drv_mb);
constexpr uint32_t mfw_mailbox = section_address(hw::PublicSection::mfw_mb);

constexpr auto shares = std::to_array<std::pair<hw::Resource, uint32_t>>({
    {hw::Resource::num_sb, own_status_blocks},
    {hw::Resource::num_l2_queue, 32},
    {hw::Resource::num_vport, 32},
    {hw::Resource::num_rl, 32},
    {hw::Resource::num_pq, 64},
    {hw::Resource::vfc_filter, 64},
    {hw::Resource::ilt, hw::ilt_lines / 2},
    {hw::Resource::cqs, 32},
    {hw::Resource::num_rss_engines, 8},
    {hw::Resource::ll2_queue, 4},
    {hw::Resource::rdma_stats_queue, 16},
    {hw::Resource::bdq, 0},
    {hw::Resource::ll2_cqs, 8},
});

void describe_board(Registers& registers, const wire::Mac& mac) {
  using hw::NvmConfig, hw::PublicFunction, hw::PublicGlobal, hw::PublicPort;
  constexpr uint32_t single_function = 1;
  constexpr uint32_t one_port_of_25g = 0xd;
  constexpr uint32_t ethernet_and_roce = 9;
  constexpr uint32_t can_25g = 8;
  constexpr uint32_t direct_attach = 3;

  registers.set(hw::reg::miscs_chip_num, hw::pci_device_fastlinq_41000);
  registers.set(hw::reg::miscs_function_hide, 0xffff);
  registers.set(hw::reg::misc_gen_purp_cr0, nvm_pointer_address);
  registers.set(nvm_pointer_address + 4, nvm_offset);
  registers.view<NvmConfig>(hw::reg::mcp_scratch + nvm_offset)
      .set(NvmConfig::mf_mode, single_function)
      .set(NvmConfig::network_port_mode, one_port_of_25g)
      .set(NvmConfig::device_capabilities, ethernet_and_roce)
      .at(NvmConfig::port)
      .set(hw::NvmPort::drv_speed_capability_mask, can_25g);

  registers.view<PublicGlobal>(section_address(hw::PublicSection::global))
      .set(PublicGlobal::max_path, 1)
      .set(PublicGlobal::max_ports, 1)
      .set(PublicGlobal::mfw_ver, 0x083b0100);
  registers.view<PublicPort>(section_address(hw::PublicSection::port))
      .set(PublicPort::media_type, direct_attach);
  registers.view<PublicFunction>(section_address(hw::PublicSection::func))
      .set(PublicFunction::mtu_size, 1500)
      .set(PublicFunction::min_bw, 1)
      .set(PublicFunction::max_bw, 100)
      .set(PublicFunction::mac_upper, load<Be16>(mac.data()).value())
      .set(PublicFunction::mac_lower, load<Be32>(&mac[2]).value())
      .set(PublicFunction::ovlan_stag, 0xffff);
}

}  // namespace

Management::Management(Card& card, std::function<void()> stop_function)
    : card_(card), stop_function_(std::move(stop_function)) {
  card_.port.on_link_change([this](bool) { report_link(); });
}

void Management::power_on() {
  unload();
  commanded_ = false;
  due_.reset();
  Registers& registers = card_.registers;
  describe_board(registers, card_.port.mac());
  // In the order of PublicSection.
  constexpr auto sizes = std::to_array<size_t>(
      {DriverMailbox::size_bytes, MfwMailbox::size_bytes, hw::PublicGlobal::size_bytes, 0x28,
       hw::PublicPort::size_bytes, hw::PublicFunction::size_bytes});
  registers.set(hw::reg::misc_shared_mem_addr, directory_address - hw::mcp_base);
  registers.set(directory_address, sizes.size());
  for (uint8_t index = 0; const size_t size : sizes) {
    const uint32_t offset = section_address(hw::PublicSection{index}) - hw::reg::mcp_scratch;
    registers.view<hw::ShmemSection>(directory_address + 4 * ++index)
        .set(hw::ShmemSection::offset, offset / 4)
        .set(hw::ShmemSection::size, size / 4);
  }
  if (!card_.options.faults.stall_at_boot()) {
    registers.view<MfwMailbox>(mfw_mailbox).set(MfwMailbox::sup_msgs, hw::MfwMessage::max);
  }
}

void Management::notice_write(uint32_t address) {
  if (address == driver_mailbox) {
    const auto mailbox = card_.registers.view<DriverMailbox>(driver_mailbox);
    commanded_ = mailbox.get(DriverMailbox::drv_msg_seq_number) !=
                 mailbox.get(DriverMailbox::fw_msg_seq_number);
  } else if (address - mfw_mailbox < MfwMailbox::size_bytes) {
    update_attention();
  }
}

bool Management::step(Time now) {
  if (!commanded_) [[likely]] {
    return false;
  }
  due_ = due_.value_or(now + std::chrono::microseconds{card_.whim.below(200)});
  if (now < *due_) {
    return false;
  }
  commanded_ = false;
  due_.reset();

  const auto mailbox = card_.registers.view<DriverMailbox>(driver_mailbox);
  const auto command = mailbox.get<MfwCommand>(DriverMailbox::drv_msg_code);
  const auto fault = card_.options.faults.strike(to_underlying(command));
  const auto line = [&] {
    return fmt::format("mfw {} code={:#x} param={:#x}", name_of(command), to_underlying(command),
                       mailbox.get(DriverMailbox::drv_mb_param));
  };
  if (fault == generic::CommandFault::crash) {
    crash();
  }
  if (fault && fault != generic::CommandFault::fail) {
    card_.log.write_if_enabled([&] { return line() + " -> stalled"; });
    return true;
  }
  mailbox.set(DriverMailbox::fw_mb_param, 0);
  const MfwResponse response = fault ? MfwResponse::error : execute(command, mailbox);
  card_.log.write_if_enabled([&] {
    return fmt::format("{}{} -> {}", line(), card_.log.take_detail(), name_of(response));
  });
  mailbox.set(DriverMailbox::fw_msg_code, response)
      .set(DriverMailbox::fw_msg_seq_number, mailbox.get(DriverMailbox::drv_msg_seq_number));
  return true;
}

MfwResponse Management::execute(MfwCommand command, Mailbox mailbox) {
  const auto answer = [&](auto parameter) {
    mailbox.set(DriverMailbox::fw_mb_param, parameter);
    return MfwResponse::ok;
  };
  using enum MfwCommand;
  switch (command) {
    case load_req:
      return load(mailbox);
    case load_done:
      return loaded_ ? MfwResponse::drv_load_done : MfwResponse::error;
    case unload_req:
      return MfwResponse::drv_unload_engine;
    case unload_done:
      unload();
      return MfwResponse::drv_unload_done;
    case initiate_pf_flr:
    case cancel_load_req:
      unload();
      return MfwResponse::ok;
    case init_phy:
    case link_reset:
      card_.port.set_enabled(command == init_phy);
      report_link();
      return MfwResponse::ok;
    case nig_drain:
      card_.needs_drain = false;
      return MfwResponse::ok;
    case get_resource_alloc_msg:
    case set_resource_value_msg:
      return grant(mailbox);
    case resource_cmd: {
      const auto request = static_cast<hw::LockRequest>(
          hw::from_field(hw::LockParameter::opcode, mailbox.get(DriverMailbox::drv_mb_param)));
      const auto result =
          request < hw::LockRequest::release ? hw::LockResult::gnt : hw::LockResult::released;
      return answer(hw::to_field(hw::LockAnswer::opcode, to_underlying(result)));
    }
    case get_pf_rdma_protocol:
      return answer(hw::RdmaProtocol::roce);
    case get_ppfid_bitmap:
      return answer(1);
    case bist_test:
    case mdump_cmd:
    case os_wol:
    case get_engine_config:
      return MfwResponse::unsupported;
    default:
      // The others tell it what only a server's management would want to know.
      return name_of(command).empty() ? MfwResponse::unsupported : MfwResponse::ok;
  }
}

MfwResponse Management::load(Mailbox mailbox) {
  const auto data = mailbox.at(DriverMailbox::union_data);
  const Record<hw::LoadRequest> request{ConstView<hw::LoadRequest>{data.data()}};
  card_.log.add_detail(request.view());
  std::ranges::fill(data, std::byte{});
  if ((mailbox.get(DriverMailbox::drv_mb_param) >> 16 & 0xff) != hw::load_req_hsi_version) {
    return MfwResponse::drv_load_refused_hsi_1;
  }
  if (loaded_ && !request.view().get<bool>(hw::LoadRequest::force)) {
    return MfwResponse::drv_load_refused_requires_force;
  }
  unload();
  loaded_ = true;
  // Older news is not for this driver.
  const auto news = card_.registers.view<MfwMailbox>(mfw_mailbox);
  std::ranges::copy(news.at(MfwMailbox::msg), news.at(MfwMailbox::ack).begin());
  update_attention();
  return MfwResponse::drv_load_engine;
}

MfwResponse Management::grant(Mailbox mailbox) {
  const View<hw::ResourceInfo> info{mailbox.at(DriverMailbox::union_data).data()};
  card_.log.add_detail(info);
  const auto share = std::ranges::find(shares, info.get<hw::Resource>(hw::ResourceInfo::res_id),
                                       &std::pair<hw::Resource, uint32_t>::first);
  if (share == shares.end()) {
    return MfwResponse::resource_alloc_unknown;
  }
  info.set(hw::ResourceInfo::size, share->second).set(hw::ResourceInfo::offset, 0);
  mailbox.set(DriverMailbox::fw_mb_param, hw::resource_alloc_version);
  return MfwResponse::resource_alloc_ok;
}

void Management::unload() {
  loaded_ = card_.crashed = false;
  stop_function_();
  card_.port.set_enabled(false);
}

void Management::crash() {
  card_.crashed = true;
  announce(hw::MfwMessage::error_recovery);
}

void Management::report_link() {
  const bool up = card_.port.link_up();
  const auto port = card_.registers.view<hw::PublicPort>(section_address(hw::PublicSection::port));
  if (up != port.get<bool>(hw::PublicPort::link_up)) {
    port.set(hw::PublicPort::link_up, up)
        .set(hw::PublicPort::link_speed, up ? hw::LinkSpeed::gbit_25 : hw::LinkSpeed{});
    announce(hw::MfwMessage::link_change);
  }
}

void Management::announce(hw::MfwMessage message) {
  if (loaded_) {
    const auto counts = card_.registers.view<MfwMailbox>(mfw_mailbox).at(MfwMailbox::msg);
    std::byte& count = counts[to_underlying(message) ^ 3];
    count = static_cast<std::byte>(to_underlying(count) + 1);
    update_attention();
  }
}

void Management::update_attention() {
  const auto news = card_.registers.view<MfwMailbox>(mfw_mailbox);
  card_.interrupts.set_news(
      !std::ranges::equal(news.at(MfwMailbox::msg), news.at(MfwMailbox::ack)));
}

}  // namespace rdmadev::qedr::emu
