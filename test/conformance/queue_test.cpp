// Work queues and completion queues: signalling, capacity, wrap and resizing.
#include <map>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class Queues : public Verbs {
 protected:
  static Request nothing(uint64_t id) { return write({}, {}).id(id); }

  // Leaves the completions waiting: the device has written them once the peer has seen a later SEND
  // come back.
  static void complete_unpolled(const Pair& pair, uint64_t first, uint64_t end) {
    for (uint64_t id = first; id < end; ++id) {
      pair.a.post(nothing(id));
    }
    pair.b.receive({});
    pair.a.post(send({}).unsignalled());
    ASSERT_TRUE(completes(pair.b.cq, 0));
    ASSERT_EQ(pair.b.run(read({}, {})), success);
  }

  static void expect_ids(rdmadev_cq* cq, uint64_t first, uint64_t end) {
    for (uint64_t id = first; id < end; ++id) {
      ASSERT_TRUE(completes(cq, id));
    }
  }
};

TEST_F(Queues, OnlySignalledRequestsComplete) {
  const auto [a, b] = connect();
  Buffer& from = buffer(64);
  Buffer& to = buffer(64);
  std::vector<Request> burst;
  for (uint64_t id = 0; id < 64; ++id) {
    const Request request = write({from.sge(id, 1)}, to.remote(id)).id(id);
    burst.push_back(id % 16 == 15 ? request : request.unsignalled());
  }
  a.post(burst);
  for (const uint64_t id : {15, 31, 47, 63}) {
    EXPECT_TRUE(completes(a.cq, id));
  }
  EXPECT_TRUE(stays_empty(a.cq));
  EXPECT_TRUE(to.received(0, from.view()));
}

TEST_F(Queues, AQpMaySignalAll) {
  const auto [a, b] = connect({.flags = RDMADEV_QP_CREATE_SIG_ALL});
  a.post({nothing(0).unsignalled(), nothing(1).unsignalled()});
  expect_ids(a.cq, 0, 2);
}

TEST_F(Queues, AFullSendQueueTakesPartOfABurstUntilItIsPolled) {
  const auto [a, b] = connect({.cap = {10, 1, 3, 1, 0}});
  const rdmadev_qp_cap cap = a.query().cap;
  ASSERT_GE(cap.max_send_wr, 10U);
  Buffer& from = buffer(cap.max_send_sge);
  Buffer& to = buffer(cap.max_send_sge);
  Sges longest;
  for (uint32_t index = 0; index < cap.max_send_sge; ++index) {
    longest.push_back(from.sge(index, 1));
  }
  const std::vector burst(4 * cap.max_send_wr, write(longest, to.remote()));
  for (int round = 0; round < 3; ++round) {
    const size_t taken = a.try_post(burst);
    ASSERT_GE(taken, cap.max_send_wr);
    ASSERT_LT(taken, burst.size());
    EXPECT_EQ(rdmadev_errno(), -ENOMEM);
    EXPECT_EQ(a.refusal(burst[0]), -ENOMEM);
    for (size_t count = 0; count < taken; ++count) {
      ASSERT_TRUE(completes(a.cq, 0));
    }
  }
  EXPECT_TRUE(stays_empty(a.cq));
  EXPECT_TRUE(to.received(0, from.view()));
}

TEST_F(Queues, OneCompletionFreesTheUnsignalledRequestsBeforeIt) {
  const auto [a, b] = connect({.cap = {16, 1, 1, 1, 0}});
  std::vector burst(a.query().cap.max_send_wr, nothing(0).unsignalled());
  for (uint64_t round = 1; round < 20; ++round) {
    burst.back() = nothing(round);
    ASSERT_EQ(a.try_post(burst), burst.size());
    ASSERT_TRUE(completes(a.cq, round));
  }
}

TEST_F(Queues, AFullReceiveQueueTakesPartOfABurst) {
  const auto [a, b] = connect({.cap = {4, 5, 1, 1, 0}});
  const uint32_t room = b.query().cap.max_recv_wr;
  ASSERT_GE(room, 5U);
  std::vector<rdmadev_recv_wr> burst(room + 3);
  for (uint64_t id = 0; id < burst.size(); ++id) {
    burst[id].wr_id = id;
  }
  ASSERT_EQ(rdmadev_post_recv(b.qp, burst.data(), burst.size()), room);
  EXPECT_EQ(rdmadev_errno(), -ENOMEM);
  for (uint64_t id = 0; id < 3 * room; ++id) {
    ASSERT_EQ(a.run(send({})), success);
    ASSERT_TRUE(completes(b.cq, id));
    ASSERT_TRUE(b.try_receive({}, id + room));
    ASSERT_FALSE(b.try_receive({}));
  }
}

