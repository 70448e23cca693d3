// Memory windows of both types.
#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

constexpr uint32_t bindable = local_write | RDMADEV_ACCESS_MW_BIND;
constexpr auto denied = RDMADEV_WC_REM_ACCESS_ERR;

// The responder, b, binds. A refusal breaks the connection, so each test reconnects the same QPs.
class Windows : public Verbs {
 protected:
  void start(rdmadev_mw_type window_type) {
    type = window_type;
    memory = &buffer(4 * page, bindable);
    mw = make_mw(type);
    pair = connect(plan);
  }

  rdmadev_bind range(size_t offset, size_t length, uint32_t access = remote_write) const {
    return {mw, memory->mr, memory->address(offset), length, access};
  }

  // The errno of a refusal, or 0.
  int post_bind(const rdmadev_bind& bind, uint32_t flags = RDMADEV_SEND_SIGNALED) const {
    if (type == RDMADEV_MW_TYPE_1) {
      return rdmadev_bind_mw(pair.b.qp, &bind, 5, flags);
    }
    const uint32_t key = rdmadev_inc_rkey(rdmadev_mw_rkey(bind.mw));
    return pair.b.refusal(bind_window(bind, key).id(5).unsignalled().with(flags));
  }

  Remote bind(const rdmadev_bind& bind) const {
    const uint32_t before = rdmadev_mw_rkey(mw);
    EXPECT_EQ(post_bind(bind), 0);
    const rdmadev_wc completion = next(pair.b.cq);
    EXPECT_EQ(std::tuple(completion.wr_id, completion.status, completion.opcode),
              std::tuple(5U, success, RDMADEV_WC_BIND_MW));
    EXPECT_NE(rdmadev_mw_rkey(mw), before);
    return {bind.addr, rdmadev_mw_rkey(mw)};
  }

  void unbind() const {
    if (type == RDMADEV_MW_TYPE_1) {
      bind({.mw = mw});
    } else {
      EXPECT_EQ(pair.b.run(invalidate(rdmadev_mw_rkey(mw))), success);
    }
  }

  void reconnect() const {
    pair.a.move(RDMADEV_QPS_RESET);
    pair.b.move(RDMADEV_QPS_RESET);
    join(pair, plan, plan);
  }

  rdmadev_wc_status run(const Request& request) const {
    const rdmadev_wc_status status = pair.a.run(request);
    if (status != success) {
      reconnect();
    }
    return status;
  }

  rdmadev_wc_status poke(Remote remote, uint32_t length = 8) {
    return run(write({buffer(length).sge()}, remote));
  }

  void expect_reaches(Remote remote, size_t offset, uint32_t length) {
    const Buffer& from = buffer(length);
    ASSERT_EQ(run(write({from.sge()}, remote)), success);
    EXPECT_TRUE(memory->received(offset, from.view()));
  }

  const Plan plan = {.flags = RDMADEV_QP_CREATE_MEMORY_OPS, .mtu = 1024};
  rdmadev_mw_type type = RDMADEV_MW_TYPE_1;
  Buffer* memory = nullptr;
  rdmadev_mw* mw = nullptr;
  Pair pair;
};

class AnyWindow : public Windows, public testing::WithParamInterface<rdmadev_mw_type> {
  void SetUp() override {
    Verbs::SetUp();
    REQUIRE(GetParam() == RDMADEV_MW_TYPE_1 ? RDMADEV_CAP_MW_TYPE_1 : RDMADEV_CAP_MW_TYPE_2);
    start(GetParam());
  }
};

INSTANTIATE_TEST_SUITE_P(Type, AnyWindow, testing::Values(RDMADEV_MW_TYPE_1, RDMADEV_MW_TYPE_2),
                         testing::PrintToStringParamName());

