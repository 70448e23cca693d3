// Arm's counter may run a hundred times slower than a TSC. A loaded machine only lengthens these
// waits, which no check minds.
#include "lib/base/ticks.hpp"

#include <gtest/gtest.h>

#include "lib/emu/local/quick_clock.hpp"
#include "lib/rdmadev/health_timer.hpp"

namespace rdmadev {
namespace {

using namespace std::chrono_literals;

TEST(Ticks, AreWithinAFactorOfThreeOfTheClock) {
  const Time before = Clock::now();
  const uint64_t first = rte_rdtsc();
  sleep_for(2ms);
  const uint64_t ticks = rte_rdtsc() - first;
  const Duration at_most = Clock::now() - before;
  EXPECT_GE(ticks, rough_ticks_in(2ms) / 3);
  EXPECT_LE(ticks, rough_ticks_in(at_most) * 3);
}

TEST(Ticks, TheQuickClockLagsByOnlyMicroseconds) {
  emu::QuickClock clock;
  for (int round = 0; round < 100; ++round) {
    const Time earlier = Clock::now();
    while (Clock::now() - earlier < 10us) {
    }
    ASSERT_GE(clock.now(), earlier);
  }
}

TEST(Ticks, HealthIsReadSeveralTimesASecond) {
  HealthTimer timer;
  ASSERT_TRUE(timer.take_turn());
  sleep_for(300ms);
  EXPECT_TRUE(timer.take_turn());
}

}  // namespace
}  // namespace rdmadev
