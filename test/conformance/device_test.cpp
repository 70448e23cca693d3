// The device itself, bad arguments, and the order in which objects may go.
#include <algorithm>
#include <atomic>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

using Device = Verbs;
using DeviceOnEmulator = Verbs;

TEST_F(Device, DescribesItself) {
  const rdmadev_info& info = target.info;
  EXPECT_NE(info.vendor_id, 0);
  EXPECT_STRNE(info.name, "");
  EXPECT_STRNE(info.driver, "");
  EXPECT_STRNE(info.fw_ver, "");
  EXPECT_GE(info.max_msg_sz, 1U << 30);
  EXPECT_EQ(info.doorbell, target.in_process() ? RDMADEV_DOORBELL_TRAPPED : RDMADEV_DOORBELL_MMIO);
  EXPECT_TRUE((std::set<uint32_t>{256, 512, 1024, 2048, 4096}.contains(target.port.active_mtu)));

  rdmadev_gid gid{};
  ok(rdmadev_query_gid(target.device, 0, &gid));
  EXPECT_NE(std::to_array(gid.raw), (std::array<uint8_t, 16>()));
  EXPECT_TRUE(fails_with(rdmadev_query_gid(target.device, target.port.gid_count, &gid), -EINVAL));
}

// Or a lost capability would only turn tests into skips.
TEST_F(DeviceOnEmulator, ItLacksOnlyWhatItsFamilyDoes) {
  const bool lacks_tags = target.has_key("issi=0") || target.has_key("model=cx4lx");
  const std::map<std::string, uint64_t> lacking = {
      {"mlx5", RDMADEV_CAP_MASKED_ATOMIC | (lacks_tags ? RDMADEV_CAP_TAG_MATCHING : 0)},
      {"mlx4", RDMADEV_CAP_TAG_MATCHING | RDMADEV_CAP_INDIRECT_MR},
      {"qedr", ~uint64_t{RDMADEV_CAP_ATOMIC | RDMADEV_CAP_SRQ | RDMADEV_CAP_FAST_REG}}};
  if (!lacking.contains(target.info.driver)) {
    GTEST_SKIP() << "another device";
  }
  const uint64_t all = 2 * RDMADEV_CAP_INDIRECT_MR - 1;
  EXPECT_EQ(target.info.capabilities, all & ~lacking.at(target.info.driver));
}

TEST_F(Device, StructuresOfOtherVersionsAreHandled) {
  rdmadev_info unsized{};
  EXPECT_TRUE(fails_with(rdmadev_query(target.device, &unsized), -EINVAL, "size"));

  struct {
    rdmadev_cq_attr attr;
    uint64_t later_field;
  } newer = {{sizeof newer, 16}, 0};
  rdmadev_cq* cq = nullptr;
  ok(rdmadev_create_cq(target.device, &newer.attr, &cq));
  ok(rdmadev_destroy_cq(cq));
  newer.later_field = 1;
  EXPECT_LT(rdmadev_create_cq(target.device, &newer.attr, &cq), 0);
}

TEST_F(Device, BadSpecificationsAreNamed) {
  rdmadev_device* device = nullptr;
  EXPECT_LT(rdmadev_open("", &device), 0);
  for (const auto& [spec, words] :
       {std::pair("emu_nothing", "emu_nothing"), std::pair("emu_mlx5,colour=red", "colour"),
        std::pair("emu_mlx5,ip=192.0.2.256", "192.0.2.256")}) {
    const int result = rdmadev_open(spec, &device);
    EXPECT_TRUE(fails_with(result, result, words));
  }
  EXPECT_EQ(device, nullptr);
}

TEST_F(Device, NullArgumentsAreRefused) {
  rdmadev_pd* other = nullptr;
  rdmadev_cq* cq = nullptr;
  rdmadev_qp* qp = nullptr;
  rdmadev_mr* mr = nullptr;
  EXPECT_TRUE(fails_with(rdmadev_open(nullptr, nullptr), -EINVAL));
  EXPECT_TRUE(fails_with(rdmadev_alloc_pd(nullptr, &other), -EINVAL));
  EXPECT_TRUE(fails_with(rdmadev_alloc_pd(target.device, nullptr), -EINVAL));
  EXPECT_TRUE(fails_with(rdmadev_create_cq(target.device, nullptr, &cq), -EINVAL));
  EXPECT_TRUE(fails_with(rdmadev_create_qp(pd, nullptr, &qp), -EINVAL));
  EXPECT_TRUE(fails_with(rdmadev_reg_mr(nullptr, &mr, 8, 0, &mr), -EINVAL));
  EXPECT_TRUE(fails_with(rdmadev_destroy_qp(nullptr), -EINVAL));
}

