// The poll-mode driver for the FastLinQ 41000.
#pragma once

#include "lib/rdmadev/pmd.hpp"

namespace rdmadev::qedr {

bool drives(PciId id);
std::unique_ptr<Hca> make_hca(Device& device, Settings settings);

}  // namespace rdmadev::qedr
