// Streams of one-packet messages, whose headers and keys are looked up once for many.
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

// A responder need not acknowledge what does not ask for it, and ours does not.
TEST(ShortWrites, ThatAreUnsignalledAreAcknowledgedAtOnceHoweverLongTheStream) {
  for (const char* keys : {"offloads=on", "offloads=off"}) {
    CardPair pair{keys};
    FakeQp& requester = pair.connect().requester;
    const Region& target = pair.b.add_region(Bytes(8));
    for (uint32_t message = 1; message <= 1500; ++message) {
      requester.post(short_write(target.all(), message, false));
      pair.run_for(10us);
      ASSERT_EQ(pair.a.counters().rdma_received.packets, message) << keys;
    }
    pair.run_for(10s);
    EXPECT_EQ(pair.a.counters().retries, 0) << keys;
  }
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

TEST(ShortWrites, AKeyThatIsInvalidatedInAStreamOpensNothingMore) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  Region& target = pair.b.add_region(Bytes(16));
  target.remote_invalidate = true;
  responder.post_receive({});
  requester.post(short_write(target.at(0, 8), 1));
  requester.post({.opcode = SendOpcode::send_invalidate, .immediate = target.key});
  requester.post(short_write(target.at(8, 8), 1));
  pair.settle();
  using enum Status;
  EXPECT_EQ(requester.send_statuses(), (std::vector{success, success, remote_access}));
  EXPECT_EQ(Bytes(target.bytes.begin() + 8, target.bytes.end()), Bytes(8));
}

TEST(ShortWrites, AKeyThatServedOneQpIsCheckedAgainForTheNext) {
  for (const std::string_view bound_to : {"a PD", "a QP"}) {
    CardPair pair;
    QpAttributes other_attributes = usual_attributes();
    other_attributes.pd += bound_to == "a PD" ? 1 : 0;
    const Connection owner = pair.connect();
    const Connection other = pair.connect(other_attributes);
    Region& target = pair.b.add_region(Bytes(16));
    target.qp = bound_to == "a QP" ? owner.responder.number : any_qp;
    pair.settle();
    owner.requester.post(short_write(target.at(0, 8), 1));
    other.requester.post(short_write(target.at(8, 8), 1));
    pair.settle();
    EXPECT_EQ(owner.requester.send_statuses(), std::vector{Status::success}) << bound_to;
    EXPECT_EQ(other.requester.send_statuses(), std::vector{Status::remote_access}) << bound_to;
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
