// Encodes and decodes CM messages. Their layouts are tables 106 to 120 of the InfiniBand
// specification, volume 1, as Linux's include/rdma/ibta_vol1_c12.h gives them.
#pragma once

#include "lib/cm/connection.hpp"
#include "lib/wire/cm.hpp"
#include "lib/wire/mad.hpp"

namespace rdmadev::cm {

template <class Layout>
View<Layout> body(MadBytes& mad) {
  return View<Layout>{&mad[wire::cm_message_offset]};
}

template <class Layout>
ConstView<Layout> body(const MadBytes& mad) {
  return ConstView<Layout>{&mad[wire::cm_message_offset]};
}

wire::CmAttribute attribute_of(const MadBytes& mad);
uint64_t transaction_of(const MadBytes& mad);
uint32_t mtu_code(uint32_t bytes);
// 0 for a code that is not valid.
uint32_t mtu_bytes(uint32_t code);

// A message's transaction ID and communication IDs, as its sender sees them.
struct Addressing {
  uint64_t transaction;
  uint32_t local_comm_id;
  uint32_t remote_comm_id;

  static Addressing of(const Connection& connection);
  // For the answer to a message that belongs to no connection.
  static Addressing answering(const MadBytes& mad);
};

// The private data must fit its field. A request or reply is SIDR's if the terms say datagram.
MadBytes make_message(wire::CmAttribute attribute, const Addressing& addressing);
MadBytes make_request(const Connection& connection, Bytes private_data);
MadBytes make_reply(const Connection& connection, Bytes private_data);
MadBytes make_reject(const Addressing& addressing, wire::CmAnswered answered, wire::CmReason reason,
                     Bytes private_data = {});
MadBytes make_sidr_reply(const Connection& connection, wire::SidrStatus status, Bytes private_data);

// Each returns the private data.
Bytes read_request(const MadBytes& mad, const rdmadev_mad_address& source, Terms& terms);
Bytes read_reply(const MadBytes& mad, EndParameters& sender);

}  // namespace rdmadev::cm
