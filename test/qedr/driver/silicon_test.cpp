// What a card may do, and the emulator does not do by itself.
#include <gmock/gmock.h>

#include "pmd/qedr/driver/completion_queue.hpp"
#include "pmd/qedr/driver/queue_pair.hpp"
#include "test/support/forwarding_function.hpp"
#include "test/support/loopback.hpp"
#include "test/support/result.hpp"

namespace rdmadev::qedr {
namespace {

using test::check;
using test::Loopback;
using test::must;

// As a chip whose doorbell queue has overflowed, or one that has left the bus.
struct Unreliable final : test::ForwardingFunction {
  using ForwardingFunction::ForwardingFunction;

  uint32_t read32(unsigned bar, uint64_t offset) override {
    if (gone) {
      return UINT32_MAX;
    }
    return is_overflow_flag(bar, offset) ? static_cast<uint32_t>(dropping)
                                         : card->read32(bar, offset);
  }
  void write32(unsigned bar, uint64_t offset, uint32_t value) override {
    dropping = dropping && !is_overflow_flag(bar, offset);
    if (bar == hw::register_bar && offset < hw::bar::me_opaque && offset % 8 == 0) {
      window = value * 4;
    }
    if (bar == hw::register_bar || !dropping) {
      card->write32(bar, offset, value);
    } else {
      ++dropped;
    }
  }
  bool is_overflow_flag(unsigned bar, uint64_t offset) const {
    return bar == hw::register_bar && offset >= hw::bar::pf_windows &&
           offset < hw::bar::global_windows &&
           window + offset % hw::bar::window_size == hw::reg::dorq_pf_ovfl_sticky;
  }

  uint32_t window = 0;
  bool dropping = false;
  unsigned dropped = 0;
  bool gone = false;
};

class Silicon : public testing::Test {
 protected:
  void SetUp() override {
    const Pmd& pmd = *std::ranges::find(pmd_table(), "qedr", &Pmd::name);
    DeviceArgs args = must(DeviceArgs::parse("emu_qedr,timeout_ms=60000"));
    const Settings settings = must(Settings::take(args));
    auto owned = std::make_unique<Unreliable>(must(pmd.emulate(args)));
    card = owned.get();
    device = std::make_unique<rdmadev_device>(std::move(owned));
    must(device->start(pmd, settings));
    loop = std::make_unique<Loopback>(device.get());
  }
  void TearDown() override { EXPECT_TRUE(device->close()); }

  rdmadev_wc next_completion() const {
    rdmadev_wc completion{};
    for (const Time deadline = Clock::now() + std::chrono::minutes{1};
         rdmadev_poll(loop->cq, &completion, 1) == 0;) {
      must(Clock::now() < deadline ? Result<>{} : fail(ETIMEDOUT, "nothing completed"));
    }
    return completion;
  }

  // With no doorbell, so that the test can complete them itself.
  void post_unheard(std::initializer_list<bool> signalled) const {
    card->dropping = true;
    for (uint64_t wr_id = 0; const bool wanted : signalled) {
      rdmadev_send_wr request = loop->write(wr_id++);
      request.send_flags = wanted ? RDMADEV_SEND_SIGNALED : 0;
      ASSERT_EQ(rdmadev_post_send(loop->qp, &request, 1), 1);
    }
  }
  std::vector<std::pair<uint64_t, int>> completions_of(uint16_t sq_cons, hw::RequesterStatus status,
                                                       uint64_t handle) const {
    auto& cq = static_cast<CompletionQueue&>(*loop->cq);
    cq.ring().put(0, {.srq_wr_id = sq_cons, .qp_handle = handle, .status = to_underlying(status)});
    std::vector<std::pair<uint64_t, int>> found;
    for (rdmadev_wc completion; cq.poll(&cq, &completion, 1) == 1;) {
      found.emplace_back(completion.wr_id, completion.status);
    }
    return found;
  }
  uint32_t handle() const { return static_cast<QueuePair&>(*loop->qp).handle(); }

