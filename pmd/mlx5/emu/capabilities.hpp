// What the emulated card says that it can do, and what a driver may change of that.
#pragma once

#include "pmd/mlx5/emu/options.hpp"
#include "pmd/mlx5/emu/refusal.hpp"
#include "pmd/mlx5/hw/capabilities.hpp"
#include "pmd/mlx5/hw/ethernet.hpp"
#include "pmd/mlx5/hw/flow_table.hpp"

namespace rdmadev::mlx5::emu {

struct Options;

struct Capabilities {
  Record<hw::CmdHcaCap> general;
  Record<hw::RoceCap> roce;
  Record<hw::AtomicCaps> atomic;
  Record<hw::PerProtocolNetworkingOffloadCaps> ethernet;
  Record<hw::FlowTableNicCap> flow_tables;
};

// Whether a queue's ts_format suits the capability for its kind of queue.
Outcome<> check_timestamp_format(uint32_t capability, uint32_t format);

class CapabilitySettings {
 public:
  CapabilitySettings(hw::PortType port_type, const Options& options);

  const Capabilities& current() const { return current_; }
  void restore_defaults();

  Outcome<> check_offered(hw::Opcode opcode) const;
  Outcome<> query(uint16_t op_mod, std::span<std::byte> capability) const;
  Outcome<> set(uint16_t op_mod, std::span<const std::byte> capability, CommandLog& log);

 private:
  Capabilities maximum_;
  Capabilities current_;
};

}  // namespace rdmadev::mlx5::emu
