// Which function of the chip this is, how its flash configures it, and its share of the chip.
#pragma once

#include "lib/wire/address.hpp"
#include "pmd/qedr/driver/mailbox.hpp"

namespace rdmadev::qedr {

struct Share {
  uint32_t first = 0;
  uint32_t count = 0;
};

struct Board {
  // It connects the mailbox on the way.
  static Result<Board> read(Registers& registers, Mailbox& mailbox);

  // A context, as ramrods name it.
  uint32_t qualified(uint32_t context) const { return uint32_t{opaque_function} << 16 | context; }

  uint32_t pf = 0;
  uint16_t opaque_function = 0;
  uint32_t port = 0;
  uint32_t ports = 0;         // of the chip
  uint32_t mailbox_port = 0;  // as the management firmware counts
  uint32_t mfw_version = 0;
  uint32_t least_bandwidth = 0;  // in percent
  wire::Mac mac{};
  Record<hw::PhyConfig> phy;

  Share ethernet_queues;
  Share vports;
  Share physical_queues;
  Share ilt_lines;
  Share light_l2_queues;
  Share notification_queues;
  Share counter_sets;
};

}  // namespace rdmadev::qedr
