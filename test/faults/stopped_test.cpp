// What a device that has failed still owes its owner.
#include <gmock/gmock.h>

#include <future>

#include "lib/emu/local/local_function.hpp"
#include "lib/rdmadev/device.hpp"
#include "pmd/mlx5/emu/connectx.hpp"
#include "test/support/forwarding_function.hpp"
#include "test/support/loopback.hpp"
#include "test/support/memory_use.hpp"
#include "test/support/result.hpp"

namespace rdmadev::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

class Stopped : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    check(rdmadev_open((GetParam() + ",crash=query_qp").c_str(), &device));
    loop = std::make_unique<Loopback>(device);
    events();
  }
  void TearDown() override { EXPECT_EQ(rdmadev_close(device), 0); }

  void crash() const {
    rdmadev_qp_attr attr{.size = sizeof attr};
    ASSERT_EQ(rdmadev_query_qp(loop->qp, &attr), -EIO);
  }

  rdmadev_qp* make_qp_in_init(rdmadev_srq* srq = nullptr) const {
    rdmadev_qp_init_attr init = loop->init;
    init.srq = srq;
    rdmadev_qp* qp = nullptr;
    check(rdmadev_create_qp(loop->pd, &init, &qp));
    const rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = RDMADEV_QPS_INIT};
    check(rdmadev_modify_qp(qp, &attr, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS_FLAGS));
    return qp;
  }

  static void post_receive(rdmadev_qp* qp) {
    const rdmadev_recv_wr request{};
    ASSERT_EQ(rdmadev_post_recv(qp, &request, 1), 1);
  }

  bool polls_a_flush() const {
    rdmadev_wc done{};
    return rdmadev_poll(loop->cq, &done, 1) == 1 && done.status == RDMADEV_WC_WR_FLUSH_ERR;
  }

  // It lets the card do all that it has to.
  std::vector<uint32_t> events() const {
    std::vector<uint32_t> types;
    for (int turn = 0; turn < 300; ++turn) {
      if (rdmadev_event event; rdmadev_get_event(device, &event) == 0) {
        types.push_back(event.type);
      }
    }
    return types;
  }

  rdmadev_device* device = nullptr;
  std::unique_ptr<Loopback> loop;
};

TEST_P(Stopped, AThreadThatSleepsHearsOfEachFlush) {
  const auto arm = [&] { check(rdmadev_req_notify_cq(loop->cq, 0)); };
  const auto one_event = ElementsAre(RDMADEV_EVENT_COMPLETION);
  post_receive(loop->qp);
  post_receive(loop->qp);
  arm();
  crash();
  EXPECT_THAT(events(), ElementsAre(RDMADEV_EVENT_COMPLETION, RDMADEV_EVENT_DEVICE_FATAL));
  EXPECT_TRUE(polls_a_flush());
  arm();
  EXPECT_THAT(events(), one_event);
  EXPECT_TRUE(polls_a_flush());

  const rdmadev_send_wr write = loop->write(0);
  for (const bool sending : {false, true}) {
    arm();
    EXPECT_THAT(events(), IsEmpty());
    sending ? void(rdmadev_post_send(loop->qp, &write, 1)) : post_receive(loop->qp);
    EXPECT_THAT(events(), one_event);
    EXPECT_TRUE(polls_a_flush());
  }
  post_receive(loop->qp);
  EXPECT_THAT(events(), IsEmpty());
}

TEST_P(Stopped, AndOfACompletionFromBefore) {
  const rdmadev_send_wr write = loop->write(0);
  ASSERT_EQ(rdmadev_post_send(loop->qp, &write, 1), 1);
  events();
  crash();
  check(rdmadev_req_notify_cq(loop->cq, 0));
  EXPECT_THAT(events(), Contains(RDMADEV_EVENT_COMPLETION));
}

TEST_P(Stopped, AQpIsFlushedThoughItsModifyHadBeenAnswered) {
  rdmadev_qp* const qp = make_qp_in_init();
  post_receive(qp);
  rdmadev_qp_attr attr{.size = sizeof attr,
                       .qp_state = RDMADEV_QPS_RTR,
                       .path_mtu = 1024,
                       .dest_qp_num = rdmadev_qp_num(qp),
                       .path = {.dmac = {2}}};
  check(rdmadev_query_gid(device, 0, &attr.path.dgid));
  rdmadev_op* op = nullptr;
  check(rdmadev_modify_qp_async(qp, &attr, RDMADEV_QP_STATE | to_rtr, &op));
  events();
  crash();
  while (rdmadev_op_poll(op) == -EINPROGRESS) {
  }
  EXPECT_TRUE(polls_a_flush());
  EXPECT_FALSE(polls_a_flush());
}

