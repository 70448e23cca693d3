#include "apps/fabric/commands.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <set>

namespace operate {
namespace {

using emu::fabric::FaultRule;
using emu::fabric::Member;
using emu::fabric::most_members;
using emu::fabric::SharedState;

// Keeps other operators out while it lasts, and then tells the members.
class Change {
 public:
  explicit Change(const Folder& fabric) : fabric_(fabric) { flock(lock_.get(), LOCK_EX); }
  Change(const Change&) = delete;
  ~Change() { fabric_.announce_change(); }

 private:
  const Folder& fabric_;
  rdmadev::FileDescriptor lock_{open(fabric_.path().c_str(), O_RDONLY | O_CLOEXEC)};
};

std::string command_of(const Member& member) {
  std::string text{member.command.data(), strnlen(member.command.data(), member.command.size())};
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::isprint(letter) == 0; }, '?');
  return text;
}

std::vector<std::string> addresses_of(const Member& member) {
  std::vector<std::string> texts;
  if (member.is_infiniband) {
    texts.push_back(fmt::format("lid {}", member.addresses.lid));
  }
  for (const rdmadev::wire::Gid& gid : member.addresses.gids) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (rdmadev::wire::is_ipv4(gid)) {
      texts.push_back(fmt::format("{}", fmt::join(rdmadev::wire::ipv4_of(gid), ".")));
    } else if (gid != rdmadev::wire::Gid{}) {
      texts.emplace_back(inet_ntop(AF_INET6, gid.data(), text.data(), text.size()));
    }
  }
  return texts;
}

std::string mac_of(const Member& member) {
  const rdmadev::Be64 number{member.addresses.macs[0]};
  return fmt::format("{:02x}", fmt::join(std::as_bytes(std::span{&number, 1}).last(6), ":"));
}

std::span<FaultRule> rules_in(SharedState& state) {
  return std::span{state.rules}.first(std::min<size_t>(state.rule_count, state.rules.size()));
}

}  // namespace

Rows list_members(const Folder& fabric) {
  Rows rows = Rows::array();
  for (unsigned place = 0; place < most_members; ++place) {
    if (const Member& member = fabric.member(place); fabric.is_occupied(place)) {
      rows.push_back({{"member", place + 1},
                      {"process", member.process},
                      {"command", command_of(member)},
                      {"link", member.is_down ? "down" : "up"},
                      {"partition", member.side.load()},
                      {"mac", mac_of(member)},
                      {"addresses", addresses_of(member)}});
    }
  }
  return rows;
}

Rows list_traffic(const Folder& fabric) {
  Rows rows = Rows::array();
  for (unsigned place = 0; place < most_members; ++place) {
    if (const Member& member = fabric.member(place);
        fabric.is_occupied(place) || member.traffic.sent_packets.get() != 0) {
      rows.push_back({{"member", place + 1},
                      {"present", fabric.is_occupied(place)},
                      {"sent_packets", member.traffic.sent_packets.get()},
                      {"sent_bytes", member.traffic.sent_bytes.get()},
                      {"received_packets", member.traffic.received_packets.get()},
                      {"received_bytes", member.traffic.received_bytes.get()},
                      {"discards", member.traffic.discards.get()},
                      {"retries", member.traffic.retries.get()},
                      {"errors", member.traffic.errors.get()}});
    }
  }
  return rows;
}

Rows list_faults(const Folder& fabric) {
  Rows rows = Rows::array();
  for (const FaultRule& rule : rules_in(fabric.state())) {
    Rows members = Rows::array();
    for (const uint8_t place : {rule.first, rule.second}) {
      if (place != FaultRule::anyone) {
        members.push_back(place + 1);
      }
    }
    rows.push_back(
        {{"members", members.empty() ? Rows("all") : members},
         {"loss", rule.faults.drop},
         {"duplicate", rule.faults.duplicate},
         {"reorder", rule.faults.reorder},
         {"corrupt", rule.faults.corrupt},
         {"delay_ms", std::chrono::duration<double, std::milli>{rule.faults.delay}.count()},
         {"seed", rule.faults.seed}});
  }
  return rows;
}

void set_faults(const Folder& fabric, const std::vector<unsigned>& members,
                const emu::Faults& faults) {
  std::array<uint8_t, 2> pair{FaultRule::anyone, FaultRule::anyone};
  std::ranges::copy(members, pair.begin());
  std::ranges::sort(pair);
  const Change change{fabric};
  SharedState& state = fabric.state();
  std::vector<FaultRule> rules;
  std::ranges::copy_if(rules_in(state), std::back_inserter(rules), [&](const FaultRule& rule) {
    return std::array{rule.first, rule.second} != pair;
  });
  if (faults.any()) {
    rules.push_back({pair[0], pair[1], faults});
  }
  if (rules.size() > state.rules.size()) {
    app::fail("a fabric takes {} rules for faults; 'faults --clear' removes all",
              state.rules.size());
  }
  std::ranges::copy(rules, state.rules.begin());
  state.rule_count = rules.size();
  ++state.rules_epoch;
}

void clear_all_faults(const Folder& fabric) {
  const Change change{fabric};
  fabric.state().rule_count = 0;
  ++fabric.state().rules_epoch;
}

void set_link(const Folder& fabric, unsigned member, bool is_up) {
  const Change change{fabric};
  if (!fabric.member(member).is_down.exchange(!is_up) && !is_up) {
    ++fabric.member(member).link_drops;
  }
}

void partition(const Folder& fabric, const std::vector<unsigned>& members) {
  const Change change{fabric};
  std::set<uint8_t> sides{0};
  for (const Member& member : fabric.state().members) {
    sides.insert(member.side);
  }
  uint8_t unused = 0;
  while (sides.contains(unused)) {
    ++unused;
  }
  for (const unsigned member : members) {
    fabric.member(member).side = unused;
  }
}

void heal(const Folder& fabric) {
  const Change change{fabric};
  for (Member& member : fabric.state().members) {
    member.side = 0;
  }
}

}  // namespace operate