using QueuesAtScale = Queues;

// The counters that cards keep for their queues have 16 bits.
TEST_F(QueuesAtScale, CountersWrap) {
  const auto [a, b] = connect({.cap = {8, 8, 4, 1, 0}, .cq = make_cq(16)});
  Buffer& from = buffer(256);
  Buffer& to = buffer(7 * 4);
  for (uint64_t first = 0; first < 70'000; first += 7) {
    std::vector<Request> burst;
    for (uint64_t id = first; id < first + 7; ++id) {
      b.receive({to.sge(id % 7 * 4, 4)}, id);
      burst.push_back(send(Sges(1 + id % 4, from.sge(id % 256, 1))).id(id));
    }
    a.post(burst);
    std::map<uint32_t, uint64_t> expected = {{a.number(), first}, {b.number(), first}};
    for (int count = 0; count < 14; ++count) {
      const rdmadev_wc completion = next(a.cq);
      const uint64_t id = expected.at(completion.qp_num)++;
      ASSERT_EQ(std::tuple(completion.wr_id, completion.status), std::tuple(id, success));
      if (completion.qp_num == b.number()) {
        ASSERT_TRUE(to.received(id % 7 * 4, std::vector(1 + id % 4, *from.at(id % 256))));
      }
    }
  }
}

TEST_F(Queues, PollingTakesNoMoreThanAsked) {
  const Pair pair = connect();
  complete_unpolled(pair, 0, 40);
  std::vector<rdmadev_wc> completions(41, {.wr_id = 999});
  EXPECT_EQ(rdmadev_poll(pair.a.cq, completions.data(), 0), 0);
  EXPECT_EQ(completions[0].wr_id, 999U);
  size_t taken = 0;
  target.await("completions", [&] {
    taken += rdmadev_poll(pair.a.cq, &completions[taken], 33 - taken);
    return taken == 33;
  });
  EXPECT_EQ(completions[32].wr_id, 32U);
  EXPECT_EQ(completions[33].wr_id, 999U);
  expect_ids(pair.a.cq, 33, 40);
}

TEST_F(Queues, AnEmptyBurstDoesNothing) {
  const auto [a, b] = connect();
  EXPECT_EQ(rdmadev_post_send(a.qp, nullptr, 0), 0);
  EXPECT_EQ(rdmadev_post_recv(a.qp, nullptr, 0), 0);
  EXPECT_TRUE(stays_empty(a.cq));
  EXPECT_EQ(a.run(nothing(0)), success);
}

TEST_F(Queues, ABadRequestEndsItsBurstAndHarmsNothing) {
  const auto [a, b] = connect();
  Buffer& memory = buffer(64);
  const rdmadev_qp_cap cap = a.query().cap;
  const Request bad[] = {
      send(Sges(cap.max_send_sge + 1, memory.sge())),
      read({memory.sge(0, 8)}, memory.remote(8)).with(RDMADEV_SEND_INLINE),
      Request(static_cast<rdmadev_wr_opcode>(15)),
  };
  for (const Request& request : bad) {
    ASSERT_EQ(a.try_post({nothing(1), request, nothing(2)}), 1U);
    EXPECT_TRUE(rdmadev_errno() == -EINVAL || rdmadev_errno() == -EOPNOTSUPP);
    a.post(nothing(3));
    EXPECT_TRUE(completes(a.cq, 1));
    EXPECT_TRUE(completes(a.cq, 3));
  }
  EXPECT_FALSE(a.try_receive(Sges(cap.max_recv_sge + 1, memory.sge())));
  EXPECT_EQ(rdmadev_errno(), -EINVAL);
}

TEST_F(Queues, SendsAndReceivesMayCompleteApart) {
  const Plan plan;
  rdmadev_qp_init_attr attr = init_attr(plan);
  attr.recv_cq = make_cq();
  Qp qp = {.cq = attr.send_cq};
  ok(rdmadev_create_qp(pd, &attr, &qp.qp));
  own(Kind::qp, qp.qp, rdmadev_destroy_qp);
  join(qp, plan, qp.number(), plan.psn);
  qp.receive({}, 1);
  qp.post(send({}).id(2));
  EXPECT_TRUE(completes(attr.recv_cq, 1));
  EXPECT_TRUE(completes(attr.send_cq, 2));
}

