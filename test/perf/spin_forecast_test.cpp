// The progress thread spins across a gap only where that has been seen to pay.
#include "lib/compat/verbs/spin_forecast.hpp"

#include <gtest/gtest.h>

namespace {

using namespace std::chrono_literals;
using compat::SpinForecast;

// Bursts that each come only after the thread has gone to sleep. Gives how often it spun in vain.
int long_spins(SpinForecast& spin, int bursts, SpinForecast::Duration work,
               SpinForecast::Duration gap) {
  int count = 0;
  for (int burst = 0; burst < bursts; ++burst) {
    count += spin.length_after(work) == SpinForecast::longest_spin ? 1 : 0;
    spin.note_sleep(work, gap);
  }
  return count;
}

TEST(Spin, BridgesTheGapsOfAStream) {
  SpinForecast spin;
  EXPECT_EQ(spin.length_after(8us), 2us);
  spin.note_sleep(8us, 15us);
  EXPECT_EQ(spin.length_after(8us), SpinForecast::longest_spin);
  spin.note_sleep(10ms, 1s);
  EXPECT_EQ(spin.length_after(8us), SpinForecast::longest_spin);
}

TEST(Spin, IsNotTriedForLoneMessagesOrLongGaps) {
  SpinForecast spin;
  EXPECT_EQ(long_spins(spin, 100, 1us, 15us), 0);
  EXPECT_EQ(long_spins(spin, 100, 8us, 1ms), 0);
}

TEST(Spin, BecomesRareWhileTheProgramNeedsTheCpu) {
  SpinForecast spin;
  const int spins = long_spins(spin, 10'000, 8us, 15us);
  EXPECT_GT(spins, 10);
  EXPECT_LT(spins, 50);
}

}  // namespace