TEST_F(Device, QueuesPastTheLimitsAreRefused) {
  const rdmadev_info& info = target.info;
  for (const uint32_t entries : {0U, info.max_cqe + 1, UINT32_MAX}) {
    const rdmadev_cq_attr attr{sizeof attr, entries};
    rdmadev_cq* cq = nullptr;
    EXPECT_TRUE(fails_with(rdmadev_create_cq(target.device, &attr, &cq), -EINVAL)) << entries;
  }
  const rdmadev_qp_init_attr good = init_attr({});
  std::vector<rdmadev_qp_init_attr> bad;
  for (const rdmadev_qp_cap cap : std::initializer_list<rdmadev_qp_cap>{
           {info.max_qp_wr + 1, 1, 1, 1, 0},
           {1, info.max_qp_wr + 1, 1, 1, 0},
           {1, 1, info.max_sge + 1, 1, 0},
           {1, 1, 1, info.max_sge + 1, 0},
           {1, 1, 1, 1, info.max_inline_data + 1},
           {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX}}) {
    bad.emplace_back(good).cap = cap;
  }
  bad.emplace_back(good).send_cq = nullptr;
  bad.emplace_back(good).recv_cq = nullptr;
  bad.emplace_back(good).qp_type = 77;
  bad.emplace_back(good).flags = 1 << 20;
  for (size_t index = 0; index < bad.size(); ++index) {
    rdmadev_qp* qp = nullptr;
    const int result = rdmadev_create_qp(pd, &bad[index], &qp);
    EXPECT_TRUE(fails_with(result, result == -EOPNOTSUPP ? result : -EINVAL)) << "case " << index;
  }
}

TEST_F(Device, TheDeepestQueuesWork) {
  const uint32_t depth = target.quick ? 1024 : target.info.max_qp_wr;
  const auto [a, b] = connect({.cap = {depth, depth, 1, 1, 0}, .cq = make_cq(2 * depth)});
  for (uint32_t id = 0; id < depth; ++id) {
    b.receive({}, id);
    a.post(send({}).unsignalled());
  }
  for (uint32_t id = 0; id < depth; ++id) {
    ASSERT_TRUE(completes(b.cq, id));
  }
}

TEST_F(Device, AnObjectInUseStaysAndWorks) {
  const auto [a, b] = connect();
  Buffer& memory = buffer(16);
  EXPECT_TRUE(fails_with(destroy(a.cq), -EBUSY));
  EXPECT_TRUE(fails_with(destroy(pd), -EBUSY));
  ASSERT_EQ(a.run(write({memory.sge(0, 8)}, memory.remote(8))), success);
  EXPECT_TRUE(memory.received(8, memory.view(0, 8)));
  ok(destroy(a.qp));
  ok(destroy(b.qp));
  ok(destroy(a.cq));
  EXPECT_TRUE(fails_with(destroy(pd), -EBUSY)) << "the region is still in it";
  ok(destroy(memory.mr));
  EXPECT_EQ(destroy(pd), 0);
}

TEST_F(Device, ObjectsMayBeDestroyedInAnyOrderOnceFree) {
  std::mt19937 random(1);
  for (unsigned round = 0; round < target.rounds(20); ++round) {
    rdmadev_pd* domain = make_pd();
    const auto [a, b] = connect({.pd = domain});
    const Buffer& memory = buffer(100, local_write, domain);
    b.receive({memory.sge()});
    b.post(send({}));  // stays in flight
    std::vector<const void*> left = {domain, a.qp, a.cq, b.qp, b.cq, memory.mr};
    std::ranges::shuffle(left, random);
    for (int pass = 0; pass < 2; ++pass) {
      std::erase_if(left, [&](const void* object) {
        const int result = destroy(object);
        EXPECT_TRUE(result == 0 || result == -EBUSY) << rdmadev_error();
        return result == 0;
      });
    }
    EXPECT_TRUE(left.empty());
  }
}

