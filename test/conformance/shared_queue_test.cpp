// Shared receive queues of every kind, and XRC.
#include <set>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class Shared : public Verbs {
 protected:
  // A sender, and the QP at which its messages enter the queue.
  struct Feed : Pair {
    uint32_t srq_number;

    Request message(const Sges& from) const { return send(from).to_srq(srq_number); }
  };

  void start(rdmadev_srq_type srq_type) {
    type = srq_type;
    cq = make_cq(1024);
    xrcd = type == RDMADEV_SRQT_XRC ? make_xrcd() : nullptr;
  }

  rdmadev_srq_attr attr_of(uint32_t max_wr, uint32_t max_sge = 1) const {
    const uint32_t tags = type == RDMADEV_SRQT_TM ? 4 : 0;
    return {.size = sizeof(rdmadev_srq_attr),
            .srq_type = type,
            .max_wr = max_wr,
            .max_sge = max_sge,
            .cq = type == RDMADEV_SRQT_BASIC ? nullptr : cq,
            .xrcd = xrcd,
            .max_tags = tags,
            .max_ops = tags};
  }

  static rdmadev_srq_info query(rdmadev_srq* srq) {
    rdmadev_srq_info info{.size = sizeof info};
    ok(rdmadev_query_srq(srq, &info));
    return info;
  }

  Feed feed(rdmadev_srq* srq) {
    if (type == RDMADEV_SRQT_XRC) {
      return {connect({.type = RDMADEV_QPT_XRC_SEND, .mtu = 256},
                      {.type = RDMADEV_QPT_XRC_RECV, .xrcd = xrcd, .mtu = 256}),
              query(srq).srq_num};
    }
    return {connect({.mtu = 256}, {.cq = cq, .srq = srq, .mtu = 256}), 0};
  }

  // Zeros at the front are "no tag" to a tag-matching queue.
  Buffer& untagged(size_t size) {
    Buffer& made = buffer(size);
    made.store(0, bytes_of(rdmadev_tmh{}));
    return made;
  }

  void deliver(const Feed& feed, uint64_t wr_id) {
    ASSERT_EQ(feed.a.run(feed.message({untagged(16).sge()})), success);
    ASSERT_TRUE(completes(cq, wr_id));
    inbox->accept(0, 16);
  }

  void post(rdmadev_srq* srq, uint64_t first, uint64_t end) {
    inbox = inbox != nullptr ? inbox : &buffer(16);
    for (uint64_t id = first; id < end; ++id) {
      post_receive(srq, {inbox->sge()}, id);
    }
  }

  // Fills the queue three times over, from two QPs, with every element of each receive in use.
  void move_through_wraps(rdmadev_srq* srq) {
    const rdmadev_srq_info info = query(srq);
    const uint32_t piece = 600 / info.max_sge;
    const uint32_t size = piece * info.max_sge;
    const Feed feeds[] = {feed(srq), feed(srq)};
    Buffer& from = untagged(size);
    Buffer& to = buffer(info.max_wr * size);
    const auto place = [&](uint64_t id, uint32_t index) {
      return id % info.max_wr * size + (info.max_sge - 1 - index) * piece;
    };
    const auto post_slot = [&](uint64_t id) {
      Sges list;
      for (uint32_t index = 0; index < info.max_sge; ++index) {
        list.push_back(to.sge(place(id, index), piece));
      }
      post_receive(srq, list, id);
    };
    for (uint64_t id = 0; id < info.max_wr; ++id) {
      post_slot(id);
    }
    for (uint64_t id = 0; id < (target.quick ? 2 : 4) * info.max_wr + 3; ++id) {
      const Feed& sender = feeds[id % 2];
      from.refill();
      from.store(0, bytes_of(rdmadev_tmh{}));
      ASSERT_EQ(sender.a.run(sender.message({from.sge()})), success);
      const rdmadev_wc got = next(cq);
      ASSERT_EQ(std::tuple(got.wr_id, got.status, got.byte_len, got.qp_num),
                std::tuple(id, success, size, sender.b.number()));
      for (uint32_t index = 0; index < info.max_sge; ++index) {
        ASSERT_TRUE(to.received(place(id, index), from.view(index * piece, piece)));
      }
      post_slot(id + info.max_wr);
    }
  }

  int create_at(size_t page_offset, rdmadev_srq_attr attr, rdmadev_srq** srq, Buffer** memory) {
    size_t bytes = 0;
    ok(rdmadev_srq_buffer_size(target.device, &attr, &bytes));
    *memory = &unregistered(bytes, page_offset);
    attr.buffer = (*memory)->at();
    const int result = rdmadev_create_srq(pd, &attr, srq);
    if (result == 0) {
      own(Kind::srq, *srq, rdmadev_destroy_srq);
    }
    return result;
  }

  rdmadev_srq_type type = RDMADEV_SRQT_BASIC;
  rdmadev_cq* cq = nullptr;
  rdmadev_xrcd* xrcd = nullptr;
  Buffer* inbox = nullptr;
};

