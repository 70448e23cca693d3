// The drop-in libraries live in the program's process, and are bound by nothing but its limits.
#include <sys/resource.h>
#include <sys/wait.h>
#include <syslog.h>

#include "test/compat/rig.hpp"

namespace compat_test {
namespace {

// In a new process, which has not opened the device. A hang ends as SIGALRM.
#define EXPECT_OF_A_NEW_PROCESS(condition, printed) \
  GTEST_FLAG_SET(death_test_style, "threadsafe");   \
  EXPECT_EXIT((alarm(60), std::exit((condition) ? 0 : 1)), testing::ExitedWithCode(0), printed)

bool child_can_use_the_device() {
  if (fork() == 0) {
    ibv_context* const context = open_context();
    _exit(ibv_create_cq(context, 1, nullptr, nullptr, 0) == nullptr ? 1 : 0);
  }
  int status = 1;
  wait(&status);
  return status == 0;
}

bool opens_closes_and_forks_twice() {
  done(ibv_close_device(open_context()));
  const bool first = child_can_use_the_device();
  done(ibv_close_device(open_context()));
  return first && child_can_use_the_device();
}

TEST(ADaemon, MayOpenCloseForkAndOpenAgain) {
  EXPECT_OF_A_NEW_PROCESS(opens_closes_and_forks_twice(), "");
}

bool keeps_its_limit_and_logs() {
  rlimit files{};
  done(getrlimit(RLIMIT_NOFILE, &files));
  files.rlim_cur = 200;
  done(setrlimit(RLIMIT_NOFILE, &files));
  openlog("its-own-name", LOG_PERROR, LOG_USER);
  open_context();
  syslog(LOG_DEBUG, "a line");
  done(getrlimit(RLIMIT_NOFILE, &files));
  return files.rlim_cur == 200;
}

TEST(ADaemon, KeepsItsSyslogSettingsAndResourceLimits) {
  EXPECT_OF_A_NEW_PROCESS(keeps_its_limit_and_logs(), "its-own-name: a line");
}

TEST_F(Rig, QueuesMayTakeMoreThanAGigabyte) {
  ibv_device_attr limits{};
  done(ibv_query_device(context, &limits));
  constexpr uint64_t smallest_entry = 32;
  const int entries = std::min(limits.max_cqe, (1 << 20) - 1);
  for (uint64_t bytes = 0; bytes <= 1 << 30; bytes += entries * smallest_entry) {
    ASSERT_NE(ibv_create_cq(context, entries, nullptr, nullptr, 0), nullptr) << bytes;
  }
}

}  // namespace
}  // namespace compat_test
