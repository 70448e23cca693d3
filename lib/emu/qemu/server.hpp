// Runs QEMU with emulated cards plugged in.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "lib/emu/pci_model.hpp"

namespace rdmadev::emu::qemu {

// The cards are at 00:10.0, 00:11.0 and so on, clear of the slots that QEMU fills by itself.
inline constexpr unsigned first_device_number = 0x10;
inline constexpr unsigned max_cards = 8;

// Adds the cards to the command line, serves them until QEMU ends, and returns its exit status as a
// shell would. QEMU gets this process's SIGINT and SIGTERM, and never outlives it.
Result<int> run_qemu(std::vector<std::string> command, std::span<const ModelFactory> cards);

}  // namespace rdmadev::emu::qemu
