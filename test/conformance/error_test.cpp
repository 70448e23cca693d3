// Protection, failed requests, flushing and the events that go with them.
#include <set>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class Errors : public Verbs {
 protected:
  static constexpr uint32_t size = 8192;

  struct BadKey {
    const char* name;
    uint64_t address;
    uint32_t key;
  };

  // Ways to name `length` bytes that must be refused to somebody who needs `right`.
  std::vector<BadKey> bad_keys(uint32_t right, uint32_t length, bool remote) {
    const uint32_t all = local_write | all_remote();
    const auto key_of = [&](const Buffer& buffer) {
      return remote ? buffer.remote().key : buffer.sge().lkey;
    };
    const Buffer& good = buffer(size);
    const Buffer& foreign = buffer(size, all, make_pd());
    const Buffer& gone = buffer(size);
    const uint32_t stale = key_of(gone);
    ok(destroy(gone.mr));
    std::vector<BadKey> keys = {
        {"stale", gone.address(), stale},
        {"foreign", foreign.address(), key_of(foreign)},
        {"wrong in its low byte", good.address(), rdmadev_inc_rkey(key_of(good))},
        {"never made", good.address(), key_of(good) ^ 0x5a5a0000},
        {"before the start", good.address() - 8, key_of(good)},
        {"over the end", good.address(size - length + 8), key_of(good)},
        {"4 GiB away", good.address() + (1ULL << 32), key_of(good)},
        {"around the address space", ~uint64_t{7}, key_of(good)},
    };
    if (right != 0) {
      const Buffer& weak = buffer(size, right == local_write ? remote_read : all & ~right);
      keys.push_back({"under-privileged", weak.address(), key_of(weak)});
    }
    return keys;
  }

  static void expect_flushed(rdmadev_cq* cq, std::multiset<uint64_t> ids) {
    while (!ids.empty()) {
      const rdmadev_wc completion = next(cq);
      ASSERT_EQ(completion.status, flushed) << "request " << completion.wr_id;
      ASSERT_TRUE(ids.extract(completion.wr_id)) << "request " << completion.wr_id;
    }
    EXPECT_TRUE(stays_empty(cq));
  }
};

TEST_F(Errors, ABadRemoteKeyChangesNoByte) {
  Buffer& near = buffer(size);
  for (const uint32_t length : {16U, 5000U}) {
    for (const auto& [name, address, key] : bad_keys(remote_write, length, true)) {
      EXPECT_EQ(attempt(write({near.sge(0, length)}, {address, key})), RDMADEV_WC_REM_ACCESS_ERR)
          << "WRITE of " << length << ", " << name;
    }
    for (const auto& [name, address, key] : bad_keys(remote_read, length, true)) {
      EXPECT_EQ(attempt(read({near.sge(0, length)}, {address, key})), RDMADEV_WC_REM_ACCESS_ERR)
          << "READ of " << length << ", " << name;
    }
  }
}

TEST_F(Errors, ABadRemoteKeyStopsAnAtomic) {
  REQUIRE(RDMADEV_CAP_ATOMIC);
  Buffer& result = buffer(8);
  for (const auto& [name, address, key] : bad_keys(remote_atomic, 8, true)) {
    EXPECT_EQ(attempt(fetch_add(result.sge(), {address, key}, 1)), RDMADEV_WC_REM_ACCESS_ERR)
        << name;
  }
}

TEST_F(Errors, ABadLocalKeyChangesNoByte) {
  Buffer& far = buffer(size);
  for (const auto& [name, address, key] : bad_keys(0, 100, false)) {
    EXPECT_EQ(attempt(write({far.sge(0, 8), {address, 100, key}}, far.remote(200))),
              RDMADEV_WC_LOC_PROT_ERR)
        << "WRITE, " << name;
  }
  for (const auto& [name, address, key] : bad_keys(local_write, 100, false)) {
    EXPECT_EQ(attempt(read({{address, 100, key}}, far.remote())), RDMADEV_WC_LOC_PROT_ERR)
        << "READ, " << name;
  }
}

