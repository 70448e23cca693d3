// Writes a packet straight into a frame buffer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/wire/envelope.hpp"
#include "lib/wire/icrc.hpp"

namespace rdmadev::wire {

struct BthFields {
  uint8_t opcode;
  uint16_t pkey;
  uint32_t destination_qp;
  uint32_t psn;
  bool ack_request = false;
  bool solicited = false;
};

// Where a packet's parts lie in its frame.
struct PacketLayout {
  uint32_t payload_size;
  uint16_t icrc;
  uint8_t covered;  // where the ICRC begins to count
  uint8_t extensions;
  uint16_t payload;
  Network network;
};

// Writes all up to the end of the BTH but its last word, and may touch Envelope::max_size bytes.
inline PacketLayout write_headers(std::byte* frame, const Envelope& envelope, const BthFields& bth,
                                  size_t payload_size) {
  const size_t header_size = opcode_traits[bth.opcode].header_size;
  const size_t padded_size = align_up(payload_size, 4);
  envelope.write(frame, header_size + padded_size + icrc_size);
  std::byte* const transport = frame + envelope.size();
  store(transport, bth.opcode);
  store(transport + offsetof(Bth, flags),
        static_cast<uint8_t>((bth.solicited ? Bth::solicited : 0) | Bth::migrated |
                             (padded_size - payload_size) << Bth::pad_shift));
  store(transport + offsetof(Bth, pkey), Be16{bth.pkey});
  store(transport + offsetof(Bth, congestion_qp), Be32{bth.destination_qp & mask24});
  return {.payload_size = static_cast<uint32_t>(payload_size),
          .icrc = static_cast<uint16_t>(envelope.size() + header_size + padded_size),
          .covered = static_cast<uint8_t>(envelope.network_offset() - sizeof(Lrh)),
          .extensions = static_cast<uint8_t>(envelope.size() + sizeof(Bth)),
          .payload = static_cast<uint16_t>(envelope.size() + header_size),
          .network = envelope.network()};
}

// Appends the ICRC, and gives the frame's size. With a source, it copies the payload as it goes.
inline size_t seal(std::byte* frame, const PacketLayout& layout,
                   const std::byte* source = nullptr) {
  std::byte* const payload = frame + layout.payload;
  std::byte* const end = frame + layout.icrc;
  uint32_t crc = icrc.compute(layout.network, {frame + layout.covered, source ? payload : end});
  if (source != nullptr) {
    crc = icrc.copy(crc, {source, layout.payload_size}, payload);
  }
  store(end, crc);
  return layout.icrc + icrc_size;
}

// Headers, kept for packets that differ only from their PSN on.
struct Stencil {
  void cut(const Envelope& envelope, const BthFields& bth, size_t payload_size) {
    layout = write_headers(bytes.data(), envelope, bth, payload_size);
  }

  alignas(16) std::array<std::byte, 80> bytes{};  // the longest are over IPv6 on a VLAN, at 74
  static_assert(sizeof bytes >= Envelope::max_size);
  PacketLayout layout{};
};

// add() the opcode's extension headers in order, fill payload(), then finish().
class PacketBuilder {
 public:
  PacketBuilder(std::byte* frame, const Envelope& envelope, const BthFields& bth,
                size_t payload_size)
      : frame_(frame), layout_(write_headers(frame, envelope, bth, payload_size)) {
    number(bth.psn, bth.ack_request);
  }

  PacketBuilder(std::byte* frame, const Stencil& stencil, uint32_t psn, bool ack_request)
      : frame_(frame), layout_(stencil.layout) {
    store(frame, stencil.bytes);
    number(psn, ack_request);
  }

  template <class Header>
  void add(const Header& header) {
    store(next_, header);
    next_ += sizeof header;
  }

  std::span<std::byte> payload() const { return {frame_ + layout_.payload, layout_.payload_size}; }

  // Whether finish() does better to copy the payload itself, and so may be given a source.
  bool prefers_source() const { return payload().size() >= 512 && payload().size() % 4 == 0; }

  size_t finish(const std::byte* source = nullptr) const { return seal(frame_, layout_, source); }

 private:
  void number(uint32_t psn, bool ack_request) {
    // Zeroes the pad. Whatever else this touches is written afterwards.
    store(frame_ + layout_.icrc - 4, uint32_t{0});
    next_ = frame_ + layout_.extensions - sizeof(Be32);
    add(Be32{(ack_request ? Bth::ack_request : 0) | (psn & mask24)});
  }

  std::byte* frame_;
  PacketLayout layout_;
  std::byte* next_ = nullptr;
};

}  // namespace rdmadev::wire
