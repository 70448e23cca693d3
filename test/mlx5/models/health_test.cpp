// What the driver makes of the firmware's health and of its time limits.
#include <gmock/gmock.h>
#include <rte_log.h>

#include "lib/rdmadev/device.hpp"
#include "test/mlx5/models/model_file.hpp"
#include "test/net/station.hpp"
#include "test/support/loopback.hpp"

namespace rdmadev::test {
namespace {

using testing::HasSubstr;

// Each fault follows the query of a QP, after which the driver gives no further command.
class Health : public testing::Test {
 protected:
  void strike(const std::string& fault) {
    station.emplace("emu_mlx5,model=cx7," + fast_polls.key() + "," + fault + "=query_qp");
    loopback.emplace(station->device);
    rdmadev_qp_attr attr{.size = sizeof attr};
    const int status = rdmadev_query_qp(loopback->qp, &attr);
    EXPECT_EQ(status, 0) << rdmadev_error();
  }

  bool is_reported_dead() const {
    rdmadev_progress(station->device);
    rdmadev_event event{};
    return rdmadev_get_event(station->device, &event) == 0 &&
           event.type == RDMADEV_EVENT_DEVICE_FATAL;
  }

  std::string cause_of_death() const {
    await("the failure", [&] { return is_reported_dead(); });
    return station->device->failure().value().message;
  }

  uint32_t status_of_a_write() const {
    const rdmadev_send_wr request = loopback->write(1);
    EXPECT_EQ(rdmadev_post_send(loopback->qp, &request, 1), 1);
    rdmadev_wc completion{};
    await("a completion", [&] { return rdmadev_poll(loopback->cq, &completion, 1) == 1; });
    return completion.status;
  }

  ModelFile fast_polls{"dtor.health_poll_to=7"};
  std::optional<Loopback> loopback;
  std::optional<Station> station;
};

TEST_F(Health, ASurvivableAssertionIsLoggedOnceAndEndsNoConnection) {
  strike("assert");
  const int level = rte_log_get_level(rte_log_register("lib.rdmadev"));
  rte_log_set_level_pattern("lib.rdmadev", RTE_LOG_WARNING);
  testing::internal::CaptureStderr();
  rte_openlog_stream(stderr);
  // The driver looks at least four times a second.
  const Time end = Clock::now() + std::chrono::seconds{1};
  bool is_dead = false;
  await("a second to pass", [&] {
    const bool is_over = Clock::now() > end;
    is_dead = is_reported_dead();
    return is_dead || is_over;
  });
  rte_openlog_stream(nullptr);
  const std::string logged = testing::internal::GetCapturedStderr();
  rte_log_set_level_pattern("lib.rdmadev", level);

  EXPECT_FALSE(is_dead);
  EXPECT_THAT(logged, HasSubstr("the firmware reports fw_err (0x1)"));
  EXPECT_EQ(std::ranges::count(logged, '\n'), 1) << logged;
  EXPECT_EQ(status_of_a_write(), RDMADEV_WC_SUCCESS);
}

TEST_F(Health, HungFirmwareIsNoticedWithoutACommand) {
  strike("hang");
  EXPECT_THAT(cause_of_death(), HasSubstr("health counter has stood still for 21 ms"));
  EXPECT_EQ(status_of_a_write(), RDMADEV_WC_WR_FLUSH_ERR);
}

TEST_F(Health, SoIsADisabledFunction) {
  strike("disable");
  EXPECT_THAT(cause_of_death(), HasSubstr("has disabled the function"));
  EXPECT_EQ(status_of_a_write(), RDMADEV_WC_WR_FLUSH_ERR);
}

TEST(TimeLimits, AreTheCardsOwnUnlessTheKeyIsGiven) {
  const ModelFile one_second{"init.cmd_exec_to=0x20000001"};
  const std::string spec = "emu_mlx5,model=cx7,stall=enable_hca," + one_second.key();
  rdmadev_device* device = nullptr;
  EXPECT_TRUE(refused(rdmadev_open(spec.c_str(), &device), ETIMEDOUT, "ENABLE_HCA in 1000 ms"));
  EXPECT_TRUE(refused(rdmadev_open((spec + ",timeout_ms=200").c_str(), &device), ETIMEDOUT,
                      "ENABLE_HCA in 200 ms"));
}

}  // namespace
}  // namespace rdmadev::test
