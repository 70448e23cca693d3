// The public interface, between two emulated devices.
#include <rdmadev_net.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <rte_service.h>
#include <rte_service_component.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>

#include "test/cm/host.hpp"

namespace rdmadev::test {
namespace {

constexpr uint16_t port = 7471;
// About 17 ms.
constexpr uint32_t short_timeout = 12;

rdmadev_cm_param offering(std::string_view data) {
  return {.size = sizeof(rdmadev_cm_param),
          .private_data_len = static_cast<uint32_t>(data.size()),
          .private_data = data.data(),
          .responder_resources = 3,
          .initiator_depth = 2,
          .retry_count = 6,
          .rnr_retry_count = 5};
}

std::string data_of(const rdmadev_cm_event& event) {
  return {reinterpret_cast<const char*>(event.private_data), event.private_data_len};
}

void move_qp(End& end, uint32_t state) {
  rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = state};
  uint32_t mask = 0;
  ok(rdmadev_cm_init_qp_attr(end.id, &attr, &mask));
  ok(rdmadev_modify_qp(end.qp, &attr, mask));
}

class Connections : public testing::TestWithParam<const char*> {
 protected:
  static constexpr std::string_view near_addresses = "ip=192.0.2.1/24,ip=2001:db8::1/64";
  static constexpr std::string_view far_addresses = "ip=192.0.2.2/24,ip=2001:db8::2/64";

  void plug(const std::string& near_keys = "", const std::string& far_keys = "") {
    near_station = std::make_unique<Station>(GetParam(), std::string{near_addresses} + near_keys);
    far_station = std::make_unique<Station>(GetParam(), std::string{far_addresses} + far_keys);
    await_link(*near_station, *far_station);
    near = std::make_unique<Host>(near_station->device);
    far = std::make_unique<Host>(far_station->device);
    near->meanwhile = [this] { rdmadev_progress(far->device); };
    far->meanwhile = [this] { rdmadev_progress(near->device); };
  }

  void request(const std::string& ip = "192.0.2.2") {
    client = std::make_unique<End>(*near, near->resolve({ip, port}));
    client->attach();
    ok(rdmadev_cm_connect(client->id, nullptr));
  }

  void accept(Host& host) {
    server = std::make_unique<End>(host, host.expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id);
    server->attach();
    ok(rdmadev_cm_accept(server->id, nullptr));
  }

  void connect(const std::string& ip = "192.0.2.2") {
    request(ip);
    accept(*far);
    near->expect(RDMADEV_CM_EVENT_ESTABLISHED);
    far->expect(RDMADEV_CM_EVENT_ESTABLISHED);
  }

  // A request that names a QP which does not exist, for tests that carry no data.
  rdmadev_cm_id* bare_request(uint32_t qpn, uint32_t response_timeout = 18) {
    rdmadev_cm_id* id = near->resolve({"192.0.2.2", port});
    ok(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_RESPONSE_TIMEOUT, response_timeout));
    const rdmadev_cm_param param{.size = sizeof param, .qp_num = qpn};
    ok(rdmadev_cm_connect(id, &param));
    return id;
  }

  void await_count(const Station& station, std::string_view counter, uint64_t least) {
    await(counter, [&] {
      near->meanwhile();
      far->meanwhile();
      return station.counter(counter) >= least;
    });
  }

  void unplug() {
    client.reset();
    server.reset();
    near_station.reset();
    far_station.reset();
  }

  std::unique_ptr<Station> near_station;
  std::unique_ptr<Station> far_station;
  std::unique_ptr<Host> near;
  std::unique_ptr<Host> far;
  std::unique_ptr<End> client;
  std::unique_ptr<End> server;
};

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