TEST_F(Errors, ABadKeyInAReceiveFailsBothEnds) {
  Buffer& from = buffer(200);
  for (const auto& [name, address, key] : bad_keys(local_write, 200, false)) {
    const auto [a, b] = connect();
    b.receive({{address, 200, key}}, 1);
    EXPECT_EQ(a.run(send({from.sge()})), RDMADEV_WC_REM_OP_ERR) << name;
    EXPECT_TRUE(completes(b.cq, 1, RDMADEV_WC_LOC_PROT_ERR)) << name;
  }
}

TEST_F(Errors, TheLastByteOfARegionIsInsideIt) {
  const auto [a, b] = connect();
  Buffer& from = buffer(2);
  Buffer& to = buffer(1001);
  ASSERT_EQ(a.run(write({from.sge(1, 1)}, to.remote(1000))), success);
  EXPECT_TRUE(to.received(1000, from.view(1, 1)));
  EXPECT_EQ(a.run(write({from.sge()}, to.remote(1000))), RDMADEV_WC_REM_ACCESS_ERR);
}

TEST_F(Errors, AnEmptyTransferChecksNoKey) {
  EXPECT_EQ(attempt(write({}, {0x1000, 0xdeadbeef})), success);
  EXPECT_EQ(attempt(read({}, {0x1000, 0xdeadbeef})), success);
}

TEST_F(Errors, AQpGrantsOnlyItsOwnRights) {
  Buffer& near = buffer(8);
  Buffer& far = buffer(8);
  std::vector<std::pair<uint32_t, Request>> cases = {
      {remote_write, write({near.sge()}, far.remote())},
      {remote_read, read({near.sge()}, far.remote())}};
  if (target.can(RDMADEV_CAP_ATOMIC)) {
    cases.emplace_back(remote_atomic, fetch_add(near.sge(), far.remote(), 1));
  }
  for (const auto& [right, request] : cases) {
    const auto status = connect({}, {.access = all_remote() & ~right}).a.run(request);
    // Cards differ on whether this is a matter of access or of the opcode.
    EXPECT_TRUE(status == RDMADEV_WC_REM_ACCESS_ERR || status == RDMADEV_WC_REM_INV_REQ_ERR)
        << rdmadev_wc_status_str(status);
  }
}

TEST_F(Errors, ASendLongerThanItsReceiveStaysInsideIt) {
  Buffer& from = buffer(1000);
  Buffer& to = buffer(1000);
  for (const uint32_t room : {0, 10, 256, 999}) {
    const auto [a, b] = connect({.mtu = 256});
    b.receive(room == 0 ? Sges() : Sges{to.sge(0, room)}, 1);
    EXPECT_EQ(a.run(send({from.sge(0, room + 1)})), RDMADEV_WC_REM_INV_REQ_ERR);
    EXPECT_TRUE(completes(b.cq, 1, RDMADEV_WC_LOC_LEN_ERR));
    EXPECT_EQ(b.state(), RDMADEV_QPS_ERR);
    to.accept(0, room);
    EXPECT_TRUE(to.has_no_other_change());
  }
}

TEST_F(Errors, AMessagePastTheDevicesLimitIsRefused) {
  const auto [a, b] = connect();
  const std::span memory = huge_memory(page);
  const rdmadev_mr* mr = make_mr(memory.data(), page, local_write | all_remote());
  const rdmadev_sge half = {address_of(memory.data()), target.info.max_msg_sz / 2 + 1,
                            rdmadev_mr_lkey(mr)};
  if (const int refusal = a.refusal(read({half, half}, {half.addr, rdmadev_mr_rkey(mr)}))) {
    EXPECT_EQ(refusal, -EINVAL);
  } else {
    EXPECT_TRUE(completes(a.cq, 0, RDMADEV_WC_LOC_LEN_ERR));
  }
}

