#include "lib/base/clock.hpp"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

namespace rdmadev {
namespace {

// The alarm ends a sleep that never would.
TEST(SleepDeathTest, LastsItsTimeAndEndsUnderSignalsThatComeWithinTheTimerSlack) {
  const auto sleep_under_signals = [] {
    using namespace std::chrono_literals;
    alarm(60);
    prctl(PR_SET_TIMERSLACK, Duration{10ms}.count());
    std::signal(SIGUSR1, [](int) {});
    sigevent event{.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_SIGNAL};
    timer_t timer{};
    const itimerspec often{{0, 1'000'000}, {0, 1'000'000}};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
        timer_settime(timer, 0, &often, nullptr) != 0) {
      _exit(2);
    }
    const Time start = Clock::now();
    sleep_for(20ms);
    _exit(Clock::now() - start >= 20ms ? 0 : 1);
  };
  EXPECT_EXIT(sleep_under_signals(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace rdmadev
