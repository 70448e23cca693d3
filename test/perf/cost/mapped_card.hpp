// An emulated card that a driver takes for a real one, so that it runs its MMIO path. An emulator
// has no BAR to map, so doorbells are stored to plain memory and passed on from there.
#pragma once

#include <rdmadev.h>

#include <string_view>

namespace cost {

// A process has one, which it never closes.
rdmadev_device* open_mapped_card(std::string_view family);

// Passes on the doorbells that have been stored, and lets the card finish its work. QPs may share
// a register, so call it after each post.
void run_mapped_card();

}  // namespace cost
