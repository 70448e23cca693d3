// One process with three devices on one fabric. test_several_devices.py gives them these addresses:
//
//   rdmadev0  192.0.2.1/24, with a gateway. It crashes at a later ibv_alloc_pd().
//   rdmadev1  198.51.100.129/24
//   rdmadev2  198.51.100.130/25
#include <arpa/inet.h>

#include "test/compat/cm_rig.hpp"

namespace compat_test {
namespace {

constexpr std::array device_ips{"192.0.2.1", "198.51.100.129", "198.51.100.130"};

struct Address : sockaddr_in {
  Address(const char* ip, uint16_t port) : sockaddr_in{AF_INET, htons(port), {inet_addr(ip)}} {}
  sockaddr* get() { return reinterpret_cast<sockaddr*>(this); }
};

std::string device_of(const rdma_cm_id* id) { return ibv_get_device_name(id->verbs->device); }

std::vector<ibv_context*> cm_contexts() {
  int count = 0;
  ibv_context** const list = made(rdma_get_devices(&count));
  std::vector<ibv_context*> contexts{list, list + count};
  rdma_free_devices(list);
  return contexts;
}

class SeveralDevices : public testing::Test {
 protected:
  ~SeveralDevices() override {
    for (rdma_cm_id* const id : ids) {
      rdma_destroy_ep(id);
    }
    rdma_destroy_event_channel(clients);
    rdma_destroy_event_channel(servers);
  }

  rdma_cm_id* make_id(rdma_event_channel* channel) {
    done(rdma_create_id(channel, &ids.emplace_back(), nullptr, RDMA_PS_TCP));
    return ids.back();
  }

  // Gives 0 or errno.
  static int bind(rdma_cm_id* id, const char* ip, uint16_t port) {
    return rdma_bind_addr(id, Address{ip, port}.get()) == 0 ? 0 : errno;
  }

  rdma_cm_id* listen(const char* ip, uint16_t port) {
    rdma_cm_id* const id = make_id(servers);
    done(bind(id, ip, port));
    done(rdma_listen(id, 0));
    return id;
  }

  static uint16_t port_of(rdma_cm_id* id) { return ntohs(rdma_get_src_port(id)); }

  rdma_cm_id* resolve(const char* from, const char* to, uint16_t port) {
    rdma_cm_id* const id = make_id(clients);
    done(
        rdma_resolve_addr(id, Address{from, 0}.get(), Address{to, port}.get(), resolve_timeout_ms));
    expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED);
    return id;
  }

  static void add_qp(rdma_cm_id* id) {
    ibv_qp_init_attr attr{.cap = {1, 1, 1, 1, 16}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    done(rdma_create_qp(id, nullptr, &attr));
  }

  // Gives the server's id, once a message has come there.
  rdma_cm_id* connect_and_send(rdma_cm_id* client) {
    done(rdma_resolve_route(client, resolve_timeout_ms));
    expect(clients, RDMA_CM_EVENT_ROUTE_RESOLVED);
    add_qp(client);
    done(rdma_connect(client, nullptr));
    rdma_cm_id* const server = ids.emplace_back(expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST));
    add_qp(server);
    ibv_recv_wr receive{};
    ibv_recv_wr* bad_receive = nullptr;
    done(ibv_post_recv(server->qp, &receive, &bad_receive));
    done(ibv_req_notify_cq(server->recv_cq, 0));
    done(rdma_accept(server, nullptr));
    expect(clients, RDMA_CM_EVENT_ESTABLISHED);
    expect(servers, RDMA_CM_EVENT_ESTABLISHED);

    ibv_send_wr send{.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = client->qp->qp_num};
    ibv_send_wr* bad_send = nullptr;
    done(ibv_post_send(client->qp, &send, &bad_send));
    EXPECT_TRUE(is_readable(server->recv_cq_channel->fd));
    const ibv_wc arrival = next_completion(server->recv_cq);
    EXPECT_EQ(arrival.status, IBV_WC_SUCCESS);
    EXPECT_EQ(arrival.imm_data, client->qp->qp_num);
    return server;
  }

