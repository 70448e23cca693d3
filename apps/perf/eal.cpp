// Chooses the EAL's options, so that the user needs none.
#include "apps/perf/eal.hpp"

#include <rte_alarm.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_random.h>
#include <sched.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <semaphore>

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

std::counting_semaphore held(0);
std::counting_semaphore released(0);

bool hold_interrupt_thread() {
  const auto hold = [](void*) {
    held.release();
    released.acquire();
  };
  return rte_eal_alarm_set(1, hold, nullptr) == 0 && held.try_acquire_for(std::chrono::seconds(60));
}

// The first visit may come in the same batch as other interrupts, and before them.
void let_interrupts_finish() {
  for (int visit = 0; visit < 2; ++visit) {
    hold_interrupt_thread();
    released.release();
  }
}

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

  // DPDK seeds itself as it loads, so a forked end would get the same MAC and the same patterns.
  rte_srand(std::random_device()());

  const bool is_pair = options.dev.empty();
  const unsigned second_lcore = rte_get_next_lcore(-1, 1, 0);
  has_one_cpu_ = is_pair ? second_lcore == RTE_MAX_LCORE : CPU_COUNT(&allowed) == 1;
  if (is_pair && role == Role::server && !has_one_cpu_) {
    run_on(rte_lcore_cpuset(second_lcore));
  } else if (!is_pair && options.eal.empty()) {
    run_on(allowed);  // or two ends on one host would both be pinned to its first CPU
  }
}

Eal::~Eal() {
  let_interrupts_finish();
  rte_eal_cleanup();
}

InterruptHold::InterruptHold() {
  if (!hold_interrupt_thread()) {
    fail("DPDK's interrupt thread does not respond");
  }
}

InterruptHold::~InterruptHold() {
  released.release();
  let_interrupts_finish();
}

}  // namespace perf
