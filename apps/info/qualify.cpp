#include "apps/info/qualify.hpp"

#include <fmt/ranges.h>
#include <rte_log.h>

#include <filesystem>
#include <regex>

#include "apps/common/eal.hpp"
#include "apps/info/preflight.hpp"
#include "apps/info/qualify_file.hpp"
#include "apps/info/report.hpp"
#include "apps/info/step.hpp"

namespace info {
namespace {

using Words = std::vector<std::string>;

// After so many crashes and hangs, the rest of the suite would most likely go the same way.
constexpr unsigned most_suite_runs = 8;

// It is installed beside this program. A build has a folder for each.
std::string find_program(const std::string& name, const std::string& folder_in_build) {
  const auto here = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const auto built = here / "../.." / folder_in_build / name;
  return !exists(here / name) && exists(built) ? built.lexically_normal() : here / name;
}

// For a command that the user will paste into a shell.
std::string shell_word(const std::string& text) {
  return std::regex_match(text, std::regex(R"([\w,=./:+-]+)"))
             ? text
             : "'" + std::regex_replace(text, std::regex("'"), R"('\'')") + "'";
}

// Follows GoogleTest's output over the runs that it takes to get through the suite.
class SuiteTally {
 public:
  // Says whether a case has begun.
  bool read(const std::string& line) {
    static const std::regex mark(R"(^\[ +(RUN|OK|FAILED|SKIPPED) +\] ([\w/.]+))");
    std::smatch found;
    if (!line.starts_with("[ ") || !std::regex_search(line, found, mark)) {
      return false;
    }
    if (found[1] == "RUN") {
      running_ = begun.emplace_back(found[2]);
      return true;
    }
    // The summary at the end names failed and skipped cases once more.
    if (found[2] == running_) {
      (found[1] == "OK"        ? passed
       : found[1] == "SKIPPED" ? skipped
                               : failed)
          .push_back(std::exchange(running_, {}));
    }
    return false;
  }

  // Blames the case that was running, and says whether there was one.
  bool blame(const std::string& failure) {
    if (running_.empty()) {
      return false;
    }
    failed.push_back(fmt::format("{} ({})", std::exchange(running_, {}), failure));
    return true;
  }

  Words begun;
  Words passed;
  Words skipped;
  Words failed;

 private:
  std::string running_;
};

class Qualifier {
 public:
  explicit Qualifier(const Qualification& job) : job_(job), file_(job.path) {}

  bool run() {
    file_.add(describe_system());
    file_.add("device: " + job_.spec);
    file_.end_section();
    check_preflight();
    bring_up();
    run_conformance();
    for (const Words& test : {Words{"write-lat", "--size", "8"},
                              {"send-lat", "--size", "8"},
                              {"write-bw", "--size", "8"},
                              {"write-bw", "--size", "64K"},
                              {"read-bw", "--size", "64K", "--verify"}}) {
      run_benchmark(test);
    }
    file_.begin_section("summary");
    for (const std::string& line : summary_) {
      file_.add(line);
    }
    file_.end_section();
    fmt::print("Wrote {}. It holds the card's MAC and IP addresses.\n", job_.path);
    if (!model_.empty()) {
      fmt::print("The emulator takes on this card with: --dev {}\n", replay_spec());
    }
    return all_passed_;
  }

 private:
  void tell(const std::string& line) {
    fmt::print("{}\n", line);
    summary_.push_back(line);
  }

  void conclude(std::string_view name, const std::string& failure, const std::string& detail = {}) {
    const std::string verdict = failure.empty() ? "passed" + detail : "FAILED: " + failure + detail;
    file_.add(verdict);
    file_.end_section();
    tell(fmt::format("{}: {}", name, verdict));
    for (const std::string& line : std::exchange(causes_, {})) {
      if (!failure.empty()) {
        tell("  " + line);
      }
    }
    all_passed_ = all_passed_ && failure.empty();
  }

  // Puts a line of a step's output in the report, and keeps it for the summary if it names a
  // failure.
  void copy_line(const std::string& line) {
    constexpr size_t most_causes = 12;
    static const std::regex cause(R"(PROBLEM |mend: |rdmadev-\w+: |(self-test \w+: )?FAILED: )");
    file_.add(line);
    const std::string text = line.substr(std::min(line.find_first_not_of(' '), line.size()));
    if (causes_.size() < most_causes &&
        std::regex_search(text, cause, std::regex_constants::match_continuous)) {
      causes_.push_back(text);
    }
  }

  StepEnd record(std::function<int()> work) {
    const auto copy = [&](const std::string& line) {
      copy_line(line);
      return false;
    };
    return run_step({std::move(work), copy, job_.time_limit});
  }

