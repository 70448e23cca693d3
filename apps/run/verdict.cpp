#include "apps/run/verdict.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <vector>

#include "apps/common/failure.hpp"
#include "lib/base/file_descriptor.hpp"
#include "lib/compat/environment.hpp"
#include "lib/compat/run_report.hpp"

namespace run {
namespace {

using compat::RunReport;
using rdmadev::FileDescriptor;

constexpr int silence_status = 125;
constexpr std::array passed_on_signals{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

struct ReportFile {
  std::string path;
  const RunReport* report;
  // That of the run which this one is inside, or null.
  RunReport* outer_report;
};

void add_to(RunReport& total, const RunReport& part) {
  total.openings += part.openings;
  total.packets += part.packets;
  total.retries += part.retries;
  total.errors += part.errors;
  for (size_t kind = 0; kind < RunReport::object_kinds.size(); ++kind) {
    total.living_objects[kind] += part.living_objects[kind];
  }
}

ReportFile make_report_file(const std::filesystem::path& folder) {
  std::string path = folder / "rdmadev-run-XXXXXX";
  const FileDescriptor file{mkostemp(path.data(), O_CLOEXEC)};
  const int error = file ? posix_fallocate(file.get(), 0, sizeof(RunReport)) : errno;
  rdmadev::FileMapping memory = map_file(file, 0, sizeof(RunReport));
  if (error != 0 || !memory) {
    app::fail("cannot make a file in {}: {}", folder.string(),
              std::strerror(error != 0 ? error : errno));
  }
  RunReport* const outer_report = compat::map_run_report();
  setenv(compat::environment::report, path.c_str(), 1);
  return {path, reinterpret_cast<const RunReport*>(memory.release()), outer_report};
}

// Returns whether the run was silent.
bool warn_of_silence(const RunReport& report, const VerdictOptions& options) {
  const char* const trouble = report.openings == 0 ? "no process opened the RDMA device"
                              : options.counts_packets && report.packets == 0
                                  ? "no RDMA packet was sent"
                                  : nullptr;
  if (trouble != nullptr) {
    std::fprintf(stderr, "rdmadev-run: %s\n", trouble);
  }
  return trouble != nullptr;
}

void print_stats(const RunReport& report, const VerdictOptions& options) {
  std::vector<std::string> objects;
  for (size_t kind = 0; kind < RunReport::object_kinds.size(); ++kind) {
    if (const int64_t count = report.living_objects[kind]; count > 0) {
      objects.push_back(fmt::format("{} {}", count, RunReport::object_kinds[kind]));
    }
  }
  const std::string traffic =
      options.counts_packets
          ? fmt::format(", packets: {}, retries: {}, errors: {}", report.packets.load(),
                        report.retries.load(), report.errors.load())
          : "";
  const std::string line = fmt::format(
      "rdmadev-run: devices opened: {}{}, never destroyed: {}\n", report.openings.load(), traffic,
      objects.empty() ? "nothing" : fmt::format("{}", fmt::join(objects, ", ")));
  std::fputs(line.c_str(), stderr);
}

// The watcher is an orphan, so that a program which waits for all its children does not meet it.
void leave_a_watcher(const ReportFile& file, const VerdictOptions& options) {
  const FileDescriptor program{static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0))};
  if (const pid_t parent = fork(); parent != 0) {
    waitpid(parent, nullptr, 0);
    return;
  }
  // Before the program starts, so that the watcher never holds its place or its output.
  dup2(program.get(), STDIN_FILENO);
  close(STDOUT_FILENO);
  closefrom(STDERR_FILENO + 1);
  for (const int signal : passed_on_signals) {
    std::signal(signal, SIG_IGN);
  }
  if (fork() == 0) {
    pollfd end{STDIN_FILENO, POLLIN};
    const bool has_ended = program && poll(&end, 1, -1) == 1;
    unlink(file.path.c_str());
    if (has_ended) {
      warn_of_silence(*file.report, options);
    }
  }
  _exit(0);
}

pid_t running_program = 0;

[[noreturn]] void wait_and_judge(const ReportFile& file, const VerdictOptions& options,
                                 const sigset_t& mask) {
  for (const int signal : passed_on_signals) {
    // A terminal sends its signals to the program itself.
    struct sigaction pass_on{.sa_flags = SA_SIGINFO | SA_RESTART};
    pass_on.sa_sigaction = [](int number, siginfo_t* sender, void*) {
      if (sender->si_code != SI_KERNEL) {
        kill(running_program, number);
      }
    };
    sigaction(signal, &pass_on, nullptr);
  }
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  int status = 0;
  waitpid(running_program, &status, 0);
  // The status is the program's, even if nobody reads what is printed here.
  std::signal(SIGPIPE, SIG_IGN);
  unlink(file.path.c_str());
  if (file.outer_report != nullptr) {
    add_to(*file.outer_report, *file.report);
  }
  if (options.stats) {
    print_stats(*file.report, options);
  }
  const bool was_silent = warn_of_silence(*file.report, options);
  if (WIFSIGNALED(status)) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(WTERMSIG(status), SIG_DFL);
    std::raise(WTERMSIG(status));
    std::exit(128 + WTERMSIG(status));
  }
  std::exit(status == 0 && was_silent && options.require_traffic ? silence_status
                                                                 : WEXITSTATUS(status));
}

}  // namespace

void arrange_verdict(const VerdictOptions& options, const std::filesystem::path& folder) {
  if (!options.stats && !options.require_traffic) {
    // A run inside another counts towards that one. A container's first process would inherit the
    // watcher, and ends it anyway.
    if (std::getenv(compat::environment::report) == nullptr && getpid() != 1) {
      leave_a_watcher(make_report_file(folder), options);
    }
    return;
  }
  const ReportFile file = make_report_file(folder);
  sigset_t all;
  sigset_t mask;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &mask);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  running_program = fork();
  if (running_program < 0) {
    app::fail("cannot start a process: {}", std::strerror(errno));
  }
  if (running_program > 0) {
    wait_and_judge(file, options, mask);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGCHLD, on_child);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
}

}  // namespace run
