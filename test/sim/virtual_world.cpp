#include "test/sim/virtual_world.hpp"

#include <rte_cycles.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "lib/emu/local/quick_clock.hpp"

namespace rdmadev::sim {
namespace {

constexpr Time dawn{1000s};

uint64_t world_seed = 0;
Time world_time = dawn;
std::mt19937_64 world_random;

}  // namespace

void begin_world(uint64_t seed) {
  world_seed = seed;
  world_time = dawn;
  world_random.seed(seed);
}

void pass_time(Duration time) {
  world_time += time;
  // An emulated card looks at the clock again only after this many ticks.
  for (const uint64_t start = rte_rdtsc(); rte_rdtsc() - start <= emu::QuickClock::largest_lag();) {
  }
}

uint64_t below(uint64_t limit) { return world_random() % limit; }

void fill(std::span<std::byte> bytes, uint64_t name) {
  for (size_t at = 0; at < bytes.size(); at += sizeof name) {
    const uint64_t word = ((name << 24) + at + 1) * 0x9e3779b97f4a7c15 >> 7;
    std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
  }
}

bool holds(std::span<const std::byte> bytes, uint64_t name) {
  std::vector<std::byte> expected(bytes.size());
  fill(expected, name);
  return bytes.empty() || std::memcmp(bytes.data(), expected.data(), bytes.size()) == 0;
}

void report_violation(std::string_view text) {
  if (Clock::now() == world_time) {
    fmt::print(stderr, "FAILED at {:.6f} s: {}\nReplay it with: scripts/soak --seed {}\n",
               std::chrono::duration<double>(world_time - dawn).count(), text, world_seed);
  } else {
    fmt::print(stderr, "FAILED: {}\n", text);
  }
  _exit(1);
}

extern "C" {

// std::chrono::steady_clock::now()
Time::rep __wrap__ZNSt6chrono3_V212steady_clock3nowEv() {
  return world_time.time_since_epoch().count();
}

int __wrap_nanosleep(const timespec* time, timespec* /*left*/) {
  pass_time(std::chrono::seconds{time->tv_sec} + std::chrono::nanoseconds{time->tv_nsec});
  return 0;
}

int __wrap_sched_yield() {
  pass_time(1us);
  return 0;
}

uint32_t __wrap_arc4random() { return world_random(); }
uint32_t __wrap_arc4random_uniform(uint32_t limit) { return below(limit); }
void __wrap_arc4random_buf(void* bytes, size_t size) {
  fill({static_cast<std::byte*>(bytes), size}, world_random());
}
}

}  // namespace rdmadev::sim
