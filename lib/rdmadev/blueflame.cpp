#include "lib/rdmadev/blueflame.hpp"

#include "lib/rdmadev/completion_job.hpp"

namespace rdmadev {
namespace {

Result<> try_blueflame(Device& device, BlueFlameArea area, const std::function<Result<>()>& prove) {
  if (area.wqe_bytes == 0) {
    return fail(EOPNOTSUPP, "the card has none");
  }
  if (!device.settings().blueflame) {
    return fail(EOPNOTSUPP, "blueflame=0 turns it off");
  }
  PciFunction& function = device.function();
  RDMADEV_TRY(function.combine_writes(area.bar, area.start));
  Result<> proved = catch_bad_alloc(prove);
  if (!proved) {
    // Plain doorbells are cheaper on uncached pages, where they need no fence.
    (void)function.combine_writes(area.bar, function.bar_size(area.bar));
  }
  return proved;
}

}  // namespace

bool start_blueflame(Device& device, BlueFlameArea area, rdmadev_info& info,
                     const std::function<Result<>()>& prove) {
  const Result<> started = try_blueflame(device, area, prove);
  info.max_blueflame = started ? area.wqe_bytes : 0;
  std::ranges::fill(info.no_blueflame, '\0');
  if (!started) {
    std::string_view{started.error().message}.copy(info.no_blueflame, sizeof info.no_blueflame - 1);
  }
  return started.has_value();
}

Result<> prove_write_combining(rdmadev_cq& cq, const std::function<void(TestNop)>& post) {
  CompletionJob first{cq};
  std::optional<Result<>> completed;
  // Even with combining, a card that is busy may fetch some of them.
  for (uint32_t posted = 1; posted < most_test_nops && !completed; ++posted) {
    post(TestNop::signalled_only_by_blueflame);
    cq.device.function().step();
    completed = first.poll();
  }
  if (!completed) {
    post(TestNop::signalled);
    completed = cq.device.run(first);
  }
  RDMADEV_TRY(*completed);
  if (first.completion.wr_id != to_underlying(TestNop::signalled_only_by_blueflame)) {
    return fail(EOPNOTSUPP, "stores to the write-combined mapping did not arrive combined");
  }
  return {};
}

}  // namespace rdmadev
