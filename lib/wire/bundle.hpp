// A bundle is how packets cross a link that has offloads: one on which nothing can see or damage
// them. It holds transport packets for one QP behind one copy of their envelope, and no ICRC.
//
//   BundleHeader | envelope | payload size | BTH, extension headers | payload | payload size | ...
//
// Each part begins at a multiple of 4 bytes. A payload above the bundle's MTU makes a joined
// packet, which stands for consecutive packets of one message, as a TCP segment does under GSO. It
// has the PSN of the first, and the opcode and headers that one packet of its size would have.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/wire/envelope.hpp"

namespace rdmadev::wire {

struct BundleHeader {
  // Of the true frames that the bundle stands for.
  uint32_t wire_bytes;
  uint16_t wire_packets;

  uint16_t mtu;
  Network network;
  uint8_t network_offset;
  uint8_t envelope_size;
  uint8_t unused;
};

using BundledSize = uint32_t;

// The most that a packet takes in a bundle beside its payload.
inline constexpr size_t bundled_packet_overhead = 128;
// Room for one joined packet of 64 KiB.
inline constexpr size_t max_bundle_size =
    sizeof(BundleHeader) + Envelope::max_size + bundled_packet_overhead + (64 << 10);

// A long payload begins on a cache line, as most buffers do: a copy between different places in a
// line is a quarter slower. So a bundle must keep its own place in a line when it is moved.
template <class Byte>
Byte* bundled_payload(Byte* end_of_headers, size_t payload_size) {
  constexpr size_t long_payload = 512;
  constexpr uintptr_t cache_line = 64;
  return payload_size < long_payload
             ? end_of_headers
             : end_of_headers + (-reinterpret_cast<uintptr_t>(end_of_headers) % cache_line);
}

// The size of a true frame.
constexpr size_t frame_size_of(size_t envelope_size, size_t header_size, size_t payload_size) {
  return envelope_size + header_size + align_up(payload_size, 4) + icrc_size;
}

// The sum of the sizes of the true frames that a joined packet stands for.
size_t joined_frames_size(size_t envelope_size, uint8_t opcode, size_t payload_size,
                          uint32_t count);

class BundleReader {
 public:
  explicit BundleReader(std::span<const std::byte> bundle)
      : start_(bundle.data()), next_(start_), end_(start_ + bundle.size()) {}

  // Both are false at the end, and for what is malformed. Give each call the same packet.
  bool read_first(Packet& packet);
  bool read_next(Packet& packet);

  uint32_t mtu() const { return header_.mtu; }
  // Of the true frames that the packet stands for: their sum, and a bound on each.
  size_t joined_frames_size(const Packet& packet) const {
    return wire::joined_frames_size(header_.envelope_size, packet.opcode(), packet.payload.size(),
                                    packet.count);
  }
  size_t largest_frame_size(const Packet& packet) const {
    return frame_size_of(header_.envelope_size, packet.traits.header_size,
                         packet.count == 1 ? packet.payload.size() : header_.mtu);
  }

  // Calls the visitor with each of those frames, as a link without offloads would have carried it.
  template <class Visit>
  void each_true_frame(const Packet& packet, const Visit& visit) const {
    std::array<std::byte, Envelope::max_size + bundled_packet_overhead + max_payload> frame;
    for (uint32_t index = 0; index < packet.count; ++index) {
      visit(
          std::span<const std::byte>{frame.data(), write_true_frame(packet, index, frame.data())});
    }
  }

 private:
  size_t write_true_frame(const Packet& packet, uint32_t index, std::byte* frame) const;

  const std::byte* start_;
  const std::byte* next_;
  const std::byte* end_;
  BundleHeader header_{};
};

inline bool BundleReader::read_first(Packet& packet) {
  if (end_ - start_ < static_cast<ptrdiff_t>(sizeof header_)) [[unlikely]] {
    return false;
  }
  std::memcpy(&header_, start_, sizeof header_);
  if (header_.network > Network::ipv6 || header_.envelope_size > Envelope::max_size ||
      header_.network_offset > sizeof(EthernetHeader) + sizeof(VlanTag) ||
      header_.network_offset < sizeof(Lrh) || header_.envelope_size < header_.network_offset ||
      header_.mtu - 1U >= max_payload) [[unlikely]] {
    return false;
  }
  packet.frame = start_ + sizeof header_;
  packet.network = header_.network;
  packet.network_header = packet.frame + header_.network_offset;
  packet.icrc = nullptr;
  next_ = packet.frame + align_up(header_.envelope_size, 4);
  if (!read_next(packet)) [[unlikely]] {
    return false;
  }
  const bool is_tagged = header_.network_offset == sizeof(EthernetHeader) + sizeof(VlanTag);
  packet.vlan_control =
      is_tagged ? load<VlanTag>(packet.frame + sizeof(EthernetHeader)).control.value() : 0;
  return true;
}

inline bool BundleReader::read_next(Packet& packet) {
  if (end_ - next_ < static_cast<ptrdiff_t>(sizeof(BundledSize) + sizeof(Bth))) {
    return false;
  }
  const size_t size = load<BundledSize>(next_);
  packet.transport = next_ + sizeof(BundledSize);
  packet.traits = opcode_traits[packet.opcode()];
  const std::byte* payload = bundled_payload(packet.transport + packet.traits.header_size, size);
  if (end_ - payload < static_cast<ptrdiff_t>(size)) [[unlikely]] {
    return false;
  }
  packet.payload = {payload, size};
  packet.count = size <= header_.mtu ? 1 : divide_up(size, header_.mtu);
  next_ = payload + align_up(size, 4);
  return true;
}

}  // namespace rdmadev::wire