TEST_P(Stopped, AQpOnASharedQueueReachesItsLastWqe) {
  rdmadev_srq* srq = nullptr;
  const rdmadev_srq_attr attr{.size = sizeof attr, .max_wr = 4, .max_sge = 1};
  check(rdmadev_create_srq(loop->pd, &attr, &srq));
  const rdmadev_qp_attr stop{.size = sizeof stop, .qp_state = RDMADEV_QPS_ERR};
  check(rdmadev_modify_qp(make_qp_in_init(srq), &stop, RDMADEV_QP_STATE));
  EXPECT_THAT(events(), ElementsAre(RDMADEV_EVENT_QP_LAST_WQE_REACHED));
  rdmadev_qp* const running = make_qp_in_init(srq);
  crash();
  EXPECT_THAT(events(), ElementsAre(RDMADEV_EVENT_DEVICE_FATAL, RDMADEV_EVENT_QP_LAST_WQE_REACHED));
  check(rdmadev_modify_qp(running, &stop, RDMADEV_QP_STATE));
  EXPECT_THAT(events(), IsEmpty());
}

using StoppedMlx5 = Stopped;

TEST_P(StoppedMlx5, AnnouncesTheFlushOfATagOperation) {
  rdmadev_srq* srq = nullptr;
  const rdmadev_srq_attr attr{.size = sizeof attr,
                              .srq_type = RDMADEV_SRQT_TM,
                              .max_wr = 4,
                              .cq = loop->cq,
                              .max_tags = 4,
                              .max_ops = 4};
  check(rdmadev_create_srq(loop->pd, &attr, &srq));
  crash();
  events();
  check(rdmadev_req_notify_cq(loop->cq, 0));
  rdmadev_tag_op sync{.opcode = RDMADEV_TAG_SYNC, .flags = RDMADEV_TAG_SIGNALED};
  ASSERT_EQ(rdmadev_post_tag_ops(srq, &sync, 1), 1);
  EXPECT_THAT(events(), ElementsAre(RDMADEV_EVENT_COMPLETION));
  EXPECT_TRUE(polls_a_flush());
}

// A thread that waits for the firmware holds the lock.
TEST_P(Stopped, AnEventNeedsNotTheDevicesLock) {
  crash();
  const auto lock = device->lock();
  EXPECT_THAT(std::async(std::launch::async, [&] { return events(); }).get(),
              ElementsAre(RDMADEV_EVENT_DEVICE_FATAL));
}

INSTANTIATE_TEST_SUITE_P(, Stopped, testing::Values("emu_mlx5", "emu_mlx4", "emu_qedr"),
                         [](const auto& test) { return test.param; });

INSTANTIATE_TEST_SUITE_P(, StoppedMlx5, testing::Values("emu_mlx5"));

TEST(StoppedQedr, GivesUpARegionThoughItsPortDoesNotDrain) {
  rdmadev_device* device = nullptr;
  check(rdmadev_open("emu_qedr,firmware=awkward,seed=1,timeout_ms=1000,stall=nig_drain", &device));
  for (int regions = 0; regions < 100 && !device->has_failed(); ++regions) {
    const Loopback loop{device};
    EXPECT_EQ(rdmadev_dereg_mr(loop.mr), 0) << rdmadev_error();
  }
  EXPECT_TRUE(device->has_failed());
  EXPECT_EQ(rdmadev_close(device), 0);
}

struct Unstoppable final : ForwardingFunction {
  using ForwardingFunction::ForwardingFunction;
  Result<> reset() override { return obeys ? card->reset() : fail(EIO, "no"); }
  Result<> set_bus_master(bool on) override {
    return obeys ? card->set_bus_master(on) : fail(EIO, "no");
  }

  bool obeys = true;
};

[[noreturn]] void exit_with_whether_memory_was_freed() {
  DeviceArgs args = must(DeviceArgs::parse("emu_mlx5"));
  const Settings settings = must(Settings::take(args));
  auto function = std::make_unique<Unstoppable>(must(emu::make_local_function(
      args, [&](emu::PciHost& host) { return mlx5::emu::make_connectx(args, host); })));
  bool& obeys = function->obeys;
  auto device = std::make_unique<rdmadev_device>(std::move(function));
  const size_t before = dma_bytes_in_use();
  must(device->start(*std::ranges::find(pmd_table(), "mlx5", &Pmd::name), settings));
  const size_t held = dma_bytes_in_use();
  obeys = false;
  device->fail({EIO, "the test asks for it"});
  must(device->close());
  device.reset();
  std::_Exit(held > before && dma_bytes_in_use() == held ? 0 : 1);
}

// In a process of its own, which takes the leak with it.
TEST(UnstoppableCard, KeepsItsMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_whether_memory_was_freed(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace rdmadev::test
