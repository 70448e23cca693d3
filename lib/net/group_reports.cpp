#include "lib/net/group_reports.hpp"

#include <algorithm>

#include "lib/net/formats.hpp"

namespace rdmadev::net {
namespace {

// A change is reported more than once, since a report may be lost.
constexpr uint8_t report_repeats = 3;
constexpr Duration report_interval = std::chrono::seconds{1};
// The Older Version Querier Present Timeout, with the RFC's default intervals.
constexpr Duration version_1_memory = std::chrono::seconds{260};
// A report of this many fits the smallest MTU that a port can have, which is 352.
constexpr uint16_t most_records = 14;

constexpr Gid all_routers{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2};
constexpr Gid all_version_2_routers{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x16};

// In milliseconds. From 32768 up, version 2 has a floating-point form.
uint32_t longest_delay(uint16_t code, bool is_version_1) {
  return is_version_1 || code < 0x8000 ? code
                                       : ((code & 0xfffU) | 0x1000) << ((code >> 12 & 7) + 3);
}

}  // namespace

// Hosts must not all answer a query at once, so each draws its delays from a seed of its own.
GroupReports::GroupReports(const Interface& interface)
    : interface_(interface), random_(load<Be32>(&interface.mac[2]).value()) {}

void GroupReports::note_change(size_t index) {
  if (!wire::is_ipv4(interface_.addresses[index].ip)) {
    repeats_left_.at(index) = report_repeats;
    next_repeat_ = {};
  }
}

bool GroupReports::take_query(std::span<const uint8_t> message, Time now) {
  const auto query = take<Mld>(message);
  const bool is_version_1 = message.empty();
  if (!query || (!is_version_1 && message.size() < Mld::version_2_extra)) {
    return false;
  }
  if (is_version_1) {
    version_1_until_ = now + version_1_memory;
  }
  // The port listens to every source, so a query for some of them gets the whole group's answer.
  for (size_t index = 0; index < interface_.addresses.size(); ++index) {
    if (query->group == Gid{} ||
        query->group == solicited_node_group(interface_.addresses[index].ip)) {
      asked_for_.set(index);
    }
  }
  if (asked_for_.any()) {
    const uint32_t limit = longest_delay(query->max_response_code, is_version_1);
    answer_time_ = std::min<Time>(answer_time_,
                                  now + std::chrono::milliseconds{random_() % std::max(limit, 1U)});
  }
  return true;
}

std::optional<GroupReports::Report> GroupReports::next(Time now) {
  if (now >= next_repeat_) {
    for (size_t index = 0; index < interface_.addresses.size(); ++index) {
      if (repeats_left_.at(index) != 0) {
        --repeats_left_[index];
        changed_.set(index);
      }
    }
    next_repeat_ = changed_.any() ? now + report_interval : Time::max();
  }
  if (changed_.any()) {
    return report(changed_, true, now);
  }
  if (now < answer_time_) {
    return std::nullopt;
  }
  std::optional<Report> answer = report(asked_for_, false, now);
  answer_time_ = asked_for_.any() ? answer_time_ : Time::max();
  return answer;
}

// Addresses that end alike share a group, which the port leaves only with the last of them.
std::optional<GroupReports::Membership> GroupReports::take_first(Indexes& waiting) const {
  const std::vector<Address>& addresses = interface_.addresses;
  for (size_t first = 0; first < addresses.size(); ++first) {
    const bool is_wanted = waiting.test(first) && !wire::is_ipv4(addresses[first].ip);
    waiting.reset(first);
    if (!is_wanted) {
      continue;
    }
    Membership membership{solicited_node_group(addresses[first].ip), false};
    for (size_t index = 0; index < addresses.size(); ++index) {
      if (!wire::is_ipv4(addresses[index].ip) &&
          solicited_node_group(addresses[index].ip) == membership.group) {
        waiting.reset(index);
        membership.is_member = membership.is_member || !addresses[index].is_removed;
      }
    }
    return membership;
  }
  return std::nullopt;
}

// Takes as many of the waiting groups as one message holds.
std::optional<GroupReports::Report> GroupReports::report(Indexes& waiting, bool is_change,
                                                         Time now) const {
  reserve::Vector<uint8_t> message(sizeof(MldReport));
  uint16_t records = 0;
  for (std::optional<Membership> next; records < most_records && (next = take_first(waiting));) {
    if (!next->is_member && !is_change) {
      continue;
    }
    if (now < version_1_until_) {
      message.resize(sizeof(Mld));
      store(message.data(),
            Mld{.type = next->is_member ? Icmp::listener_report : Icmp::listener_done,
                .group = next->group});
      return Report{next->is_member ? next->group : all_routers, std::move(message)};
    }
    // With no sources listed, to exclude is to listen and to include is to leave.
    const uint8_t type = !is_change        ? MldRecord::mode_is_exclude
                         : next->is_member ? MldRecord::change_to_exclude
                                           : MldRecord::change_to_include;
    message.resize(message.size() + sizeof(MldRecord));
    store(&message[message.size() - sizeof(MldRecord)],
          MldRecord{.type = type, .group = next->group});
    ++records;
  }
  if (records == 0) {
    return std::nullopt;
  }
  store(message.data(), MldReport{.type = Icmp::listener_report_v2, .records = records});
  return Report{all_version_2_routers, std::move(message)};
}

}  // namespace rdmadev::net
