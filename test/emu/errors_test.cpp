// What each refusal and failure gives on both ends.
#include <gmock/gmock.h>

#include "test/emu/fake_family.hpp"

namespace rdmadev::emu::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using enum SendOpcode;
using enum Status;

// Each spoils a range of a region that would otherwise do.
struct KeyFault {
  const char* name;
  void (*apply)(FakeCard&, Region&, Segment&, Rights needed);
};

constexpr KeyFault key_faults[] = {
    {"stale",
     [](FakeCard& card, Region& region, Segment&, Rights) { card.invalidate(region.key); }},
    {"unknown", [](FakeCard&, Region&, Segment& range, Rights) { range.key ^= 0x80; }},
    {"other PD", [](FakeCard&, Region& region, Segment&, Rights) { ++region.pd; }},
    {"reserved", [](FakeCard&, Region& region, Segment&, Rights) { region.pd = any_pd; }},
    {"other QP", [](FakeCard&, Region& region, Segment&, Rights) { region.qp = 5; }},
    {"no right", [](FakeCard&, Region& region, Segment&, Rights right) { region.rights ^= right; }},
    {"too early", [](FakeCard&, Region&, Segment& range, Rights) { range.address -= 8; }},
    {"too late", [](FakeCard&, Region&, Segment& range, Rights) { range.address += 8; }},
    {"a byte short", [](FakeCard&, Region& region, Segment&, Rights) { --region.length; }},
    {"wraps", [](FakeCard&, Region&, Segment& range, Rights) { range.address = -uint64_t{8}; }},
    {"unmapped", [](FakeCard&, Region& region, Segment&, Rights) { region.unmapped = true; }},
};

struct Transfer {
  SendOpcode opcode;
  uint32_t size;
  Rights local_right;
  Rights remote_right;
};

constexpr Transfer transfers[] = {
    {write, 16, rights::local_read, rights::remote_write},
    {write, 5000, rights::local_read, rights::remote_write},
    {read, 16, rights::local_write, rights::remote_read},
    {read, 5000, rights::local_write, rights::remote_read},
    {fetch_add, 8, rights::local_write, rights::remote_atomic},
    {compare_swap, 8, rights::local_write, rights::remote_atomic},
};

// Runs the transfer between a request that succeeds and one that is flushed.
void expect_refusal(const Transfer& transfer, const KeyFault& fault, bool remote) {
  SCOPED_TRACE(fmt::format("{} key, opcode {}, {} bytes", fault.name,
                           to_underlying(transfer.opcode), transfer.size));
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  Region& near = pair.a.add_region(pattern(transfer.size, 1));
  Region& far = pair.b.add_region(pattern(transfer.size, 2));
  Request request{transfer.opcode, {near.all()}, far.all(), {}, 0, 1, 0, Fence::none, false};
  if (remote) {
    fault.apply(pair.b, far, request.remote, transfer.remote_right);
  } else {
    fault.apply(pair.a, near, request.local[0], transfer.local_right);
  }
  requester.post({write});
  requester.post(request);
  requester.post({.opcode = write, .signalled = false});
  pair.settle();

  EXPECT_THAT(requester.send_statuses(),
              ElementsAre(success, remote ? remote_access : local_protection, flushed));
  EXPECT_EQ(requester.qp->state(), QpState::error);
  EXPECT_EQ(responder.qp->state(), remote ? QpState::error : QpState::rts);
  EXPECT_EQ(responder.events, std::vector(remote ? 1 : 0, QpEvent::access_violation));
  // The local key of a READ or an atomic is looked at as each response comes. So the packets before
  // the refused one have landed, and the atomic has been carried out.
  constexpr uint32_t in_last_packet = 16;
  const uint32_t landed = !remote && transfer.opcode == read ? transfer.size - in_last_packet : 0;
  EXPECT_TRUE(std::equal(near.bytes.begin() + landed, near.bytes.end(),
                         pattern(transfer.size, 1).begin() + landed));
  EXPECT_EQ(far.bytes != pattern(transfer.size, 2), !remote && transfer.opcode == fetch_add);
}

TEST(Protection, ARefusedAccessChangesNoByte) {
  for (const Transfer& transfer : transfers) {
    for (const KeyFault& fault : key_faults) {
      expect_refusal(transfer, fault, true);
      expect_refusal(transfer, fault, false);
    }
  }
}

TEST(Protection, ABadReceiveKeyFailsBothEnds) {
  for (const KeyFault& fault : key_faults) {
    SCOPED_TRACE(fault.name);
    CardPair pair;
    const auto [requester, responder] = pair.connect();
    const Region& good = pair.b.add_region(Bytes(16));
    Region& bad = pair.b.add_region(Bytes(16));
    Receive receive{{good.all(), bad.all()}};
    fault.apply(pair.b, bad, receive.segments[1], rights::local_write);
    responder.post_receive(receive);
    responder.post_receive({});

    EXPECT_EQ(pair.run(requester, {.inline_data = pattern(32, 1)}), remote_operation);
    EXPECT_THAT(responder.receive_statuses(), ElementsAre(local_protection, flushed));
    EXPECT_THAT(responder.events, IsEmpty());
    EXPECT_TRUE(good.bytes == Bytes(16) || bad.unmapped);
    EXPECT_EQ(bad.bytes, Bytes(16));
  }
}

