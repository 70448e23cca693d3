#include <gtest/gtest.h>

#include "test/sim/scenario.hpp"
#include "test/sim/virtual_world.hpp"
#include "test/support/memory_use.hpp"

namespace rdmadev::sim {
namespace {

uint64_t from_environment(const char* name, uint64_t otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

// scripts/soak sets the variables.
TEST(Seeds, KeepEveryInvariant) {
  const uint64_t first = from_environment("RDMADEV_FIRST_SEED", 1);
  const uint64_t count = from_environment("RDMADEV_SEEDS", 30);
  Tally tally;
  size_t early_heap = 0;
  for (uint64_t done = 0; done < count; ++done) {
    run_seed(first + done, tally);
    early_heap = done < 100 ? test::heap_bytes_in_use() : early_heap;
  }
  fmt::print("Seeds {} to {}: {} requests succeeded, {} failures were told, {} restarts\n", first,
             first + count - 1, tally.successes, tally.failures, tally.restarts);
  EXPECT_LT(test::heap_bytes_in_use(), early_heap + 200'000) << "the heap has leaked";
  if (count >= 30) {
    EXPECT_GT(tally.failures, 0);
    EXPECT_GT(tally.restarts, 0);
  }
}

// Bursts of work make memory swing, so this compares the lowest of the second and the last fifth.
TEST(Endurance, LeavesMemoryFlat) {
  const auto real_time = [] { return std::chrono::system_clock::now(); };
  const auto length = std::chrono::duration<double>(from_environment("RDMADEV_SECONDS", 2));
  std::array<size_t, 5> lowest;
  lowest.fill(SIZE_MAX);
  Tally tally;
  std::optional<std::chrono::system_clock::time_point> start;
  endure(
      [&] {
        start = start.value_or(real_time());
        const auto fifth = static_cast<size_t>(lowest.size() * (real_time() - *start) / length);
        size_t& least = lowest[std::min(fifth, lowest.size() - 1)];
        least = std::min(least, test::heap_bytes_in_use() + test::dma_bytes_in_use());
        return fifth < lowest.size();
      },
      tally);
  fmt::print("{} requests succeeded and {} failures were told. Memory went from {} to {} KiB.\n",
             tally.successes, tally.failures, lowest[1] >> 10, lowest[4] >> 10);
  EXPECT_LT(lowest[4] - lowest[4] / 50, lowest[1]);
}

TEST(Seeds, Replay) {
  const auto digest_of = [](uint64_t first) {
    Tally tally;
    for (uint64_t seed = first; seed < first + 4; ++seed) {
      run_seed(seed, tally);
    }
    return tally.digest;
  };
  const uint64_t digest = digest_of(1);
  EXPECT_NE(digest_of(5), digest);
  EXPECT_EQ(digest_of(1), digest);
}

}  // namespace
}  // namespace rdmadev::sim
