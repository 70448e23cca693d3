// ARP, neighbour discovery and pings.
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
    mend(ip_at + 42,
         [&] { return net::icmpv6_checksum(all.subspan(ip_at + 40), ends[0], ends[1]); });
  }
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
    hosts[0].step(now);
    for (const Octets& genuine : std::exchange(wire, {})) {
      for (Octets& frame : editor.deliveries(genuine)) {
        mend_checksums(frame);
        hosts[genuine[11] == 1 ? 1 : 0].receive(frame, now);
      }
    }
  }
}

}  // namespace fuzz
