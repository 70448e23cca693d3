#include "apps/common/private_fabric.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "apps/common/failure.hpp"

namespace app {
namespace {

void remove_folder(const std::string& folder) {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

}  // namespace

PrivateFabric::PrivateFabric(const std::string& program)
    : folder_("/dev/shm/" + program + "-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) {
    fail("cannot make a fabric in /dev/shm: {}; --via memif needs no folder", std::strerror(errno));
  }
  start_cleaner();
}

PrivateFabric::~PrivateFabric() {
  remove_folder(folder_);
  close(lifeline_);
}

// The cleaner is a daemon, so that Ctrl-C, which ends the whole process group, does not reach it.
void PrivateFabric::start_cleaner() {
  std::array<int, 2> ends{};
  const pid_t starter = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (starter < 0) {
    const int error = errno;
    remove_folder(folder_);
    fail("cannot start a process: {}", std::strerror(error));
  }
  lifeline_ = ends[1];
  if (starter == 0) {
    close(lifeline_);
    char nothing = 0;
    if (daemon(0, 0) == 0 && read(ends[0], &nothing, 1) == 0) {
      remove_folder(folder_);
    }
    _exit(0);
  }
  close(ends[0]);
  waitpid(starter, nullptr, 0);
}

}  // namespace app
