// What the parts of an open card may use.
#pragma once

#include "pmd/mlx4/emu/events.hpp"
#include "pmd/mlx4/emu/keys.hpp"
#include "pmd/mlx4/emu/ports.hpp"

namespace rdmadev::mlx4::emu {

// These last from power-on.
struct Chip {
  const Options& options;
  generic::CommandLog& log;
  Icm& icm;
  Keys& keys;
  Ports& ports;
};

// And these from INIT_HCA.
struct Card : Chip {
  const Profile& profile;
  Events& events;
};

using generic::DoorbellRecord;

inline Result<DoorbellRecord> doorbell_record_at(generic::Dma& dma, uint64_t address,
                                                 size_t alignment) {
  const DoorbellRecord record{dma, address};
  if (address % alignment != 0 || !record.read()) {
    return refuse(CommandStatus::bad_param,
                  "the doorbell record at {:#x} is misaligned, or cannot be read", address);
  }
  return record;
}

}  // namespace rdmadev::mlx4::emu
