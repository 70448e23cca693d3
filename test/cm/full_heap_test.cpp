// With a full heap a call gives -ENOMEM and may be repeated, and no event is lost.
#include "test/support/full_heap.hpp"

#include "test/cm/host.hpp"

namespace rdmadev::test {
namespace {

// A device connects to itself, so the heap fails the client, the server and the background work.
class Handshake {
 public:
  Handshake(Host& host, FullHeap& heap) : host_(host), heap_(heap) {}

  void run() {
    const Address address{"192.0.2.1", 7471};
    End client{host_, nullptr};
    End server{host_, nullptr};
    rdmadev_cm_id* listener = nullptr;
    call([&] { return rdmadev_cm_create_channel(host_.device, &channel_); });
    call([&] { return rdmadev_cm_create_id(channel_, RDMADEV_CM_PS_TCP, nullptr, &listener); });
    call([&] { return rdmadev_cm_bind(listener, address.get()); });
    call([&] { return rdmadev_cm_listen(listener, 0); });
    call([&] { return rdmadev_cm_create_id(channel_, RDMADEV_CM_PS_TCP, nullptr, &client.id); });
    // About 67 ms: with a full heap, the emulated card drops packets.
    ok(rdmadev_cm_set_option(client.id, RDMADEV_CM_OPT_RESPONSE_TIMEOUT, 14));
    call([&] { return rdmadev_cm_resolve(client.id, address.get(), 30'000); });
    ASSERT_EQ(next_event().type, RDMADEV_CM_EVENT_ROUTE_RESOLVED);
    call([&] { return rdmadev_cm_attach_qp(client.id, client.qp, End::all_access); });
    call([&] { return rdmadev_cm_connect(client.id, nullptr); });
    const rdmadev_cm_event request = next_event();
    ASSERT_EQ(request.type, RDMADEV_CM_EVENT_CONNECT_REQUEST);
    server.id = request.id;
    call([&] { return rdmadev_cm_attach_qp(server.id, server.qp, End::all_access); });
    call([&] { return rdmadev_cm_accept(server.id, nullptr); });
    use_connection(client, server);
    for (rdmadev_cm_id** id : {&listener, &client.id, &server.id}) {
      call([&] { return rdmadev_cm_destroy_id(*id); });
      *id = nullptr;
    }
    // It would be busy if a failed call had left an id behind.
    call([&] { return rdmadev_cm_destroy_channel(channel_); });
  }

 private:
  void use_connection(End& client, End& server) {
    // The client's QP is made ready in the background, so that failure comes as an event.
    if (const rdmadev_cm_event first = next_event(); first.type != RDMADEV_CM_EVENT_ESTABLISHED) {
      EXPECT_EQ(first.type, RDMADEV_CM_EVENT_CONNECT_ERROR);
      EXPECT_EQ(first.status, -ENOMEM);
      EXPECT_EQ(next_event().type, RDMADEV_CM_EVENT_REJECTED);
      return;
    }
    ASSERT_EQ(next_event().type, RDMADEV_CM_EVENT_ESTABLISHED);
    server.post_receives();
    client.send("hello");
    EXPECT_EQ(server.receive(), "hello");
    call([&] { return rdmadev_cm_disconnect(client.id); });
    EXPECT_EQ(next_event().type, RDMADEV_CM_EVENT_DISCONNECTED);
    call([&] { return rdmadev_cm_disconnect(server.id); });
    EXPECT_EQ(next_event().type, RDMADEV_CM_EVENT_DISCONNECTED);
  }

  template <class Body>
  void call(const Body& body) {
    ok(heap_.call(body));
  }

  rdmadev_cm_event next_event() {
    rdmadev_cm_event event{};
    await("an event", [&] {
      const int result = heap_.run([&] { return rdmadev_cm_get_event(channel_, &event); });
      heap_.recover();
      return result == 0 && event.type != RDMADEV_CM_EVENT_TIMEWAIT_EXIT;
    });
    return event;
  }

  Host& host_;
  FullHeap& heap_;
  rdmadev_cm_channel* channel_ = nullptr;
};

class CmOnAFullHeap : public testing::TestWithParam<const char*> {};

TEST_P(CmOnAFullHeap, AConnectionIsMadeAndEndedWhicheverAllocationFails) {
  const Station station{GetParam(), "ip=192.0.2.1/24"};
  Host host{station.device};
  EXPECT_GT(fail_each_allocation([&](FullHeap& heap) { Handshake{host, heap}.run(); }), 40U);
}

INSTANTIATE_TEST_SUITE_P(Families, CmOnAFullHeap,
                         testing::Values("emu_mlx5", "emu_mlx4", "emu_qedr"), family_name);

}  // namespace
}  // namespace rdmadev::test
