#include "lib/emu/card/offloads.hpp"

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_thash.h>
#include <rte_udp.h>

#include <algorithm>

#include "lib/base/bits.hpp"
#include "lib/base/endian.hpp"

namespace rdmadev::emu::offloads {
namespace {

using Transport = FrameHeaders::Transport;

uint16_t word_at(std::span<const std::byte> frame, size_t offset) {
  return load<Be16>(&frame[offset]);
}

uint8_t byte_at(std::span<const std::byte> frame, size_t offset) {
  return std::to_integer<uint8_t>(frame[offset]);
}

size_t checksum_offset(const FrameHeaders& headers) {
  return headers.l4_offset + (headers.transport == Transport::tcp
                                  ? offsetof(rte_tcp_hdr, cksum)
                                  : offsetof(rte_udp_hdr, dgram_cksum));
}

bool has_whole_transport(std::span<const std::byte> frame, const FrameHeaders& headers) {
  return headers.transport != Transport::none && headers.ip_end >= headers.payload_offset &&
         headers.ip_end <= frame.size();
}

uint16_t ip_sum(std::span<const std::byte> frame, const FrameHeaders& headers) {
  return ones_complement_sum(
      frame.subspan(headers.l3_offset, headers.l4_offset - headers.l3_offset));
}

// With the pseudo-header.
uint16_t transport_sum(std::span<const std::byte> frame, const FrameHeaders& headers) {
  const auto length = static_cast<uint16_t>(headers.ip_end - headers.l4_offset);
  const std::array parts = {ones_complement_sum(headers.source_ip),
                            ones_complement_sum(headers.destination_ip),
                            Be16{headers.protocol}.raw(), Be16{length}.raw(),
                            ones_complement_sum(frame.subspan(headers.l4_offset, length))};
  return ones_complement_sum(std::as_bytes(std::span{parts}));
}

// Makes the copied headers those of one segment.
void renumber(Frame& frame, const FrameHeaders& headers, size_t index, size_t offset, bool last) {
  const auto put = [&](size_t where, size_t value) {
    store(&frame[where], Be16{static_cast<uint16_t>(value)});
  };
  if (headers.ip_version == 4) {
    const size_t id = headers.l3_offset + offsetof(rte_ipv4_hdr, packet_id);
    put(id, word_at(frame, id) + index);
    put(headers.l3_offset + offsetof(rte_ipv4_hdr, total_length), frame.size() - headers.l3_offset);
  } else {
    put(headers.l3_offset + offsetof(rte_ipv6_hdr, payload_len),
        frame.size() - headers.l3_offset - sizeof(rte_ipv6_hdr));
  }
  if (headers.transport == Transport::udp) {
    put(headers.l4_offset + offsetof(rte_udp_hdr, dgram_len), frame.size() - headers.l4_offset);
    return;
  }
  std::byte* sequence = &frame[headers.l4_offset + offsetof(rte_tcp_hdr, sent_seq)];
  store(sequence, Be32{load<Be32>(sequence) + static_cast<uint32_t>(offset)});
  const int cleared =
      (last ? 0 : RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG) | (index == 0 ? 0 : RTE_TCP_CWR_FLAG);
  frame[headers.l4_offset + offsetof(rte_tcp_hdr, tcp_flags)] &= ~static_cast<std::byte>(cleared);
}

}  // namespace

FrameHeaders::FrameHeaders(std::span<const std::byte> frame)
    : destination(load<wire::Mac>(frame.data())),
      source(load<wire::Mac>(&frame[sizeof destination])),
      ethertype(word_at(frame, offsetof(rte_ether_hdr, ether_type))) {
  while ((ethertype == RTE_ETHER_TYPE_VLAN || ethertype == RTE_ETHER_TYPE_QINQ) &&
         frame.size() >= l3_offset + sizeof(rte_vlan_hdr)) {
    if (!vlan_tag) {
      vlan_tag = word_at(frame, l3_offset);
      service_vlan = ethertype == RTE_ETHER_TYPE_QINQ;
    }
    ethertype = word_at(frame, l3_offset + offsetof(rte_vlan_hdr, eth_proto));
    l3_offset += sizeof(rte_vlan_hdr);
  }
  read_ip(frame);
  if (ip_version != 0 && !fragment) {
    read_transport(frame);
  }
}

void FrameHeaders::read_ip(std::span<const std::byte> frame) {
  const auto packet = frame.subspan(l3_offset);
  if (ethertype == RTE_ETHER_TYPE_IPV4 && packet.size() >= sizeof(rte_ipv4_hdr)) {
    const auto header = load<rte_ipv4_hdr>(packet.data());
    const size_t header_size = rte_ipv4_hdr_len(&header);
    if (header_size < sizeof header || header_size > packet.size()) {
      return;
    }
    ip_version = 4;
    protocol = header.next_proto_id;
    fragment = (Be16::from_raw(header.fragment_offset) &
                (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)) != 0;
    source_ip = packet.subspan(offsetof(rte_ipv4_hdr, src_addr), sizeof header.src_addr);
    destination_ip = packet.subspan(offsetof(rte_ipv4_hdr, dst_addr), sizeof header.dst_addr);
    l4_offset = l3_offset + header_size;
    ip_end = l3_offset + Be16::from_raw(header.total_length);
  } else if (ethertype == RTE_ETHER_TYPE_IPV6 && packet.size() >= sizeof(rte_ipv6_hdr)) {
    const auto header = load<rte_ipv6_hdr>(packet.data());
    ip_version = 6;
    protocol = header.proto;
    source_ip = packet.subspan(offsetof(rte_ipv6_hdr, src_addr), sizeof header.src_addr);
    destination_ip = packet.subspan(offsetof(rte_ipv6_hdr, dst_addr), sizeof header.dst_addr);
    l4_offset = l3_offset + sizeof header;
    ip_end = l4_offset + Be16::from_raw(header.payload_len);
    // Extension headers start with the next protocol and their length in 8 bytes, less one.
    while ((protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_DSTOPTS) &&
           l4_offset + 8 <= frame.size()) {
      protocol = byte_at(frame, l4_offset);
      l4_offset += (byte_at(frame, l4_offset + 1) + size_t{1}) * 8;
    }
    fragment = protocol == IPPROTO_FRAGMENT;
  }
}

void FrameHeaders::read_transport(std::span<const std::byte> frame) {
  if (protocol == IPPROTO_UDP && l4_offset + sizeof(rte_udp_hdr) <= frame.size()) {
    transport = Transport::udp;
    payload_offset = l4_offset + sizeof(rte_udp_hdr);
  } else if (protocol == IPPROTO_TCP && l4_offset + sizeof(rte_tcp_hdr) <= frame.size()) {
    const auto header = load<rte_tcp_hdr>(&frame[l4_offset]);
    const size_t header_size = size_t{header.data_off} / 16 * 4;
    if (header_size < sizeof header || l4_offset + header_size > frame.size()) {
      return;
    }
    transport = Transport::tcp;
    tcp_flags = header.tcp_flags;
    payload_offset = l4_offset + header_size;
  } else {
    return;
  }
  source_port = word_at(frame, l4_offset);
  destination_port = word_at(frame, l4_offset + sizeof source_port);
}

uint16_t ones_complement_sum(std::span<const std::byte> bytes) {
  return rte_raw_cksum(bytes.data(), bytes.size());
}

bool ip_checksum_holds(std::span<const std::byte> frame, const FrameHeaders& headers) {
  return headers.ip_version == 6 || (headers.ip_version == 4 && ip_sum(frame, headers) == 0xffff);
}

bool transport_checksum_holds(std::span<const std::byte> frame, const FrameHeaders& headers) {
  if (!has_whole_transport(frame, headers)) {
    return false;
  }
  const bool omitted = headers.transport == Transport::udp && headers.ip_version == 4 &&
                       word_at(frame, checksum_offset(headers)) == 0;
  return omitted || transport_sum(frame, headers) == 0xffff;
}

void insert_vlan(Frame& frame, uint16_t control) {
  const std::array<Be16, 2> tag{RTE_ETHER_TYPE_VLAN, control};
  const auto bytes = std::as_bytes(std::span{tag});
  frame.insert(frame.begin() + offsetof(rte_ether_hdr, ether_type), bytes.begin(), bytes.end());
}

std::optional<uint16_t> strip_vlan(Frame& frame) {
  const FrameHeaders headers{frame};
  if (!headers.vlan_tag || headers.service_vlan) {
    return std::nullopt;
  }
  const auto tag = frame.begin() + offsetof(rte_ether_hdr, ether_type);
  frame.erase(tag, tag + sizeof(rte_vlan_hdr));
  return headers.vlan_tag;
}

void fill_checksums(Frame& frame, bool ip, bool transport) {
  const FrameHeaders headers{frame};
  if (ip && headers.ip_version == 4) {
    std::byte* field = &frame[headers.l3_offset + offsetof(rte_ipv4_hdr, hdr_checksum)];
    store(field, uint16_t{0});
    store(field, static_cast<uint16_t>(~ip_sum(frame, headers)));
  }
  if (transport && has_whole_transport(frame, headers)) {
    std::byte* field = &frame[checksum_offset(headers)];
    store(field, uint16_t{0});
    const auto checksum = static_cast<uint16_t>(~transport_sum(frame, headers));
    // To UDP, zero means that there is no checksum.
    const bool reserved = checksum == 0 && headers.transport == Transport::udp;
    store(field, reserved ? uint16_t{0xffff} : checksum);
  }
}

Frames segment(const Frame& packet, uint32_t mss) {
  const FrameHeaders headers{packet};
  Frames frames;
  if (headers.transport == Transport::none || mss == 0) {
    return frames;
  }
  const auto head = std::span{packet}.first(headers.payload_offset);
  const auto payload = std::span{packet}.subspan(headers.payload_offset);
  for (size_t offset = 0; offset < payload.size() || frames.empty(); offset += mss) {
    const auto part = payload.subspan(offset, std::min<size_t>(mss, payload.size() - offset));
    Frame& frame = frames.emplace_back(head.begin(), head.end());
    frame.insert(frame.end(), part.begin(), part.end());
    renumber(frame, headers, frames.size() - 1, offset, offset + mss >= payload.size());
  }
  return frames;
}

uint32_t toeplitz(std::vector<std::byte> input, std::span<const std::byte> key) {
  input.resize(align_up(input.size(), sizeof(Be32)));
  std::vector<uint32_t> words;
  for (size_t offset = 0; offset < input.size(); offset += sizeof(Be32)) {
    words.push_back(load<Be32>(&input[offset]));
  }
  return rte_softrss(words.data(), words.size(), reinterpret_cast<const uint8_t*>(key.data()));
}

}  // namespace rdmadev::emu::offloads