  void check_preflight() {
    file_.begin_section("preflight");
    const StepEnd end = record([&] {
      const Findings findings = job_.spec.starts_with("emu_")
                                    ? Findings{"An emulator needs nothing of this machine.\n"}
                                    : check_machine({&job_.spec, 1});
      fmt::print("{}", findings.text);
      return findings.problems != 0 ? 1 : 0;
    });
    conclude("preflight", end.failure);
  }

  void bring_up() {
    const auto work = [&] {
      const app::Eal eal(
          {.program = "rdmadev-info", .words = job_.eal_words, .devices = {job_.spec}});
      rte_log_set_level_pattern("lib.rdmadev", RTE_LOG_DEBUG);
      return report_device(stdout, job_.spec + ",log_model=1") ? 0 : 1;
    };
    const auto sort_line = [&](const std::string& line) {
      constexpr std::string_view setting = "rdmadev: model: ";
      constexpr std::string_view key = "rdmadev: model key: ";
      if (line.starts_with(setting)) {
        model_.push_back(line.substr(setting.size()));
      } else if (line.starts_with(key)) {
        emulator_keys_ += "," + line.substr(key.size());
      } else {
        copy_line(line.starts_with("== ") ? "--" + line.substr(2) : line);
      }
      return false;
    };
    file_.begin_section("bring-up");
    conclude("bring-up", run_step({work, sort_line, job_.time_limit}).failure);

    file_.begin_section("model");
    file_.add(model_.empty() ? "# None: only a ConnectX-4 or later that boots describes itself."
                             : "# Replay it with: --dev " + replay_spec());
    for (const std::string& line : model_) {
      file_.add(line);
    }
    file_.end_section();
  }

  std::string replay_spec() const {
    const bool has_comma = job_.path.find(',') != std::string::npos;
    return shell_word(fmt::format("emu_mlx5{},model_file={}", emulator_keys_,
                                  has_comma ? "[" + job_.path + "]" : job_.path));
  }

  // After a crash or a hang it starts again, without the cases that have begun. Those that only an
  // emulator can run are left out there too, so that a replay runs what the card did.
  void run_conformance() {
    SuiteTally tally;
    const auto follow = [&](const std::string& line) {
      copy_line(line);
      return tally.read(line);
    };
    file_.begin_section("conformance");
    std::string trouble;
    for (unsigned run = 1;; ++run) {
      const size_t failed_before = tally.failed.size();
      const StepEnd end = run_step(
          {program({find_program("rdmadev-conformance", "test/conformance"), "--dev", job_.spec,
                    "--quick", "--gtest_color=no",
                    fmt::format("--gtest_filter=-*OnEmulator.*:{}", fmt::join(tally.begun, ":"))}),
           follow, job_.time_limit});
      if (!tally.blame(end.failure)) {
        // Failed cases explain an exit status, but not a crash.
        trouble = end.was_cut_off || tally.failed.size() == failed_before ? end.failure : "";
        break;
      }
      file_.add("FAILED: " + tally.failed.back());
      if (run == most_suite_runs) {
        trouble = fmt::format("given up after {} crashes or hangs", run);
        break;
      }
    }
    if (trouble.empty() && (!tally.failed.empty() || tally.passed.empty())) {
      trouble = tally.failed.empty() ? "no case passed" : "some cases failed";
    }
    conclude("conformance", trouble,
             fmt::format(" ({} passed, {} failed, {} skipped)", tally.passed.size(),
                         tally.failed.size(), tally.skipped.size()));
    for (const std::string& name : tally.failed) {
      tell("  failed: " + name);
    }
  }

  void run_benchmark(const Words& test) {
    Words words = {find_program("rdmadev-perf", "apps/perf")};
    if (!job_.eal_words.empty()) {
      words.insert(words.end(), job_.eal_words.begin(), job_.eal_words.end());
      words.emplace_back("--");
    }
    words.insert(words.end(), test.begin(), test.end());
    words.insert(words.end(), {"--duration", "0.2", "--dev", job_.spec});
    const std::string name = fmt::format("benchmark {}", fmt::join(test, " "));
    file_.begin_section(name);
    conclude(name, record(program(std::move(words))).failure);
  }

  const Qualification& job_;
  QualifyFile file_;
  Words model_;
  std::string emulator_keys_;
  Words causes_;  // of the step that is running
  Words summary_;
  bool all_passed_ = true;
};

}  // namespace

bool qualify(const Qualification& job) { return Qualifier{job}.run(); }

}  // namespace info
