#include "pmd/mlx4/emu/firmware.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using generic::CommandFault;

// The firmware's page tables for ICM.
uint64_t auxiliary_pages(uint64_t icm_size) { return 4 + (icm_size >> 28); }

Result<> add_chunks(Command& command, std::vector<HostChunk>& chunks) {
  std::ranges::copy(RDMADEV_TRY(read_chunks(command)), std::back_inserter(chunks));
  return {};
}

Result<> check_area(generic::Dma& dma, std::span<const HostChunk> chunks, uint64_t needed,
                    std::string_view command) {
  uint64_t pages = 0;
  for (const HostChunk& chunk : chunks) {
    RDMADEV_TRY(check_reachable(dma, chunk));
    pages += chunk.size / hw::icm_page_size;
  }
  if (pages < needed) {
    return refuse(CommandStatus::bad_sys_state, "{} gave {} of {} pages", command, pages, needed);
  }
  return {};
}

}  // namespace

Firmware::Firmware(generic::PciHost& host, const NetworkPorts& ports, const Options& options,
                   generic::CommandLog log)
    : host_(host),
      options_(options),
      faults_(options.faults),
      log_(std::move(log)),
      dma_(host),
      ports_(ports, keys_, options) {
  dma_.count_in(log_.bus_counts());
  keys_.payload_counts = log_.bus_counts();
  add_queries();
  add_bring_up();
  reset();
}

void Firmware::reset() {
  close();
  icm_.clear();
  area_.clear();
  auxiliary_.clear();
  stage_ = Stage::powered;
  silence_ = faults_.stall_at_boot() ? std::optional{CommandFault::stall} : std::nullopt;
}

Time Firmware::next_deadline() const {
  if (silence_) {
    return never;
  }
  Time first = hca_ ? hca_->next_deadline() : never;
  for (const auto& port : ports_.all()) {
    first = std::min(first, port->transport().next_deadline());
  }
  return first;
}

void Firmware::add(Opcode opcode, Stage first, Stage last, CommandTable::Handler handler) {
  commands_.add(opcode, [=, this, handler = std::move(handler)](Command& command) -> Result<> {
    static constexpr std::array made_by{"", "RUN_FW", "SET_ICM_SIZE", "INIT_HCA"};
    static constexpr std::array undone_by{"", "UNMAP_FA", "UNMAP_ICM_AUX", "CLOSE_HCA"};
    if (stage_ < first || stage_ > last) {
      return refuse(CommandStatus::bad_sys_state, "{} must come first",
                    stage_ < first ? made_by.at(to_underlying(stage_) + 1)
                                   : undone_by.at(to_underlying(stage_)));
    }
    return handler(command);
  });
}

void Firmware::add_queries() {
  using enum Stage;
  add(Opcode::query_fw, powered, open,
      [](Command& command) { return command.output(describe_firmware()); });
  add(Opcode::query_dev_cap, running, open,
      [this](Command& command) { return command.output(describe_capabilities(options_)); });
  add(Opcode::query_port, running, open, ports_.for_named_port(&PortControl::query));
  if (options_.is_vpi()) {
    add(Opcode::sense_port, running, open, ports_.for_named_port(&PortControl::sense));
  }
  add(Opcode::query_hca, open, open,
      [this](Command& command) { return command.output(hca_->profile().request); });
  add(Opcode::query_func, open, open, [this](Command& command) {
    const IcmTable& eqs = hca_->profile().eqc;
    Record<hw::QueryFuncOut> reply;
    reply.view()
        .set(hw::QueryFuncOut::rsvd_eqs, eqs.reserved)
        .set(hw::QueryFuncOut::max_eq, eqs.count)
        .set(hw::QueryFuncOut::rsvd_uars, eqs.reserved / hw::eqs_per_uar);
    return command.output(reply);
  });
  add(Opcode::query_adapter, running, open, [](Command& command) {
    Record<hw::QueryAdapterOut> reply;
    constexpr std::string_view board{"amdr\0ved", 8};
    std::memcpy(reply.view().at(hw::QueryAdapterOut::board_id).data(), board.data(), board.size());
    return command.output(reply);
  });
  add(Opcode::mod_stat_cfg, running, open, [this](Command& command) -> Result<> {
    if (command.op_modifier != hw::mod_stat_cfg_query) {
      const auto request = RDMADEV_TRY(command.input<hw::ModStatCfgIn>());
      return check_limit("pg_sz", request.view().get(hw::ModStatCfgIn::pg_sz), 0);
    }
    Record<hw::ModStatCfgOut> reply;
    const uint64_t guid = RDMADEV_TRY(ports_.find(command.modifier >> 8))->port().guid();
    reply.view().set(hw::ModStatCfgOut::guid_h, guid >> 32).set(hw::ModStatCfgOut::guid_l, guid);
    return command.output(reply);
  });
  for (const Opcode opcode : {Opcode::nop, Opcode::hw_health_check}) {
    add(opcode, powered, open, [](Command&) { return Result<>{}; });
  }
}

