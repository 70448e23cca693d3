// A target whose heap is full refuses what it cannot do, and goes on serving.
#include "test/support/full_heap.hpp"

#include "test/nvmf/wire.hpp"

// A full heap drops connection requests. The linker sends the host's calls here, so that it repeats
// them after 33 ms and not after 1 s.
int real_connect(rdmadev_cm_id*, const rdmadev_cm_param*) asm("__real_rdmadev_cm_connect");
int quick_connect(rdmadev_cm_id*, const rdmadev_cm_param*) asm("__wrap_rdmadev_cm_connect");

int quick_connect(rdmadev_cm_id* id, const rdmadev_cm_param* parameters) {
  rdmadev::check(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_RESPONSE_TIMEOUT, 13));
  return real_connect(id, parameters);
}

namespace nvmf::test {
namespace {

using rdmadev::test::FullHeap;

class TargetHeap : public Wire {
 protected:
  void poll_target() override {
    if (heap == nullptr) {
      return Wire::poll_target();
    }
    heap->run([this] { Wire::poll_target(); });
    // The connection manager cannot even refuse while the heap is full.
    if (heap->has_failed() && ++polls_while_full % 200 == 0) {
      heap->recover();
    }
  }

  FullHeap* heap = nullptr;
  unsigned polls_while_full = 0;
};

INSTANTIATE_TEST_SUITE_P(Mlx5, TargetHeap, testing::Values(Rig{"emu_mlx5", Backing::file}));

TEST_P(TargetHeap, AnyAllocationMayFailWhileAHostComesAndGoes) {
  const auto other = connect(other_host_nqn);
  HostQueue& others_queue = other->add_queue(8);
  constexpr uint32_t keep_alive_ms = 1000;
  unsigned refusals = 0;
  rdmadev::test::fail_each_allocation([&](FullHeap& full) {
    heap = &full;
    try {
      const auto host = connect(host_nqn, keep_alive_ms, page_size);
      HostQueue& queue = host->add_queue(2);
      host->admin().run(log_command(NVME_LOG_LID_SMART, 512), host->data().first(512));
      queue.run(write_command(0, 8), host->data());
      queue.run(read_command(disk_sectors, 8), host->data());
    } catch (const std::runtime_error& error) {
      ++refusals;
      EXPECT_TRUE(full.has_failed()) << error.what();
    }
    // A full heap may drop the host's one disconnect request. The keep-alive timer then cleans up.
    await([&] {
      now += 10ms;
      return counter("connections") == 2;
    });
    heap = nullptr;
    EXPECT_EQ(counter("controllers"), 1);
    expect_service(*other, others_queue);
  });
  EXPECT_GT(refusals, 10);
}

}  // namespace
}  // namespace nvmf::test
