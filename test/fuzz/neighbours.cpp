// ARP, neighbour discovery, MLD and pings.
#include <utility>

#include "lib/net/formats.hpp"
#include "lib/net/host.hpp"
#include "test/fuzz/editor.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;
using Octets = std::vector<uint8_t>;

constexpr size_t ip_at = 14;

wire::Gid ipv4_of(uint8_t host) {
  return {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, 0, host};
}
wire::Gid ipv6_of(uint8_t host) {
  return {0x20, 1, 0xd, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host};
}

void mend_checksums(Octets& frame) {
  const auto mend = [&](size_t field, const auto& compute) {
    frame[field] = frame[field + 1] = 0;
    const uint16_t sum = compute();
    std::memcpy(&frame[field], &sum, sizeof sum);
  };
  const std::span<const uint8_t> all{frame};
  if (frame.size() >= ip_at + 24 && frame[ip_at] == 0x45) {
    mend(ip_at + 10, [&] { return net::checksum(all.subspan(ip_at, 20)); });
    mend(ip_at + 22, [&] { return net::checksum(all.subspan(ip_at + 20)); });
  } else if (frame.size() >= ip_at + 44 && frame[ip_at] >> 4 == 6) {
    wire::Gid ends[2];
    std::memcpy(ends, &frame[ip_at + 8], sizeof ends);
    const bool has_options = frame[ip_at + 6] == IPPROTO_HOPOPTS;
    const size_t icmp_at = ip_at + 40 + (has_options ? 8 * (1 + frame[ip_at + 41]) : 0);
    if (frame.size() >= icmp_at + 4) {
      mend(icmp_at + 2,
           [&] { return net::icmpv6_checksum(all.subspan(icmp_at), ends[0], ends[1]); });
    }
  }
}

// From a querier with the first host's MAC, for all groups or for the second host's.
Octets listener_query(Editor& editor) {
  const size_t size = sizeof(net::Mld) + (editor.chooses() ? 0 : net::Mld::version_2_extra);
  Octets frame;
  const auto add = [&](const auto& header) {
    std::ranges::copy(net::bytes_of(header), std::back_inserter(frame));
  };
  add(wire::EthernetHeader{
      net::mac_of_group(net::all_nodes), {2, 0, 0, 0, 0, 1}, wire::ether_type_ipv6});
  add(wire::Grh{6U << 28, static_cast<uint16_t>(sizeof(net::HopByHop) + size), IPPROTO_HOPOPTS,
                net::Mld::hop_limit, wire::link_local_gid(1), net::all_nodes});
  add(net::mld_router_alert);
  add(net::Mld{.type = net::Icmp::listener_query,
               .max_response_code = editor.take<uint16_t>(),
               .group = editor.chooses() ? net::solicited_node_group(ipv6_of(2)) : wire::Gid{}});
  frame.resize(frame.size() - sizeof(net::Mld) + size);
  return frame;
}

}  // namespace

void neighbours(Editor& editor) {
  const Octets ping = {2, 0, 0, 0,  0, 2, 2, 0,  0, 0, 0, 1, 8, 0, 0x45, 0, 0, 32, 0, 0, 0, 0, 64,
                       1, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2, 8, 0, 0, 0,    0, 1, 0,  1, 1, 2, 3, 4};
  std::vector<Octets> wire{ping};
  const auto make_host = [&](uint8_t number) {
    return net::Host{{.mac = {2, 0, 0, 0, 0, number},
                      .addresses = {{ipv4_of(number), 104}, {ipv6_of(number), 64}}},
                     [&](net::Host::Bytes frame) {
                       insist(frame.size() <= 1514, "an answer is larger than any question");
                       wire.emplace_back(frame.begin(), frame.end());
                       return true;
                     }};
  };
  net::Host hosts[] = {make_host(1), make_host(2)};
  Time now{std::chrono::hours{1}};
  for (int round = 0; round < 4; ++round, now += std::chrono::seconds{editor.take()}) {
    for (const wire::Gid& peer : {ipv4_of(2), ipv6_of(2)}) {
      net::Mac mac;
      hosts[0].resolve(peer, mac, now);
    }
    if (editor.chooses()) {
      wire.push_back(listener_query(editor));
    }
    if (editor.chooses()) {
      hosts[1].set_address(1 + editor.take() % 2, {ipv6_of(editor.take()), 64, editor.chooses()});
    }
    for (net::Host& host : hosts) {
      host.step(now);
    }
    for (const Octets& genuine : std::exchange(wire, {})) {
      for (Octets& frame : editor.deliveries(genuine)) {
        mend_checksums(frame);
        hosts[genuine[11] == 1 ? 1 : 0].receive(frame, now);
      }
    }
  }
}

}  // namespace fuzz
