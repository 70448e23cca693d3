// The commands that take the firmware from reset to running, and back.
#include "lib/base/log.hpp"
#include "pmd/mlx5/emu/data_path.hpp"
#include "pmd/mlx5/emu/firmware.hpp"
#include "pmd/mlx5/hw/pci_ids.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::Opcode;

constexpr uint32_t mellanox_oui = 0x0002c9;
constexpr std::string_view board_id = "RDMADEV_EMU";
constexpr size_t capability_size = hw::SetHcaCapIn::capability.width / 8;

struct NoKeys : rdmadev::emu::MemoryKeys {
  const rdmadev::emu::MemoryKey* find(uint32_t /*key*/) override { return nullptr; }
  std::span<std::byte> map(const rdmadev::emu::MemoryKey& /*key*/, uint64_t /*offset*/,
                           uint64_t /*length*/, rdmadev::emu::DmaDirection /*direction*/) override {
    return {};
  }
  void invalidate(uint32_t /*key*/) override {}
} no_keys;

Outcome<> check_own_function(uint32_t function_id) {
  if (function_id != 0) {
    return refuse(CommandStatus::bad_parameter, "there is no function {}", function_id);
  }
  return {};
}

}  // namespace

void Firmware::add_life_cycle_commands() {
  commands_.add(Opcode::enable_hca, this, &Firmware::enable_hca);
  commands_.add(Opcode::disable_hca, this, &Firmware::disable_hca);
  commands_.add(Opcode::set_issi, this, &Firmware::set_issi);
  commands_.add(Opcode::set_hca_cap, this, &Firmware::set_hca_cap);
  commands_.add(Opcode::init_hca, this, &Firmware::init_hca);
  commands_.add(Opcode::teardown_hca, this, &Firmware::teardown_hca);
}

void Firmware::add_query_commands() {
  commands_.add<hw::MboxIn>(Opcode::nop, [](const auto&) { return Outcome<>{}; });
  commands_.add<hw::MboxIn, hw::QueryIssiOut>(Opcode::query_issi, [this](const auto& call) {
    call.out.set(hw::QueryIssiOut::current_issi, issi_)
        .set(hw::QueryIssiOut::supported_issi_dw0, 1U << options_.issi);
    return Outcome<>{};
  });
  commands_.add<hw::QueryHcaCapIn>(Opcode::query_hca_cap, [this](const auto& call) -> Outcome<> {
    RDMADEV_TRY(check_own_function(call.in.get(hw::QueryHcaCapIn::function_id)));
    if (call.out_tail.size() < capability_size) {
      return refuse(CommandStatus::bad_output_length, "capabilities need {} bytes, not {}",
                    capability_size, call.out_tail.size());
    }
    return capabilities_.query(call.op_mod, call.out_tail);
  });
  commands_.add<hw::MboxIn, hw::QueryAdapterOut>(Opcode::query_adapter, [](const auto& call) {
    using Block = hw::QueryAdapterParamBlock;
    const auto block = call.out.at(hw::QueryAdapterOut::query_adapter_struct);
    block.set(Block::ieee_vendor_id, mellanox_oui)
        .set(Block::vsd_vendor_id, hw::pci_vendor_mellanox);
    std::ranges::copy(std::as_bytes(std::span{board_id}), block.at(Block::vsd_contd_psid).begin());
    return Outcome<>{};
  });
}

void Firmware::reset() {
  stop_data_path();
  pages_.forget();
  capabilities_.restore_defaults();
  state_ = State::disabled;
  issi_ = 0;
  health_syndrome_.reset();
}

void Firmware::stop_data_path() {
  data_path_.reset();
  pages_.set_running(false);
  pages_.set_listening(false);
  vport_.reset();
  if (!idle_transport_) {
    try {
      idle_transport_ = rdmadev::emu::make_transport(port_, no_keys);
    } catch (const std::bad_alloc&) {
      // A reset must not fail. Packets wait on the link until the card is started again.
      log(LogLevel::info, "emulated ConnectX: no memory to serve the link while it is stopped");
    }
  }
}

