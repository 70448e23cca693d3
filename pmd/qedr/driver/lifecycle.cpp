#include "pmd/qedr/driver/lifecycle.hpp"

#include "lib/base/log.hpp"
#include "lib/rdmadev/jobs.hpp"

namespace rdmadev::qedr {
namespace {

namespace reg = hw::reg;
using hw::MfwCommand;
using hw::MfwResponse;

constexpr uint32_t firmware_version_word =
    firmware_version[0] << 24 | firmware_version[1] << 16 | firmware_version[2] << 8;

uint32_t init_modes(const Board& board) {
  using enum hw::InitMode;
  return 1U << to_underlying(k2) | 1U << to_underlying(asic) | 1U << to_underlying(mf_si) |
         board.ports << to_underlying(ports_per_eng_1);
}

}  // namespace

// The order is that of Linux's qed_hw_prepare_single() and qed_hw_init().
Result<> Lifecycle::bring_up(const FirmwareFile& file) {
  if (device.function().bar_size(hw::doorbell_bar) < doorbells.rdma_region + dma_page_size) {
    return fail(ENODEV,
                "its doorbell BAR is too small for RDMA: raise its size in the card's setup");
  }
  board = RDMADEV_TRY(Board::read(registers, mailbox));
  // This also takes the function from a driver that died without giving it back.
  RDMADEV_TRY(mailbox.tell(MfwCommand::initiate_pf_flr));
  registers.forget_window();

  RDMADEV_TRY(dma.open(board.pf, board.port));
  RDMADEV_TRY(contexts.lay_out(board));
  RDMADEV_TRY(status_blocks.allocate(board));
  RDMADEV_TRY(slow_path.allocate(board, contexts, status_blocks.events()));

  // The other functions' drivers wait from the request until this one is done, well or not. Only
  // a timeout leaves that unsaid, since it resets the function.
  const Phase first = RDMADEV_TRY(request_load());
  loaded_ = true;
  Result<> initialised = initialise(file, first);
  Result<> done = mailbox.tell(MfwCommand::load_done);
  RDMADEV_TRY(std::move(initialised));
  return done;
}

// The answer tells whether this is the first driver of the chip, of its port, or neither. See
// Linux's qed_mcp_load_req().
Result<Phase> Lifecycle::request_load() {
  using hw::LoadParameter;
  constexpr uint32_t linux_driver = 1;
  // The parts of Linux's driver that this one stands for: qed_get_config_bitmap().
  constexpr uint32_t has_ethernet = 1U << 0;
  constexpr uint32_t has_rdma = 1U << 2;
  constexpr uint32_t has_light_l2 = 1U << 6;
  constexpr uint32_t role_of_boot_code = 1;
  constexpr uint32_t force_all = 2;
  Record<hw::LoadRequest> request;
  request.view()
      .set(hw::LoadRequest::drv_ver_1, has_ethernet | has_rdma | has_light_l2)
      .set(hw::LoadRequest::fw_ver, firmware_version_word)
      .set(hw::LoadRequest::role, hw::drv_role_os);
  const uint32_t parameter =
      hw::to_field(LoadParameter::drv_type, linux_driver) |
      hw::to_field(LoadParameter::mcp_hsi_ver, hw::load_req_hsi_version) |
      hw::to_field(LoadParameter::pda_comp_ver, firmware_version[1] << 8 | firmware_version[0]);
  const auto ask = [&] {
    return mailbox.ask(MfwCommand::load_req, parameter, request.view().bytes());
  };
  Mailbox::Answer answer = RDMADEV_TRY(ask());
  if (answer.code == MfwResponse::drv_load_refused_requires_force) {
    if (answer.as<hw::LoadResponse>().get(hw::LoadResponse::role) != role_of_boot_code) {
      RDMADEV_TRY(mailbox.tell(MfwCommand::cancel_load_req));
      return fail(EBUSY, "another function of the card runs other firmware: unbind its driver");
    }
    request.view().set(hw::LoadRequest::force, force_all);
    answer = RDMADEV_TRY(ask());
  }
  if (answer.code < MfwResponse::drv_load_engine || answer.code > MfwResponse::drv_load_function) {
    return Mailbox::refusal(MfwCommand::load_req, answer);
  }
  if (answer.as<hw::LoadResponse>().get<bool>(hw::LoadResponse::drv_exists)) {
    return fail(EBUSY, "the management firmware says that the function has a driver already");
  }
  return static_cast<Phase>(to_underlying(answer.code) -
                            to_underlying(MfwResponse::drv_load_engine));
}

// The middle of Linux's qed_hw_init(), with qed_hw_init_port().
Result<> Lifecycle::initialise(const FirmwareFile& file, Phase first) {
  // With none of the newer link settings claimed, the flash's own apply.
  RDMADEV_TRY(mailbox.tell(MfwCommand::feature_support, 0));
  (void)mailbox.take_messages();
  RDMADEV_TRY(first != Phase::engine ? run_final_cleanup() : Result<>{});
  RDMADEV_TRY(set_bus_master(true));
  registers.write(reg::pglue_b_was_error_pf_31_0_clr, 1U << board.pf);

  InitProgram program{file, registers, dma, init_modes(board)};
  status_blocks.describe_function(program.values);
  RDMADEV_TRY(first == Phase::engine ? initialise_engine(program) : Result<>{});
  if (first <= Phase::port) {
    program.values.set(slot::nig_brb_gate_dntfwd_port, 0);
    RDMADEV_TRY(program.run(Phase::port, board.port));
    registers.write(reg::pglue_b_master_write_pad_enable, 0);
  }
  RDMADEV_TRY(initialise_function(file, program));
  RDMADEV_TRY(attention.open(board.pf));
  RDMADEV_TRY(slow_path.start_function());
  started_ = true;
  return {};
}

// The firmware is running already, and may hold state from before the function's reset. See Linux's
// qed_final_cleanup().
Result<> Lifecycle::run_final_cleanup() {
  const uint32_t answer = Registers::global(hw::final_cleanup_ack(board.pf));
  PciFunction& function = device.function();
  function.write32(hw::register_bar, answer, 0);
  registers.write(reg::xsdm_operation_gen, hw::final_cleanup_command(board.pf));
  RDMADEV_TRY(registers.await("clean up after the last driver",
                              [&] { return function.read32(hw::register_bar, answer) != 0; }));
  function.write32(hw::register_bar, answer, 0);
  return {};
}

// The chip has a switch of its own, behind the one in the configuration space. See Linux's
// qed_pglueb_set_pfid_enable().
Result<> Lifecycle::set_bus_master(bool enabled) {
  const uint32_t value = enabled ? 1 : 0;
  registers.write(reg::pglue_b_internal_pfid_enable_master, value);
  return registers.await("switch its DMA", reg::pglue_b_internal_pfid_enable_master, UINT32_MAX,
                         value);
}

// What all functions share: Linux's qed_hw_init_common().
Result<> Lifecycle::initialise_engine(InitProgram& program) {
  constexpr uint32_t line_of_64_bytes = 1;
  registers.open_global_windows();
  status_blocks.describe_engine(program.values);
  QueueManager::describe_engine(board, program.values);
  Contexts::describe_engine(program.values);
  for (const uint32_t index :
       {slot::pglue_b_cache_line_size, slot::pswrq2_dram_align_wr, slot::pswrq2_dram_align_rd}) {
    program.values.set(index, line_of_64_bytes);
  }
  RDMADEV_TRY(program.run(Phase::engine));
  registers.write(reg::pswrq2_l2p_validate_vfid, 0);
  registers.write(reg::pglue_b_use_clientid_in_tag, 1);
  // The other functions' drivers may have virtual functions.
  for (uint32_t vf = 0; vf < hw::max_vfs; ++vf) {
    registers.act_as(hw::to_field(hw::ConcreteFunction::vfid, vf) |
                     hw::to_field(hw::ConcreteFunction::vfvalid, 1) | board.pf);
    registers.write(reg::ccfc_strong_enable_vf, 1);
    registers.write(reg::ccfc_weak_enable_vf, 0);
    registers.write(reg::tcfc_strong_enable_vf, 1);
    registers.write(reg::tcfc_weak_enable_vf, 0);
  }
  registers.act_as(board.pf);
  return {};
}

// As Linux's qed_hw_init_pf().
Result<> Lifecycle::initialise_function(const FirmwareFile& file, InitProgram& program) {
  RDMADEV_TRY(contexts.describe_function(board, program.values));
  constexpr uint32_t classify_by_mac = 1;
  program.values.set(slot::nig_llh_func_tagmac_cls_type, classify_by_mac);
  for (const uint32_t index :
       {slot::prs_search_tcp, slot::prs_search_fcoe, slot::prs_search_roce}) {
    program.values.set(index, 0);
  }
  RDMADEV_TRY(dma.test());
  RDMADEV_TRY(program.run(Phase::function, board.pf));
  RDMADEV_TRY(program.run(Phase::function_queues, board.pf));
  RDMADEV_TRY(load_overlays(file));
  RDMADEV_TRY(status_blocks.clean(true));

  // A doorbell with a payload needs write combining, which vfio-pci does not map.
  registers.write(reg::dorq_pf_dpm_enable, 0);
  registers.write(reg::dorq_pf_dpi_bit_shift, 0);
  registers.write(reg::dorq_pf_icid_bit_shift_norm, 0);
  registers.write(reg::dorq_pf_min_addr_reg1, doorbells.rdma_region / dma_page_size);
  return {};
}

Result<> Lifecycle::load_overlays(const FirmwareFile& file) {
  for (size_t storm = 0; storm < file.overlays.size(); ++storm) {
    if (const std::vector<std::byte>& code = file.overlays[storm]; !code.empty()) {
      overlays_.push_back(
          RDMADEV_TRY(device.memory().allocate_table(code.size(), "the firmware's code")));
      std::ranges::copy(code, overlays_.back().data());
      const Iova address = overlays_.back().iova();
      registers.write(hw::overlay_address(static_cast<hw::Storm>(storm), board.pf),
                      std::as_bytes(std::span{&address, 1}));
    }
  }
  return {};
}

// The times are those of Linux's qed_mcp_drain().
Result<std::unique_ptr<Job>> Lifecycle::start_draining_port() {
  using namespace std::chrono_literals;
  constexpr auto drain_time = 1000ms;
  constexpr auto margin = 20ms;
  RDMADEV_TRY(mailbox.tell(MfwCommand::nig_drain, drain_time.count()));
  const Time end = Clock::now() + drain_time + margin;
  return job_until([end] { return Clock::now() >= end; });
}

// See Linux's qed_db_rec_handler().
void Lifecycle::recover_doorbells() {
  if (registers.read(reg::dorq_pf_ovfl_sticky) == 0) {
    return;
  }
  log(LogLevel::warning, "{}: the card dropped doorbells, which are rung again",
      device.function().name());
  // While this is set the chip goes on dropping them.
  registers.write(reg::dorq_pf_ovfl_sticky, 0);
  (void)registers.read(reg::dorq_pf_ovfl_sticky);
  for (Doorbell* doorbell : doorbells.all) {
    doorbell->ring_again();
  }
}

Result<> Lifecycle::stop_engines() {
  registers.write(reg::nig_rx_llh_brb_gate_dntfwd_perpf, 1);
  registers.write(reg::tm_pf_enable_conn, 0);
  registers.write(reg::tm_pf_enable_task, 0);
  RDMADEV_TRY(registers.await("stop its timers", [&] {
    return registers.read(reg::tm_pf_scan_active_conn) == 0 &&
           registers.read(reg::tm_pf_scan_active_task) == 0;
  }));
  attention.close();
  RDMADEV_TRY(status_blocks.clean(false));
  // Nothing tells when the last status block has reached the host.
  sleep_for(std::chrono::milliseconds(1));
  registers.write(reg::dorq_pf_db_enable, 0);
  registers.write(reg::qm_pf_en, 0);
  return {};
}

// With stop_engines(), in the order of Linux's qed_hw_stop().
Result<> Lifecycle::tear_down() {
  constexpr uint32_t wake_on_lan_as_configured = 1;
  if (!loaded_) {
    return {};
  }
  RDMADEV_TRY(mailbox.tell(MfwCommand::unload_req, wake_on_lan_as_configured));
  // The management firmware must hear the end, even if this ramrod is refused.
  Result<> stopped =
      started_ ? slow_path.execute({hw::CommonRamrod::pf_stop, connection::slow_path}) : Result<>{};
  RDMADEV_TRY(stop_engines());
  RDMADEV_TRY(mailbox.tell(MfwCommand::unload_done));
  RDMADEV_TRY(set_bus_master(false));
  return stopped;
}

}  // namespace rdmadev::qedr
