// The host pages on loan to the firmware, which keeps its objects' contexts in them.
#pragma once

#include <optional>
#include <unordered_set>
#include <vector>

#include "lib/emu/pci_model.hpp"
#include "pmd/mlx5/emu/command_table.hpp"
#include "pmd/mlx5/hw/hca.hpp"

namespace rdmadev::mlx5::emu {

class FirmwarePages {
 public:
  explicit FirmwarePages(rdmadev::emu::PciHost& host) : host_(host) {}

  Outcome<> claim_context();
  void release_contexts(size_t count) { contexts_ -= count; }

 private:
  rdmadev::emu::PciHost& host_;
  size_t contexts_ = 0;
};

}  // namespace rdmadev::mlx5::emu