void Firmware::add_bring_up() {
  using enum Stage;
  add(Opcode::map_fa, powered, powered,
      [this](Command& command) { return add_chunks(command, area_); });
  add(Opcode::run_fw, powered, powered, [this](Command&) { return run(); });
  add(Opcode::unmap_fa, powered, running, [this](Command&) {
    stage_ = powered;
    return check_area(dma_, std::exchange(area_, {}), 0, "MAP_FA");
  });
  add(Opcode::set_icm_size, running, running,
      [this](Command& command) { return size_icm(command); });
  add(Opcode::map_icm_aux, sized, sized,
      [this](Command& command) { return add_chunks(command, auxiliary_); });
  add(Opcode::unmap_icm_aux, sized, sized, [this](Command&) -> Result<> {
    if (!icm_.empty()) {
      return refuse(CommandStatus::bad_sys_state, "UNMAP_ICM must come first");
    }
    stage_ = running;
    return check_area(dma_, std::exchange(auxiliary_, {}), 0, "MAP_ICM_AUX");
  });
  add(Opcode::map_icm, sized, open, [this](Command& command) -> Result<> {
    RDMADEV_TRY(check_area(dma_, auxiliary_, auxiliary_pages(icm_size_), "MAP_ICM_AUX"));
    return icm_.map(command);
  });
  add(Opcode::unmap_icm, sized, open, [this](Command& command) { return icm_.unmap(command); });
  add(Opcode::init_hca, sized, sized, [this](Command& command) { return this->open(command); });
  add(Opcode::close_hca, open, open, [this](Command&) {
    close();
    stage_ = sized;
    return Result<>{};
  });
}

Result<> Firmware::run() {
  RDMADEV_TRY(check_area(dma_, area_, firmware_pages, "MAP_FA"));
  stage_ = Stage::running;
  return {};
}

Result<> Firmware::size_icm(Command& command) {
  RDMADEV_TRY(check_limit("ICM's size", command.in_param, max_icm_size));
  icm_size_ = command.in_param;
  command.out_param = auxiliary_pages(icm_size_);
  stage_ = Stage::sized;
  return {};
}

Result<> Firmware::open(Command& command) {
  const auto request = RDMADEV_TRY(command.input<hw::InitHca>());
  Profile profile = RDMADEV_TRY(Profile::from(request.view(), options_, icm_, icm_size_));
  hca_ =
      std::make_unique<Hca>(host_, Chip{options_, log_, icm_, keys_, ports_}, std::move(profile));
  stage_ = Stage::open;
  return {};
}

void Firmware::close() {
  hca_.reset();
  ports_.reset();
}

Result<> Firmware::dispatch(Command& command) try {
  if (const auto* handler = commands_.find(command.opcode)) {
    return (*handler)(command);
  }
  if (const auto* handler = hca_ ? hca_->commands().find(command.opcode) : nullptr) {
    return (*handler)(command);
  }
  if (!hca_ && !name_of(command.opcode).empty()) {
    return refuse(CommandStatus::bad_sys_state, "INIT_HCA must come first");
  }
  return refuse(CommandStatus::bad_op, "this card has no such command");
} catch (const std::bad_alloc&) {
  return refuse(CommandStatus::exceed_lim, "the process is out of memory");
}

void Firmware::execute(View<hw::Hcr> hcr) {
  using hw::Hcr;
  if (silence_) {
    return;
  }
  Command command{hcr.get<Opcode>(Hcr::opcode),
                  hcr.get<uint8_t>(Hcr::op_modifier),
                  hcr.get(Hcr::in_modifier),
                  hcr.get(Hcr::in_param),
                  hcr.get(Hcr::out_param),
                  dma_,
                  log_.enabled()};
  log_.count_command();
  const auto fault = faults_.strike(to_underlying(command.opcode));
  if (fault && fault != CommandFault::fail) {
    log_.write_if_enabled([&] { return generic::name_or_number(command.opcode) + " -> stalled"; });
    silence_ = fault;
    return;
  }
  const Result<> outcome =
      fault ? refuse(CommandStatus::internal_err, "the fail= key asked for this failure")
            : dispatch(command);
  record(command, outcome);
  const int status = outcome ? 0 : outcome.error().code;
  hcr.set(Hcr::status, status).set(Hcr::out_param, command.out_param).set(Hcr::go, false);
  if (hcr.get<bool>(Hcr::event)) {
    auto event = make_event(hw::EventType::cmd);
    event.view()
        .set(hw::Eqe::cmd_token, hcr.get(Hcr::token))
        .set(hw::Eqe::cmd_status, status)
        .set(hw::Eqe::cmd_out_param, command.out_param);
    if (!hca_ || !hca_->events().post(event)) {
      warn("a command asked for an event, but no EQ is mapped to those");
    }
  }
}

void Firmware::record(const Command& command, const Result<>& outcome) {
  if (!outcome) {
    log_if_enabled(LogLevel::debug, [&] {
      return fmt::format("emulated ConnectX-3: {} is refused: {}",
                         generic::name_or_number(command.opcode), outcome.error().message);
    });
  }
  log_.write_if_enabled([&] {
    std::string line = generic::name_or_number(command.opcode);
    generic::print_fields(line, "",
                          {{"op_mod", command.op_modifier}, {"modifier", command.modifier}});
    const std::string answer =
        outcome ? "ok" + command.output_text
                : fmt::format("{}: {}", name_of(static_cast<CommandStatus>(outcome.error().code)),
                              outcome.error().message);
    return fmt::format("{}{} -> {}", line, command.input_text, answer);
  });
}

}  // namespace rdmadev::mlx4::emu
