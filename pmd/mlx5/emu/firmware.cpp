#include "pmd/mlx5/emu/firmware.hpp"

#include "lib/base/log.hpp"
#include "pmd/mlx5/emu/data_path.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::MboxIn;
using hw::MboxOut;
using hw::Opcode;

Opcode opcode_of(std::span<const std::byte> input) {
  return ConstView<MboxIn>{input.data()}.get<Opcode>(MboxIn::opcode);
}

hw::PortChangeSubtype subtype_of(rdmadev::emu::SubnetEvent event) {
  using enum rdmadev::emu::SubnetEvent;
  switch (event) {
    case active:
      return hw::PortChangeSubtype::active;
    case initialized:
      return hw::PortChangeSubtype::initialized;
    case pkeys:
      return hw::PortChangeSubtype::pkey;
    case gid:
      return hw::PortChangeSubtype::guid;
    case client_reregister:
      return hw::PortChangeSubtype::client_rereg;
    default:  // This family has no event for a new subnet manager.
      return hw::PortChangeSubtype::lid;
  }
}

}  // namespace

Firmware::Firmware(PciHost& host, rdmadev::emu::Dma& dma, rdmadev::emu::Port& port,
                   const Options& options, Whim& whim, CommandLog log)
    : host_(host),
      dma_(dma),
      port_(port),
      options_(options),
      log_(std::move(log)),
      pages_(dma, whim, options.model),
      vport_(port, options.model),
      registers_(vport_, options.model, log_),
      capabilities_(vport_.type(), options) {
  dma.count_in(log_.bus_counts());
  add_life_cycle_commands();
  add_query_commands();
  pages_.add_commands(commands_);
  commands_.add(Opcode::access_reg, &registers_, &PortRegisters::access);
  const auto report = [this](hw::PortChangeSubtype change) {
    post_event({.type = hw::EventType::port_change,
                .sub_type = to_underlying(change),
                .data = {.port = {.port = Vport::number << 4}}});
  };
  port_.on_link_change([this, report](bool up) {
    using enum hw::PortChangeSubtype;
    vport_.subnet_agent().link_changed();
    report(!up ? down : vport_.subnet_agent().active() ? active : initialized);
  });
  vport_.subnet_agent().on_event(
      [report](rdmadev::emu::SubnetEvent event) { report(subtype_of(event)); });
  reset();
}

Firmware::~Firmware() {
  port_.on_link_change([](bool) {});
}

hw::CommandChecksum Firmware::checksum() const {
  return capabilities_.current().general.view().get<hw::CommandChecksum>(
      hw::CmdHcaCap::cmdif_checksum);
}

bool Firmware::subscribed(hw::EventType type) const {
  return data_path_ && data_path_->hca().subscribed(type);
}

void Firmware::post_event(const hw::Eqe& event) {
  if (data_path_ && !stalled()) {
    data_path_->hca().post_event(event);
  }
}

void Firmware::complain(std::string_view line) {
  log(LogLevel::warning, "emulated ConnectX: {}", line);
  log_.write(line);
}

bool Firmware::execute(std::span<const std::byte> input, std::span<std::byte> output, bool retry) {
  const Opcode opcode = opcode_of(input);
  if (!retry) {
    log_.count_command();
  }
  const auto fault = retry ? std::nullopt : faults_.strike(to_underlying(opcode));
  if (fault == CommandFault::stall) {
    log_.write_if_enabled([&] { return rdmadev::emu::name_or_number(opcode) + " -> stalled"; });
    state_ = State::stalled;
  } else if (fault == CommandFault::crash) {
    crash(hw::HealthSyndrome::fw_err);
  }
  if (stalled() || interface_is_disabled()) {
    return false;
  }

  const Outcome<> outcome =
      fault == CommandFault::fail
          ? refuse(CommandStatus::internal_error, "the fail= key asked for this failure")
          : dispatch(opcode, input, output);
  const bool starved = pages_.take_starved();
  announce_pages();
  if (!outcome) {
    std::ranges::fill(output, std::byte{});
    if (starved) {
      log_.take_detail();
      return false;
    }
    View<MboxOut>{output.data()}
        .set(MboxOut::status, outcome.error().status)
        .set(MboxOut::syndrome, outcome.error().syndrome);
  }
  try {
    record(input, output, outcome);
  } catch (const std::bad_alloc&) {
    log_.take_detail();  // the line is lost
  }
  if (fault) {
    suffer_after_command(*fault);
  }
  return true;
}

