// A link over one pair of a memif's rings.
#pragma once

#include "lib/emu/link/link.hpp"
#include "lib/emu/link/memif/interface.hpp"

namespace rdmadev::emu::memif {

// The link of queue 0 keeps the connection, whenever it is asked for its carrier.
std::unique_ptr<Link> make_queue_link(std::shared_ptr<Interface> interface, uint16_t queue);

}  // namespace rdmadev::emu::memif
