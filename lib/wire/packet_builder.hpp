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

// add() the opcode's extension headers in order, fill payload(), then finish().
class PacketBuilder {
 public:
  PacketBuilder(std::byte* frame, const Envelope& envelope, const BthFields& bth,
                size_t payload_size)
      : frame_(frame), envelope_(envelope), next_(frame + envelope.size()) {
    const size_t header_size = opcode_traits[bth.opcode].header_size;
    const size_t padded_size = align_up(payload_size, 4);
    payload_ = {next_ + header_size, payload_size};
    icrc_ = payload_.data() + padded_size;
    envelope.write(frame, header_size + padded_size + icrc_size);
    // Zeroes the pad. Whatever else this touches is written afterwards.
    store(icrc_ - 4, uint32_t{0});
    add(bth.opcode);
    add(static_cast<uint8_t>((bth.solicited ? Bth::solicited : 0) | Bth::migrated |
                             (padded_size - payload_size) << Bth::pad_shift));
    add(Be16{bth.pkey});
    add(Be32{bth.destination_qp & mask24});
    add(Be32{(bth.ack_request ? Bth::ack_request : 0) | (bth.psn & mask24)});
  }

  template <class Header>
  void add(const Header& header) {
    store(next_, header);
    next_ += sizeof header;
  }

  std::span<std::byte> payload() const { return payload_; }

  // Whether finish() does better to copy the payload itself, as it takes the CRC.
  bool prefers_source() const { return payload_.size() >= 512 && payload_.size() % 4 == 0; }

  // Appends the ICRC, and gives the frame's size. A source is for where prefers_source().
  size_t finish(const std::byte* source = nullptr) const {
    const std::byte* covered = frame_ + envelope_.network_offset() - sizeof(Lrh);
    uint32_t crc = icrc.compute(envelope_.network(), {covered, source ? payload_.data() : icrc_});
    if (source != nullptr) {
      crc = icrc.copy(crc, {source, payload_.size()}, payload_.data());
    }
    store(icrc_, crc);
    return icrc_ + icrc_size - frame_;
  }

 private:
  std::byte* frame_;
  const Envelope& envelope_;
  std::byte* next_;
  std::byte* icrc_;
  std::span<std::byte> payload_;
};

}  // namespace rdmadev::wire
