// Connections whose background work runs on a service lcore.
#include <rte_launch.h>
#include <rte_lcore.h>
#include <rte_service.h>
#include <rte_service_component.h>

#include "test/cm/connections.hpp"

namespace rdmadev::test {
namespace {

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

INSTANTIATE_TEST_SUITE_P(, ServiceLcore, testing::ValuesIn(families), family_name);

}  // namespace
}  // namespace rdmadev::test
