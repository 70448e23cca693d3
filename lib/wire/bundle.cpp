#include "lib/wire/bundle.hpp"

#include <algorithm>

#include "lib/wire/packet_builder.hpp"

namespace rdmadev::wire {
namespace {

// The opcode of one of the packets that a joined one stands for.
constexpr uint8_t find_piece_opcode(uint8_t joined, bool is_first, bool is_last) {
  const OpcodeTraits whole = opcode_traits[joined];
  for (uint8_t operation = 0; operation < 32 && !(is_first && is_last); ++operation) {
    const uint8_t opcode = opcode_of(service_of(joined), static_cast<Operation>(operation));
    const OpcodeTraits piece = opcode_traits[opcode];
    if (piece.kind == whole.kind && piece.first == (whole.first && is_first) &&
        piece.last == (whole.last && is_last) && piece.immediate == (whole.immediate && is_last) &&
        piece.invalidate == (whole.invalidate && is_last)) {
      return opcode;
    }
  }
  return joined;
}

constexpr auto piece_opcodes = [] {
  std::array<std::array<uint8_t, 4>, 256> table{};
  for (unsigned joined = 0; joined < table.size(); ++joined) {
    for (unsigned place = 0; place < 4; ++place) {
      table[joined][place] = find_piece_opcode(joined, place % 2 != 0, place >= 2);
    }
  }
  return table;
}();

uint8_t piece_opcode(uint8_t joined, bool is_first, bool is_last) {
  return piece_opcodes[joined][is_first + 2 * is_last];
}

}  // namespace

size_t joined_frames_size(size_t envelope_size, uint8_t opcode, size_t payload_size,
                          uint32_t count) {
  const auto overhead = [&](bool is_first, bool is_last) {
    return frame_size_of(envelope_size,
                         opcode_traits[piece_opcode(opcode, is_first, is_last)].header_size, 0);
  };
  return overhead(true, false) + (count - 2) * overhead(false, false) + overhead(false, true) +
         align_up(payload_size, 4);
}

size_t BundleReader::write_true_frame(const Packet& packet, uint32_t index,
                                      std::byte* frame) const {
  const bool is_last = index + 1 == packet.count;
  const uint32_t psn = packet.psn() + index;
  const BthFields bth{
      .opcode = piece_opcode(packet.opcode(), index == 0, is_last),
      .pkey = packet.bth().pkey,
      .destination_qp = packet.destination_qp(),
      .psn = psn,
      .ack_request = packet.ack_requested() && (is_last || psn % ack_request_interval == 0),
      .solicited = packet.solicited() && is_last};
  const auto rest = packet.payload.subspan(size_t{index} * header_.mtu);
  const auto payload = is_last ? rest : rest.first(header_.mtu);
  const Envelope envelope{
      header_.network, {packet.frame, header_.envelope_size}, header_.network_offset};
  PacketBuilder builder{frame, envelope, bth, payload.size()};

  // Every piece has the service's own header. Of the other extension headers, a first piece has
  // those that come first, and a last piece those that come last.
  const OpcodeTraits traits = opcode_traits[bth.opcode];
  const std::span headers{packet.transport, packet.traits.header_size};
  const auto others = headers.subspan(traits.operation_offset);
  const size_t others_size = traits.header_size - traits.operation_offset;
  builder.add_bytes(headers.first(traits.operation_offset).subspan(sizeof(Bth)));
  builder.add_bytes(traits.first ? others.first(others_size) : others.last(others_size));
  std::ranges::copy(payload, builder.payload().begin());
  return builder.finish();
}

}  // namespace rdmadev::wire
