// Starts both ends: this process is the client, and its child the server.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <random>

#include "apps/perf/failure.hpp"
#include "apps/perf/session.hpp"

namespace perf {
namespace {

// The socket is abstract, so there is no file to leave behind. Any local user can reach it, which
// is what the secret is for.
std::string private_memif() {
  std::random_device random;
  return fmt::format("socket=rdmadev-perf-{}-{:x},secret={:x}{:x}", getpid(), random(), random(),
                     random());
}

// A buffer holds any frame, and its odd size spreads the frames over the cache.
std::string device_spec(const Options& options, Role role, const std::string& memif) {
  const bool is_server = role == Role::server;
  return fmt::format("emu_{},ip=192.0.2.{}/24,port=[net_memif0,role={},bsize=4416,{}]{}{}{}",
                     options.emu, is_server ? 1 : 2, is_server ? "server" : "client", memif,
                     options.engines == 1 ? "" : fmt::format(",engines={}", options.engines),
                     options.faults.empty() ? "" : ",", options.faults);
}

// Ends with its parent, however that ends.
class Child {
 public:
  template <class Work>
  explicit Child(Work work) {
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ < 0) {
      fail("cannot start the other end: {}", std::strerror(errno));
    }
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      _exit(getppid() == parent ? work() : 1);
    }
  }
  Child(const Child&) = delete;

  ~Child() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

}  // namespace

void run_pair(const Options& options, const OnResult& on_result) {
  const std::string memif = private_memif();
  auto ends = Channel::pair();
  const Child server([&] {
    ends.first.close();
    try {
      run_end(options, Role::server, device_spec(options, Role::server, memif),
              std::move(ends.second), [](const Result&) {});
      return 0;
    } catch (const std::exception&) {
      return 1;  // the client has been told, and tells the user
    }
  });
  ends.second.close();
  run_end(options, Role::client, device_spec(options, Role::client, memif), std::move(ends.first),
          on_result);
}

}  // namespace perf
