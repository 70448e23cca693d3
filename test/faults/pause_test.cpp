// A process that is held up for longer than timeout_ms, at any moment. The test has its own
// clock_gettime(), so a pause is a jump of the clock, as it is to a process that was stopped.
#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "lib/base/deadline.hpp"
#include "test/support/workbench.hpp"

namespace rdmadev::test {
namespace {

using namespace std::chrono_literals;

constexpr time_t pause_seconds = 3600;
std::atomic<time_t> seconds_paused = 0;
// A pause comes before every so many readings of the clock, if this is not 0.
thread_local unsigned pause_period = 0;
thread_local unsigned readings = 0;

class Pause : public testing::TestWithParam<std::string> {
 protected:
  static std::string spec(const std::string& keys) { return "emu_" + GetParam() + "," + keys; }
  void TearDown() override { pause_period = 0; }

  static void expect_healthy(Workbench& bench) {
    for (rdmadev_event event{}; rdmadev_get_event(bench.device, &event) == 0;) {
      EXPECT_NE(event.type, RDMADEV_EVENT_DEVICE_FATAL);
    }
    EXPECT_EQ(bench.close(), 0) << rdmadev_error();
  }

  // Pauses after every poll. The emulator reads the clock only once the CPU's counter has moved on.
  static int finish_slowly(rdmadev_op* op) {
    int status = 0;
    do {
      seconds_paused += pause_seconds;
      sleep_for(10us);
    } while ((status = rdmadev_op_poll(op)) == -EINPROGRESS);
    return status;
  }
};

// Awkward firmware is never done by the first look, so each wait spans some pause.
TEST_P(Pause, InAnyWaitHarmsNothing) {
  for (const unsigned period : {7, 13, 31}) {
    pause_period = period;
    Workbench bench{spec("firmware=awkward,seed=" + std::to_string(period)).c_str()};
    const Loopback loopback{bench.device};
    check(rdmadev_rereg_mr(loopback.mr, loopback.pd, nullptr, 0, RDMADEV_ACCESS_LOCAL_WRITE));
    check(rdmadev_mad_start(bench.device));
    expect_healthy(bench);
  }
}

TEST_P(Pause, BetweenPollsOfOperationsHarmsNothing) {
  Workbench bench{spec("firmware=awkward").c_str()};
  const Loopback loopback{bench.device};
  std::array<rdmadev_op*, 40> ops{};
  std::array<rdmadev_mr*, ops.size()> regions{};
  for (size_t index = 0; index < ops.size(); ++index) {
    check(rdmadev_reg_mr_async(loopback.pd, loopback.buffer.data(), 8, 0, &regions[index],
                               &ops[index]));
  }
  for (rdmadev_op* op : ops) {
    EXPECT_EQ(finish_slowly(op), 0) << rdmadev_error();
  }
  expect_healthy(bench);
}

TEST_P(Pause, WithNothingInFlightHarmsNothing) {
  Workbench bench{spec("seed=1").c_str()};
  check(rdmadev_mad_start(bench.device));
  for (int polls = 0; polls < 2 * Deadline::least_checks; ++polls) {
    seconds_paused += pause_seconds;
    rdmadev_progress(bench.device);
  }
  expect_healthy(bench);
}

TEST_P(Pause, DoesNotHideStalledFirmware) {
  const std::string command = GetParam() == "mlx5"   ? "create_mkey"
                              : GetParam() == "mlx4" ? "sw2hw_mpt"
                                                     : "register_mr";
  const Workbench bench{spec("stall=" + command).c_str()};
  rdmadev_pd* pd = nullptr;
  rdmadev_mr* region = nullptr;
  rdmadev_op* op = nullptr;
  uint64_t word = 0;
  check(rdmadev_alloc_pd(bench.device, &pd));
  check(rdmadev_reg_mr_async(pd, &word, sizeof word, 0, &region, &op));
  const time_t before = seconds_paused;
  EXPECT_EQ(finish_slowly(op), -ETIMEDOUT);
  EXPECT_LE((seconds_paused - before) / pause_seconds, Deadline::least_checks + 1);
}

INSTANTIATE_TEST_SUITE_P(, Pause, testing::Values("mlx5", "mlx4", "qedr"),
                         [](const auto& family) { return family.param; });

TEST(Deadline, PassesOnTimeForAWaiterThatKeepsChecking) {
  const Time start = Clock::now();
  Deadline deadline{1s, start};
  for (Duration waited = 1ms; waited <= 1s; waited += 1ms) {
    EXPECT_EQ(deadline.has_passed(start + waited), waited == 1s);
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  if (pause_period != 0 && ++readings % pause_period == 0) {
    seconds_paused += pause_seconds;
  }
  const auto status = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  time->tv_sec += clock == CLOCK_MONOTONIC ? seconds_paused.load() : 0;
  return status;
}

}  // namespace rdmadev::test
