#include "lib/base/close_on_fork.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

namespace rdmadev {
namespace {

bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool is_open(int number) { return fcntl(number, F_GETFD) >= 0; }

CloseOnFork make_file() {
  return CloseOnFork{[] { return memfd_create("test", MFD_CLOEXEC); }};
}

TEST(CloseOnFork, OnlyTheParentKeepsTheDescriptor) {
  CloseOnFork file;
  file = make_file();
  const int number = file.get();
  EXPECT_TRUE(holds_in_child([&] { return !is_open(number) && !file; }));
  EXPECT_TRUE(is_open(number));
  file = {};
  EXPECT_FALSE(is_open(number));
}

TEST(CloseOnFork, AChildMayReuseTheNumber) {
  CloseOnFork file = make_file();
  const int number = file.get();
  EXPECT_TRUE(holds_in_child([&] {
    dup2(STDERR_FILENO, number);
    file = {};
    return is_open(number) && holds_in_child([&] { return is_open(number); });
  }));
}

TEST(CloseOnFork, OnlyTheParentKeepsTheMapping) {
  const CloseOnFork file = make_file();
  const FileMapping mapping = file.map(0, 1);
  const auto is_mapped = [&] { return msync(mapping.get(), 1, MS_ASYNC) == 0; };
  EXPECT_TRUE(holds_in_child([&] { return !is_mapped(); }));
  EXPECT_TRUE(is_mapped());
}

TEST(CloseOnFork, AFailureLeavesErrno) {
  const CloseOnFork file{[] { return open("/dev/null/nothing", O_RDONLY | O_CLOEXEC); }};
  EXPECT_EQ(errno, ENOTDIR);
  EXPECT_FALSE(file);
}

}  // namespace
}  // namespace rdmadev