TEST_P(AnyWindow, OpensExactlyItsRange) {
  EXPECT_EQ(poke({memory->address(), rdmadev_mw_rkey(mw)}), denied) << "not bound yet";
  const Remote window = bind(range(1001, 9000));
  expect_reaches(window, 1001, 9000);
  expect_reaches({window.address + 8999, window.key}, 10'000, 1);
  EXPECT_EQ(poke({window.address - 1, window.key}, 1), denied);
  EXPECT_EQ(poke(window, 9001), denied);
  EXPECT_EQ(poke(memory->remote(1001)), denied) << "the region itself stays closed";
}

TEST_P(AnyWindow, GrantsExactlyItsRights) {
  Buffer& near = buffer(8);
  for (const uint32_t right : {remote_read, remote_write, remote_atomic}) {
    if ((all_remote() & right) == 0) {
      continue;
    }
    const Remote window = bind(range(64, 8, right));
    const auto expect = [&](uint32_t needed, const Request& request) {
      EXPECT_EQ(run(request), needed == right ? success : denied) << needed << " with " << right;
    };
    expect(remote_read, read({near.sge()}, window));
    EXPECT_TRUE(near.received(0, memory->view(64, 8)));
    expect(remote_write, write({near.sge()}, window));
    if (target.can(RDMADEV_CAP_ATOMIC)) {
      expect(remote_atomic, fetch_add(near.sge(), window, 0));
    }
    unbind();
  }
}

TEST_P(AnyWindow, AnOldKeyIsStaleAfterUnbindRebindOrRelease) {
  const Remote first = bind(range(0, 100));
  unbind();
  EXPECT_EQ(poke(first), denied);
  const Remote second = bind(range(0, 100));
  EXPECT_EQ(poke(first), denied);
  expect_reaches(second, 0, 100);
  ok(destroy(mw));
  EXPECT_EQ(poke(second), denied);
}

TEST_P(AnyWindow, ASendAfterTheBindMayAnnounceItsKey) {
  for (size_t round = 0; round < (target.quick ? 40 : 300); ++round) {
    pair.a.receive({});
    ASSERT_EQ(post_bind(range(round, 2000), 0), 0);
    pair.b.post(send({}).immediate(rdmadev_mw_rkey(mw)));
    expect_reaches({memory->address(round), next(pair.a.cq).imm_data}, round, 2000);
    ASSERT_TRUE(completes(pair.b.cq, 0));
    unbind();
  }
}

TEST_P(AnyWindow, ABindBeyondItsRegionOpensNothing) {
  const Buffer& unbindable = buffer(100, writable);
  const Buffer& read_only = buffer(100, RDMADEV_ACCESS_MW_BIND);
  const rdmadev_bind bad[] = {
      range(memory->size() - 8, 9),
      {mw, memory->mr, memory->address() - 1, 100, remote_write},
      {mw, unbindable.mr, unbindable.address(), 100, remote_write},
      {mw, read_only.mr, read_only.address(), 100, remote_write},
  };
  for (const rdmadev_bind& request : bad) {
    SCOPED_TRACE(&request - bad);
    const uint32_t before = rdmadev_mw_rkey(mw);
    uint32_t tried = rdmadev_inc_rkey(before);
    if (post_bind(request) == 0) {
      tried = rdmadev_mw_rkey(mw);
      EXPECT_TRUE(completes(pair.b.cq, 5, RDMADEV_WC_MW_BIND_ERR));
      reconnect();
    }
    EXPECT_EQ(rdmadev_mw_rkey(mw), before);
    EXPECT_EQ(poke({request.addr, tried}), denied);
  }
  expect_reaches(bind(range(0, 100)), 0, 100);
}

TEST_P(AnyWindow, AFlushedBindLeavesTheOldKey) {
  const Remote window = bind(range(0, 100));
  pair.b.move(RDMADEV_QPS_ERR);
  ASSERT_EQ(post_bind(range(200, 100)), 0);
  ASSERT_EQ(post_bind(range(400, 100)), 0);
  EXPECT_TRUE(completes(pair.b.cq, 5, flushed));
  EXPECT_TRUE(completes(pair.b.cq, 5, flushed));
  EXPECT_EQ(rdmadev_mw_rkey(mw), window.key);
  reconnect();
  expect_reaches(window, 0, 100);
}

TEST_P(AnyWindow, MistakesAreRefused) {
  rdmadev_pd* other = make_pd();
  const Buffer& foreign = buffer(100, bindable, other);
  EXPECT_EQ(post_bind({mw, foreign.mr, foreign.address(), 100, remote_write}), -EPERM);
  EXPECT_EQ(post_bind({mw, nullptr, memory->address(), 0, 0}), -EINVAL);
  EXPECT_EQ(post_bind({mw, nullptr, 0, 100, 0}), -EINVAL);

  const rdmadev_bind good = range(0, 100);
  const uint32_t key = rdmadev_inc_rkey(rdmadev_mw_rkey(mw));
  if (type == RDMADEV_MW_TYPE_1) {
    EXPECT_EQ(pair.b.refusal(bind_window(good, key)), -EINVAL);
    EXPECT_EQ(post_bind(range(0, 100, remote_write | RDMADEV_ACCESS_ZERO_BASED)), -EINVAL);
  } else {
    EXPECT_TRUE(fails_with(rdmadev_bind_mw(pair.b.qp, &good, 0, 0), -EINVAL));
    EXPECT_EQ(pair.b.refusal(bind_window(good, key ^ 0x100)), -EINVAL);
  }
  rdmadev_mw* unmade = nullptr;
  EXPECT_TRUE(fails_with(rdmadev_alloc_mw(pd, static_cast<rdmadev_mw_type>(3), &unmade), -EINVAL));
  expect_reaches(bind(good), 0, 100);
}

TEST_P(AnyWindow, ItsKeyIsNoLocalKeyAndServesNoOtherDomain) {
  const Remote window = bind(range(0, 100, remote_read | remote_write));
  Buffer& far = buffer(8);
  EXPECT_EQ(attempt(write({far.sge()}, window), make_pd()), denied);
  EXPECT_EQ(run(read({{window.address, 8, window.key}}, far.remote())), RDMADEV_WC_LOC_PROT_ERR);
}

TEST_P(AnyWindow, ItsRegionCannotBeReachedOnceDeregistered) {
  const Remote window = bind(range(0, 100));
  if (const int result = destroy(memory->mr)) {
    EXPECT_TRUE(fails_with(result, -EBUSY));
    expect_reaches(window, 0, 100);
  } else {
    EXPECT_EQ(poke(window), denied);
  }
}

TEST_F(Windows, Type1ServesEveryQpAndRebindsInPlace) {
  REQUIRE(RDMADEV_CAP_MW_TYPE_1);
  start(RDMADEV_MW_TYPE_1);
  const Remote first = bind(range(0, 100));
  const Remote second = bind(range(500, 100));
  EXPECT_EQ(poke(first), denied);
  pair = connect(plan);
  expect_reaches(second, 500, 100);

  pair.b.receive({});
  EXPECT_NE(run(send({}).invalidating(second.key)), success);
  expect_reaches(second, 500, 100);
}

TEST_F(Windows, Type2ServesItsOwnQpAlone) {
  REQUIRE(RDMADEV_CAP_MW_TYPE_2);
  start(RDMADEV_MW_TYPE_2);
  const Remote window = bind(range(0, 100));
  EXPECT_EQ(attempt(write({buffer(8).sge()}, window)), denied);
  const auto [a, b] = connect(plan);
  b.receive({});
  EXPECT_NE(a.run(send({}).invalidating(window.key)), success);
  expect_reaches(window, 0, 100);
}

TEST_F(Windows, Type2MustBeInvalidatedBeforeItIsBoundAgain) {
  REQUIRE(RDMADEV_CAP_MW_TYPE_2);
  start(RDMADEV_MW_TYPE_2);
  const Remote window = bind(range(0, 100));
  ASSERT_EQ(post_bind(range(200, 100)), 0);
  EXPECT_TRUE(completes(pair.b.cq, 5, RDMADEV_WC_MW_BIND_ERR));
  EXPECT_EQ(rdmadev_mw_rkey(mw), window.key);
  reconnect();

  pair.b.receive({});
  ASSERT_EQ(run(send({}).invalidating(window.key)), success);
  EXPECT_EQ(next(pair.b.cq).invalidated_rkey, window.key);
  EXPECT_EQ(poke(window), denied);
  expect_reaches(bind(range(200, 100)), 200, 100);
}

TEST_F(Windows, Type2MayBeZeroBased) {
  REQUIRE(RDMADEV_CAP_MW_TYPE_2);
  start(RDMADEV_MW_TYPE_2);
  const Remote window = bind(range(3001, 6000, remote_write | RDMADEV_ACCESS_ZERO_BASED));
  expect_reaches({0, window.key}, 3001, 6000);
  expect_reaches({5990, window.key}, 8991, 10);
  EXPECT_EQ(poke({5993, window.key}), denied);
  EXPECT_EQ(poke(window), denied);
}

}  // namespace
}  // namespace conformance