  Unreliable* card = nullptr;
  std::unique_ptr<rdmadev_device> device;
  std::unique_ptr<Loopback> loop;
};

TEST_F(Silicon, DroppedDoorbellsAreRungAgain) {
  loop->buffer.front() = 42;
  post_unheard({true});
  EXPECT_EQ(card->dropped, 1U);
  EXPECT_EQ(next_completion().status, RDMADEV_WC_SUCCESS);
  EXPECT_EQ(loop->buffer[Loopback::message_size], 42);
}

TEST_F(Silicon, SoIsTheDoorbellOfARamrodThatIsBeingWaitedFor) {
  card->dropping = true;
  rdmadev_qp_attr attr{.size = sizeof attr};
  check(rdmadev_query_qp(loop->qp, &attr));
  EXPECT_EQ(card->dropped, 1U);
  EXPECT_EQ(attr.qp_state, RDMADEV_QPS_RTS);
}

TEST_F(Silicon, OneEntryMayCompleteSeveralSignalledRequests) {
  post_unheard({true, false, true, true, true});
  EXPECT_THAT(completions_of(4, hw::RequesterStatus::ok, handle()),
              testing::ElementsAre(std::pair{0, 0}, std::pair{2, 0}, std::pair{3, 0}));
  EXPECT_EQ(rdmadev_send_room(loop->qp), Loopback::depth - 1);
}

TEST_F(Silicon, AnErrorBelongsToTheLastOfThem) {
  post_unheard({true, false, false});
  EXPECT_THAT(completions_of(3, hw::RequesterStatus::remote_access_err, handle()),
              testing::ElementsAre(std::pair{0, 0}, std::pair{2, RDMADEV_WC_REM_ACCESS_ERR}));
}

TEST_F(Silicon, AnEntryForWhatWasNeverPostedGivesNothing) {
  post_unheard({true});
  EXPECT_THAT(completions_of(2, hw::RequesterStatus::ok, handle()), testing::IsEmpty());
  EXPECT_EQ(rdmadev_send_room(loop->qp), Loopback::depth - 1);
}

TEST_F(Silicon, NorDoesOneForNoQp) {
  post_unheard({true});
  EXPECT_THAT(completions_of(1, hw::RequesterStatus::ok, uint64_t{1} << 32 | handle()),
              testing::IsEmpty());
}

TEST_F(Silicon, ACardThatLeavesTheBusFlushesItsQueues) {
  post_unheard({false});
  card->gone = true;
  EXPECT_EQ(next_completion().status, RDMADEV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(device->has_failed());
}

TEST_F(Silicon, WhatTheCardLacksIsNotSupported) {
  rdmadev_mw* window = nullptr;
  rdmadev_xrcd* xrcd = nullptr;
  rdmadev_ah* ah = nullptr;
  rdmadev_qp* qp = nullptr;
  EXPECT_EQ(rdmadev_alloc_mw(loop->pd, RDMADEV_MW_TYPE_1, &window), -EOPNOTSUPP);
  EXPECT_EQ(rdmadev_alloc_mw(loop->pd, RDMADEV_MW_TYPE_2, &window), -EOPNOTSUPP);
  EXPECT_EQ(rdmadev_alloc_xrcd(device.get(), &xrcd), -EOPNOTSUPP);
  EXPECT_EQ(rdmadev_create_ah(loop->pd, &loop->qp->attr.path, &ah), -EOPNOTSUPP);
  EXPECT_EQ(rdmadev_resize_cq(loop->cq, 1000), -EOPNOTSUPP);
  for (const uint32_t type : {RDMADEV_QPT_UD, RDMADEV_QPT_UC, RDMADEV_QPT_XRC_SEND}) {
    loop->init.qp_type = type;
    EXPECT_EQ(rdmadev_create_qp(loop->pd, &loop->init, &qp), -EOPNOTSUPP);
  }
}

}  // namespace
}  // namespace rdmadev::qedr