TEST(Protection, AReservedKeyServesAPrivilegedQpLocallyOnly) {
  CardPair pair;
  QpAttributes attributes = usual_attributes();
  attributes.privileged = true;
  const auto [requester, responder] = pair.connect(attributes);
  Region& near = pair.a.add_region(Bytes(8));
  Region& far = pair.b.add_region(Bytes(8));
  near.pd = any_pd;
  far.qp = responder.number;
  EXPECT_EQ(pair.run(requester, {write, {near.all()}, far.all()}), success);
  far.pd = any_pd;
  EXPECT_EQ(pair.run(requester, {write, {near.all()}, far.all()}), remote_access);
}

TEST(Protection, OnlyAKeyThatAllowsItCanBeInvalidated) {
  for (int fault = 0; fault < 4; ++fault) {
    CardPair pair;
    const auto [requester, responder] = pair.connect();
    const Region& inbox = pair.b.add_region(Bytes(8));
    Region& window = pair.b.add_region(Bytes(8));
    window.remote_invalidate = fault != 0;
    window.pd += fault == 1;
    window.qp = responder.number + (fault == 2);
    responder.post_receive({{inbox.all()}});
    EXPECT_EQ(
        pair.run(requester, {send_invalidate, {}, {}, pattern(8, 1), window.key + (fault == 3)}),
        remote_access);
    EXPECT_THAT(responder.receive_statuses(), ElementsAre(bind_error));
    EXPECT_NE(pair.b.find(window.key), nullptr);
    EXPECT_EQ(inbox.bytes, Bytes(8));
  }
}

TEST(Protection, AKeyThatGoesAwayStopsAMessageUnderWay) {
  for (const SendOpcode opcode : {write, read}) {
    CardPair pair;
    const auto [requester, responder] = pair.connect();
    const Region& far = pair.b.add_region(Bytes(1 << 20));
    requester.post({opcode, {pair.a.add_region(Bytes(1 << 20)).all()}, far.all()});
    requester.post({read});
    pair.run_for(3us);
    pair.b.invalidate(far.key);
    pair.settle();
    EXPECT_THAT(requester.send_statuses(), ElementsAre(remote_access, flushed));
  }
}

TEST(Errors, TheResponderRefusesWhatItsQpDoesNotAllow) {
  for (const Transfer& transfer : transfers) {
    CardPair pair;
    QpAttributes attributes = usual_attributes();
    attributes.remote_rights ^= transfer.remote_right;
    const auto [requester, responder] = pair.connect(attributes);
    EXPECT_EQ(pair.run(requester, {transfer.opcode,
                                   {pair.a.add_region(Bytes(transfer.size)).all()},
                                   pair.b.add_region(Bytes(transfer.size)).all()}),
              remote_invalid_request);
    EXPECT_THAT(responder.events, ElementsAre(QpEvent::invalid_request));
  }
}

TEST(Errors, TheResponderRefusesAMisalignedAtomicAndTooManyReads) {
  CardPair pair;
  const Region& near = pair.a.add_region(Bytes(8));
  const Region& far = pair.b.add_region(Bytes(16));
  EXPECT_EQ(pair.run(pair.connect().requester, {fetch_add, {near.all()}, far.at(4, 8)}),
            remote_invalid_request);

  const auto [requester, responder] = pair.connect();
  responder.change(QpState::rts, [](QpAttributes& qp) { qp.responder_depth = 2; });
  for (int i = 0; i < 4; ++i) {
    requester.post({read, {near.all()}, far.all()});
  }
  pair.settle();
  EXPECT_THAT(requester.send_statuses(),
              ElementsAre(success, success, remote_invalid_request, flushed));
}

TEST(Errors, AFailedReceiveIsReportedOnItself) {
  CardPair pair;
  const Region& near = pair.a.add_region(Bytes(3000));
  const Region& far = pair.b.add_region(Bytes(3000), rights::local_write);
  const auto outcome = [&](const Receive& receive, const Request& request) {
    const auto [requester, responder] = pair.connect();
    responder.post_receive(receive);
    const Status status = pair.run(requester, request);
    EXPECT_THAT(responder.events, IsEmpty());
    EXPECT_EQ(responder.qp->state(), QpState::error);
    return std::pair{status, responder.received.at(0).status};
  };
  EXPECT_EQ(outcome({{far.at(0, 2999)}}, {send, {near.all()}}),
            std::pair(remote_invalid_request, local_length));
  EXPECT_EQ(outcome({.malformed = true}, {}), std::pair(remote_operation, local_qp_operation));
  EXPECT_EQ(outcome({}, {write_immediate, {near.at(0, 8)}, far.all()}),
            std::pair(remote_access, local_access));
}

