#include "lib/rdmadev/blueflame.hpp"

#include "lib/rdmadev/completion_job.hpp"
#include "lib/rdmadev/own_qp.hpp"

namespace rdmadev {
namespace {

// Takes an object back from the card when the proof ends.
template <class T>
class OwnObject {
 public:
  explicit OwnObject(std::unique_ptr<T> object) : object_(std::move(object)) {}
  OwnObject(const OwnObject&) = delete;
  ~OwnObject() { object_->device.abandon(*object_); }

  T& operator*() const { return *object_; }

 private:
  std::unique_ptr<T> object_;
};

// A mapping may be uncached although it was asked to combine, as under some hypervisors. The card
// then fetches each WQE from the ring, so only the last NOP completes. Linux's mlx5_ib_test_wc() is
// the same test.
Result<> prove_write_combining(Device& device, const PostTestNop& post) {
  constexpr uint32_t most_test_nops = 256;
  Hca& hca = device.hca();
  const OwnObject pd{RDMADEV_TRY(hca.alloc_pd())};
  const OwnObject cq{RDMADEV_TRY(hca.create_cq(most_test_nops))};
  auto started = RDMADEV_TRY(hca.start_create_qp(*pd, {.qp_type = RDMADEV_QPT_UD,
                                                       .send_cq = &*cq,
                                                       .recv_cq = &*cq,
                                                       .cap = {.max_send_wr = most_test_nops}}));
  RDMADEV_TRY(device.run(*started.job));
  const OwnObject qp{std::move(started.object)};
  RDMADEV_TRY(move_to_rts(*qp));

  CompletionJob first{*cq};
  std::optional<Result<>> completed;
  // Even with combining, a card that is busy may fetch some of them.
  for (uint32_t posted = 1; posted < most_test_nops && !completed; ++posted) {
    post(*qp, TestNop::signalled_only_by_blueflame);
    device.function().step();
    completed = first.poll();
  }
  if (!completed) {
    post(*qp, TestNop::signalled);
    completed = device.run(first);
  }
  RDMADEV_TRY(*completed);
  if (first.completion.wr_id != to_underlying(TestNop::signalled_only_by_blueflame)) {
    return fail(EOPNOTSUPP, "stores to the write-combined mapping did not arrive combined");
  }
  return {};
}

Result<> try_blueflame(Device& device, BlueFlameArea area, const PostTestNop& post) {
  if (area.wqe_bytes == 0) {
    return fail(EOPNOTSUPP, "the card has none");
  }
  if (!device.settings().blueflame) {
    return fail(EOPNOTSUPP, "blueflame=0 turns it off");
  }
  PciFunction& function = device.function();
  RDMADEV_TRY(function.combine_writes(area.bar, area.start));
  Result<> proved = catch_bad_alloc([&] { return prove_write_combining(device, post); });
  if (!proved) {
    // Plain doorbells are cheaper on uncached pages, where they need no fence.
    (void)function.combine_writes(area.bar, function.bar_size(area.bar));
  }
  return proved;
}

}  // namespace

bool start_blueflame(Device& device, BlueFlameArea area, rdmadev_info& info,
                     const PostTestNop& post) {
  const Result<> started = try_blueflame(device, area, post);
  info.max_blueflame = started ? area.wqe_bytes : 0;
  std::ranges::fill(info.no_blueflame, '\0');
  if (!started) {
    std::string_view{started.error().message}.copy(info.no_blueflame, sizeof info.no_blueflame - 1);
  }
  return started.has_value();
}

}  // namespace rdmadev
