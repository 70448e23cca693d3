// What a NIC reads in a frame's headers, and the offloads that rewrite them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lib/base/reserve.hpp"
#include "lib/wire/address.hpp"

namespace rdmadev::emu::offloads {

// The card sends and receives while the heap is full too.
using Frame = reserve::Vector<std::byte>;
using Frames = reserve::Vector<Frame>;

inline constexpr size_t ethernet_header_size = 14;

struct FrameHeaders {
  enum class Transport : uint8_t { none, tcp, udp };

  // The frame must hold an Ethernet header. A later header that is cut short counts as absent.
  explicit FrameHeaders(std::span<const std::byte> frame);

  wire::Mac destination;
  wire::Mac source;
  // The outer tag.
  std::optional<uint16_t> vlan_tag;
  bool service_vlan = false;
  uint16_t ethertype = 0;
  size_t l3_offset = ethernet_header_size;

  uint8_t ip_version = 0;
  uint8_t protocol = 0;
  bool fragment = false;
  std::span<const std::byte> source_ip;
  std::span<const std::byte> destination_ip;
  size_t l4_offset = 0;
  // Where the IP header says that the packet ends, which may be past the frame.
  size_t ip_end = 0;

  Transport transport = Transport::none;
  uint16_t source_port = 0;
  uint16_t destination_port = 0;
  uint8_t tcp_flags = 0;
  size_t payload_offset = 0;

 private:
  void read_ip(std::span<const std::byte> frame);
  void read_transport(std::span<const std::byte> frame);
};

// The sum of 16-bit words in ones' complement, in the bytes' own order.
uint16_t ones_complement_sum(std::span<const std::byte> bytes);
bool ip_checksum_holds(std::span<const std::byte> frame, const FrameHeaders& headers);
bool transport_checksum_holds(std::span<const std::byte> frame, const FrameHeaders& headers);
void fill_checksums(Frame& frame, bool ip, bool transport);

void insert_vlan(Frame& frame, uint16_t control);
// Takes out an 802.1Q tag, if the frame has one, and gives its control word.
std::optional<uint16_t> strip_vlan(Frame& frame);

// Cuts a TCP or UDP packet into frames with up to `mss` bytes of payload. Empty for anything else.
Frames segment(const Frame& packet, uint32_t mss);

// The hash of receive-side scaling. The key is 4 bytes longer than the longest input.
uint32_t toeplitz(std::vector<std::byte> input, std::span<const std::byte> key);

}  // namespace rdmadev::emu::offloads