class AnySrq : public Shared, public testing::WithParamInterface<rdmadev_srq_type> {
  void SetUp() override {
    Verbs::SetUp();
    const uint64_t needed[] = {RDMADEV_CAP_SRQ, RDMADEV_CAP_XRC, RDMADEV_CAP_TAG_MATCHING};
    REQUIRE(needed[GetParam()]);
    start(GetParam());
  }
};

std::string kind_name(const testing::TestParamInfo<rdmadev_srq_type>& kind) {
  return std::array{"basic", "xrc", "tag_matching"}[kind.param];
}

INSTANTIATE_TEST_SUITE_P(Kind, AnySrq,
                         testing::Values(RDMADEV_SRQT_BASIC, RDMADEV_SRQT_XRC, RDMADEV_SRQT_TM),
                         kind_name);

// Those that a QP is attached to.
class AttachedSrq : public AnySrq {};

INSTANTIATE_TEST_SUITE_P(Kind, AttachedSrq, testing::Values(RDMADEV_SRQT_BASIC, RDMADEV_SRQT_TM),
                         kind_name);

TEST_P(AnySrq, MovesTrafficThroughWraps) { move_through_wraps(make_srq(attr_of(10, 2))); }

// With iova=scattered each page of the queue is found through the page list alone. The larger
// entries straddle pages.
TEST_P(AnySrq, LivesInTheCallersMemoryAtAnOffset) {
  for (const auto& [offset, max_wr, max_sge] :
       {std::tuple(0x7c0U, 100U, 3U),
        std::tuple(0x40U, 60U, std::min(15U, target.info.max_srq_sge))}) {
    rdmadev_srq* srq = nullptr;
    Buffer* memory = nullptr;
    if (const int result = create_at(offset, attr_of(max_wr, max_sge), &srq, &memory)) {
      // A card need not take an offset, but we know this one.
      EXPECT_FALSE(target.spec.starts_with("emu_mlx5"));
      EXPECT_TRUE(fails_with(result, -EINVAL));
      ok(create_at(0, attr_of(max_wr, max_sge), &srq, &memory));
    }
    ASSERT_GE(memory->size(), 2 * page);
    memory->accept(0, memory->size());
    move_through_wraps(srq);
    EXPECT_FALSE(memory->has_no_other_change()) << "the queue is somewhere else";
    memory->accept(0, memory->size());
  }
}