TEST(Errors, TheRequesterRefusesWhatCannotBeSent) {
  CardPair pair;
  const Region& near = pair.a.add_region(Bytes(100));
  const auto outcome = [&](const Request& request, QpType type = QpType::rc,
                           const std::function<void(QpAttributes&)>& edit = {}) {
    FakeQp& requester = pair.connect(usual_attributes(), type).requester;
    requester.change(QpState::rts, edit);
    return pair.run(requester, request);
  };
  const Segment half{.length = max_message_size};
  EXPECT_EQ(outcome({invalid}), local_qp_operation);
  EXPECT_EQ(outcome({.opcode = local, .action = [] { return bind_error; }}), bind_error);
  EXPECT_EQ(outcome({send, {half, half}}), local_length);
  EXPECT_EQ(outcome({send, {near.all()}}, QpType::rc, [](auto& qp) { qp.max_message = 99; }),
            local_length);
  EXPECT_EQ(outcome({fetch_add, {near.at(0, 4)}}), local_length);
  EXPECT_EQ(outcome({.opcode = read, .inline_data = Bytes(8)}), local_qp_operation);
  EXPECT_EQ(outcome({read}, QpType::rc, [](auto& qp) { qp.initiator_depth = 0; }),
            local_qp_operation);
  EXPECT_EQ(outcome({}, QpType::rc, [](auto& qp) { qp.path.source_index = 9; }),
            local_qp_operation);
  EXPECT_EQ(outcome({read}, QpType::uc), local_qp_operation);
  EXPECT_EQ(outcome({send_invalidate}, QpType::uc), local_qp_operation);
  EXPECT_EQ(outcome({write}, QpType::ud), local_qp_operation);
  EXPECT_EQ(outcome({.inline_data = Bytes(1025)}, QpType::ud), local_length);
  EXPECT_EQ(outcome({}, QpType::local), local_qp_operation);
  EXPECT_EQ(pair.a.counters().rdma_sent.packets, 0);
}

TEST(Errors, AWqeThatIsOverwrittenInFlightFails) {
  CardPair pair;
  const auto [requester, responder] = pair.connect();
  requester.post({});
  pair.settle();
  requester.requests[0].opcode = read;
  pair.settle();
  EXPECT_THAT(requester.send_statuses(), ElementsAre(local_qp_operation));
}

TEST(Errors, RetriesRunOut) {
  for (const uint8_t retries : {0, 3, 7}) {
    CardPair pair;
    QpAttributes attributes = usual_attributes();
    attributes.retry_count = retries;
    const auto [requester, responder] = pair.connect(attributes);
    responder.qp.reset();
    const Time start = pair.now;
    EXPECT_EQ(pair.run(requester, {write}), retry_exceeded);
    EXPECT_EQ(pair.b.counters().no_qp, retries + 1);
    EXPECT_EQ((pair.now - start) / (4096ns * (1 << attributes.ack_timeout)), retries + 1);
  }
}

TEST(Errors, RnrRetriesRunOutAfterTheDelaysThatWereAskedFor) {
  const std::pair<uint8_t, Duration> delays[] = {{1, 10us},      {2, 20us},    {3, 30us},
                                                 {5, 60us},      {14, 1280us}, {21, 15360us},
                                                 {31, 491520us}, {0, 655360us}};
  for (const auto& [code, delay] : delays) {
    CardPair pair;
    QpAttributes attributes = usual_attributes();
    attributes.rnr_retry = 2;
    attributes.min_rnr_timer = code;
    const Time start = pair.now;
    EXPECT_EQ(pair.run(pair.connect(attributes).requester, {}), rnr_retry_exceeded);
    EXPECT_EQ(pair.b.counters().out_of_buffer, 3);
    EXPECT_THAT(pair.now - start,
                testing::AllOf(testing::Ge(2 * delay), testing::Le(2 * delay + 6us)));
  }
}

TEST(Errors, ALinkThatStaysFullEndsInATimeout) {
  CardPair pair;
  QpAttributes attributes = usual_attributes();
  attributes.mtu = 4096;
  const Region& source = pair.a.add_region(Bytes(1 << 20));
  FakeQp& first = pair.connect(attributes).requester;
  FakeQp& second = pair.connect(attributes).requester;
  first.post({write, {source.all()}});
  for (const Time end = pair.now + 5s; pair.now < end; pair.now += 1ms) {
    pair.a.transport->step(pair.now);
    if (!first.sent.empty() && second.requests.empty()) {
      second.post({write});
    }
  }
  EXPECT_THAT(first.send_statuses(), ElementsAre(retry_exceeded));
  EXPECT_THAT(second.send_statuses(), ElementsAre(retry_exceeded));
}

}  // namespace
}  // namespace rdmadev::emu::test
