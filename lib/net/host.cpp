#include "lib/net/host.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "lib/base/log.hpp"
#include "lib/net/formats.hpp"
#include "lib/wire/arp.hpp"

namespace rdmadev::net {
namespace {

using wire::Arp;
using wire::ether_type_arp;

constexpr size_t min_frame_size = 60;
constexpr uint8_t echo_hop_limit = 64;
// More than one, since the link may not be up yet for the first.
constexpr unsigned announcements = 3;
constexpr Duration announcement_interval = std::chrono::seconds{1};

void append(reserve::Vector<uint8_t>& to, Host::Bytes bytes) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

reserve::Vector<uint8_t> retyped(Host::Bytes message, uint8_t type) {
  reserve::Vector<uint8_t> copy{message.begin(), message.end()};
  store(copy.data(), std::array<uint8_t, offsetof(Icmp, flags)>{type});
  return copy;
}

// False if the options are malformed.
bool find_mac_option(Host::Bytes options, uint8_t type, std::optional<Mac>& mac) {
  while (const auto option = take<MacOption>(options)) {
    if (option->units == 0 || (option->units - 1U) * sizeof(MacOption) > options.size()) {
      return false;
    }
    options = options.subspan((option->units - 1U) * sizeof(MacOption));
    if (option->type == type && is_unicast(option->mac)) {
      mac = option->mac;
    }
  }
  return options.empty();
}

// Removes the hop-by-hop header, which an MLD query has, and gives the protocol that follows it.
std::optional<uint8_t> skip_hop_by_hop(Host::Bytes& payload) {
  const auto header = take<HopByHop>(payload);
  if (!header || header->more_units * sizeof(HopByHop) > payload.size()) {
    return std::nullopt;
  }
  payload = payload.subspan(header->more_units * sizeof(HopByHop));
  return header->next_header;
}

}  // namespace

Host::Host(Interface interface, Transmit transmit)
    : interface_(std::move(interface)),
      transmit_(std::move(transmit)),
      neighbours_([this](const Gid& neighbour) { ask_for(neighbour); }) {
  interface_.addresses.reserve(max_addresses);
  announcements_left_.fill(announcements);
  report_groups();
}

void Host::report_groups() {
  for (size_t index = 0; index < interface_.addresses.size(); ++index) {
    if (!interface_.addresses[index].is_removed) {
      reports_.note_change(index);
    }
  }
}

std::vector<Mac> Host::groups(const Interface& interface) {
  std::vector<Mac> macs;
  for (const Address& address : interface.addresses) {
    for (const Gid& group : {all_nodes, solicited_node_group(address.ip)}) {
      if (!address.is_removed && !wire::is_ipv4(address.ip) &&
          std::ranges::count(macs, mac_of_group(group)) == 0) {
        macs.push_back(mac_of_group(group));
      }
    }
  }
  return macs;
}

void Host::set_address(size_t index, const Address& address) {
  interface_.addresses.resize(std::max(interface_.addresses.size(), index + 1));
  interface_.addresses[index] = address;
  announcements_left_.at(index) = address.is_removed ? 0 : announcements;
  reports_.note_change(index);
  if (!address.is_removed) {
    next_announcement_ = {};
  }
}

bool Host::step(Time now) {
  std::optional<GroupReports::Report> report = reports_.next(now);
  bool announces = report.has_value();
  if (report) {
    send_report(*std::move(report));
  }
  if (now >= next_announcement_) {
    next_announcement_ = now + announcement_interval;
    for (size_t index = 0; index < interface_.addresses.size(); ++index) {
      if (announcements_left_.at(index) != 0) {
        --announcements_left_[index];
        announce(interface_.addresses[index].ip);
        announces = true;
      }
    }
  }
  return neighbours_.step(now) || announces;
}

void Host::announce(const Gid& own) {
  if (wire::is_ipv4(own)) {
    send_arp(Arp::request, own, own, broadcast_mac);
  } else {
    send_discovery(Icmp::advertisement, Icmp::overrides, own, own, all_nodes,
                   mac_of_group(all_nodes));
  }
}

Resolution Host::resolve(const Gid& peer, Mac& mac, Time now) {
  if (interface_.index_of(peer)) {
    mac = interface_.mac;
    return Resolution::done;
  }
  const std::optional<Gid> hop = interface_.next_hop(peer);
  return hop ? neighbours_.find(*hop, mac, now) : Resolution::unreachable;
}

void Host::receive(Bytes frame, Time now) {
  count(counters_.rx_frames);
  if (const Verdict verdict = take_frame(frame, now); verdict != Verdict::handled) {
    count(verdict == Verdict::ignored ? counters_.rx_ignored : counters_.rx_malformed);
  }
}

Host::Verdict Host::take_frame(Bytes frame, Time now) {
  const auto ethernet = take<wire::EthernetHeader>(frame);
  if (!ethernet) {
    return Verdict::malformed;
  }
  const auto tag = ethernet->type == wire::ether_type_vlan ? take<wire::VlanTag>(frame)
                                                           : wire::VlanTag{0, ethernet->type};
  if (!tag || !is_unicast(ethernet->source)) {
    return Verdict::malformed;
  }
  if ((tag->control & wire::vlan_id_mask) != interface_.vlan ||
      ethernet->source == interface_.mac ||
      (is_unicast(ethernet->destination) && ethernet->destination != interface_.mac)) {
    return Verdict::ignored;
  }
  switch (tag->type) {
    case ether_type_arp:
      return take_arp(frame, now);
    case wire::ether_type_ipv4:
      return take_ipv4(ethernet->source, frame);
    case wire::ether_type_ipv6:
      return take_ipv6(ethernet->source, frame, now);
    default:
      return Verdict::ignored;
  }
}

Host::Verdict Host::take_arp(Bytes packet, Time now) {
  const auto arp = take<Arp>(packet);
  if (!arp || arp->kinds != Arp::ipv4_on_ethernet || !is_unicast(arp->sender_mac)) {
    return Verdict::malformed;
  }
  const Gid sender = wire::gid_of(arp->sender);
  const Gid target = wire::gid_of(arp->target);
  if (interface_.index_of(sender)) {
    note_conflict(sender, arp->sender_mac);
    return Verdict::handled;
  }
  neighbours_.update(sender, arp->sender_mac, now);
  if (!interface_.index_of(target)) {
    return Verdict::ignored;
  }
  if (arp->operation == Arp::request) {
    if (interface_.next_hop(sender) == sender) {
      neighbours_.learn(sender, arp->sender_mac, now);
    }
    count(counters_.neighbour_replies_sent);
    send_arp(Arp::reply, target, sender, arp->sender_mac);
  }
  return Verdict::handled;
}

Host::Verdict Host::take_ipv4(const Mac& from, Bytes packet) {
  using wire::Ipv4Header;
  if (packet.size() < sizeof(Ipv4Header)) {
    return Verdict::malformed;
  }
  const auto ip = load<Ipv4Header>(packet.data());
  const size_t header_size = size_t{ip.version_length & 0xfU} * 4;
  if (ip.version_length >> 4 != 4 || header_size < sizeof ip || header_size > ip.total_length ||
      ip.total_length > packet.size() || checksum(packet.first(header_size)) != 0) {
    return Verdict::malformed;
  }
  if (ip.protocol != IPPROTO_ICMP || (ip.fragment & Ipv4Header::fragment_mask) != 0 ||
      !interface_.index_of(wire::gid_of(ip.destination)) || !is_unicast(wire::gid_of(ip.source))) {
    return Verdict::ignored;
  }
  const Bytes message = packet.first(ip.total_length).subspan(header_size);
  if (message.size() < sizeof(Icmp) || checksum(message) != 0) {
    return Verdict::malformed;
  }
  if (message[0] != Icmp::echo_request) {
    return Verdict::ignored;
  }
  reserve::Vector<uint8_t> reply = retyped(message, Icmp::echo_reply);
  store(&reply[offsetof(Icmp, checksum)], checksum(reply));
  Ipv4Header header{.version_length = Ipv4Header::no_options,
                    .traffic_class = ip.traffic_class,
                    .total_length = static_cast<uint16_t>(sizeof ip + reply.size()),
                    .fragment = Ipv4Header::dont_fragment,
                    .hop_limit = echo_hop_limit,
                    .protocol = IPPROTO_ICMP,
                    .source = ip.destination,
                    .destination = ip.source};
  header.checksum = Be16::from_raw(checksum(bytes_of(header)));
  count(counters_.echo_replies_sent);
  send(from, wire::ether_type_ipv4, bytes_of(header), reply);
  return Verdict::handled;
}

Host::Verdict Host::take_ipv6(const Mac& from, Bytes packet, Time now) {
  const auto ip = take<wire::Grh>(packet);
  if (!ip || ip->version_class_flow >> 28 != 6 || ip->payload_length > packet.size() ||
      wire::is_ipv4(ip->source) || wire::is_ipv4(ip->destination)) {
    return Verdict::malformed;
  }
  Bytes message = packet.first(ip->payload_length);
  const std::optional<uint8_t> protocol =
      ip->next_header == IPPROTO_HOPOPTS ? skip_hop_by_hop(message) : ip->next_header;
  if (protocol != IPPROTO_ICMPV6) {
    return protocol ? Verdict::ignored : Verdict::malformed;
  }
  if (message.size() < sizeof(Icmp) || icmpv6_checksum(message, ip->source, ip->destination) != 0) {
    return Verdict::malformed;
  }
  if (message[0] == Icmp::solicitation || message[0] == Icmp::advertisement) {
    return ip->hop_limit == Discovery::hop_limit ? take_discovery(from, ip->source, message, now)
                                                 : Verdict::malformed;
  }
  if (message[0] == Icmp::listener_query) {
    // Only a querier on the link is heard (RFC 3810, 6.2).
    const bool is_local = ip->hop_limit == Mld::hop_limit && is_link_local(ip->source) &&
                          ip->next_header == IPPROTO_HOPOPTS;
    return is_local && reports_.take_query(message, now) ? Verdict::handled : Verdict::malformed;
  }
  if (message[0] != Icmp::echo_request_v6 || !interface_.index_of(ip->destination) ||
      !is_unicast(ip->source)) {
    return Verdict::ignored;
  }
  count(counters_.echo_replies_sent);
  send_icmpv6(retyped(message, Icmp::echo_reply_v6), ip->destination, ip->source, from);
  return Verdict::handled;
}

Host::Verdict Host::take_discovery(const Mac& from, const Gid& source, Bytes message, Time now) {
  const bool solicits = message[0] == Icmp::solicitation;
  const auto discovery = take<Discovery>(message);
  std::optional<Mac> mac;
  if (!discovery || discovery->header.code != 0 || !is_unicast(discovery->target) ||
      wire::is_ipv4(discovery->target) ||
      !find_mac_option(message, solicits ? MacOption::source : MacOption::target, mac)) {
    return Verdict::malformed;
  }
  const Gid& target = discovery->target;
  const bool own = interface_.index_of(target).has_value();
  if (!solicits) {
    own ? note_conflict(target, from) : neighbours_.update(target, mac.value_or(from), now);
    return Verdict::handled;
  }
  if (!own) {
    return Verdict::ignored;
  }
  count(counters_.neighbour_replies_sent);
  // A host that has no address yet is asking whether this one is free.
  if (!is_unicast(source)) {
    send_discovery(Icmp::advertisement, Icmp::overrides, target, target, all_nodes,
                   mac_of_group(all_nodes));
    return Verdict::handled;
  }
  if (mac) {
    neighbours_.learn(source, *mac, now);
  }
  send_discovery(Icmp::advertisement, Icmp::solicited | Icmp::overrides, target, target, source,
                 mac.value_or(from));
  return Verdict::handled;
}

void Host::note_conflict(const Gid& ip, const Mac& mac) {
  count(counters_.address_conflicts);
  if (counters_.address_conflicts == 1) {
    log(LogLevel::warning, "{} is also in use by {:02x}: give the device an address of its own",
        to_text(ip), fmt::join(mac, ":"));
  }
}

void Host::ask_for(const Gid& neighbour) {
  // A next hop is in a subnet of one of the addresses.
  const Gid& source = interface_.addresses.at(interface_.source_for(neighbour).value_or(0)).ip;
  count(counters_.neighbour_requests_sent);
  if (wire::is_ipv4(neighbour)) {
    send_arp(Arp::request, source, neighbour, broadcast_mac);
  } else {
    const Gid group = solicited_node_group(neighbour);
    send_discovery(Icmp::solicitation, 0, neighbour, source, group, mac_of_group(group));
  }
}

void Host::send_arp(uint16_t operation, const Gid& source, const Gid& target, const Mac& to) {
  send(to, ether_type_arp,
       bytes_of(Arp{Arp::ipv4_on_ethernet, operation, interface_.mac, wire::ipv4_of(source),
                    operation == Arp::reply ? to : Mac{}, wire::ipv4_of(target)}));
}

void Host::send_discovery(uint8_t type, uint8_t flags, const Gid& target, const Gid& source,
                          const Gid& destination, const Mac& to) {
  reserve::Vector<uint8_t> message(sizeof(Discovery) + sizeof(MacOption));
  store(message.data(), Discovery{{.type = type, .flags = flags}, target});
  store(&message[sizeof(Discovery)],
        MacOption{type == Icmp::solicitation ? MacOption::source : MacOption::target, 1,
                  interface_.mac});
  send_icmpv6(std::move(message), source, destination, to);
}

void Host::send_icmpv6(reserve::Vector<uint8_t> message, const Gid& source, const Gid& destination,
                       const Mac& to) {
  store(&message[offsetof(Icmp, checksum)], icmpv6_checksum(message, source, destination));
  const uint8_t hops = message[0] == Icmp::echo_reply_v6 ? echo_hop_limit : Discovery::hop_limit;
  send(to, wire::ether_type_ipv6,
       bytes_of(wire::Grh{6U << 28, static_cast<uint16_t>(message.size()), IPPROTO_ICMPV6, hops,
                          source, destination}),
       message);
}

// The source must be link-local, whatever addresses the port has, so it is the one of its MAC.
void Host::send_report(GroupReports::Report report) {
  const Gid source = wire::link_local_gid(wire::guid_of(interface_.mac));
  store(&report.message[offsetof(Icmp, checksum)],
        icmpv6_checksum(report.message, source, report.destination));
  const struct {
    wire::Grh ip;
    HopByHop options;
  } header{{6U << 28, static_cast<uint16_t>(sizeof(HopByHop) + report.message.size()),
            IPPROTO_HOPOPTS, Mld::hop_limit, source, report.destination},
           mld_router_alert};
  send(mac_of_group(report.destination), wire::ether_type_ipv6, bytes_of(header), report.message);
}

void Host::send(const Mac& to, uint16_t ether_type, Bytes header, Bytes payload) {
  const bool tagged = interface_.vlan != 0;
  reserve::Vector<uint8_t> frame;
  frame.reserve(min_frame_size + payload.size());
  append(frame, bytes_of(wire::EthernetHeader{to, interface_.mac,
                                              tagged ? wire::ether_type_vlan : ether_type}));
  if (tagged) {
    append(frame, bytes_of(wire::VlanTag{interface_.vlan, ether_type}));
  }
  append(frame, header);
  append(frame, payload);
  frame.resize(std::max(frame.size(), min_frame_size));
  count(transmit_(frame) ? counters_.tx_frames : counters_.tx_dropped);
}

}  // namespace rdmadev::net
