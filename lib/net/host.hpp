// ARP, IPv6 neighbour discovery, MLD and ping. It takes frames and the time, and gives frames.
#pragma once

#include <span>

#include "lib/net/counters.hpp"
#include "lib/net/group_reports.hpp"
#include "lib/net/neighbours.hpp"

namespace rdmadev::net {

class Host {
 public:
  using Bytes = std::span<const uint8_t>;
  // False if the frame was dropped.
  using Transmit = std::function<bool(Bytes frame)>;

  Host(Interface interface, Transmit transmit);
  Host(const Host&) = delete;

  // The multicast MACs that neighbour discovery needs.
  static std::vector<Mac> groups(const Interface& interface);

  void receive(Bytes frame, Time now);
  // Says whether anything was due.
  bool step(Time now);

  // The MAC to which packets for the peer go.
  Resolution resolve(const Gid& peer, Mac& mac, Time now);

  // Replaces an entry of the table of addresses, or adds one at its end. Unless the address is
  // marked as removed, the next steps announce it. It allocates nothing.
  void set_address(size_t index, const Address& address);

  // For a link that has come up: the switch has forgotten the port's groups.
  void report_groups();

  const Interface& interface() const { return interface_; }
  const Counters& counters() const { return counters_; }

 private:
  enum class Verdict { handled, ignored, malformed };

  Verdict take_frame(Bytes frame, Time now);
  Verdict take_arp(Bytes packet, Time now);
  Verdict take_ipv4(const Mac& from, Bytes packet);
  Verdict take_ipv6(const Mac& from, Bytes packet, Time now);
  Verdict take_discovery(const Mac& from, const Gid& source, Bytes message, Time now);
  void note_conflict(const Gid& ip, const Mac& mac);

  // Tells neighbours that know the address which MAC has it now.
  void announce(const Gid& own);
  void ask_for(const Gid& neighbour);
  void send_arp(uint16_t operation, const Gid& source, const Gid& target, const Mac& to);
  void send_discovery(uint8_t type, uint8_t flags, const Gid& target, const Gid& source,
                      const Gid& destination, const Mac& to);
  void send_icmpv6(reserve::Vector<uint8_t> message, const Gid& source, const Gid& destination,
                   const Mac& to);
  void send_report(GroupReports::Report report);
  void send(const Mac& to, uint16_t ether_type, Bytes header, Bytes payload = {});

  Interface interface_;
  Transmit transmit_;
  Neighbours neighbours_;
  GroupReports reports_{interface_};
  std::array<uint8_t, max_addresses> announcements_left_{};  // by GID index
  Time next_announcement_{};
  Counters counters_{};
};

}  // namespace rdmadev::net
