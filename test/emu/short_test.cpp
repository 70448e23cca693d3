// Streams of one-packet messages, which take shorter paths at both ends.
#include <gtest/gtest.h>

#include "lib/wire/opcode.hpp"
#include "test/emu/fake_family.hpp"

namespace rdmadev::emu::test {
namespace {

using namespace std::chrono_literals;

Request short_write(const Segment& target, uint32_t seed, bool signalled = true) {
  return {.opcode = SendOpcode::write,
          .remote = target,
          .inline_data = pattern(target.length, seed),
          .signalled = signalled};
}

// A QP that is no longer new, and whose last message asked for no ACK.
class SettledQp : public testing::Test {
 protected:
  SettledQp() {
    for (int message = 0; message < 1100 || requester.qp->attributes().send_psn % 8 != 1;
         ++message) {
      pair.run(requester, short_write(target.all(), 1));
    }
    pair.settle();
    answers = pair.b.counters().rdma_sent.packets;
    requester.post(short_write(target.all(), 2, false));
    pair.run_until([&] { return target.bytes == pattern(8, 2); });
  }

  uint64_t new_answers() const { return pair.b.counters().rdma_sent.packets - answers; }

  CardPair pair;
  const Connection connection = pair.connect();
  FakeQp& requester = connection.requester;
  const Region& target = pair.b.add_region(Bytes(8));
  uint64_t answers = 0;
};

TEST_F(SettledQp, AnUnsignalledMessageIsAcknowledgedLate) {
  EXPECT_EQ(new_answers(), 0);
  pair.run_for(10s);
  EXPECT_EQ(new_answers(), 1);
  EXPECT_EQ(pair.b.counters().duplicate_requests, 0);
}

TEST_F(SettledQp, ASignalledMessageIsAcknowledgedAtOnce) {
  const Time posted = pair.now;
  EXPECT_EQ(pair.run(requester, short_write(target.all(), 3)), Status::success);
  EXPECT_LT(pair.now - posted, 50us);
}

TEST_F(SettledQp, ADestroyedQpStillAcknowledges) {
  connection.responder.qp.reset();
  pair.run_for(60s);
  EXPECT_EQ(requester.qp->state(), QpState::rts);
}

TEST_F(SettledQp, SilenceMakesItAskWithoutSpendingARetry) {
  pair.b.port->set_enabled(false);
  pair.settle();
  pair.b.port->set_enabled(true);
  pair.run_for(10s);
  EXPECT_EQ(pair.b.counters().duplicate_requests, 1);
  EXPECT_EQ(pair.a.counters().ack_timeouts, 0);
}

TEST(ShortWrites, EachOfAStreamIsChecked) {
  for (const std::string_view fault : {"past the end", "before the start", "rights", "key"}) {
    CardPair pair;
    const auto [requester, responder] = pair.connect();
    const Region& target = pair.b.add_region(Bytes(32));
    const Region& closed = pair.b.add_region(Bytes(32), rights::remote_read);
    Segment bad = fault == "rights" ? closed.at(0, 8) : target.at(24, 8);
    bad.address += fault == "past the end" ? 1 : fault == "before the start" ? -25 : 0;
    bad.key ^= fault == "key" ? 0x40 : 0;
    for (const Segment& range :
         {target.at(0, 8), target.at(0, 8), target.at(8, 8), bad, target.at(16, 8)}) {
      requester.post(short_write(range, 5));
    }
    pair.settle();
    using enum Status;
    EXPECT_EQ(requester.send_statuses(),
              (std::vector{success, success, success, remote_access, flushed}))
        << fault;
    EXPECT_EQ(Bytes(target.bytes.begin() + 16, target.bytes.end()), Bytes(16)) << fault;
    EXPECT_EQ(closed.bytes, Bytes(32));
  }
}

TEST(ShortWrites, DamageInAStreamIsCaught) {
  CardPair pair{"corrupt=0.05,drop=0.02,dup=0.02,reorder=0.02"};
  const auto [requester, responder] = pair.connect();
  constexpr uint32_t count = 3000;
  const Region& target = pair.b.add_region(Bytes(size_t{count} * 7));
  Bytes expected;
  for (uint32_t message = 0; message < count; ++message) {
    requester.post(short_write(target.at(message * 7UL, 7), message, message == count - 1));
    std::ranges::copy(pattern(7, message), std::back_inserter(expected));
  }
  pair.run_until([&sent = requester.sent] { return !sent.empty(); });
  EXPECT_EQ(requester.send_statuses(), std::vector{Status::success});
  EXPECT_EQ(target.bytes, expected);
  EXPECT_GT(pair.b.counters().bad_icrc, 0);
  EXPECT_EQ(pair.b.counters().requests[to_underlying(wire::Kind::write)], count);
}

}  // namespace
}  // namespace rdmadev::emu::test
