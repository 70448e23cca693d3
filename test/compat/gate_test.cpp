// The drop-in's biased lock.
#include "lib/compat/verbs/gate.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace compat {

// What the gate asks of the rest of the library.
static unsigned forks = 0;
unsigned fork_count() { return forks; }
void explain(const char* /*line*/) {}
const rdmadev_info& device_info() {
  static const rdmadev_info card{.doorbell = RDMADEV_DOORBELL_MMIO};
  return card;
}

namespace {

// Enters as a post does, and says whether the thread was favoured.
bool work(const Gate& gate, const auto& body) {
  if (ThreadSlot& slot = gate.slot(); slot.enter()) {
    body();
    slot.leave();
    return true;
  }
  through(gate, [&] { return body(), 0; });
  return false;
}

bool is_favoured(const Gate& gate) {
  return work(gate, [] {});
}

TEST(Gate, TheFavourFollowsTheThreadThatDoesTheWork) {
  const Gate gate;
  EXPECT_FALSE(is_favoured(gate));
  EXPECT_TRUE(is_favoured(gate));
  std::jthread{[&] {
    EXPECT_FALSE(is_favoured(gate));
    for (int call = 0; call < 100; ++call) {
      is_favoured(gate);
    }
    EXPECT_TRUE(is_favoured(gate));
  }}.join();
  EXPECT_FALSE(is_favoured(gate));
}

TEST(Gate, AnotherThreadWaitsUntilTheFavouredOneHasLeft) {
  const Gate gate;
  is_favoured(gate);
  std::atomic<bool> has_left = false;
  std::jthread other;
  EXPECT_TRUE(work(gate, [&] {
    other = std::jthread{[&] { work(gate, [&] { EXPECT_TRUE(has_left); }); }};
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
    has_left = true;
  }));
}

TEST(Gate, ThreadsOnJoinedGatesExcludeEachOther) {
  constexpr int threads = 6;
  constexpr int calls = 2000;
  for (int round = 0; round < 10; ++round) {
    const std::array<Gate, 2> gates;
    is_favoured(gates[0]);
    is_favoured(gates[1]);
    gates[0].join(gates[1]);
    volatile int count = 0;
    const auto add = [&](const Gate* gate) {
      for (int call = 0; call < calls; ++call) {
        work(*gate, [&] { count = count + 1; });
      }
    };
    std::vector<std::jthread> others;
    for (int index = 1; index < threads; ++index) {
      others.emplace_back(add, &gates[index % 2]);
    }
    add(gates.data());
    others.clear();
    ASSERT_EQ(count, threads * calls);
  }
}

TEST(Gate, AForkedChildIsNotFavoured) {
  const Gate gate;
  is_favoured(gate);
  ++forks;
  EXPECT_FALSE(gate.slot().enter());
  EXPECT_EQ(through(gate, [] { return 0; }), ENODEV);
  --forks;
}

}  // namespace
}  // namespace compat
