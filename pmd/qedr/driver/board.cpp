#include "pmd/qedr/driver/board.hpp"

#include "pmd/qedr/hw/light_l2.hpp"

namespace rdmadev::qedr {
namespace {

using hw::MfwCommand;
using hw::MfwResponse;
using hw::Resource;

// As Linux's qed_hw_prepare_single() and qed_hw_hwfn_prepare().
Result<> identify(Registers& registers, Board& board) {
  const uint32_t opaque = registers.function().read32(hw::register_bar, hw::bar::me_opaque);
  if (opaque == UINT32_MAX) {
    return fail(ENODEV, "it does not answer on the bus");
  }
  const uint32_t concrete = registers.function().read32(hw::register_bar, hw::bar::me_concrete);
  board.opaque_function = opaque;
  board.pf = hw::from_field(hw::ConcreteFunction::pfid, concrete);
  board.port = hw::from_field(hw::ConcreteFunction::port, concrete);

  // An earlier driver may have left an indirect access half done, or an error that blocks this one.
  constexpr std::array<std::byte, 16> no_addresses{};
  registers.act_as(board.pf);
  registers.write(hw::reg::pglue_b_pgl_addr_e8_f0_k2, no_addresses);
  registers.write(hw::reg::pglue_b_was_error_pf_31_0_clr, 1U << board.pf);
  registers.write(hw::reg::pglue_b_internal_pfid_enable_target_read, 1);

  constexpr uint32_t four_ports = 2;  // the mode is log2 of their number
  const uint32_t port_mode = registers.read(hw::reg::misc_port_mode);
  if (port_mode > four_ports || board.port >= 1U << port_mode) {
    return fail(EIO, "it claims to be port {} of a chip in port mode {}", board.port, port_mode);
  }
  board.ports = 1U << port_mode;
  return {};
}

// As Linux's qed_hw_get_nvm_info().
Result<> read_flash_settings(Registers& registers, Board& board) {
  using hw::NvmConfig;
  using hw::NvmPort;
  constexpr uint32_t unpartitioned = 1;
  constexpr std::array<uint32_t, 16> megabits{0, 1000, 10000, 20000, 25000, 40000, 50000, 100000};
  const uint32_t pointer = registers.read(hw::reg::misc_gen_purp_cr0);
  if (pointer == 0) {
    return fail(ENODEV, "its management firmware has not loaded the settings from the flash");
  }
  const uint32_t config = hw::reg::mcp_scratch + registers.read(pointer + sizeof(uint32_t));
  if (const uint32_t mode = registers.read(config, NvmConfig::mf_mode); mode != unpartitioned) {
    return fail(EOPNOTSUPP, "its ports are partitioned (mode {}): turn that off in its setup",
                mode);
  }
  const uint32_t port = config + NvmConfig::port[board.mailbox_port].bit / 8;
  board.phy.view()
      .set(hw::PhyConfig::speed, megabits[registers.read(port, NvmPort::drv_link_speed)])
      .set(hw::PhyConfig::pause, registers.read(port, NvmPort::drv_flow_control))
      .set(hw::PhyConfig::adv_speed, registers.read(port, NvmPort::drv_speed_capability_mask));
  return {};
}

// As Linux's qed_mcp_fill_shmem_func_info().
Result<> read_function(Registers& registers, Mailbox& mailbox, Board& board) {
  using hw::PublicFunction;
  const uint32_t function = mailbox.section(hw::PublicSection::func, board.pf);
  const auto answer = RDMADEV_TRY(mailbox.ask(MfwCommand::get_pf_rdma_protocol));
  if (answer.code != MfwResponse::ok) {
    return Mailbox::refusal(MfwCommand::get_pf_rdma_protocol, answer);
  }
  if (registers.read(function, PublicFunction::protocol) !=
          to_underlying(hw::FunctionProtocol::ethernet) ||
      (answer.parameter & to_underlying(hw::RdmaProtocol::roce)) == 0) {
    return fail(EOPNOTSUPP, "this function has no RoCE: turn it on in the card's setup");
  }
  store(board.mac.data(),
        Be16{static_cast<uint16_t>(registers.read(function, PublicFunction::mac_upper))});
  store(&board.mac[2], Be32{registers.read(function, PublicFunction::mac_lower)});
  const uint32_t percent = registers.read(function, PublicFunction::min_bw);
  board.least_bandwidth = percent >= 1 && percent <= 100 ? percent : 1;
  return {};
}

Result<Mailbox::Answer> ask_about(Mailbox& mailbox, MfwCommand command, Resource resource,
                                  uint32_t size = 0) {
  Record<hw::ResourceInfo> info;
  info.view().set(hw::ResourceInfo::res_id, resource).set(hw::ResourceInfo::size, size);
  return mailbox.ask(command, hw::resource_alloc_version, info.view().bytes());
}

Result<> read_shares(Mailbox& mailbox, Board& board) {
  // The sizes of these depend on the firmware file, which the management firmware does not know.
  for (const auto& [resource, size] : {std::pair{Resource::ll2_queue, hw::ll2_ram_queues},
                                       {Resource::ll2_cqs, hw::max_ll2_context_queues},
                                       {Resource::cqs, hw::max_notification_queues},
                                       {Resource::rdma_stats_queue, hw::max_rdma_counter_sets},
                                       {Resource::bdq, hw::max_storage_buffer_queues}}) {
    RDMADEV_TRY(ask_about(mailbox, MfwCommand::set_resource_value_msg, resource, size));
  }
  for (const auto& [resource, share, chip_has] :
       {std::tuple{Resource::num_l2_queue, &board.ethernet_queues, hw::max_l2_queues},
        {Resource::num_vport, &board.vports, hw::max_vports},
        {Resource::num_pq, &board.physical_queues, hw::max_physical_queues},
        {Resource::ilt, &board.ilt_lines, hw::ilt_lines},
        {Resource::ll2_queue, &board.light_l2_queues, hw::ll2_ram_queues},
        {Resource::cqs, &board.notification_queues, hw::max_notification_queues},
        {Resource::rdma_stats_queue, &board.counter_sets, hw::max_rdma_counter_sets}}) {
    const auto answer =
        RDMADEV_TRY(ask_about(mailbox, MfwCommand::get_resource_alloc_msg, resource));
    if (answer.code != MfwResponse::resource_alloc_ok) {
      return Mailbox::refusal(MfwCommand::get_resource_alloc_msg, answer);
    }
    const auto info = answer.as<hw::ResourceInfo>();
    *share = {info.get(hw::ResourceInfo::offset), info.get(hw::ResourceInfo::size)};
    if (share->count == 0 || uint64_t{share->first} + share->count > chip_has) {
      return fail(EIO, "the management firmware grants {} of {}, from {}, and the chip has {}",
                  share->count, name_of(resource), share->first, chip_has);
    }
  }
  return {};
}

// The other functions' drivers may be asking too. An old firmware has no lock. The steps are those
// of Linux's qed_hw_get_resc().
Result<> read_shares_locked(Registers& registers, Mailbox& mailbox, Board& board) {
  const auto request = [&](hw::LockRequest what) {
    constexpr uint32_t allocation_lock = 31;
    return mailbox.ask(MfwCommand::resource_cmd,
                       hw::to_field(hw::LockParameter::resc, allocation_lock) |
                           hw::to_field(hw::LockParameter::opcode, to_underlying(what)));
  };
  Result<Mailbox::Answer> lock;
  RDMADEV_TRY(registers.await("unlock its resources", [&] {
    lock = request(hw::LockRequest::req);
    return !lock || lock->code == MfwResponse::unsupported ||
           hw::from_field(hw::LockAnswer::opcode, lock->parameter) !=
               to_underlying(hw::LockResult::busy);
  }));
  const bool locked = RDMADEV_TRY(std::move(lock)).code != MfwResponse::unsupported;
  Result<> shares = read_shares(mailbox, board);
  if (locked) {
    RDMADEV_TRY(request(hw::LockRequest::release));
  }
  return shares;
}

}  // namespace

Result<Board> Board::read(Registers& registers, Mailbox& mailbox) {
  Board board;
  RDMADEV_TRY(identify(registers, board));
  RDMADEV_TRY(mailbox.connect(board.pf));
  const uint32_t global = mailbox.section(hw::PublicSection::global, 0);
  board.mfw_version = registers.read(global, hw::PublicGlobal::mfw_ver);
  board.mailbox_port =
      board.pf % std::clamp(registers.read(global, hw::PublicGlobal::max_ports), 1U, 4U);
  RDMADEV_TRY(read_flash_settings(registers, board));
  RDMADEV_TRY(read_function(registers, mailbox, board));
  RDMADEV_TRY(read_shares_locked(registers, mailbox, board));
  return board;
}

}  // namespace rdmadev::qedr
