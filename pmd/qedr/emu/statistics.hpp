// The firmware's counters of RoCE. All QPs count under the first stats_counter_id.
#pragma once

#include "pmd/qedr/emu/card.hpp"

namespace rdmadev::qedr::emu {

// If a block of them starts at the address, which the host is about to read.
void update_statistics_at(Card& card, uint32_t address);

}  // namespace rdmadev::qedr::emu
