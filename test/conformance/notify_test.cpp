// What lets a thread sleep: completion events and rdmadev_wait().
#include <future>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class Notification : public Verbs {
 protected:
  static size_t completion_events() {
    target.linger();
    return std::ranges::count(waiting_events(), RDMADEV_EVENT_COMPLETION);
  }

  static void deliver(const Pair& pair, uint8_t flags = 0) {
    pair.b.receive({});
    ASSERT_EQ(pair.a.run(send({}).with(flags)), success);
  }
};

TEST_F(Notification, EachRequestGivesOneEvent) {
  const Pair pair = connect();
  // More rounds than a card's sequence number has values.
  for (int round = 0; round < 6; ++round) {
    ok(rdmadev_req_notify_cq(pair.b.cq, 0));
    EXPECT_EQ(completion_events(), 0);
    deliver(pair);
    EXPECT_EQ(await_event(RDMADEV_EVENT_COMPLETION).element.cq, pair.b.cq);
    deliver(pair);
    EXPECT_EQ(completion_events(), 0);
    EXPECT_TRUE(completes(pair.b.cq, 0));
    EXPECT_TRUE(completes(pair.b.cq, 0));
  }
}

TEST_F(Notification, ACompletionThatWaitsCounts) {
  const Pair pair = connect();
  deliver(pair);
  ok(rdmadev_req_notify_cq(pair.b.cq, 0));
  EXPECT_EQ(await_event(RDMADEV_EVENT_COMPLETION).element.cq, pair.b.cq);
}

TEST_F(Notification, SoDoesOneThatHasHadItsEvent) {
  const Pair pair = connect();
  for (const int solicited_only : {0, 1}) {
    ok(rdmadev_req_notify_cq(pair.b.cq, solicited_only));
    deliver(pair, RDMADEV_SEND_SOLICITED);
    for (int round = 0; round < 2; ++round) {
      EXPECT_EQ(await_event(RDMADEV_EVENT_COMPLETION).element.cq, pair.b.cq);
      ok(rdmadev_req_notify_cq(pair.b.cq, solicited_only));
    }
    EXPECT_EQ(completion_events(), 1);
    EXPECT_TRUE(completes(pair.b.cq, 0));
  }
}

TEST_F(Notification, ArmingGivesAnEventForTheNextCompletion) {
  const Pair pair = connect();
  for (int round = 0; round < 6; ++round) {
    ok(rdmadev_arm_cq(pair.b.cq, 0));
    deliver(pair);
    EXPECT_EQ(await_event(RDMADEV_EVENT_COMPLETION).element.cq, pair.b.cq);
    EXPECT_TRUE(completes(pair.b.cq, 0));
  }
}

TEST_F(Notification, SolicitedOnlyPassesOverOtherMessagesButNotFailures) {
  const Pair pair = connect();
  ok(rdmadev_req_notify_cq(pair.b.cq, 1));
  deliver(pair);
  EXPECT_EQ(completion_events(), 0);
  deliver(pair, RDMADEV_SEND_SOLICITED);
  EXPECT_EQ(await_event(RDMADEV_EVENT_COMPLETION).element.cq, pair.b.cq);
  EXPECT_TRUE(completes(pair.b.cq, 0));
  EXPECT_TRUE(completes(pair.b.cq, 0));

  ok(rdmadev_req_notify_cq(pair.b.cq, 1));
  pair.b.receive({});
  pair.b.move(RDMADEV_QPS_ERR);
  EXPECT_EQ(await_event(RDMADEV_EVENT_COMPLETION).element.cq, pair.b.cq);
}

TEST_F(Notification, FlushesOfAQpThatNeverConnectedCount) {
  const Qp qp = make_qp();
  const Step to_init = steps_to_connect({}, 0, 0).front();
  ok(rdmadev_modify_qp(qp.qp, &to_init.attr, to_init.mask));
  qp.receive({}, 1);
  qp.move(RDMADEV_QPS_ERR);
  ok(rdmadev_req_notify_cq(qp.cq, 0));
  EXPECT_EQ(await_event(RDMADEV_EVENT_COMPLETION).element.cq, qp.cq);
  EXPECT_EQ(next(qp.cq).status, flushed);

  for (const bool sending : {false, true}) {
    ok(rdmadev_req_notify_cq(qp.cq, 0));
    EXPECT_EQ(completion_events(), 0);
    sending ? qp.post(send({})) : qp.receive({});
    EXPECT_EQ(await_event(RDMADEV_EVENT_COMPLETION).element.cq, qp.cq);
    EXPECT_EQ(next(qp.cq).status, flushed);
  }
}

// The wait is far longer than the test may take, so only the post can end it.
TEST_F(Notification, APostEndsAnotherThreadsWait) {
  const Pair pair = connect();
  pair.b.receive({});
  ok(rdmadev_req_notify_cq(pair.b.cq, 0));
  auto sleeper = std::async(std::launch::async, [] {
    for (rdmadev_event event{}; event.type != RDMADEV_EVENT_COMPLETION;) {
      if (rdmadev_get_event(target.device, &event) != 0) {
        rdmadev_wait(target.device, UINT32_MAX);
      }
    }
  });
  EXPECT_EQ(sleeper.wait_for(std::chrono::milliseconds{20}), std::future_status::timeout);
  pair.a.post(send({}));
  sleeper.get();
  EXPECT_TRUE(completes(pair.b.cq, 0));
}

TEST_F(Notification, SendRoomFollowsPostsAndCompletions) {
  const Pair pair = connect();
  const uint32_t capacity = pair.a.query().cap.max_send_wr;
  EXPECT_EQ(rdmadev_send_room(pair.a.qp), capacity);
  pair.a.post({write({}, {}).unsignalled(), write({}, {})});
  EXPECT_EQ(rdmadev_send_room(pair.a.qp), capacity - 2);
  EXPECT_TRUE(completes(pair.a.cq, 0));
  EXPECT_EQ(rdmadev_send_room(pair.a.qp), capacity);
}

}  // namespace
}  // namespace conformance
