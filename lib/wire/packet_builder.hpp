// Writes a packet straight into a frame buffer.
#pragma once

#include <algorithm>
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

// Where the next extension header goes.
struct HeaderCursor {
  template <class Header>
  void add(const Header& header) {
    store(next, header);
    next += sizeof header;
  }

  void add_bytes(std::span<const std::byte> bytes) { next = std::ranges::copy(bytes, next).out; }

  std::byte* next;
};

inline HeaderCursor write_bth(std::byte* transport, const BthFields& bth, size_t payload_size) {
  const uint32_t flags =
      (bth.solicited ? Bth::solicited : 0) | Bth::migrated | (-payload_size % 4) << Bth::pad_shift;
  HeaderCursor headers{transport};
  headers.add(Be32{uint32_t{bth.opcode} << 24 | flags << 16 | bth.pkey});
  headers.add(Be32{bth.destination_qp & mask24});
  headers.add(Be32{(bth.ack_request ? Bth::ack_request : 0) | (bth.psn & mask24)});
  return headers;
}

// Writes all up to the end of the BTH, and the pad. It may touch Envelope::max_size bytes.
inline HeaderCursor start_frame(std::byte* frame, const Envelope& envelope, const BthFields& bth,
                                size_t payload_size) {
  const size_t size = opcode_traits[bth.opcode].header_size + align_up(payload_size, 4);
  envelope.write(frame, size + icrc_size);
  std::byte* const transport = frame + envelope.size();
  // Zeroes the pad. Whatever else this touches is written afterwards.
  store(transport + size - 4, uint32_t{0});
  return write_bth(transport, bth, payload_size);
}

// Where a packet's parts begin in its frame.
struct FrameLayout {
  uint16_t icrc;
  uint16_t payload;
  uint8_t covered;  // by the ICRC
  Network network;

  size_t size() const { return icrc + icrc_size; }
};

inline FrameLayout layout_of(const std::byte* frame, const Envelope& envelope,
                             std::span<const std::byte> payload) {
  const auto start = static_cast<uint16_t>(payload.data() - frame);
  return {.icrc = static_cast<uint16_t>(start + align_up(payload.size(), 4)),
          .payload = start,
          .covered = static_cast<uint8_t>(envelope.network_offset() - sizeof(Lrh)),
          .network = envelope.network()};
}

// Whether seal() does better to copy such a payload itself, and so may be given a source.
constexpr bool seals_while_copying(size_t payload_size) {
  return payload_size >= 512 && payload_size % 4 == 0;
}

// Appends the ICRC, and gives the frame's size. With a source, it copies the payload as it goes.
inline size_t seal(std::byte* frame, const FrameLayout& layout, const std::byte* source = nullptr) {
  std::byte* const payload = frame + layout.payload;
  std::byte* const end = frame + layout.icrc;
  uint32_t crc = icrc.compute(layout.network, {frame + layout.covered, source ? payload : end});
  if (source != nullptr) {
    crc = icrc.copy(crc, {source, static_cast<size_t>(end - payload)}, payload);
  }
  store(end, crc);
  return layout.size();
}

// add() the opcode's extension headers in order, fill payload(), then finish().
class PacketBuilder : public HeaderCursor {
 public:
  PacketBuilder(std::byte* frame, const Envelope& envelope, const BthFields& bth,
                size_t payload_size)
      : HeaderCursor(start_frame(frame, envelope, bth, payload_size)),
        frame_(frame),
        payload_(frame + envelope.size() + opcode_traits[bth.opcode].header_size, payload_size),
        layout_(layout_of(frame, envelope, payload_)) {}

  std::span<std::byte> payload() const { return payload_; }
  size_t finish() const { return seal(frame_, layout_); }

 private:
  std::byte* frame_;
  std::span<std::byte> payload_;
  FrameLayout layout_;
};

}  // namespace rdmadev::wire
