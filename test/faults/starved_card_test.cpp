// An emulated card that runs out of memory in the middle of a step.
#include <gtest/gtest.h>

#include "test/support/loopback.hpp"
#include "test/support/meddled_card.hpp"
#include "test/support/result.hpp"

namespace rdmadev::test {
namespace {

struct StarvedCard : testing::TestWithParam<std::string>, Meddler {
  void before_dma(Iova /*iova*/, const emu::DmaWindow& /*window*/) override {
    if (std::exchange(is_starved, false)) {
      throw std::bad_alloc{};
    }
  }

  bool is_starved = false;
};

TEST_P(StarvedCard, FailsAndFlushesItsWork) {
  rdmadev_device* const device = must(MeddledCard::open(GetParam(), *this));
  const Loopback loopback{device};
  const rdmadev_send_wr request = loopback.write(1);
  ASSERT_EQ(rdmadev_post_send(loopback.qp, &request, 1), 1);
  is_starved = true;

  const Time give_up = Clock::now() + std::chrono::seconds{60};
  rdmadev_wc completion{};
  while (rdmadev_poll(loopback.cq, &completion, 1) == 0) {
    ASSERT_LT(Clock::now(), give_up);
  }
  EXPECT_EQ(completion.status, RDMADEV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(device->has_failed());
  EXPECT_EQ(rdmadev_close(device), 0);
}

INSTANTIATE_TEST_SUITE_P(, StarvedCard, testing::Values("emu_mlx5", "emu_mlx4", "emu_qedr"),
                         [](const auto& family) { return family.param; });

}  // namespace
}  // namespace rdmadev::test