TEST_F(Device, ClosingUnderTrafficStopsItAndTheDeviceOpensAgain) {
  Buffer& from = buffer(500'000);
  Buffer& to = buffer(500'000);
  const auto [a, b] = connect({.mtu = 256});
  a.post(std::vector(60, write({from.sge()}, to.remote())));
  ASSERT_TRUE(completes(a.cq, 0));
  disown_all();
  target.close();
  to.refill();

  reopen_with({});
  EXPECT_EQ(attempt(write({}, {})), success);
  EXPECT_TRUE(to.has_no_other_change());
}

TEST_F(Device, ThreadsMakeObjectsAndMoveTrafficAtOnce) {
  std::array<std::jthread, 3> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([this, pair = connect(), &from = buffer(5000), &to = unregistered(5000)] {
      for (unsigned round = 0; round < target.rounds(50); ++round) {
        from.refill();
        ASSERT_EQ(rdmadev_reg_mr(pd, to.at(), to.size(), local_write | remote_write, &to.mr), 0);
        EXPECT_EQ(pair.a.run(write({from.sge()}, to.remote())), success);
        EXPECT_TRUE(to.received(0, from.view()));
        ASSERT_EQ(rdmadev_dereg_mr(to.mr), 0);
      }
    });
  }
}

using DeviceWithServiceLcore = Device;

TEST_F(DeviceWithServiceLcore, AServiceLcoreMovesTrafficWithNoHelp) {
  Buffer& from = buffer(1);
  Buffer& to = buffer(1);
  from.store(0, bytes_of(~*to.at()));
  connect().a.post(write({from.sge()}, to.remote()));
  target.await("the WRITE", [&] { return std::atomic_ref{*to.at()}.load() == *from.at(); });
  EXPECT_TRUE(to.received(0, from.view()));
}

TEST_F(Device, FirstPsnsUseAllTheirBits) {
  uint32_t ever_set = 0;
  uint32_t always_set = UINT32_MAX;
  for (int count = 0; count < 100; ++count) {
    const uint32_t psn = rdmadev_random_psn();
    ever_set |= psn;
    always_set &= psn;
  }
  EXPECT_EQ(ever_set, 0xffffffU);
  EXPECT_EQ(always_set, 0U);
}

TEST_F(DeviceOnEmulator, ThePortReportsItsCable) {
  disown_all();
  target.close();
  const std::string spec = target.spec + ",cable=conformance";
  ok(rdmadev_open(spec.c_str(), &target.device));
  const auto state = [] {
    rdmadev_port_info port{.size = sizeof port};
    ok(rdmadev_query_port(target.device, &port));
    return port.state;
  };
  EXPECT_EQ(state(), RDMADEV_PORT_DOWN);
  rdmadev_device* other_end = nullptr;
  ok(rdmadev_open(spec.c_str(), &other_end));
  await_event(RDMADEV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(state(), RDMADEV_PORT_ACTIVE);
  ok(rdmadev_close(other_end));
  await_event(RDMADEV_EVENT_PORT_ERR);
  EXPECT_EQ(state(), RDMADEV_PORT_DOWN);
  reopen_with({});
}

TEST_F(DeviceOnEmulator, SilentFirmwareIsFatalAndFlushesEveryQueue) {
  reopen_with("stall=QUERY_QP,timeout_ms=500");
  const auto [a, b] = connect();
  a.post(send({}).id(1).unsignalled());  // waits for a receive
  rdmadev_qp_attr attr{.size = sizeof attr};
  EXPECT_TRUE(fails_with(rdmadev_query_qp(a.qp, &attr), -ETIMEDOUT, "QUERY_QP"));
  await_event(RDMADEV_EVENT_DEVICE_FATAL);
  EXPECT_TRUE(completes(a.cq, 1, flushed));
  b.receive({}, 2);
  EXPECT_TRUE(completes(b.cq, 2, flushed));
  EXPECT_TRUE(stays_empty(a.cq));
  disown_all();
  rdmadev_close(std::exchange(target.device, nullptr));
}

}  // namespace
}  // namespace conformance