TEST_P(AnySrq, AnOffsetThatTheCardCannotExpressIsRefused) {
  rdmadev_srq* srq = nullptr;
  Buffer* memory = nullptr;
  EXPECT_TRUE(fails_with(create_at(0x20, attr_of(200), &srq, &memory), -EINVAL));
  memory->accept(0, memory->size());
  if (std::string_view(target.info.driver) != "mlx5" || !target.has_key("iova=scattered") ||
      host_page != page) {
    return;  // a larger page could hold the next offset
  }
  // Half a page is 32 units: too many for the 5 bits of CREATE_RMP and CREATE_XRQ.
  const int result = create_at(0x800, attr_of(200), &srq, &memory);
  if (type == RDMADEV_SRQT_XRC || target.has_key("issi=0")) {
    ok(result);
    move_through_wraps(srq);
  } else {
    EXPECT_TRUE(fails_with(result, -EINVAL));
  }
  memory->accept(0, memory->size());
}

TEST_P(AnySrq, HoldsWhatItReportsAndNoMore) {
  rdmadev_srq* srq = make_srq(attr_of(16, 2));
  const rdmadev_srq_info info = query(srq);
  ASSERT_GE(info.max_wr, 16U);
  ASSERT_GE(info.max_sge, 2U);
  const Sges too_long(info.max_sge + 1, buffer(8).sge());
  rdmadev_recv_wr wr = {0, too_long.data(), static_cast<uint16_t>(too_long.size())};
  EXPECT_EQ(rdmadev_post_srq_recv(srq, &wr, 1), 0);
  EXPECT_EQ(rdmadev_errno(), -EINVAL);

  post(srq, 0, info.max_wr - 2);
  wr.num_sge = 1;
  const std::vector burst(5, wr);
  EXPECT_EQ(rdmadev_post_srq_recv(srq, burst.data(), burst.size()), 2);
  EXPECT_EQ(rdmadev_errno(), -ENOMEM);
}

TEST_P(AnySrq, SizesPastTheLimitsAreRefused) {
  for (const auto& attr : {attr_of(0), attr_of(target.info.max_srq_wr + 1), attr_of(UINT32_MAX),
                           attr_of(1, target.info.max_srq_sge + 1), attr_of(1 << 28, 1 << 28)}) {
    rdmadev_srq* srq = nullptr;
    size_t bytes = 0;
    EXPECT_TRUE(fails_with(rdmadev_create_srq(pd, &attr, &srq), -EINVAL)) << attr.max_wr;
    EXPECT_TRUE(fails_with(rdmadev_srq_buffer_size(target.device, &attr, &bytes), -EINVAL));
  }
}

TEST_P(AnySrq, ASenderWaitsForALateReceive) {
  rdmadev_srq* srq = make_srq(attr_of(4));
  const Feed sender = feed(srq);
  const Buffer& from = untagged(16);
  sender.a.post(sender.message({from.sge()}));
  EXPECT_TRUE(stays_empty(sender.a.cq));
  post(srq, 7, 8);
  EXPECT_TRUE(completes(sender.a.cq, 0));
  EXPECT_TRUE(completes(cq, 7));
  EXPECT_TRUE(inbox->received(0, from.view()));
}

TEST_P(AnySrq, TheLimitEventFiresOnceEachTimeItIsArmed) {
  int context = 0;
  rdmadev_srq_attr attr = attr_of(16);
  attr.context = &context;
  rdmadev_srq* srq = make_srq(attr);
  const Feed sender = feed(srq);
  post(srq, 0, 10);
  EXPECT_TRUE(fails_with(rdmadev_modify_srq(srq, query(srq).max_wr + 1), -EINVAL));
  uint64_t id = 0;
  for (const uint32_t limit : {8, 4}) {
    ok(rdmadev_modify_srq(srq, limit));
    while (10 - id > limit) {
      deliver(sender, id++);
    }
    EXPECT_EQ(query(srq).srq_limit, limit);
    std::vector<uint32_t> events = waiting_events();
    std::erase(events, RDMADEV_EVENT_COMM_EST);  // an XRC target stays in RTR
    EXPECT_EQ(events, std::vector<uint32_t>());

    deliver(sender, id++);
    const rdmadev_event event = await_event(RDMADEV_EVENT_SRQ_LIMIT_REACHED);
    EXPECT_EQ(std::tuple(event.element.srq, event.context), std::tuple(srq, &context));
    EXPECT_EQ(query(srq).srq_limit, 0U);
    deliver(sender, id++);
  }
}

