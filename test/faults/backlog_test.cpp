// Destroying QPs while the completions of many others wait on their CQ.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "test/support/workbench.hpp"

namespace rdmadev::test {
namespace {

class ManyWaiting : public testing::TestWithParam<std::string>, public Workbench {
 protected:
  ManyWaiting() : Workbench(("emu_" + GetParam()).c_str()) {
    const rdmadev_cq_attr attr{.size = sizeof attr, .cqe = capacity};
    check(rdmadev_alloc_pd(device, &pd));
    check(rdmadev_create_cq(device, &attr, &cq));
  }

  void add_qp() {
    rdmadev_qp* qp = nullptr;
    const rdmadev_qp_init_attr init = rc_qp(cq);
    check(rdmadev_create_qp(pd, &init, &qp));
    connect_to(qp, device, qp);
    qps.push_back(qp);
    for (unsigned count = 0; count < writes_per_qp; ++count) {
      const rdmadev_send_wr request{
          .wr_id = ++posted, .opcode = RDMADEV_WR_RDMA_WRITE, .send_flags = RDMADEV_SEND_SIGNALED};
      ASSERT_EQ(rdmadev_post_send(qp, &request, 1), 1);
      waiting[posted] = rdmadev_qp_num(qp);
    }
    for (unsigned step = 0; step < 10; ++step) {
      rdmadev_progress(device);
    }
  }

  void destroy_qp(size_t index) {
    std::erase_if(waiting, [&](auto entry) { return entry.second == rdmadev_qp_num(qps[index]); });
    check(rdmadev_destroy_qp(qps[index]));
    qps.erase(qps.begin() + static_cast<ptrdiff_t>(index));
  }

  void expect_oldest(size_t count) {
    std::vector<rdmadev_wc> completions(count);
    completions.resize(rdmadev_poll(cq, completions.data(), count));
    ASSERT_EQ(completions.size(), std::min(count, waiting.size()));
    for (const rdmadev_wc& completion : completions) {
      EXPECT_EQ(completion.status, RDMADEV_WC_SUCCESS);
      EXPECT_EQ(completion.wr_id, waiting.begin()->first);
      EXPECT_EQ(completion.qp_num, waiting.begin()->second);
      waiting.erase(waiting.begin());
    }
  }

  static constexpr uint32_t most_qps = 60;
  static constexpr uint32_t writes_per_qp = 3;
  static constexpr uint32_t capacity = most_qps * writes_per_qp;

  rdmadev_pd* pd = nullptr;
  rdmadev_cq* cq = nullptr;
  std::vector<rdmadev_qp*> qps;
  uint64_t posted = 0;
  std::map<uint64_t, uint32_t> waiting;  // each wr_id and its QP
};

TEST_P(ManyWaiting, TheOthersCompleteOnceAndInOrder) {
  std::minstd_rand random{1};  // NOLINT(cert-msc51-cpp,cert-msc32-c)
  for (unsigned round = 0; round < 400 && !HasFailure(); ++round) {
    while (qps.size() < most_qps) {
      add_qp();
    }
    destroy_qp(random() % qps.size());
    expect_oldest(round % 50 == 49 ? capacity : random() % 3);
  }
}

TEST_P(ManyWaiting, CountsForNotificationAndResizing) {
  while (qps.size() < most_qps) {
    add_qp();
  }
  destroy_qp(1);
  check(rdmadev_req_notify_cq(cq, 0));
  rdmadev_event event{};
  do {
    check(rdmadev_get_event(device, &event));
  } while (event.type != RDMADEV_EVENT_COMPLETION);
  if (has(RDMADEV_CAP_RESIZE_CQ)) {
    EXPECT_EQ(rdmadev_resize_cq(cq, waiting.size() - 1), -EINVAL);
    check(rdmadev_resize_cq(cq, 10 * capacity));
  }
  add_qp();
  expect_oldest(capacity);
}

INSTANTIATE_TEST_SUITE_P(, ManyWaiting, testing::Values("mlx5", "mlx4", "qedr"),
                         [](const auto& family) { return family.param; });

}  // namespace
}  // namespace rdmadev::test
