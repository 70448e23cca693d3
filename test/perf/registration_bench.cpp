// For scripts/bench: times the registration of some memory, and of ten times as much.
#include <fmt/core.h>
#include <rdmadev.h>
#include <rte_eal.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr size_t small_bytes = 100 << 20;
constexpr size_t samples = 9;

void check(int result) {
  if (result != 0) {
    fmt::print(stderr, "{}\n", rdmadev_error());
    std::exit(1);
  }
}

double microseconds_to_register(rdmadev_pd* pd, void* memory, size_t bytes) {
  rdmadev_mr* mr = nullptr;
  const auto start = std::chrono::steady_clock::now();
  check(rdmadev_reg_mr(pd, memory, bytes, RDMADEV_ACCESS_LOCAL_WRITE, &mr));
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  check(rdmadev_dereg_mr(mr));
  return took.count();
}

double median(std::array<double, samples> values) {
  std::ranges::sort(values);
  return values[samples / 2];
}

}  // namespace

int main(int argc, char** argv) {
  std::array<std::string, 7> words = {argv[0],
                                      "--no-huge",
                                      "-m1024",
                                      "--no-pci",
                                      "--no-shconf",
                                      "--no-telemetry",
                                      "--log-level=lib.*:error"};
  std::array<char*, words.size() + 1> arguments{};
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  if (argc != 2 || rte_eal_init(words.size(), arguments.data()) < 0) {
    fmt::print(stderr, "Usage: registration-bench EMULATED_DEVICE\n");
    return 2;
  }
  rdmadev_device* device = nullptr;
  rdmadev_pd* pd = nullptr;
  check(rdmadev_open(argv[1], &device));
  check(rdmadev_alloc_pd(device, &pd));

  std::vector<std::byte> memory(10 * small_bytes);
  std::array<double, samples> small{};
  std::array<double, samples> large{};
  for (size_t index = 0; index < samples; ++index) {
    small[index] = microseconds_to_register(pd, memory.data(), small_bytes);
    large[index] = microseconds_to_register(pd, memory.data(), memory.size());
  }
  check(rdmadev_close(device));
  fmt::print("{{\"small_bytes\":{},\"small_us\":{},\"large_us\":{}}}\n", small_bytes, median(small),
             median(large));
  return 0;
}
