// A path, resolved against the port's addresses.
#pragma once

#include "lib/emu/link/tx_queue.hpp"
#include "lib/emu/port.hpp"
#include "lib/emu/work.hpp"
#include "lib/wire/envelope.hpp"

namespace rdmadev::emu {

struct Route {
  TxQueue* tx_queue = nullptr;  // null if the path's source address is not in the table
  wire::Envelope envelope;
  Destination destination;
  uint32_t mtu = 0;     // of its QP
  uint64_t serial = 0;  // no other route of its engine has had this

  std::byte* claim() const { return tx_queue->claim(destination); }
};

// Subnet management packets have a lane of their own, and may use the permissive LID.
Route find_route(const Port& port, TxQueues& tx_queues, const Path& path, bool subnet_management);

// Whether the port has the address that the packet goes to.
bool is_addressed_to(const Port& port, const wire::Packet& packet);

Source source_of(const wire::Packet& packet, uint32_t source_qp);

}  // namespace rdmadev::emu