TEST_P(Connections, APortHasOneOwnerForEachAddress) {
  plug();
  const auto bind = [&](const std::string& ip, uint16_t number, bool ipv6_only = false) {
    rdmadev_cm_id* id = near->create_id();
    ok(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_IPV6_ONLY, ipv6_only));
    return rdmadev_cm_bind(id, Address{ip, number}.get());
  };
  ok(bind("192.0.2.1", 1));
  ok(bind("2001:db8::1", 1));
  EXPECT_TRUE(refused(bind("0.0.0.0", 1), EADDRINUSE, "port 1"));
  ok(bind("0.0.0.0", 2));
  EXPECT_TRUE(refused(bind("::", 2), EADDRINUSE, "port 2"));
  ok(bind("::", 2, true));
  EXPECT_TRUE(refused(bind("192.0.2.2", 3), EADDRNOTAVAIL, "192.0.2.2 is not an address"));
  near->listen({"0.0.0.0", 2}, 0, RDMADEV_CM_PS_UDP);
  ok(rdmadev_cm_destroy_id(near->listen({"::", 4})));
  ok(bind("::", 4));
}

TEST_P(Connections, IdsThatReuseAnAddressShareItUntilOneListens) {
  plug();
  const auto reusing_id = [&] {
    rdmadev_cm_id* id = near->create_id();
    ok(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_REUSE_ADDRESS, 1));
    return id;
  };
  const Address shared{"192.0.2.1", port};
  rdmadev_cm_id* const first = reusing_id();
  rdmadev_cm_id* const second = reusing_id();
  ok(rdmadev_cm_bind(first, shared.get()));
  ok(rdmadev_cm_bind(second, shared.get()));
  EXPECT_EQ(rdmadev_cm_bind(near->create_id(), shared.get()), -EADDRINUSE);
  EXPECT_EQ(rdmadev_cm_listen(first, 0), -EADDRINUSE);
  ok(rdmadev_cm_destroy_id(second));
  ok(rdmadev_cm_listen(first, 0));
  EXPECT_EQ(rdmadev_cm_bind(reusing_id(), shared.get()), -EADDRINUSE);
}

