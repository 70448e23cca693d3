// Connections that are made, used and ended.
#include <rdmadev_net.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "test/cm/connections.hpp"

namespace rdmadev::test {
namespace {

void move_qp(End& end, uint32_t state) {
  rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = state};
  uint32_t mask = 0;
  ok(rdmadev_cm_init_qp_attr(end.id, &attr, &mask));
  ok(rdmadev_modify_qp(end.qp, &attr, mask));
}

TEST_P(Connections, BothEndsGetWhatTheOtherOffered) {
  plug();
  rdmadev_cm_id* listener = far->listen({"0.0.0.0", port});
  client = std::make_unique<End>(*near, near->resolve({"192.0.2.2", port}));
  client->attach();
  ok(rdmadev_cm_set_option(client->id, RDMADEV_CM_OPT_ACK_TIMEOUT, 19));
  ok(rdmadev_cm_set_option(client->id, RDMADEV_CM_OPT_TOS, 104));
  const std::string question(RDMADEV_CM_MAX_CONNECT_DATA, 'q');
  const rdmadev_cm_param asked = offering(question);
  ok(rdmadev_cm_connect(client->id, &asked));
  EXPECT_TRUE(refused(rdmadev_cm_set_option(client->id, RDMADEV_CM_OPT_TOS, 0), EINVAL, "before"));

  const rdmadev_cm_event event = far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(std::tuple(event.listen_id, event.context, event.qp_num, data_of(event)),
            std::tuple(listener, far.get(), rdmadev_qp_num(client->qp), question));
  EXPECT_EQ(std::tuple(event.responder_resources, event.initiator_depth, event.retry_count,
                       event.rnr_retry_count),
            std::tuple(2, 3, 6, 5));
  const Address seen{info_of(event.id).remote};
  EXPECT_EQ(seen.ip(), "192.0.2.1");
  EXPECT_EQ(seen.port(), Address{info_of(client->id).local}.port());
  EXPECT_EQ(Address{info_of(event.id).local}.ip(), "192.0.2.2");

  server = std::make_unique<End>(*far, event.id);
  server->attach();
  const std::string answer(RDMADEV_CM_MAX_ACCEPT_DATA, 'a');
  rdmadev_cm_param granted = offering(answer);
  granted.responder_resources = 1;
  granted.initiator_depth = RDMADEV_CM_MAX_DEPTH;
  granted.rnr_retry_count = 4;
  ok(rdmadev_cm_accept(server->id, &granted));
  EXPECT_EQ(data_of(near->expect(RDMADEV_CM_EVENT_ESTABLISHED)), answer);
  far->expect(RDMADEV_CM_EVENT_ESTABLISHED);

  const auto settings = [](const rdmadev_qp_attr& qp) {
    return std::vector<int>{qp.max_rd_atomic, qp.max_dest_rd_atomic, qp.timeout,
                            qp.retry_cnt,     qp.rnr_retry,          qp.path.traffic_class};
  };
  EXPECT_EQ(settings(client->qp_attr()), (std::vector{1, 3, 19, 6, 4, 104}));
  EXPECT_EQ(settings(server->qp_attr()), (std::vector{3, 1, 19, 6, 5, 104}));
  carry_data(*client, *server);
}

TEST_P(Connections, ADisconnectFlushesEachEndAndTimewaitFollows) {
  plug();
  far->listen({"::", port});
  connect("2001:db8::2");
  carry_data(*client, *server);
  ok(rdmadev_cm_disconnect(server->id));
  EXPECT_EQ(server->receive(), "");
  EXPECT_EQ(server->last_received.status, RDMADEV_WC_WR_FLUSH_ERR);
  near->expect(RDMADEV_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(client->qp_attr().qp_state, RDMADEV_QPS_RTS);
  ok(rdmadev_cm_disconnect(client->id));
  EXPECT_EQ(client->qp_attr().qp_state, RDMADEV_QPS_ERR);
  EXPECT_EQ(far->expect(RDMADEV_CM_EVENT_DISCONNECTED).status, 0);
  far->expect(RDMADEV_CM_EVENT_TIMEWAIT_EXIT);
  near->expect(RDMADEV_CM_EVENT_TIMEWAIT_EXIT);
  ok(rdmadev_cm_disconnect(client->id));
}

TEST_P(Connections, WorkOnAVlanAndThroughAGateway) {
  plug(",vlan=7,gateway=192.0.2.2,ip=203.0.113.1/32",
       ",vlan=7,gateway=192.0.2.1,ip=198.51.100.2/32");
  far->listen({"198.51.100.2", port});
  client = std::make_unique<End>(*near, near->create_id());
  ok(rdmadev_cm_bind(client->id, Address{"203.0.113.1", 0}.get()));
  ok(rdmadev_cm_resolve(client->id, Address{"198.51.100.2", port}.get(), 30'000));
  near->expect(RDMADEV_CM_EVENT_ROUTE_RESOLVED);
  client->attach();
  ok(rdmadev_cm_connect(client->id, nullptr));
  accept(*far);
  near->expect(RDMADEV_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(Address{info_of(server->id).remote}.ip(), "203.0.113.1");
  carry_data(*client, *server);
}

TEST_P(Connections, ADeviceReachesItselfOnAnEphemeralPort) {
  plug();
  const uint16_t taken = Address{info_of(near->listen({"192.0.2.1", 0})).local}.port();
  client = std::make_unique<End>(*near, near->resolve({"192.0.2.1", taken}));
  client->attach();
  ok(rdmadev_cm_connect(client->id, nullptr));
  accept(*near);
  EXPECT_EQ(near->expect(RDMADEV_CM_EVENT_ESTABLISHED).id, client->id);
  EXPECT_EQ(near->expect(RDMADEV_CM_EVENT_ESTABLISHED).id, server->id);
  carry_data(*client, *server);
}

TEST_P(Connections, CallersMayMoveTheirOwnQps) {
  plug();
  far->listen({"0.0.0.0", port});
  client = std::make_unique<End>(*near, near->resolve({"192.0.2.2", port}));
  move_qp(*client, RDMADEV_QPS_INIT);
  client->post_receives();
  EXPECT_THROW(move_qp(*client, RDMADEV_QPS_RTR), std::runtime_error);
  rdmadev_cm_param param = offering("");
  param.qp_num = rdmadev_qp_num(client->qp);
  ok(rdmadev_cm_connect(client->id, &param));

  server = std::make_unique<End>(*far, far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id);
  for (const uint32_t state : {RDMADEV_QPS_INIT, RDMADEV_QPS_RTR, RDMADEV_QPS_RTS}) {
    move_qp(*server, state);
  }
  server->post_receives();
  param.qp_num = rdmadev_qp_num(server->qp);
  std::swap(param.responder_resources, param.initiator_depth);
  ok(rdmadev_cm_accept(server->id, &param));
  near->expect(RDMADEV_CM_EVENT_CONNECT_RESPONSE);
  move_qp(*client, RDMADEV_QPS_RTR);
  move_qp(*client, RDMADEV_QPS_RTS);
  carry_data(*client, *server);

  // Data has come before the RTU.
  ok(rdmadev_cm_establish(server->id));
  far->expect(RDMADEV_CM_EVENT_ESTABLISHED);
  EXPECT_TRUE(refused(rdmadev_cm_establish(server->id), EISCONN, "already"));
  ok(rdmadev_cm_establish(client->id));
  ok(rdmadev_cm_disconnect(client->id));
  far->expect(RDMADEV_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(client->qp_attr().qp_state, RDMADEV_QPS_RTS);
}

TEST_P(Connections, AQpGrantsOnlyTheRightsThatItWasAttachedWith) {
  plug();
  far->listen({"0.0.0.0", port});
  request();
  server = std::make_unique<End>(*far, far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id);
  server->attach(0);
  ok(rdmadev_cm_accept(server->id, nullptr));
  near->expect(RDMADEV_CM_EVENT_ESTABLISHED);
  const rdmadev_send_wr write{
      .opcode = RDMADEV_WR_RDMA_WRITE,
      .wr = {.rdma = {reinterpret_cast<uintptr_t>(server->scratch(0).data()),
                      rdmadev_mr_rkey(server->mr)}}};
  EXPECT_NE(client->run(write, client->scratch(0)), RDMADEV_WC_SUCCESS);
}

TEST_P(Connections, RejectionsNameTheirReason) {
  plug();
  far->listen({"2001:db8::2", port});
  request();
  EXPECT_EQ(near->expect(RDMADEV_CM_EVENT_REJECTED).status, RDMADEV_CM_REJECT_NO_LISTENER);
  EXPECT_EQ(client->qp_attr().qp_state, RDMADEV_QPS_ERR);

  request("2001:db8::2");
  const std::string why(RDMADEV_CM_MAX_REJECT_DATA, 'r');
  ok(rdmadev_cm_reject(far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id, why.data(), why.size()));
  const rdmadev_cm_event event = near->expect(RDMADEV_CM_EVENT_REJECTED);
  EXPECT_EQ(event.status, RDMADEV_CM_REJECT_CONSUMER);
  EXPECT_EQ(data_of(event), why);
}

TEST_P(Connections, JumboFramesNeedTheUsersWord) {
  plug();
  far->listen({"0.0.0.0", port});
  connect();
  EXPECT_EQ(server->qp_attr().path_mtu, 1024U);
  rdmadev_cm_id* id = near->resolve({"192.0.2.2", port});
  EXPECT_EQ(info_of(id).path_mtu, 1024U);
  ok(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_MAX_MTU, 4096));
  EXPECT_EQ(info_of(id).path_mtu, 4096U);

  unplug();
  plug(",mtu=9000");
  far->listen({"0.0.0.0", port});
  connect();
  EXPECT_EQ(server->qp_attr().path_mtu, 4096U);
}

TEST_P(Connections, TheSmallerMtuWins) {
  plug(",mtu=9000", ",mtu=1500");
  far->listen({"0.0.0.0", port});
  connect();
  EXPECT_EQ(client->qp_attr().path_mtu, 1024U);
  carry_data(*client, *server);
}

TEST_P(Connections, EachStartsAtANewPsn) {
  plug();
  far->listen({"0.0.0.0", port});
  std::set<uint32_t> psns;
  for (int round = 0; round < 4; ++round) {
    connect();
    psns.insert({client->qp_attr().sq_psn, server->qp_attr().sq_psn});
    ok(rdmadev_cm_disconnect(client->id));
    far->expect(RDMADEV_CM_EVENT_DISCONNECTED);
    server.reset();
    near->expect(RDMADEV_CM_EVENT_DISCONNECTED);
    client.reset();
  }
  EXPECT_GE(psns.size(), 7);
}

TEST_P(Connections, SurviveALossyCable) {
  const std::string faults = ",drop=0.15,dup=0.1,reorder=0.1";
  plug(faults + ",seed=1", faults + ",seed=2");
  ok(rdmadev_cm_set_option(far->listen({"0.0.0.0", port}), RDMADEV_CM_OPT_ACK_TIMEOUT, 12));
  for (int round = 0; round < 10; ++round) {
    client = std::make_unique<End>(*near, near->resolve({"192.0.2.2", port}));
    client->attach();
    ok(rdmadev_cm_set_option(client->id, RDMADEV_CM_OPT_RESPONSE_TIMEOUT, 14));
    ok(rdmadev_cm_connect(client->id, nullptr));
    accept(*far);
    near->expect(RDMADEV_CM_EVENT_ESTABLISHED);
    far->expect(RDMADEV_CM_EVENT_ESTABLISHED);
    ok(rdmadev_cm_disconnect(client->id));
    far->expect(RDMADEV_CM_EVENT_DISCONNECTED);
    server.reset();
    EXPECT_EQ(near->expect(RDMADEV_CM_EVENT_DISCONNECTED).status, 0);
  }
  EXPECT_GT(near_station->counter("cm_retries"), 0U);
}

using DatagramServices = Connections;

TEST_P(DatagramServices, UdpFindsThePeersDatagramQp) {
  plug();
  far->listen({"0.0.0.0", port}, 0, RDMADEV_CM_PS_UDP);
  ok(rdmadev_cm_connect(near->resolve({"192.0.2.2", port + 1}, RDMADEV_CM_PS_UDP), nullptr));
  EXPECT_EQ(near->expect(RDMADEV_CM_EVENT_UNREACHABLE).status, 1);

  client = std::make_unique<End>(*near, near->resolve({"192.0.2.2", port}, RDMADEV_CM_PS_UDP),
                                 RDMADEV_QPT_UD);
  client->attach();
  const std::string question(RDMADEV_CM_MAX_UDP_CONNECT_DATA, 'q');
  rdmadev_cm_param param = offering(question);
  ok(rdmadev_cm_connect(client->id, &param));
  const rdmadev_cm_event asked = far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(data_of(asked), question);
  server = std::make_unique<End>(*far, asked.id, RDMADEV_QPT_UD);
  server->attach();
  const std::string answer(RDMADEV_CM_MAX_UDP_ACCEPT_DATA, 'a');
  param = offering(answer);
  ok(rdmadev_cm_accept(server->id, &param));

  const rdmadev_cm_event found = near->expect(RDMADEV_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(data_of(found), answer);
  const rdmadev_path path = info_of(client->id).path;
  rdmadev_ah* ah = nullptr;
  ok(rdmadev_create_ah(near->pd, &path, &ah));
  client->send("hello", {.opcode = RDMADEV_WR_SEND, .wr = {.ud = {ah, found.qp_num, found.qkey}}});
  EXPECT_TRUE(server->receive().ends_with("hello"));
}

INSTANTIATE_TEST_SUITE_P(, Connections, testing::ValuesIn(families), family_name);
INSTANTIATE_TEST_SUITE_P(, DatagramServices, testing::ValuesIn(families_with_ud), family_name);

}  // namespace
}  // namespace rdmadev::test