// The region is short, so the device objects to the key, and no memory of that size is needed.
TEST_F(Errors, OneElementMayBeAsLongAsTheDevicesLimit) {
  const auto [a, b] = connect();
  rdmadev_sge longest = buffer(page).sge();
  longest.length = target.info.max_msg_sz;
  b.receive({longest});
  EXPECT_EQ(a.run(send({longest})), RDMADEV_WC_LOC_PROT_ERR);
  if ((target.info.capabilities & RDMADEV_CAP_SRQ) != 0) {
    rdmadev_srq* const srq =
        make_srq({.size = sizeof(rdmadev_srq_attr), .max_wr = 1, .max_sge = 1});
    const rdmadev_recv_wr request{0, &longest, 1};
    EXPECT_EQ(rdmadev_post_srq_recv(srq, &request, 1), 1);
  }
}

TEST_F(Errors, AReceiverThatIsNeverReadyExhaustsTheRetries) {
  for (const uint8_t retries : {0, 3}) {
    const auto [a, b] = connect({.rnr_retry = retries});
    EXPECT_EQ(a.run(send({})), RDMADEV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_EQ(a.state(), RDMADEV_QPS_ERR);
    EXPECT_EQ(b.state(), RDMADEV_QPS_RTS);
  }
}

TEST_F(Errors, APeerThatIsGoneExhaustsTheRetries) {
  Buffer& memory = buffer(16);
  for (const bool destroyed : {false, true}) {
    const auto [a, b] = connect({.timeout = 8, .retry = 2});
    ok(destroyed ? destroy(b.qp) : b.try_move(RDMADEV_QPS_ERR));
    a.post({write({memory.sge(0, 8)}, memory.remote(8)).id(1).unsignalled(), send({}).id(2)});
    EXPECT_TRUE(completes(a.cq, 1, RDMADEV_WC_RETRY_EXC_ERR));
    EXPECT_TRUE(completes(a.cq, 2, flushed));
  }
}

TEST_F(Errors, AWrongFirstPsnWritesNothing) {
  const Plan plan = {.timeout = 8, .retry = 1};
  const Pair pair = {make_qp(plan), make_qp(plan)};
  join(pair.a, plan, pair.b.number(), plan.psn);
  join(pair.b, plan, pair.a.number(), (plan.psn - 1000) & 0xffffff);
  Buffer& memory = buffer(16);
  EXPECT_EQ(pair.a.run(write({memory.sge(0, 8)}, memory.remote(8))), RDMADEV_WC_RETRY_EXC_ERR);
}

TEST_F(Errors, AfterAFailureEachRequestCompletesOnceAndNoneActs) {
  const auto [a, b] = connect();
  Buffer& from = buffer(64);
  Buffer& to = buffer(64);
  const auto good = [&](uint64_t id) { return write({from.sge(id, 1)}, to.remote(id)).id(id); };
  a.receive({}, 20);
  a.receive({}, 21);
  b.receive({}, 30);
  a.post({good(0), good(1).unsignalled(), write({from.sge()}, {}).id(2).unsignalled(),
          good(3).unsignalled(), good(4)});
  ASSERT_TRUE(completes(a.cq, 0));
  const rdmadev_wc failed = next(a.cq);
  EXPECT_EQ(std::tuple(failed.wr_id, failed.status, failed.qp_num),
            std::tuple(2U, RDMADEV_WC_REM_ACCESS_ERR, a.number()));
  expect_flushed(a.cq, {3, 4, 20, 21});
  EXPECT_TRUE(to.received(0, from.view(0, 2)));
  EXPECT_EQ(a.state(), RDMADEV_QPS_ERR);

  EXPECT_EQ(await_event(RDMADEV_EVENT_QP_ACCESS_ERR).element.qp, b.qp);
  expect_flushed(b.cq, {30});
  EXPECT_EQ(b.state(), RDMADEV_QPS_ERR);

  // More than the queues hold, so flushing must free their slots.
  for (uint64_t round = 0; round < 5; ++round) {
    std::multiset<uint64_t> ids;
    for (uint64_t id = 5; id < 45; ++id) {
      a.post(good(id).unsignalled());
      a.receive({to.sge()}, 100 + id);
      ids.insert({id, 100 + id});
    }
    expect_flushed(a.cq, ids);
  }
}

TEST_F(Errors, MovingToErrorFlushesInOrder) {
  const auto [a, b] = connect();
  for (uint64_t id = 0; id < 10; ++id) {
    a.post(send({}).id(id).unsignalled());  // waits for a receive
    b.post(send({}).id(id));
  }
  a.move(RDMADEV_QPS_ERR);
  for (uint64_t id = 0; id < 10; ++id) {
    EXPECT_TRUE(completes(a.cq, id, flushed));
  }
  EXPECT_TRUE(stays_empty(a.cq));
}

TEST_F(Errors, FailingInMidTrafficCompletesEachRequestOnce) {
  Buffer& from = buffer(30'000);
  Buffer& to = buffer(30'000);
  for (const uint64_t polled_first : {0, 1, 20}) {
    const auto [a, b] = connect({.mtu = 256});
    for (uint64_t id = 0; id < 60; ++id) {
      a.post((id % 2 == 0 ? write({from.sge()}, to.remote()) : read({to.sge()}, from.remote()))
                 .id(id));
    }
    bool flushing = false;
    for (uint64_t id = 0; id < 60; ++id) {
      if (id == polled_first) {
        a.move(RDMADEV_QPS_ERR);
      }
      const rdmadev_wc completion = next(a.cq);
      flushing = flushing || completion.status != success;
      ASSERT_EQ(std::tuple(completion.wr_id, completion.status),
                std::tuple(id, flushing ? flushed : success));
    }
    EXPECT_TRUE(stays_empty(a.cq));
    ok(destroy(b.qp));
    to.accept(0, to.size());
  }
}

TEST_F(Errors, NothingSurfacesAfterAQpIsDestroyed) {
  Buffer& from = buffer(200'000);
  Buffer& to = buffer(200'000);
  const auto [a, b] = connect({.mtu = 256});
  a.receive({});
  a.post(std::vector(20, read({to.sge()}, from.remote())));
  ASSERT_TRUE(completes(a.cq, 0));
  ok(destroy(a.qp));
  to.refill();
  EXPECT_TRUE(stays_empty(a.cq));
  EXPECT_TRUE(to.has_no_other_change());

  // Its successor may get the same number.
  const Pair again = connect({.cq = a.cq}, {});
  again.a.post(write({}, {}).id(7));
  EXPECT_TRUE(completes(a.cq, 7));
  EXPECT_TRUE(stays_empty(a.cq));
}

TEST_F(Errors, AnEventCarriesItsQpsContextAndDiesWithIt) {
  int context = 0;
  Buffer& from = buffer(8);
  for (const bool destroyed : {false, true}) {
    const Plan plan;
    rdmadev_qp_init_attr attr = init_attr(plan);
    attr.context = &context;
    Pair pair = {make_qp(plan), {}};
    ok(rdmadev_create_qp(pd, &attr, &pair.b.qp));
    own(Kind::qp, pair.b.qp, rdmadev_destroy_qp);
    join(pair, plan, plan);
    ASSERT_EQ(pair.a.run(write({from.sge()}, {})), RDMADEV_WC_REM_ACCESS_ERR);
    if (destroyed) {
      ok(destroy(pair.b.qp));
      target.linger();
      EXPECT_EQ(waiting_events(), std::vector<uint32_t>());
    } else {
      EXPECT_EQ(await_event(RDMADEV_EVENT_QP_ACCESS_ERR).context, &context);
    }
  }
}

TEST_F(Errors, EachStatusHasWordsOfItsOwn) {
  std::set<std::string> texts;
  const uint32_t statuses[] = {0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16, 21, 22, 23, 1000};
  for (const uint32_t status : statuses) {
    texts.insert(rdmadev_wc_status_str(status));
  }
  EXPECT_EQ(texts.size(), std::size(statuses));
}

}  // namespace
}  // namespace conformance