TEST_P(Connections, MistakesAreNamedAndLeaveTheIdUsable) {
  plug();
  far->listen({"0.0.0.0", port});
  client = std::make_unique<End>(*near, near->create_id());
  rdmadev_cm_id* id = client->id;
  const sockaddr unix_socket{.sa_family = AF_UNIX};
  EXPECT_TRUE(refused(rdmadev_cm_bind(id, &unix_socket), EAFNOSUPPORT, "AF_INET"));
  EXPECT_TRUE(refused(rdmadev_cm_connect(id, nullptr), EINVAL, "ROUTE_RESOLVED"));
  EXPECT_TRUE(refused(rdmadev_cm_connect(nullptr, nullptr), EINVAL, "NULL"));
  EXPECT_TRUE(refused(rdmadev_cm_accept(id, nullptr), EINVAL, "no request"));
  EXPECT_TRUE(refused(rdmadev_cm_disconnect(id), ENOTCONN, "not been connected"));
  EXPECT_TRUE(refused(rdmadev_cm_listen(id, 65537), EINVAL, "backlog"));
  EXPECT_TRUE(
      refused(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_ACK_TIMEOUT, 32), EINVAL, "0 to 31"));
  EXPECT_TRUE(refused(rdmadev_cm_set_option(id, 99, 0), EOPNOTSUPP, "option 99"));
  EXPECT_TRUE(refused(rdmadev_cm_resolve(id, Address{"2001:db9::7", port}.get(), 1), ENETUNREACH,
                      "gateway="));

  ok(rdmadev_cm_resolve(id, Address{"192.0.2.2", port}.get(), 30'000));
  near->expect(RDMADEV_CM_EVENT_ROUTE_RESOLVED);
  EXPECT_TRUE(refused(rdmadev_cm_connect(id, nullptr), EINVAL, "no QP attached"));
  client->attach();
  const std::string too_long(RDMADEV_CM_MAX_CONNECT_DATA + 1, 'x');
  rdmadev_cm_param param = offering(too_long);
  EXPECT_TRUE(refused(rdmadev_cm_connect(id, &param), EINVAL, "from 0 to 56"));
  param = offering("");
  param.initiator_depth = 254;
  EXPECT_TRUE(refused(rdmadev_cm_connect(id, &param), EINVAL, "initiator_depth"));
  ok(rdmadev_cm_connect(id, nullptr));
  accept(*far);
  near->expect(RDMADEV_CM_EVENT_ESTABLISHED);
}

class ServiceLcore : public Connections {
 protected:
  void SetUp() override {
    ASSERT_LT(lcore_, unsigned{RTE_MAX_LCORE}) << "this needs a second CPU";
    ok(rte_service_lcore_add(lcore_));
  }
  void TearDown() override {
    unplug();
    rte_service_lcore_stop(lcore_);
    rte_eal_wait_lcore(lcore_);
    rte_service_lcore_del(lcore_);
  }

  unsigned lcore_ = rte_get_next_lcore(-1, 1, 0);
};

TEST_P(ServiceLcore, AHandshakeCompletesWhileTheClientMakesNoCall) {
  plug();
  near->meanwhile = far->meanwhile = [] {};
  far->listen({"0.0.0.0", port});
  request();
  accept(*far);
  // The server hears of it only after the client's QP is ready, and its RTU has been sent.
  far->expect(RDMADEV_CM_EVENT_ESTABLISHED);
  server->send("welcome");
  EXPECT_EQ(client->receive(), "welcome");
  near->expect(RDMADEV_CM_EVENT_ESTABLISHED);
}

TEST_P(ServiceLcore, AnotherServiceOnItMayCloseADevice) {
  static std::atomic<rdmadev_device*> device;
  rdmadev_device* opened = nullptr;
  ok(rdmadev_open(GetParam(), &opened));
  ok(rdmadev_net_start(opened));
  device = opened;
  const rte_service_spec spec{.name = "closer", .callback = [](void*) {
                                if (device != nullptr) {
                                  rdmadev_close(device);
                                  device = nullptr;
                                }
                                return 0;
                              }};
  uint32_t id = 0;
  ok(rte_service_component_register(&spec, &id));
  rte_service_map_lcore_set(id, lcore_, 1);
  rte_service_component_runstate_set(id, 1);
  rte_service_runstate_set(id, 1);
  await("the close", [] { return device == nullptr; });
  rte_service_runstate_set(id, 0);
  await("the service's end", [&] { return rte_service_may_be_active(id) == 0; });
  rte_service_component_unregister(id);
}

TEST_P(ServiceLcore, OneThreadTakesRequestsWhileAnotherConnects) {
  constexpr uint32_t rounds = 200;
  plug();
  near->meanwhile = far->meanwhile = [] {};
  far->listen({"0.0.0.0", port});
  const std::jthread taker{[&] {
    for (uint32_t round = 0; round < rounds; ++round) {
      ok(rdmadev_cm_destroy_id(far->expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id));
    }
  }};
  std::vector<rdmadev_cm_id*> ids;
  std::generate_n(std::back_inserter(ids), rounds,
                  [&] { return near->resolve({"192.0.2.2", port}); });
  for (uint32_t round = 0; round < rounds; ++round) {
    const rdmadev_cm_param param{.size = sizeof param, .qp_num = round + 1};
    ok(rdmadev_cm_connect(ids[round], &param));
  }
  for (uint32_t round = 0; round < rounds; ++round) {
    EXPECT_EQ(near->expect(RDMADEV_CM_EVENT_REJECTED).status, RDMADEV_CM_REJECT_CONSUMER);
  }
}

INSTANTIATE_TEST_SUITE_P(, Connections, testing::ValuesIn(families), family_name);
INSTANTIATE_TEST_SUITE_P(, DatagramServices, testing::ValuesIn(families_with_ud), family_name);
INSTANTIATE_TEST_SUITE_P(, ServiceLcore, testing::ValuesIn(families), family_name);

}  // namespace
}  // namespace rdmadev::test
