#include "apps/common/eal.hpp"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_random.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

#include "apps/common/build_tree.hpp"
#include "apps/common/failure.hpp"
#include "lib/common/start_eal.hpp"

namespace app {
namespace {

bool mentions(const EalOptions& options, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(options.words, [&](const std::string& word) {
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

bool is_card(const std::string& spec) { return !spec.empty() && !spec.starts_with("emu_"); }

// From 25.11 on, the EAL refuses an option that comes twice, unless it takes a list as --log-level
// does. So a default is left out if the user has given that option, or one that conflicts with it.
std::vector<std::string> eal_words(const EalOptions& options) {
  std::vector<std::string> words = {options.program, "--log-level=lib.*:error",
                                    "--log-level=pmd.*:error", "--log-level=lib.rdmadev:warning"};
  if (!mentions(options, {"--no-shconf"})) {
    words.emplace_back("--no-shconf");
  }
  if (!options.telemetry && !mentions(options, {"--no-telemetry", "--telemetry"})) {
    words.emplace_back("--no-telemetry");
  }
  const bool allows_pci = mentions(options, {"-a", "--allow", "-b", "--block"});
  if (!allows_pci && !mentions(options, {"--no-pci"})) {
    words.emplace_back("--no-pci");
  }
  if (!mentions(options, {"--no-huge", "--in-memory", "--huge-", "--socket-mem", "--numa-mem",
                          "--legacy-mem"})) {
    if ((allows_pci || std::ranges::any_of(options.devices, is_card)) && has_free_hugepages()) {
      words.emplace_back("--in-memory");
    } else {
      words.emplace_back("--no-huge");
      if (!mentions(options, {"-m", "--memory-size"})) {
        words.insert(words.end(), {"-m", "1024"});
      }
    }
  }
  words.insert(words.end(), options.words.begin(), options.words.end());
  return words;
}

}  // namespace

Eal::Eal(const EalOptions& options) {
  sched_getaffinity(0, sizeof allowed_, &allowed_);

  use_fetched_firmware();
  if (!rdmadev::start_eal(eal_words(options))) {
    fail("cannot start DPDK's EAL: {}; {}", rte_strerror(rte_errno),
         options.words.empty() ? "reserve hugepages with 'dpdk-hugepages.py --setup 256M', and run "
                                 "as a user who may use them"
                               : "check the options before --");
  }

  // DPDK seeds itself as it loads, so a forked process would get the same MAC and random numbers.
  rte_srand(std::random_device()());
}

Eal::~Eal() { rte_eal_cleanup(); }

void Eal::unpin() const { sched_setaffinity(0, sizeof allowed_, &allowed_); }

}  // namespace app
