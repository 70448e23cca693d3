// When MLD reports go out, on a clock of the test's. test_snooping.py judges their bytes.
#include "lib/net/group_reports.hpp"

#include <gtest/gtest.h>

#include <set>

#include "lib/net/formats.hpp"

namespace rdmadev::net {
namespace {

using namespace std::chrono_literals;

// 2001:db8:NETWORK::HOST
Address numbered_address(uint8_t host, uint8_t network = 0) {
  return {{0x20, 1, 0xd, 0xb8, 0, network, 0, 0, 0, 0, 0, 0, 0, 0, 0, host}, 64};
}

class Reports : public testing::Test {
 protected:
  // A record's type or, in version 1, the message's, and the last byte of its group.
  using Said = std::multiset<std::pair<int, int>>;

  void add(const Address& address) {
    interface.addresses.push_back(address);
    reports.note_change(interface.addresses.size() - 1);
  }
  void remove(size_t index) {
    interface.addresses[index].is_removed = true;
    reports.note_change(index);
  }
  bool ask(uint16_t delay_code, const Gid& group = {}, size_t size = 28) {
    std::array<uint8_t, 28> query{};
    store(query.data(), Mld{.max_response_code = delay_code, .group = group});
    return reports.take_query(std::span{query}.first(size), now);
  }

  Said after(Duration time) {
    now += time;
    Said said;
    while (const auto report = reports.next(now)) {
      std::span<const uint8_t> rest = report->message;
      EXPECT_LE(sizeof(wire::Grh) + sizeof(HopByHop) + rest.size(), 352U) << "the smallest MTU";
      if (rest[0] != Icmp::listener_report_v2) {
        said.emplace(rest[0], rest.back());
        continue;
      }
      const uint16_t records = take<MldReport>(rest)->records;
      EXPECT_EQ(records * sizeof(MldRecord), rest.size());
      while (const auto record = take<MldRecord>(rest)) {
        said.emplace(record->type, record->group.back());
      }
    }
    return said;
  }
  void settle() {
    while (!after(1s).empty()) {
    }
  }

  static constexpr int joins = MldRecord::change_to_exclude;
  static constexpr int leaves = MldRecord::change_to_include;
  static constexpr int listens = MldRecord::mode_is_exclude;

  Interface interface{.mac = {2, 0, 0, 0, 0, 1}};
  GroupReports reports{interface};
  Time now{1h};
};

TEST_F(Reports, AChangeIsToldThreeTimesAndIpv4NotAtAll) {
  add({wire::gid_of({192, 0, 2, 9}), 120});
  add(numbered_address(1));
  EXPECT_EQ(after(0s), (Said{{joins, 1}}));
  EXPECT_EQ(after(999ms), Said{});
  EXPECT_EQ(after(1ms), (Said{{joins, 1}}));
  EXPECT_EQ(after(1s), (Said{{joins, 1}}));
  EXPECT_EQ(after(1h), Said{});
}

TEST_F(Reports, ASharedGroupIsLeftWithItsLastAddress) {
  add(numbered_address(1));
  add(numbered_address(1, 7));
  EXPECT_EQ(after(0s), (Said{{joins, 1}}));
  settle();
  remove(0);
  EXPECT_EQ(after(0s), (Said{{joins, 1}}));
  remove(1);
  EXPECT_EQ(after(0s), (Said{{leaves, 1}}));
  settle();
  ask(0);
  EXPECT_EQ(after(1h), Said{});
}

TEST_F(Reports, AQueryIsAnsweredOnceWithinItsDelayForWhatItNames) {
  add(numbered_address(1));
  add(numbered_address(2));
  settle();
  for (int round = 0; round < 100; ++round) {
    ask(500);
    ask(60'000);
    EXPECT_EQ(after(499ms), (Said{{listens, 1}, {listens, 2}}));
    EXPECT_EQ(after(3h), Said{});
  }
  ask(0, solicited_node_group(numbered_address(2).ip));
  ask(0, solicited_node_group(numbered_address(3).ip));
  EXPECT_EQ(after(0s), (Said{{listens, 2}}));
}

TEST_F(Reports, AFullTableIsReportedWhole) {
  Said all;
  for (unsigned host = 1; host <= max_addresses; ++host) {
    add(numbered_address(host));
    all.emplace(listens, host);
  }
  settle();
  ask(0);
  EXPECT_EQ(after(0s), all);
}

TEST_F(Reports, AnOlderQuerierHearsItsOwnVersionUntilItHasGone) {
  add(numbered_address(1));
  add(numbered_address(2));
  settle();
  ask(0, {}, 24);
  EXPECT_EQ(after(0s), (Said{{Icmp::listener_report, 1}, {Icmp::listener_report, 2}}));
  remove(1);
  EXPECT_EQ(after(0s), (Said{{Icmp::listener_done, 2}}));
  settle();
  now += 260s;
  ask(0);
  EXPECT_EQ(after(0s), (Said{{listens, 1}}));
}

TEST_F(Reports, AQueryOfNeitherLengthIsMalformed) {
  add(numbered_address(1));
  settle();
  for (const size_t size : {0, 23, 25, 27}) {
    EXPECT_FALSE(ask(0, {}, size));
  }
  EXPECT_EQ(after(1h), Said{});
}

}  // namespace
}  // namespace rdmadev::net
