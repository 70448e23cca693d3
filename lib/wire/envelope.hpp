// The headers in front of the BTH, prepared once for all packets between two endpoints.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "lib/wire/packet.hpp"

namespace rdmadev::wire {

struct Endpoint {
  Gid gid{};
  Mac mac{};
  uint16_t lid = 0;
};

struct Addressing {
  Network network = Network::ipv4;
  Endpoint source;
  Endpoint destination;
  std::optional<uint16_t> vlan;
  uint8_t service_level = 0;  // on Ethernet, the VLAN priority
  uint8_t virtual_lane = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  uint32_t flow_label = 0;
  uint16_t udp_source_port = 0;
};

// For an IP header or a GRH, of a packet with that many bytes from there through the ICRC. The sum
// is that of an IPv4 header whose length and checksum are still zero.
inline void set_network_length(Network network, std::byte* header, size_t size, uint64_t ipv4_sum) {
  if (network == Network::ipv4) [[likely]] {
    const Be16 length{static_cast<uint16_t>(size)};
    store(header + offsetof(Ipv4Header, total_length), length);
    store(header + offsetof(Ipv4Header, checksum), fold_checksum(ipv4_sum + length.raw()));
  } else if (network != Network::infiniband) {
    store(header + offsetof(Grh, payload_length), Be16{static_cast<uint16_t>(size - sizeof(Grh))});
  }
}

// The 40 bytes in front of a received datagram: its GRH or IPv6 header, or in their second half its
// IPv4 header. Plain InfiniBand has none.
inline std::array<std::byte, sizeof(Grh)> global_header_of(const Packet& packet) {
  std::array<std::byte, sizeof(Grh)> bytes{};
  const bool is_ipv4 = packet.network == Network::ipv4;
  std::byte* const header = is_ipv4 ? bytes.end() - sizeof(Ipv4Header) : bytes.begin();
  if (is_ipv4) {
    std::memcpy(header, packet.network_header, sizeof(Ipv4Header));
  } else {
    std::memcpy(header, packet.network_header, sizeof(Grh));
  }
  // A bundle's envelope has no lengths.
  if (packet.icrc == nullptr) {
    const size_t size = (bytes.end() - header) +
                        (packet.network >= Network::ipv4 ? sizeof(UdpHeader) : 0) +
                        packet.traits.header_size + align_up(packet.payload.size(), 4) + icrc_size;
    set_network_length(packet.network, header, size, sum_ipv4_header(packet.network_header));
  }
  return bytes;
}

class Envelope {
 public:
  // write() touches this much, whatever size() is.
  static constexpr size_t max_size = 80;

  Envelope() = default;
  explicit Envelope(const Addressing& addressing);
  // From what write_without_lengths() has written. It serves only to write().
  Envelope(Network network, std::span<const std::byte> bytes, size_t network_offset);

  Network network() const { return network_; }
  size_t size() const { return size_; }
  size_t network_offset() const { return network_offset_; }

  void write_without_lengths(std::byte* frame) const { store(frame, bytes_); }

  // The transport size counts from the BTH through the ICRC.
  void write(std::byte* frame, size_t transport_size) const {
    write_without_lengths(frame);
    const auto set = [](std::byte* field, size_t value) {
      store(field, Be16{static_cast<uint16_t>(value)});
    };
    set_network_length(network_, frame + network_offset_, size_ - network_offset_ + transport_size,
                       ipv4_sum_);
    if (network_ >= Network::ipv4) [[likely]] {
      set(frame + size_ - sizeof(UdpHeader) + offsetof(UdpHeader, length),
          sizeof(UdpHeader) + transport_size);
    } else if (network_ != Network::roce_v1) {
      set(frame + offsetof(Lrh, words), (size_ + transport_size) / 4);
    }
  }

  // Whether the packet goes from this envelope's destination to its source.
  bool is_answered_by(const Packet& packet) const {
    if (!packet.on_ethernet()) {
      const auto lrh = load<Lrh>(bytes_.data());
      // One end may add a GRH where the other does not.
      return packet.lrh().source == lrh.destination && packet.lrh().destination == lrh.source &&
             (packet.network != network_ || network_ == Network::infiniband ||
              is_reversed<sizeof(Gid)>(packet, offsetof(Grh, source)));
    }
    // The source MAC is that of the last router, so it says nothing.
    return packet.network == network_ && (packet.vlan_control & vlan_id_mask) == vlan_ &&
           std::memcmp(packet.frame, &bytes_[offsetof(EthernetHeader, source)], sizeof(Mac)) == 0 &&
           (network_ == Network::ipv4
                ? is_reversed<sizeof(Ipv4)>(packet, offsetof(Ipv4Header, source))
                : is_reversed<sizeof(Gid)>(packet, offsetof(Grh, source)));
  }

 private:
  template <size_t address_size>
  bool is_reversed(const Packet& packet, size_t source_offset) const {
    const std::byte* ours = &bytes_[network_offset_ + source_offset];
    const std::byte* theirs = packet.network_header + source_offset;
    return std::memcmp(ours, theirs + address_size, address_size) == 0 &&
           std::memcmp(ours + address_size, theirs, address_size) == 0;
  }

  template <class Header>
  void append(const Header& header);
  void append_ethernet(const Addressing& addressing);
  void append_grh(const Addressing& addressing, uint8_t next_header);

  Network network_ = Network::infiniband;
  uint8_t size_ = 0;
  uint8_t network_offset_ = 0;
  uint16_t vlan_ = 0;
  uint64_t ipv4_sum_ = 0;
  std::array<std::byte, max_size> bytes_{};
};

}  // namespace rdmadev::wire
