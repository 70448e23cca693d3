// A received packet's fields.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "lib/base/vector.hpp"
#include "lib/wire/headers.hpp"
#include "lib/wire/icrc.hpp"
#include "lib/wire/opcode.hpp"

namespace rdmadev::wire {

// Points into a frame whose lengths have been checked.
struct Packet {
  const std::byte* frame;
  const std::byte* network_header;  // the IP header or the GRH; without either, the BTH
  const std::byte* transport;       // the BTH
  const std::byte* icrc;            // null in a bundle
  std::span<const std::byte> payload;
  OpcodeTraits traits;
  Network network;
  uint16_t vlan_control;  // 0 if untagged
  uint32_t count = 1;     // more for a joined packet: see bundle.hpp

  Bth bth() const { return load<Bth>(transport); }
  uint8_t opcode() const { return load<uint8_t>(transport); }
  uint16_t pkey() const { return load<Be16>(transport + offsetof(Bth, pkey)); }
  uint32_t destination_qp() const {
    return load<Be32>(transport + offsetof(Bth, congestion_qp)) & mask24;
  }
  uint32_t ack_and_psn() const { return load<Be32>(transport + offsetof(Bth, ack_psn)); }
  uint32_t psn() const { return ack_and_psn() & mask24; }
  bool ack_requested() const { return (ack_and_psn() & Bth::ack_request) != 0; }
  bool solicited() const {
    return (load<uint8_t>(transport + offsetof(Bth, flags)) & Bth::solicited) != 0;
  }

  // Each of these only where the opcode has that header.
  Deth deth() const { return load<Deth>(transport + sizeof(Bth)); }
  uint32_t xrc_srq() const { return load<Be32>(transport + sizeof(Bth)) & mask24; }
  Reth reth() const { return load<Reth>(transport + traits.operation_offset); }
  AtomicOperands atomic_operands() const {
    return load<AtomicOperands>(transport + traits.operation_offset + AtomicOperands::offset);
  }
  AtomicMasks atomic_masks() const { return last_header<AtomicMasks>(); }
  uint8_t syndrome() const { return load<uint8_t>(transport + traits.operation_offset); }
  uint32_t immediate() const { return last_header<Be32>(); }
  uint64_t atomic_result() const { return last_header<Be64>(); }
  template <class Header>
  Header last_header() const {
    return load<Header>(transport + traits.header_size - sizeof(Header));
  }

  bool on_ethernet() const { return network >= Network::roce_v1; }
  Ecn ecn() const {
    const unsigned bits = load<uint8_t>(network_header + 1) >> (network == Network::ipv6 ? 4 : 0);
    return network >= Network::ipv4 ? static_cast<Ecn>(bits & 3) : Ecn::not_capable;
  }
  EthernetHeader ethernet() const { return load<EthernetHeader>(frame); }
  Lrh lrh() const { return load<Lrh>(frame); }
  // On every network but plain InfiniBand.
  Gid destination_gid() const {
    return network == Network::ipv4 ? gid_of(load<Ipv4Header>(network_header).destination)
                                    : load<Grh>(network_header).destination;
  }

  // Whether a frame of the same size has the same headers, up to the PSN. It would parse alike.
  bool is_repeated_by(const std::byte* other) const {
    const auto difference = [&](size_t at) {
      return load<Vector64>(frame + at) ^ load<Vector64>(other + at);
    };
    const size_t last = transport + offsetof(Bth, ack_psn) - frame - sizeof(Vector64);
    Vector64 differences = difference(last);
    for (size_t at = 0; at < last; at += sizeof(Vector64)) {
      differences |= difference(at);
    }
    return (differences[0] | differences[1]) == 0;
  }

  // To such a frame.
  void move_to(const std::byte* other) {
    const std::byte* const old = std::exchange(frame, other);
    network_header = other + (network_header - old);
    transport = other + (transport - old);
    icrc = other + (icrc - old);
    payload = {other + (payload.data() - old), payload.size()};
  }

  bool icrc_is_right() const {
    return wire::icrc.compute(network, {network_header - sizeof(Lrh), icrc}) ==
           load<uint32_t>(icrc);
  }
};

// After a change to the frame that the packet was parsed from.
inline void reseal_icrc(std::span<std::byte> frame, const Packet& parsed) {
  store(&frame[parsed.icrc - parsed.frame],
        icrc.compute(parsed.network, {parsed.network_header - sizeof(Lrh), parsed.icrc}));
}

}  // namespace rdmadev::wire
