#include "apps/info/step.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <optional>
#include <thread>

#include "apps/common/failure.hpp"
#include "lib/base/file_descriptor.hpp"

namespace info {
namespace {

using namespace std::chrono_literals;
using rdmadev::FileDescriptor;
using StepClock = std::chrono::steady_clock;

// Linux resets the card of a process that was killed, and may hang in that too.
constexpr auto time_to_die = 60s;
constexpr size_t longest_line = 4096;

[[noreturn]] void be_the_child(const Step& step, const FileDescriptor& output) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(output.get(), STDOUT_FILENO);
  dup2(output.get(), STDERR_FILENO);
  int status = 1;
  try {
    status = step.work();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rdmadev-info: %s\n", error.what());
  }
  std::fflush(stdout);
  _exit(status);
}

// Until the output ends or the time is up. Returns when the time is, or would have been, up.
StepClock::time_point pass_lines_on(const Step& step, const FileDescriptor& output) {
  auto deadline = StepClock::now() + step.time_limit;
  std::string line;
  while (StepClock::now() < deadline) {
    pollfd waiting{.fd = output.get(), .events = POLLIN};
    if (poll(&waiting, 1, 100) != 1) {
      continue;
    }
    std::array<char, 4096> bytes{};
    const ssize_t count = read(output.get(), bytes.data(), bytes.size());
    if (count <= 0) {
      break;
    }
    for (const char letter : std::string_view(bytes.data(), count)) {
      if (letter == '\n') {
        if (step.on_line(std::exchange(line, {}))) {
          deadline = StepClock::now() + step.time_limit;
        }
      } else if (line.size() < longest_line) {
        line += letter != '\0' ? letter : '?';
      }
    }
  }
  if (!line.empty()) {
    step.on_line(line);
  }
  return deadline;
}

std::optional<int> await_exit(pid_t child, StepClock::time_point deadline) {
  for (int status = 0;; std::this_thread::sleep_for(2ms)) {
    if (waitpid(child, &status, WNOHANG) == child) {
      return status;
    }
    if (StepClock::now() >= deadline) {
      return std::nullopt;
    }
  }
}

}  // namespace

StepEnd run_step(const Step& step) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    app::fail("cannot make a pipe: {}", std::strerror(errno));
  }
  const FileDescriptor reading{ends[0]};
  FileDescriptor writing{ends[1]};
  std::fflush(nullptr);
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the child's status would be lost
  const pid_t child = fork();
  if (child < 0) {
    app::fail("cannot start a process: {}", std::strerror(errno));
  }
  if (child == 0) {
    be_the_child(step, writing);
  }
  writing = {};

  const std::optional<int> status = await_exit(child, pass_lines_on(step, reading));
  if (!status) {
    kill(child, SIGKILL);
    const bool died = await_exit(child, StepClock::now() + time_to_die).has_value();
    return {fmt::format("it hung for {} s, and {}", step.time_limit.count(),
                        died ? "was killed" : "cannot be killed; see dmesg"),
            true};
  }
  if (WIFSIGNALED(*status)) {
    return {fmt::format("it crashed: {}", strsignal(WTERMSIG(*status))), true};
  }
  return {*status == 0 ? "" : fmt::format("exit status {}", WEXITSTATUS(*status))};
}

std::function<int()> program(std::vector<std::string> words) {
  return [words = std::move(words)]() mutable -> int {
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    execv(arguments[0], arguments.data());
    app::fail("cannot run {}: {}", words[0], std::strerror(errno));
  };
}

}  // namespace info
