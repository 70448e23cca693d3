// Ends many connections, and has callgrind count the target's instructions. test_target_teardown.py
// runs it.
#include <valgrind/callgrind.h>

#include "test/nvmf/wire.hpp"

namespace nvmf::test {
namespace {

class Teardown : public Wire {
 protected:
  void poll_target() override {
    CALLGRIND_TOGGLE_COLLECT;
    Wire::poll_target();
    CALLGRIND_TOGGLE_COLLECT;
  }

  // Each host has an admin queue and an I/O queue.
  void connect_hosts(unsigned count) {
    while (hosts.size() < count) {
      hosts.push_back(connect(host_nqn, 0, sector));
      hosts.back()->add_queue(2);
    }
  }

  void measure(const std::string& name, const std::function<void()>& work) {
    const std::string title = fmt::format("{} {}", name, hosts.size());
    CALLGRIND_START_INSTRUMENTATION;
    work();
    await_nothing_held();
    CALLGRIND_DUMP_STATS_AT(title.c_str());
    CALLGRIND_STOP_INSTRUMENTATION;
  }

  void leave_one_by_one(unsigned count) {
    connect_hosts(count);
    measure("leaving", [&] {
      for (; !hosts.empty(); step()) {
        hosts.pop_back();
      }
    });
  }

  void stop_target(unsigned count) {
    connect_hosts(count);
    measure("stopping", [&] { target->stop(); });
  }

  std::vector<std::unique_ptr<Host>> hosts;
};

INSTANTIATE_TEST_SUITE_P(Mlx5, Teardown, testing::Values(Rig{"emu_mlx5", Backing::ram}));

TEST_P(Teardown, FewHostsLeave) { leave_one_by_one(40); }
TEST_P(Teardown, ManyHostsLeave) { leave_one_by_one(400); }
TEST_P(Teardown, StopsWithFewHosts) { stop_target(40); }
TEST_P(Teardown, StopsWithManyHosts) { stop_target(400); }

}  // namespace
}  // namespace nvmf::test