const CommandTable::Handler* Firmware::handler_of(Opcode opcode) const {
  const auto* handler = commands_.find(opcode);
  return handler == nullptr && data_path_ ? data_path_->hca().commands().find(opcode) : handler;
}

Outcome<> Firmware::dispatch(Opcode opcode, std::span<const std::byte> input,
                             std::span<std::byte> output) {
  if (state_ == State::crashed) {
    return refuse(CommandStatus::internal_error, "the firmware has crashed, and needs a reset");
  }
  RDMADEV_TRY(touch_pages(opcode));
  if (state_ == State::disabled && opcode != Opcode::enable_hca) {
    return refuse(CommandStatus::bad_system_state, "ENABLE_HCA must come first");
  }
  const auto* handler = handler_of(opcode);
  if (handler == nullptr && !data_path_ && !name_of(opcode).empty()) {
    return refuse(CommandStatus::bad_system_state, "INIT_HCA must come first");
  }
  if (handler == nullptr) {
    return refuse(CommandStatus::bad_operation, "this card has no such command");
  }
  RDMADEV_TRY(capabilities_.check_offered(opcode));
  if (input.size() < handler->input_size) {
    return refuse(CommandStatus::bad_input_length, "the input has {} of its {} bytes", input.size(),
                  handler->input_size);
  }
  if (output.size() < handler->output_size) {
    return refuse(CommandStatus::bad_output_length, "the output has room for {} of its {} bytes",
                  output.size(), handler->output_size);
  }
  if (const uint32_t uid = ConstView<MboxIn>{input.data()}.get(MboxIn::uid); uid != 0) {
    return refuse(CommandStatus::bad_parameter, "there is no user context {:#x}", uid);
  }
  try {
    return handler->run(input, output);
  } catch (const std::bad_alloc&) {
    return refuse(CommandStatus::no_resources, "the process is out of memory");
  }
}

Outcome<> Firmware::touch_pages(Opcode opcode) {
  const bool thorough = opcode == Opcode::init_hca || opcode == Opcode::teardown_hca;
  if (const auto lost = thorough ? pages_.check_all() : pages_.patrol()) {
    crash(hw::HealthSyndrome::fetch_pci_err);
    return refuse(CommandStatus::internal_error,
                  "the firmware's page at {:#x} was unmapped or overwritten", to_underlying(*lost));
  }
  return {};
}

void Firmware::crash(hw::HealthSyndrome syndrome) {
  state_ = State::crashed;
  health_syndrome_ = syndrome;
  post_event({.type = hw::EventType::internal_error});
}

void Firmware::suffer_after_command(CommandFault fault) {
  if (fault == CommandFault::assertion) {
    health_syndrome_ = hw::HealthSyndrome::fw_err;
  } else if (fault == CommandFault::hang) {
    state_ = State::stalled;
  } else if (fault == CommandFault::disable) {
    state_ = State::interface_disabled;
  }
}

void Firmware::announce_pages() {
  pages_.set_listening(subscribed(hw::EventType::page_request));
  if (const auto count = pages_.take_request()) {
    post_event({.type = hw::EventType::page_request,
                .data = {.req_pages = {.ec_function = pages_.belong_to_embedded_cpu()
                                                          ? hw::page_request_embedded_cpu
                                                          : uint16_t{0},
                                       .num_pages = static_cast<uint32_t>(*count)}}});
  }
}

void Firmware::record(std::span<const std::byte> input, std::span<const std::byte> output,
                      const Outcome<>& outcome) {
  if (outcome && !log_.enabled()) {
    return;
  }
  const Opcode opcode = opcode_of(input);
  const auto* handler = handler_of(opcode);
  std::string fields;
  if (handler != nullptr && input.size() >= handler->input_size) {
    fields = handler->describe_input(input.data());
  }
  const uint32_t op_mod = ConstView<MboxIn>{input.data()}.get(MboxIn::op_mod);
  if (op_mod != 0 && fields.find(" op_mod=") == std::string::npos) {
    fields.insert(0, fmt::format(" op_mod={:#x}", op_mod));
  }
  const std::string command = rdmadev::emu::name_or_number(opcode) + fields + log_.take_detail();
  if (outcome) {
    log_.write(command + " -> ok" + handler->describe_output(output.data()));
  } else {
    const Refusal& refusal = outcome.error();
    const std::string line = fmt::format("{} -> {} syndrome={:#x} {}", command,
                                         name_of(refusal.status), refusal.syndrome, refusal.reason);
    refusal.is_routine ? log_.write(line) : complain(line);
  }
}

}  // namespace rdmadev::mlx5::emu