TEST_P(AnySrq, AFailedQpLeavesTheReceivesToOthers) {
  rdmadev_srq* srq = make_srq(attr_of(4));
  const Feed failed = feed(srq);
  const Feed other = feed(srq);
  post(srq, 0, 3);
  deliver(failed, 0);
  failed.b.move(RDMADEV_QPS_ERR);
  if (type != RDMADEV_SRQT_XRC) {
    EXPECT_EQ(await_event(RDMADEV_EVENT_QP_LAST_WQE_REACHED).element.qp, failed.b.qp);
    EXPECT_FALSE(other.b.try_receive({})) << "it has no queue of its own";
    EXPECT_TRUE(fails_with(destroy(srq), -EBUSY));
  }
  EXPECT_TRUE(stays_empty(cq));
  deliver(other, 1);
  deliver(other, 2);
}

TEST_P(AttachedSrq, DestroyingAQpFreesTheSlotsOfItsUnpolledReceives) {
  rdmadev_srq* srq = make_srq(attr_of(7));
  const uint32_t room = query(srq).max_wr;
  const Buffer& from = untagged(16);
  for (int round = 0; round < 3; ++round) {
    const Feed sender = feed(srq);
    post(srq, 0, room);
    for (uint32_t count = 0; count < room; ++count) {
      ASSERT_EQ(sender.a.run(sender.message({from.sge()})), success);
    }
    ok(destroy(sender.b.qp));
    EXPECT_TRUE(stays_empty(cq));
  }
  // A short message may have got no further than its completion.
  inbox->accept(0, from.size());
}

// Long messages overlap, so receives complete, and come back to the queue, out of order.
TEST_P(AnySrq, InterleavedMessagesEachGetAReceive) {
  constexpr uint32_t slot = 100'000;
  rdmadev_srq* srq = make_srq(attr_of(3));
  const Feed feeds[] = {feed(srq), feed(srq), feed(srq)};
  const Buffer* from[] = {&untagged(slot), &untagged(100), &untagged(slot / 3)};
  Buffer& to = buffer(3 * slot);
  for (uint64_t id = 0; id < 3; ++id) {
    post_receive(srq, {to.sge(id * slot, slot)}, id);
  }
  for (unsigned round = 0; round < 2 + target.rounds(10); ++round) {
    for (size_t index = 0; index < 3; ++index) {
      feeds[index].a.post(feeds[index].message({from[index]->sge()}).unsignalled());
    }
    std::vector<uint64_t> ids;
    for (size_t count = 0; count < 3; ++count) {
      const rdmadev_wc got = next(cq);
      const auto* sender =
          std::ranges::find(feeds, got.qp_num, [](auto& f) { return f.b.number(); });
      ASSERT_NE(sender, std::end(feeds));
      ASSERT_TRUE(to.received(got.wr_id * slot, from[sender - feeds]->view()));
      ids.push_back(got.wr_id);
    }
    ASSERT_EQ(std::set(ids.begin(), ids.end()).size(), 3U);
    for (const uint64_t id : ids) {
      post_receive(srq, {to.sge(id * slot, slot)}, id);
    }
  }
}

class Xrc : public Shared {
  void SetUp() override {
    Verbs::SetUp();
    REQUIRE(RDMADEV_CAP_XRC);
    start(RDMADEV_SRQT_XRC);
  }
};

