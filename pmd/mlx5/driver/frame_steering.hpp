// What brings ARP, ICMP and ICMPv6 from the port to one receive queue.
#pragma once

#include "pmd/mlx5/driver/adapter.hpp"
#include "pmd/mlx5/driver/command_stack.hpp"

namespace rdmadev::mlx5 {

// Lets frames for these groups, for all and for the port's own MAC reach the function.
Result<> admit_frames(Adapter& adapter, std::span<const MacAddress> groups);

// Makes a root flow table that leads to the queue. RoCE packets never enter that table.
Result<> steer_frames(CommandStack& objects, Firmware& firmware, uint32_t transport_domain,
                      uint32_t receive_queue);

}  // namespace rdmadev::mlx5
