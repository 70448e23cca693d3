// The firmware's life cycle, and the dispatch of commands to whichever part serves them.
#pragma once

#include <memory>

#include "lib/emu/transport.hpp"
#include "pmd/mlx5/emu/hca.hpp"
#include "pmd/mlx5/emu/options.hpp"
#include "pmd/mlx5/emu/port_registers.hpp"
#include "pmd/mlx5/hw/init_segment.hpp"

namespace rdmadev::mlx5::emu {

class DataPath;

class Firmware {
 public:
  Firmware(PciHost& host, rdmadev::emu::Dma& dma, rdmadev::emu::Port& port, const Options& options,
           Whim& whim, CommandLog log);
  ~Firmware();

  // False if the command has not completed: try it again after another has.
  bool execute(std::span<const std::byte> input, std::span<std::byte> output, bool retry);
  void reset();

  hw::CommandChecksum checksum() const;
  bool prepared_for_fast_teardown() const { return state_ == State::prepared_for_fast_teardown; }
  bool stalled() const { return state_ == State::stalled; }
  bool crashed() const { return state_ == State::crashed; }
  bool interface_is_disabled() const { return state_ == State::interface_disabled; }
  // Set after a crash, or an assertion that the firmware has survived.
  std::optional<hw::HealthSyndrome> health_syndrome() const { return health_syndrome_; }

  bool subscribed(hw::EventType type) const;
  void post_event(const hw::Eqe& event);
  // Writes a line to the command log, and as a warning.
  void complain(std::string_view line);

  // Null unless queues are being served.
  DataPath* data_path() const { return state_ == State::running ? data_path_.get() : nullptr; }
  // Keeps the link alive, and drains it, while they are not.
  rdmadev::emu::Transport* idle_transport() const { return idle_transport_.get(); }

 private:
  enum class State : uint8_t {
    disabled,
    enabled,
    running,
    prepared_for_fast_teardown,
    stalled,
    interface_disabled,
    crashed
  };

  void add_life_cycle_commands();
  void add_query_commands();
  Outcome<> enable_hca(const Call<hw::EnableHcaIn>& call);
  Outcome<> disable_hca(const Call<hw::DisableHcaIn>& call);
  Outcome<> set_issi(const Call<hw::SetIssiIn>& call);
  Outcome<> set_hca_cap(const Call<hw::MboxIn>& call);
  Outcome<> init_hca(const Call<hw::MboxIn>& call);
  Outcome<> teardown_hca(const Call<hw::TeardownHcaIn, hw::TeardownHcaOut>& call);
  Outcome<> check_before_init() const;
  void stop_data_path();

  const CommandTable::Handler* handler_of(hw::Opcode opcode) const;
  Outcome<> dispatch(hw::Opcode opcode, std::span<const std::byte> input,
                     std::span<std::byte> output);
  Outcome<> touch_pages(hw::Opcode opcode);
  void crash(hw::HealthSyndrome syndrome);
  void suffer_after_command(CommandFault fault);
  void announce_pages();
  void record(std::span<const std::byte> input, std::span<const std::byte> output,
              const Outcome<>& outcome);

  PciHost& host_;
  rdmadev::emu::Dma& dma_;
  rdmadev::emu::Port& port_;
  const Options& options_;
  CommandLog log_;
  FirmwarePages pages_;
  Vport vport_;
  PortRegisters registers_;
  CapabilitySettings capabilities_;
  CommandTable commands_;
  rdmadev::emu::FirmwareFaults faults_ = options_.faults;

  State state_ = State::disabled;
  uint16_t issi_ = 0;
  std::optional<hw::HealthSyndrome> health_syndrome_;
  std::unique_ptr<DataPath> data_path_;
  std::unique_ptr<rdmadev::emu::Transport> idle_transport_;
};

}  // namespace rdmadev::mlx5::emu