TEST_F(Xrc, OneConnectionReachesManyQueuesEachInItsOwnDomain) {
  rdmadev_pd* other_pd = make_pd();
  rdmadev_srq_attr attr = attr_of(4);
  rdmadev_srq* first = make_srq(attr);
  attr.cq = make_cq();
  rdmadev_srq* second = make_srq(attr, other_pd);
  Buffer& from = buffer(1000);
  Buffer& to_first = buffer(1000);
  Buffer& to_second = buffer(1000, local_write, other_pd);
  post_receive(first, {to_first.sge()}, 1);
  post_receive(second, {to_second.sge()}, 2);

  const Feed sender = feed(first);
  ASSERT_EQ(sender.a.run(send({from.sge()}).immediate(9).to_srq(query(second).srq_num)), success);
  const rdmadev_wc got = next(attr.cq);
  EXPECT_EQ(std::tuple(got.wr_id, got.imm_data, got.byte_len), std::tuple(2U, 9U, 1000U));
  EXPECT_TRUE(to_second.received(0, from.view()));
  ASSERT_EQ(sender.a.run(sender.message({from.sge(0, 10)})), success);
  EXPECT_TRUE(completes(cq, 1));
  EXPECT_TRUE(to_first.received(0, from.view(0, 10)));
}

TEST_F(Xrc, RdmaUsesTheDomainOfTheNamedQueue) {
  rdmadev_pd* other_pd = make_pd();
  const Feed sender = feed(make_srq(attr_of(4), other_pd));
  Buffer& near = buffer(2000);
  Buffer& far = buffer(2000, local_write | all_remote(), other_pd);
  const auto run = [&](const Request& request) {
    return sender.a.run(request.to_srq(sender.srq_number));
  };
  ASSERT_EQ(run(write({near.sge(0, 1000)}, far.remote())), success);
  EXPECT_TRUE(far.received(0, near.view(0, 1000)));
  ASSERT_EQ(run(read({near.sge(1000, 1000)}, far.remote(1000))), success);
  EXPECT_TRUE(near.received(1000, far.view(1000, 1000)));
  if (target.can(RDMADEV_CAP_ATOMIC)) {
    ASSERT_EQ(run(fetch_add(near.sge(0, 8), far.remote(1992), 0)), success);
    EXPECT_TRUE(near.received(0, far.view(1992, 8)));
  }
  EXPECT_EQ(run(write({near.sge(0, 8)}, near.remote(8))), RDMADEV_WC_REM_ACCESS_ERR);
}

TEST_F(Xrc, AQueueOfAnotherXrcDomainIsOutOfReach) {
  rdmadev_srq_attr attr = attr_of(4);
  attr.xrcd = make_xrcd();
  rdmadev_srq* foreign = make_srq(attr);
  post(foreign, 0, 1);
  const Feed sender = feed(foreign);
  EXPECT_EQ(sender.a.run(sender.message({buffer(16).sge()})), RDMADEV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(stays_empty(cq));
}

TEST_F(Xrc, DestroyingAQueueDropsItsCompletions) {
  rdmadev_srq* srq = make_srq(attr_of(4));
  const Feed sender = feed(srq);
  post_receive(srq, {});
  ASSERT_EQ(sender.a.run(sender.message({})), success);
  EXPECT_TRUE(fails_with(destroy(xrcd), -EBUSY));
  EXPECT_TRUE(fails_with(destroy(cq), -EBUSY));
  ok(destroy(srq));
  EXPECT_TRUE(stays_empty(cq));
  EXPECT_TRUE(fails_with(destroy(xrcd), -EBUSY)) << "the target QP is still in it";
}

TEST_F(Xrc, EachEndHasOnlyItsOwnHalf) {
  const Feed sender = feed(make_srq(attr_of(4)));
  EXPECT_FALSE(sender.a.try_receive({}));
  EXPECT_FALSE(sender.b.try_receive({}));
  EXPECT_NE(sender.b.refusal(send({})), 0);
  rdmadev_srq_attr attr = attr_of(4);
  attr.xrcd = nullptr;
  rdmadev_srq* srq = nullptr;
  EXPECT_TRUE(fails_with(rdmadev_create_srq(pd, &attr, &srq), -EINVAL));
}

}  // namespace
}  // namespace conformance
