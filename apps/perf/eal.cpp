// Chooses the EAL's options, so that the user needs none.
#include "apps/perf/eal.hpp"

#include <rte_alarm.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <sched.h>

#include <filesystem>
#include <fstream>

#include "apps/perf/failure.hpp"

namespace perf {
namespace {

bool mentions(const Options& options, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(options.eal, [&](const std::string& word) {
    return std::ranges::any_of(prefixes, [&](auto prefix) { return word.starts_with(prefix); });
  });
}

bool has_free_hugepages() {
  std::error_code absent;
  for (const auto& size : std::filesystem::directory_iterator("/sys/kernel/mm/hugepages", absent)) {
    if (unsigned free = 0; std::ifstream(size.path() / "free_hugepages") >> free && free != 0) {
      return true;
    }
  }
  return false;
}

std::vector<std::string> eal_words(const Options& options) {
  std::vector<std::string> words = {"rdmadev-perf", "--no-shconf", "--no-telemetry",
                                    "--log-level=lib.*:error", "--log-level=pmd.*:error"};
  if (!mentions(options, {"-a", "--allow", "-b", "--block"})) {
    words.emplace_back("--no-pci");
  }
  if (!mentions(options, {"--no-huge", "--in-memory", "--huge-", "--socket-mem", "--legacy-mem"})) {
    // A card with no hugepages starts too: opening it then names the first thing that is amiss.
    if (!options.dev.empty() && !options.dev.starts_with("emu_") && has_free_hugepages()) {
      words.emplace_back("--in-memory");
    } else {
      words.insert(words.end(), {"--no-huge", "-m", "1024"});
    }
  }
  words.insert(words.end(), options.eal.begin(), options.eal.end());
  return words;
}

void run_on(const cpu_set_t& cpus) { sched_setaffinity(0, sizeof cpus, &cpus); }

}  // namespace

Eal::Eal(const Options& options, Role role) {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);

  std::vector<std::string> words = eal_words(options);
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  if (rte_eal_init(static_cast<int>(words.size()), arguments.data()) < 0) {
    fail("cannot start DPDK's EAL: {}; {}", rte_strerror(rte_errno),
         options.eal.empty() ? "reserve hugepages with 'dpdk-hugepages.py --setup 256M', and run "
                               "as a user who may use them"
                             : "check the options before --");
  }

  const bool is_pair = options.dev.empty();
  const unsigned second_lcore = rte_get_next_lcore(rte_get_main_lcore(), 1, 1);
  has_one_cpu_ = is_pair ? second_lcore == RTE_MAX_LCORE : CPU_COUNT(&allowed) == 1;
  if (is_pair && role == Role::server && !has_one_cpu_) {
    run_on(rte_lcore_cpuset(second_lcore));
  } else if (!is_pair && options.eal.empty()) {
    run_on(allowed);  // or two ends on one host would both be pinned to its first CPU
  }
}

Eal::~Eal() {
  released_.release();
  rte_eal_cleanup();
}

void Eal::park_interrupt_thread() {
  const auto park = [](void* eal) {
    static_cast<Eal*>(eal)->parked_.release();
    static_cast<Eal*>(eal)->released_.acquire();
  };
  if (rte_eal_alarm_set(1, park, this) != 0 || !parked_.try_acquire_for(std::chrono::seconds(60))) {
    fail("DPDK's interrupt thread does not respond");
  }
}

}  // namespace perf
