// With a full heap a call of librdmacm or libibumad gives ENOMEM, and may be repeated.
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>

#include "test/compat/cm_rig.hpp"
#include "test/support/full_heap.hpp"

namespace compat_test {
namespace {

using rdmadev::test::fail_each_allocation;
using rdmadev::test::FullHeap;

// For a call that gives a negative number, and sets errno.
template <class Body>
void call(FullHeap& heap, const Body& body) {
  done(-heap.call([&] { return body() < 0 ? -errno : 0; }));
}

rdma_cm_event take_event(FullHeap& heap, rdma_event_channel* channel) {
  rdma_cm_event* event = nullptr;
  done(is_readable(channel->fd) ? 0 : ETIMEDOUT);
  call(heap, [&] { return rdma_get_cm_event(channel, &event); });
  const rdma_cm_event copy = *event;
  call(heap, [&] { return rdma_ack_cm_event(event); });
  heap.recover();
  return copy;
}

void give_qp(FullHeap& heap, rdma_cm_id* id) {
  ibv_qp_init_attr attr{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  call(heap, [&] { return rdma_create_qp(id, nullptr, &attr); });
}

struct Ends {
  rdma_event_channel* channel = nullptr;
  rdma_cm_id* listener = nullptr;
  rdma_cm_id* client = nullptr;
};

void prepare(FullHeap& heap, Ends& ends) {
  rdma_event_channel*& channel = ends.channel;
  rdma_cm_id*& listener = ends.listener;
  rdma_cm_id*& client = ends.client;
  rdma_addrinfo* address = nullptr;
  call(heap, [&] { return (channel = rdma_create_event_channel()) != nullptr ? 0 : -1; });
  call(heap, [&] { return rdma_getaddrinfo("192.0.2.1", "7000", nullptr, &address); });
  call(heap, [&] { return rdma_create_id(nullptr, &listener, nullptr, RDMA_PS_TCP); });
  call(heap, [&] { return rdma_migrate_id(listener, channel); });
  call(heap, [&] { return rdma_bind_addr(listener, address->ai_dst_addr); });
  call(heap, [&] { return rdma_listen(listener, 0); });
  call(heap, [&] { return rdma_create_id(channel, &client, nullptr, RDMA_PS_TCP); });
  call(heap, [&] { return rdma_resolve_addr(client, nullptr, address->ai_dst_addr, 60'000); });
  rdma_freeaddrinfo(address);
  ASSERT_EQ(take_event(heap, channel).event, RDMA_CM_EVENT_ADDR_RESOLVED);
  call(heap, [&] { return rdma_resolve_route(client, 60'000); });
  ASSERT_EQ(take_event(heap, channel).event, RDMA_CM_EVENT_ROUTE_RESOLVED);
  give_qp(heap, client);
}

void tear_down(FullHeap& heap, const Ends& ends) {
  rdma_destroy_qp(ends.client);
  call(heap, [&] { return rdma_destroy_id(ends.client); });
  call(heap, [&] { return rdma_destroy_id(ends.listener); });
  heap.run([&] { rdma_destroy_event_channel(ends.channel); });
}

TEST(OnAFullHeap, LibrdmacmPreparesWhicheverAllocationFails) {
  const auto scenario = [](FullHeap& heap) {
    Ends ends;
    prepare(heap, ends);
    tear_down(heap, ends);
  };
  EXPECT_GT(fail_each_allocation(scenario), 80U);
}

void connect_and_disconnect(FullHeap& heap, rdma_event_channel* channel, rdma_cm_id* client) {
  call(heap, [&] { return rdma_connect(client, nullptr); });
  const rdma_cm_event request = take_event(heap, channel);
  ASSERT_EQ(request.event, RDMA_CM_EVENT_CONNECT_REQUEST);
  ibv_qp_init_attr attr{.send_cq = client->send_cq,
                        .recv_cq = client->recv_cq,
                        .cap = {1, 1, 1, 1},
                        .qp_type = IBV_QPT_RC};
  done(rdma_create_qp(request.id, nullptr, &attr));
  call(heap, [&] { return rdma_accept(request.id, nullptr); });
  // The client's QP is made ready as its event is taken, so that failure comes as an event.
  if (const rdma_cm_event reply = take_event(heap, channel); reply.status != 0) {
    EXPECT_EQ(reply.event, RDMA_CM_EVENT_CONNECT_ERROR);
    EXPECT_EQ(reply.status, -ENOMEM);
  } else {
    expect(channel, RDMA_CM_EVENT_ESTABLISHED);
    call(heap, [&] { return rdma_disconnect(client); });
    heap.recover();
    expect(channel, RDMA_CM_EVENT_DISCONNECTED);
  }
  rdma_destroy_qp(request.id);
  call(heap, [&] { return rdma_destroy_id(request.id); });
}

// Only one allocation fails in each run, since a message that is lost takes 4 s to come again.
TEST(OnAFullHeap, LibrdmacmConnectsWhicheverAllocationFails) {
  uint64_t nth = 0;
  for (bool has_failed = true; has_failed && !HasFailure();) {
    FullHeap roomy{UINT64_MAX, FullHeap::Duration::once};
    FullHeap heap{++nth, FullHeap::Duration::once};
    Ends ends;
    prepare(roomy, ends);
    connect_and_disconnect(heap, ends.channel, ends.client);
    tear_down(roomy, ends);
    has_failed = heap.has_failed();
  }
  EXPECT_GT(nth, 20U);
}

// No agent takes the request, so the port answers it with an error, or it times out.
void send_and_time_out(FullHeap& heap) {
  constexpr int length = 256;
  umad_ca_t adapter{};
  int port = -1;
  uint32_t agent = 0;
  umad_reg_attr attr{.mgmt_class = UMAD_CLASS_PERF_MGMT, .mgmt_class_version = 1};
  call(heap, [&] { return umad_get_ca(nullptr, &adapter); });
  call(heap, [&] { return umad_release_ca(&adapter); });
  call(heap, [&] { return port = umad_open_port(nullptr, 0); });
  call(heap, [&] { return -umad_register2(port, &attr, &agent); });

  std::vector<uint8_t> buffer(umad_size() + length);
  *static_cast<umad_hdr*>(umad_get_mad(buffer.data())) = {
      .base_version = 1, .mgmt_class = attr.mgmt_class, .class_version = 1, .method = 1};
  ib_mad_addr_t peer{.hop_limit = 1, .gid = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 192, 0, 2, 1}};
  umad_set_addr(buffer.data(), 0, 1, 0, UMAD_QKEY);
  umad_set_grh(buffer.data(), &peer);
  call(heap, [&] { return umad_send(port, static_cast<int>(agent), buffer.data(), length, 1, 0); });
  heap.recover();
  int room = length;
  call(heap, [&] { return umad_recv(port, buffer.data(), &room, 60'000); });
  call(heap, [&] { return umad_close_port(port); });
}

TEST(OnAFullHeap, LibibumadEndsASendWhicheverAllocationFails) {
  EXPECT_GT(fail_each_allocation(send_and_time_out), 16U);
}

}  // namespace
}  // namespace compat_test
