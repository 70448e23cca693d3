// Two processes, each with an emulated device, on a link of their own.
#pragma once

#include <rte_lcore.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <optional>
#include <random>

#include "apps/common/failure.hpp"
#include "apps/common/private_fabric.hpp"

namespace app {

// The server is 192.0.2.1, and must open its device first. The client is 192.0.2.2.
class PairLink {
 public:
  // `via` is "fabric" or "memif". Create it before any thread.
  PairLink(const std::string& via, const std::string& program) {
    if (via == "fabric") {
      fabric_.emplace(program);
    }
    // The socket is abstract, so there is no file to leave behind. Any local user can reach it,
    // which is what the secret is for.
    std::random_device random;
    memif_socket_ = fmt::format("socket=rdmadev-{}-{:x},secret={:x}{:x}", getpid(), random(),
                                random(), random());
  }

  // The keys of one end's device. A memif's buffer holds any frame, and its odd size spreads the
  // frames over the cache.
  std::string keys(bool is_server) const {
    const int place = is_server ? 0 : 1;
    return fmt::format("ip=192.0.2.{}/24,", place + 1) +
           (fabric_ ? fmt::format("fabric={},end={}", fabric_->folder(), place)
                    : fmt::format("port=[net_memif0,role={},bsize=4416,{}]",
                                  is_server ? "server" : "client", memif_socket_));
  }

 private:
  std::optional<PrivateFabric> fabric_;
  std::string memif_socket_;
};

// The EAL starts both processes on its first lcore. This moves the caller, if there is another.
inline void move_to_second_lcore() {
  if (const unsigned second = rte_get_next_lcore(-1, 1, 0); second != RTE_MAX_LCORE) {
    const cpu_set_t cpus = rte_lcore_cpuset(second);
    sched_setaffinity(0, sizeof cpus, &cpus);
  }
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

}  // namespace app
