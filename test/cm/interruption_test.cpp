// Handshakes and connections that are cut short: by silence, a flood, or an ID or QP that goes.
#include <algorithm>

#include "test/cm/connections.hpp"

namespace rdmadev::test {
namespace {

TEST_P(Connections, SilenceEndsInAnEvent) {
  plug();
  rdmadev_cm_id* lost = near->create_id();
  ok(rdmadev_cm_resolve(lost, Address{"192.0.2.99", port}.get(), 20));
  EXPECT_EQ(near->expect(RDMADEV_CM_EVENT_ADDR_ERROR).status, -EHOSTUNREACH);
  ok(rdmadev_cm_resolve(lost, Address{"192.0.2.2", port}.get(), 30'000));
  near->expect(RDMADEV_CM_EVENT_ROUTE_RESOLVED);

  near->meanwhile = [] {};
  bare_request(1, short_timeout);
  EXPECT_EQ(near->expect(RDMADEV_CM_EVENT_UNREACHABLE).status, -ETIMEDOUT);
  EXPECT_EQ(near_station->counter("cm_retries"), 15U);
}

TEST_P(Connections, DestroyingAnIdOrClosingItsDeviceTellsThePeer) {
  plug();
  far->listen({"0.0.0.0", port});
  connect();
  client.reset();
  far->expect(RDMADEV_CM_EVENT_DISCONNECTED);

  connect();
  ok(rdmadev_destroy_qp(std::exchange(client->qp, nullptr)));
  client->id = nullptr;
  client.reset();
  far->meanwhile = [] {};
  near_station.reset();
  far->expect(RDMADEV_CM_EVENT_DISCONNECTED);
}

TEST_P(Connections, ClosingADeviceTellsEveryPeer) {
  constexpr uint32_t count = 5000;
  plug();
  far->listen({"0.0.0.0", port});
  for (uint32_t qpn = 1; qpn <= count; ++qpn) {
    rdmadev_cm_id* const id = bare_request(qpn);
    const rdmadev_cm_param param{.size = sizeof param, .qp_num = qpn};
    ok(rdmadev_cm_accept(far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id, &param));
    near->expect(RDMADEV_CM_EVENT_CONNECT_RESPONSE);
    ok(rdmadev_cm_establish(id));
    far->expect(RDMADEV_CM_EVENT_ESTABLISHED);
  }
  far->meanwhile = [] {};
  const std::jthread closer{[this] { near_station.reset(); }};
  for (uint32_t told = 0; told < count; ++told) {
    ASSERT_NO_THROW(far->expect(RDMADEV_CM_EVENT_DISCONNECTED)) << "after " << told;
  }
}

TEST_P(Connections, AConnectWithNoAnswerCanBeWithdrawn) {
  plug();
  far->listen({"0.0.0.0", port});
  request();
  far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST);
  ok(rdmadev_cm_reject(client->id, nullptr, 0));
  ok(rdmadev_cm_flush(near->channel));
  far->meanwhile = [] {};
  far->expect(RDMADEV_CM_EVENT_REJECTED);
  EXPECT_EQ(client->qp_attr().qp_state, RDMADEV_QPS_ERR);
}

TEST_P(Connections, ARequestThatLeavesTheBacklogMakesRoomForTheNext) {
  plug();
  far->listen({"0.0.0.0", port}, 1);
  bare_request(1);
  rdmadev_cm_id* const first = far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id;
  ok(rdmadev_cm_leave_backlog(first));
  bare_request(2);
  EXPECT_EQ(far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).qp_num, 2U);
  EXPECT_EQ(far_station->counter("cm_requests_dropped"), 0U);
}

TEST_P(Connections, AClientWhoseQpHasGoneRejectsTheReply) {
  plug();
  far->listen({"0.0.0.0", port});
  request();
  ok(rdmadev_destroy_qp(std::exchange(client->qp, nullptr)));
  accept(*far);
  EXPECT_EQ(near->expect(RDMADEV_CM_EVENT_CONNECT_ERROR).status, -ENOENT);
  far->expect(RDMADEV_CM_EVENT_REJECTED);
}

TEST_P(Connections, AFloodStopsAtTheBacklogAndAListenerTakesItsRequestsAlong) {
  constexpr uint32_t backlog = 4;
  constexpr uint32_t flood = 50;
  plug();
  rdmadev_cm_id* listener = far->listen({"0.0.0.0", port}, backlog);
  for (uint32_t qpn = 1; qpn <= flood; ++qpn) {
    bare_request(qpn);
  }
  await_count(*far_station, "cm_requests_dropped", flood - backlog);
  rdmadev_cm_id* seen = far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id;
  ok(rdmadev_cm_destroy_id(listener));
  rdmadev_cm_event event{};
  EXPECT_EQ(rdmadev_cm_get_event(far->channel, &event), -EAGAIN);
  EXPECT_TRUE(refused(rdmadev_cm_destroy_channel(far->channel), EBUSY, "1 ids"));
  ok(rdmadev_cm_destroy_id(seen));
  ok(rdmadev_cm_destroy_channel(far->channel));

  uint32_t by_the_server = 0;
  for (uint32_t answers = 0; answers < flood; ++answers) {
    by_the_server += near->expect(RDMADEV_CM_EVENT_REJECTED).status == RDMADEV_CM_REJECT_CONSUMER;
  }
  EXPECT_EQ(by_the_server, backlog);
}

TEST_P(Connections, MoreEventsThanTheRingHoldsKeepTheirOrder) {
  plug();
  std::vector<rdmadev_cm_id*> ids(3000);
  for (rdmadev_cm_id*& id : ids) {
    id = near->create_id();
    ok(rdmadev_cm_resolve(id, Address{"192.0.2.1", port}.get(), 1));
    // Its event is waiting already.
    ok(rdmadev_cm_set_context(id, static_cast<void*>(&id)));
  }
  for (rdmadev_cm_id*& id : ids) {
    ASSERT_EQ(near->expect(RDMADEV_CM_EVENT_ROUTE_RESOLVED).context, static_cast<void*>(&id));
  }
}

TEST_P(Connections, ADisconnectStopsAQpThatIsBeingModified) {
  plug();
  far->listen({"0.0.0.0", port});
  connect();
  const rdmadev_qp_attr same{.size = sizeof same, .qp_state = RDMADEV_QPS_RTS};
  rdmadev_op* change = nullptr;
  ok(rdmadev_modify_qp_async(client->qp, &same, RDMADEV_QP_STATE, &change));
  ok(rdmadev_cm_disconnect(client->id));
  EXPECT_EQ(rdmadev_op_poll(change), 0);
  EXPECT_EQ(client->qp_attr().qp_state, RDMADEV_QPS_ERR);
}

}  // namespace
}  // namespace rdmadev::test
