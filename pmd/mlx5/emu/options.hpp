// The device keys that shape the emulated firmware.
#pragma once

#include "lib/emu/card/command_log.hpp"
#include "lib/emu/card/firmware_faults.hpp"
#include "pmd/mlx5/emu/model.hpp"

namespace rdmadev::mlx5::emu {

using rdmadev::emu::CommandFault;
using rdmadev::emu::CommandLog;
using rdmadev::emu::Whim;

struct Options : rdmadev::emu::FirmwareOptions {
  static Result<Options> take_from(DeviceArgs& args);

  Model model;
  uint16_t issi = 1;
  bool vport_counters = true;
  bool blueflame = true;
  bool umr_keeps_page_size = false;
  bool umr_keeps_atomic_right = false;  // and the key's ordering
};

}  // namespace rdmadev::mlx5::emu