  rdma_event_channel* clients = made(rdma_create_event_channel());
  rdma_event_channel* servers = made(rdma_create_event_channel());
  std::vector<rdma_cm_id*> ids;
};

TEST_F(SeveralDevices, AnAddressBindsToItsOwnDeviceAndEachHasItsOwnPorts) {
  const std::vector<ibv_context*> contexts = cm_contexts();
  ASSERT_EQ(contexts.size(), device_ips.size());
  for (size_t number = 0; number < contexts.size(); ++number) {
    const rdma_cm_id* const id = listen(device_ips[number], 4420);
    EXPECT_EQ(id->verbs, contexts[number]);
    EXPECT_EQ(id->pd->context, contexts[number]);
  }
  EXPECT_EQ(bind(make_id(servers), "198.51.100.2", 4421), EADDRNOTAVAIL);
}

TEST_F(SeveralDevices, AWildcardListenerHearsOnEachDevice) {
  const uint16_t port = port_of(listen("0.0.0.0", 0));
  for (size_t number = 0; number < device_ips.size(); ++number) {
    rdma_cm_id* const client = resolve("0.0.0.0", device_ips[number], port);
    EXPECT_EQ(device_of(connect_and_send(client)), "rdmadev" + std::to_string(number));
  }
}

TEST_F(SeveralDevices, OneDeviceConnectsToAnother) {
  rdma_cm_id* const client =
      resolve(device_ips[1], device_ips[2], port_of(listen(device_ips[2], 0)));
  EXPECT_EQ(device_of(client), "rdmadev1");
  EXPECT_EQ(device_of(connect_and_send(client)), "rdmadev2");
}

TEST_F(SeveralDevices, AWildcardAndAnAddressCannotShareAPortAndARefusalLeavesNothing) {
  for (uint16_t port = 5000; const char* const ip : device_ips) {
    listen(ip, ++port);
    rdma_cm_id* const refused = make_id(servers);
    EXPECT_EQ(bind(refused, "0.0.0.0", port), EADDRNOTAVAIL);
    for (const char* const other : device_ips) {
      EXPECT_EQ(bind(make_id(servers), other, port), other == ip ? EADDRINUSE : 0);
    }
    EXPECT_EQ(bind(refused, "0.0.0.0", port + 100), 0);
    EXPECT_EQ(bind(make_id(servers), ip, port + 100), EADDRNOTAVAIL);
  }
}

TEST_F(SeveralDevices, AClientThatHasFoundItsDeviceLeavesItsPortFreeOnTheOthers) {
  const uint16_t port = port_of(resolve("0.0.0.0", device_ips[2], 1));
  EXPECT_EQ(bind(make_id(servers), device_ips[0], port), 0);
  EXPECT_EQ(bind(make_id(servers), device_ips[2], port), EADDRINUSE);
}

// test_several_devices.py has other members at these addresses.
TEST_F(SeveralDevices, TheLongestPrefixChoosesTheDeviceAndAGatewayComesLast) {
  EXPECT_EQ(device_of(resolve("0.0.0.0", "198.51.100.9", 1)), "rdmadev1");
  EXPECT_EQ(device_of(resolve("0.0.0.0", "198.51.100.200", 1)), "rdmadev2");
  EXPECT_EQ(device_of(resolve("0.0.0.0", "203.0.113.1", 1)), "rdmadev0");
}

TEST_F(SeveralDevices, ObjectsOfTwoDevicesDoNotMix) {
  const std::vector<ibv_context*> contexts = cm_contexts();
  ibv_pd* const pd = made(ibv_alloc_pd(contexts[1]));
  ibv_cq* const cq = made(ibv_create_cq(contexts[2], 1, nullptr, nullptr, 0));
  ibv_qp_init_attr attr{
      .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(ibv_create_qp(pd, &attr), nullptr);
  ibv_parent_domain_init_attr parent{.pd = pd};
  EXPECT_EQ(ibv_alloc_parent_domain(contexts[2], &parent), nullptr);
  EXPECT_EQ(errno, EINVAL);
  done(ibv_destroy_cq(cq));
  done(ibv_dealloc_pd(pd));
}

// It must be the last.
TEST_F(SeveralDevices, TheOthersGoOnWhenOneFails) {
  rdma_cm_id* const doomed = listen(device_ips[0], 6000);
  const uint16_t port = port_of(listen("0.0.0.0", 0));
  listen(device_ips[1], 6000);
  await([&] { return ibv_alloc_pd(doomed->verbs) == nullptr; });
  EXPECT_EQ(expect(servers, RDMA_CM_EVENT_DEVICE_REMOVAL), doomed);

  EXPECT_EQ(cm_contexts().size(), 2);
  int count = 0;
  ibv_free_device_list(made(ibv_get_device_list(&count)));
  EXPECT_EQ(count, 2);
  EXPECT_NE(bind(make_id(servers), device_ips[0], 6001), 0);
  for (const uint16_t each : {port, uint16_t{6000}, port_of(listen("0.0.0.0", 0))}) {
    EXPECT_EQ(device_of(connect_and_send(resolve("0.0.0.0", device_ips[1], each))), "rdmadev1");
  }
}

}  // namespace
}  // namespace compat_test