Outcome<> Firmware::enable_hca(const Call<hw::EnableHcaIn>& call) {
  RDMADEV_TRY(pages_.check_function(call.in));
  if (state_ != State::disabled) {
    return refuse(CommandStatus::bad_system_state,
                  "the function is enabled already: after an owner that was killed, reset it");
  }
  state_ = State::enabled;
  return {};
}

Outcome<> Firmware::disable_hca(const Call<hw::DisableHcaIn>& call) {
  RDMADEV_TRY(pages_.check_function(call.in));
  if (data_path_) {
    return refuse(CommandStatus::bad_system_state, "TEARDOWN_HCA must come first");
  }
  if (pages_.held() != 0) {
    return refuse(CommandStatus::bad_system_state, "{} pages have not been taken back",
                  pages_.held());
  }
  reset();
  return {};
}

Outcome<> Firmware::set_issi(const Call<hw::SetIssiIn>& call) {
  const auto wanted = call.in.get<uint16_t>(hw::SetIssiIn::current_issi);
  if (data_path_) {
    return refuse(CommandStatus::bad_system_state, "the ISSI is fixed from INIT_HCA on");
  }
  if (wanted != options_.issi) {
    return refuse(CommandStatus::bad_parameter, "ISSI {} is not supported", wanted);
  }
  issi_ = wanted;
  return {};
}

Outcome<> Firmware::check_before_init() const {
  if (data_path_) {
    return refuse(CommandStatus::bad_system_state, "INIT_HCA has run already");
  }
  if (issi_ != options_.issi) {
    return refuse(CommandStatus::bad_system_state, "SET_ISSI must come first");
  }
  if (pages_.held() < FirmwarePages::boot_pages) {
    return refuse(CommandStatus::no_resources, "the boot pages have not been given");
  }
  return {};
}

Outcome<> Firmware::set_hca_cap(const Call<hw::MboxIn>& call) {
  RDMADEV_TRY(check_before_init());
  if (call.in_tail.size() < capability_size) {
    return refuse(CommandStatus::bad_input_length, "capabilities take {} bytes, not {}",
                  capability_size, call.in_tail.size());
  }
  return capabilities_.set(call.op_mod, call.in_tail, log_);
}

Outcome<> Firmware::init_hca(const Call<hw::MboxIn>& /*call*/) {
  RDMADEV_TRY(check_before_init());
  if (pages_.held() < FirmwarePages::boot_pages + FirmwarePages::init_pages) {
    return refuse(CommandStatus::no_resources, "the init pages have not been given");
  }
  idle_transport_.reset();
  pages_.set_running(true);
  data_path_ = std::make_unique<DataPath>(Card{host_, dma_, pages_, log_, vport_},
                                          capabilities_.current(), issi_);
  state_ = State::running;
  // The link comes up without being asked, so Linux takes it down until its interface is opened.
  port_.set_enabled(true);
  return {};
}

Outcome<> Firmware::teardown_hca(const Call<hw::TeardownHcaIn, hw::TeardownHcaOut>& call) {
  if (state_ != State::running) {
    return refuse(CommandStatus::bad_system_state, "the HCA is not running");
  }
  switch (call.in.get<hw::TeardownProfile>(hw::TeardownHcaIn::profile)) {
    case hw::TeardownProfile::graceful_close:
      stop_data_path();
      state_ = State::enabled;
      return {};
    case hw::TeardownProfile::force_close:
      reset();
      return {};
    case hw::TeardownProfile::prepare_fast_teardown:
      // Traffic stops, but commands that are under way still complete.
      state_ = State::prepared_for_fast_teardown;
      return {};
  }
  return refuse(CommandStatus::bad_parameter, "there is no teardown profile {}",
                call.in.get(hw::TeardownHcaIn::profile));
}

}  // namespace rdmadev::mlx5::emu
