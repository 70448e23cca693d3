// Multicast Listener Discovery (RFC 3810, and RFC 2710 towards an older querier). A switch that
// snoops on it passes a neighbour solicitation only to the ports that have reported its group.
#pragma once

#include <bitset>
#include <random>
#include <span>

#include "lib/base/clock.hpp"
#include "lib/base/reserve.hpp"
#include "lib/net/interface.hpp"

namespace rdmadev::net {

// Says when to report the solicited-node groups of an interface's addresses, and in what words.
class GroupReports {
 public:
  struct Report {
    Gid destination;
    reserve::Vector<uint8_t> message;  // ICMPv6, without its checksum
  };

  explicit GroupReports(const Interface& interface);

  // For an address that has come or gone, or that the switch may have forgotten.
  void note_change(size_t index);
  // False if the query is malformed.
  bool take_query(std::span<const uint8_t> message, Time now);
  // A report that is due.
  std::optional<Report> next(Time now);

 private:
  using Indexes = std::bitset<max_addresses>;  // of addresses

  struct Membership {
    Gid group;
    bool is_member;
  };

  std::optional<Membership> take_first(Indexes& waiting) const;
  std::optional<Report> report(Indexes& waiting, bool is_change, Time now) const;

  const Interface& interface_;
  std::array<uint8_t, max_addresses> repeats_left_{};
  Time next_repeat_ = Time::max();
  Indexes changed_;
  Indexes asked_for_;
  Time answer_time_ = Time::max();
  Time version_1_until_{};
  std::minstd_rand random_;
};

}  // namespace rdmadev::net