TEST_F(Queues, ManyQpsShareACq) {
  const unsigned count = target.rounds(300);
  rdmadev_cq* cq = make_cq(count);
  Buffer& from = buffer(count * 100);
  Buffer& to = buffer(count * 100);
  std::vector<Qp> senders;
  senders.reserve(count);
  for (unsigned index = 0; index < count; ++index) {
    senders.push_back(connect({.cap = {1, 0, 1, 0, 0}, .cq = cq}).a);
  }
  for (unsigned index = 0; index < count; ++index) {
    senders[index].post(write({from.sge(index * 100, 100)}, to.remote(index * 100)).id(index));
  }
  for (unsigned index = 0; index < count; ++index) {
    const rdmadev_wc completion = next(cq);
    ASSERT_EQ(completion.status, success);
    ASSERT_EQ(completion.qp_num, senders.at(completion.wr_id).number());
  }
  EXPECT_TRUE(to.received(0, from.view()));
}

TEST_F(Queues, ACqHoldsWhatWasAskedFor) {
  for (const uint32_t entries : {1, 7, 8, 64}) {
    const Pair pair = connect({.cap = {128, 1, 1, 1, 0}, .cq = make_cq(entries)}, {});
    for (uint64_t first = 0; first < 3 * entries; first += entries) {
      complete_unpolled(pair, first, first + entries);
      expect_ids(pair.a.cq, first, first + entries);
    }
  }
  EXPECT_EQ(waiting_events(), std::vector<uint32_t>());
}

TEST_F(Queues, AnOverrunRaisesACqError) {
  int context = 0;
  // A card may round a CQ up to a page.
  const auto [a, b] = connect({.cap = {256, 1, 1, 1, 0}, .cq = make_cq(4, &context)}, {});
  a.post(std::vector(256, nothing(0)));
  const rdmadev_event event = await_event(RDMADEV_EVENT_CQ_ERR);
  EXPECT_EQ(event.element.cq, a.cq);
  EXPECT_EQ(event.context, &context);
  EXPECT_EQ(attempt(nothing(0)), success) << "other queues go on";
}

TEST_F(Queues, ResizingKeepsWaitingCompletions) {
  REQUIRE(RDMADEV_CAP_RESIZE_CQ);
  const Pair pair = connect({.cap = {256, 1, 1, 1, 0}, .cq = make_cq(8)}, {});
  uint64_t id = 0;
  // Each round starts at another place in the ring, with another parity.
  for (const uint32_t entries : {100, 7, 15, 200, 8, 8, 64, 7}) {
    complete_unpolled(pair, id, id + 7);
    expect_ids(pair.a.cq, id, id + 2);
    ok(rdmadev_resize_cq(pair.a.cq, entries));
    complete_unpolled(pair, id + 7, id + 2 + entries);
    expect_ids(pair.a.cq, id + 2, id + 2 + entries);
    id += 2 + entries;
  }
  EXPECT_TRUE(stays_empty(pair.a.cq));
  EXPECT_EQ(waiting_events(), std::vector<uint32_t>());
}

TEST_F(Queues, ResizingUnderTrafficLosesNothing) {
  REQUIRE(RDMADEV_CAP_RESIZE_CQ);
  const auto [a, b] = connect({.cq = make_cq(64)}, {});
  Buffer& from = buffer(20'000);
  Buffer& to = buffer(20'000);
  for (uint64_t id = 0; id < target.rounds(30) * 50; id += 50) {
    for (uint64_t index = 0; index < 50; ++index) {
      a.post(write({from.sge()}, to.remote()).id(id + index));
    }
    ok(rdmadev_resize_cq(a.cq, id % 100 == 0 ? 500 : 50));
    expect_ids(a.cq, id, id + 50);
  }
  EXPECT_TRUE(to.received(0, from.view()));
}

TEST_F(Queues, ResizingRefusesWhatWouldNotFit) {
  REQUIRE(RDMADEV_CAP_RESIZE_CQ);
  const Pair pair = connect();
  complete_unpolled(pair, 0, 40);
  for (const uint32_t entries : {0U, 4U, target.info.max_cqe + 1}) {
    EXPECT_TRUE(fails_with(rdmadev_resize_cq(pair.a.cq, entries), -EINVAL)) << entries;
  }
  expect_ids(pair.a.cq, 0, 40);
}

TEST_F(Queues, DestroyingOrResettingAQpDropsItsCompletionsAlone) {
  rdmadev_cq* cq = make_cq(32);
  const Pair kept = connect({.cq = cq}, {});
  for (uint64_t round = 0; round < 6; ++round) {
    const Pair doomed = connect({.cq = cq}, {});
    for (uint64_t id = 0; id < 9; id += 3) {
      complete_unpolled(doomed, 100, 102);
      complete_unpolled(kept, id, id + 3);
    }
    complete_unpolled(doomed, 100, 101);
    ok(round % 2 == 0 ? destroy(doomed.a.qp) : doomed.a.try_move(RDMADEV_QPS_RESET));
    expect_ids(cq, 0, 9);
    EXPECT_TRUE(stays_empty(cq));
  }
}

}  // namespace
}  // namespace conformance
