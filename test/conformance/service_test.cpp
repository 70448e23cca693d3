// Atomics, and the unreliable services.
#include <atomic>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class Atomics : public Verbs {
 protected:
  void SetUp() override {
    Verbs::SetUp();
    REQUIRE(RDMADEV_CAP_ATOMIC);
    word = &buffer(16);
    result = &buffer(16);
  }

  void expect(const Qp& qp, const Request& request, rdmadev_wc_opcode opcode, uint64_t before,
              uint64_t after) {
    word->store(8, bytes_of(before));
    qp.post(request);
    const rdmadev_wc done = next(qp.cq);
    EXPECT_EQ(std::tuple(done.status, done.opcode, done.byte_len), std::tuple(success, opcode, 8U));
    EXPECT_TRUE(result->received(0, bytes_of(before)));
    EXPECT_TRUE(word->received(8, bytes_of(after)));
  }

  Buffer* word = nullptr;
  Buffer* result = nullptr;
};

TEST_F(Atomics, FetchAndAddCarriesAndWrapsInHostOrder) {
  const Qp qp = connect().a;
  const std::pair<uint64_t, uint64_t> sums[] = {
      {0xff, 1}, {0x01020304ffffffff, 0x1000000000000002}, {UINT64_MAX, 5}};
  for (const auto& [before, addend] : sums) {
    expect(qp, fetch_add(result->sge(0, 8), word->remote(8), addend), RDMADEV_WC_FETCH_ADD, before,
           before + addend);
  }
}

TEST_F(Atomics, CompareAndSwapSwapsOnlyOnAMatch) {
  const Qp qp = connect().a;
  constexpr uint64_t compare = 0x0102030405060708;
  constexpr uint64_t swap = 0x1112131415161718;
  for (const uint64_t before : {compare, compare ^ 1, compare ^ (uint64_t{1} << 63)}) {
    expect(qp, compare_swap(result->sge(0, 8), word->remote(8), compare, swap),
           RDMADEV_WC_COMP_SWAP, before, before == compare ? swap : before);
  }
}

TEST_F(Atomics, MasksLimitWhatIsComparedSwappedAndCarried) {
  Request swap =
      compare_swap(result->sge(0, 8), word->remote(8), 0xaa00'0000'0000'0011, UINT64_MAX);
  swap.fields.opcode = RDMADEV_WR_MASKED_ATOMIC_CMP_AND_SWP;
  swap.fields.wr.atomic.compare_add_mask = 0xff00'0000'0000'0000;
  swap.fields.wr.atomic.swap_mask = 0xff00;
  const bool offered = (target.info.capabilities & RDMADEV_CAP_MASKED_ATOMIC) != 0;
  EXPECT_EQ(connect().a.refusal(swap), offered ? -EINVAL : -EOPNOTSUPP);
  if (!offered) {
    return;
  }
  const Qp qp = connect({.flags = RDMADEV_QP_CREATE_MASKED_ATOMICS}).a;
  expect(qp, swap, RDMADEV_WC_MASKED_COMP_SWAP, 0xaa12'0000'0000'0022, 0xaa12'0000'0000'ff22);
  expect(qp, swap, RDMADEV_WC_MASKED_COMP_SWAP, 0xab00'0000'0000'0011, 0xab00'0000'0000'0011);

  // The low 16 bits are a field of their own.
  Request add = fetch_add(result->sge(0, 8), word->remote(8), 0x1'0002);
  add.fields.opcode = RDMADEV_WR_MASKED_ATOMIC_FETCH_AND_ADD;
  add.fields.wr.atomic.compare_add_mask = 0x8000;
  expect(qp, add, RDMADEV_WC_MASKED_FETCH_ADD, 0xffff'ffff, 0x1'0000'0001);
}

TEST_F(Atomics, AdditionsFromManyQpsAllCount) {
  const Qp qps[] = {connect().a, connect().a, connect().a};
  word->store(0, bytes_of(uint64_t{0}));
  for (const Qp& qp : qps) {
    qp.post(std::vector(49, fetch_add(result->sge(0, 8), word->remote(), 1).unsignalled()));
    qp.post(fetch_add(result->sge(0, 8), word->remote(), 1));
  }
  for (const Qp& qp : qps) {
    ASSERT_TRUE(completes(qp.cq, 0));
  }
  EXPECT_TRUE(word->received(0, bytes_of(uint64_t{150})));
  result->accept(0, 8);
}

TEST_F(Atomics, AMisalignedWordIsAnInvalidRequest) {
  const auto [a, b] = connect();
  EXPECT_EQ(a.run(fetch_add(result->sge(0, 8), word->remote(4), 1)), RDMADEV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(await_event(RDMADEV_EVENT_QP_REQ_ERR).element.qp, b.qp);
}

TEST_F(Atomics, AResultOfAnotherLengthIsRefused) {
  const Qp qp = connect().a;
  if (const int refusal = qp.refusal(fetch_add(result->sge(0, 4), word->remote(), 0))) {
    EXPECT_EQ(refusal, -EINVAL);
  } else {
    EXPECT_TRUE(completes(qp.cq, 0, RDMADEV_WC_LOC_LEN_ERR));
  }
}

class Unreliable : public Verbs {
 protected:
  void SetUp() override {
    Verbs::SetUp();
    REQUIRE(RDMADEV_CAP_UC);
    pair = connect({.type = RDMADEV_QPT_UC, .mtu = 256, .psn = 0xfffffd});
  }

  // The sender's completion says nothing of arrival. This receive's does.
  void settle() const {
    pair.b.receive({}, 99);
    ASSERT_EQ(pair.a.run(send({})), success);
    ASSERT_TRUE(completes(pair.b.cq, 99));
  }

  Pair pair;
};

TEST_F(Unreliable, SendsAndWritesArrive) {
  Buffer& from = buffer(2000);
  Buffer& to = buffer(6000);
  for (const uint32_t size : {1, 256, 257, 2000}) {
    from.refill();
    pair.b.receive({to.sge(0, 2000)}, 1);
    pair.b.receive({}, 2);
    pair.a.post({send({from.sge(0, size)}).immediate(1).unsignalled(),
                 write({from.sge(0, size)}, to.remote(2000)).unsignalled(),
                 write({from.sge(0, size)}, to.remote(4000)).immediate(2)});
    ASSERT_TRUE(completes(pair.a.cq, 0));
    for (const uint32_t id : {1, 2}) {
      const rdmadev_wc got = next(pair.b.cq);
      EXPECT_EQ(std::tuple(got.wr_id, got.imm_data, got.byte_len), std::tuple(id, id, size));
    }
    for (const size_t offset : {0, 2000, 4000}) {
      EXPECT_TRUE(to.received(offset, from.view(0, size)));
    }
  }
}

TEST_F(Unreliable, WhatCannotBePlacedIsDroppedAndTheConnectionGoesOn) {
  Buffer& from = buffer(1000);
  Buffer& closed = buffer(1000, local_write);
  EXPECT_EQ(pair.a.run(send({from.sge()})), success);
  EXPECT_EQ(pair.a.run(write({from.sge()}, closed.remote())), success);
  EXPECT_TRUE(stays_empty(pair.b.cq));
  // Once this has landed, so have those.
  Buffer& flag = buffer(1);
  flag.store(0, bytes_of(~*from.at()));
  pair.a.post(write({from.sge(0, 1)}, flag.remote()).unsignalled());
  target.await("a later WRITE", [&] { return std::atomic_ref{*flag.at()}.load() == *from.at(); });
  flag.accept(0, 1);
  settle();
}

TEST_F(Unreliable, ReadsAndAtomicsAreRefused) {
  Buffer& memory = buffer(16);
  EXPECT_NE(pair.a.refusal(read({memory.sge(0, 8)}, memory.remote(8))), 0);
  EXPECT_NE(pair.a.refusal(fetch_add(memory.sge(0, 8), memory.remote(8), 1)), 0);
  settle();
}

using UnreliableOnEmulator = Unreliable;

TEST_F(UnreliableOnEmulator, LossCostsWholeMessagesAndNoMore) {
  reopen_with("drop=0.1,seed=7");
  pair = connect({.type = RDMADEV_QPT_UC, .mtu = 256});
  constexpr uint32_t count = 60;
  Buffer& from = buffer(count * 1000);
  Buffer& to = buffer(count * 1000);
  for (uint32_t index = 0; index < count; ++index) {
    pair.b.receive({to.sge(index * 1000, 1000)}, index);
    ASSERT_EQ(pair.a.run(send({from.sge(index * 1000, 1000)}).immediate(index)), success);
  }
  target.linger();
  uint32_t arrived = 0;
  for (rdmadev_wc got; rdmadev_poll(pair.b.cq, &got, 1) == 1; ++arrived) {
    ASSERT_EQ(std::tuple(got.wr_id, got.status, got.byte_len), std::tuple(arrived, success, 1000U));
    ASSERT_TRUE(to.received(arrived * 1000, from.view(got.imm_data * 1000, 1000)));
  }
  ASSERT_TRUE(arrived > count / 3 && arrived < count) << arrived;
  to.accept(arrived * 1000, 1000);  // may hold the start of a lost message
}

class Datagrams : public Verbs {
 protected:
  static constexpr uint32_t grh = 40;

  void SetUp() override {
    Verbs::SetUp();
    REQUIRE(RDMADEV_CAP_UD);
    pair = connect({.type = RDMADEV_QPT_UD});
    ah = make_ah();
  }

  Request datagram(const Sges& from, const Qp& to, uint32_t qkey = test_qkey) const {
    return send(from).to(ah, to.number(), qkey);
  }

  rdmadev_wc exchange(const Qp& sender, const Qp& receiver, uint32_t size, uint8_t flags = 0) {
    const Buffer& from = buffer(size + 1);
    inbox = &buffer(grh + size + 1);
    receiver.receive({inbox->sge()});
    EXPECT_EQ(sender.run(datagram({from.sge(1, size)}, receiver).immediate(size).with(flags)),
              success);
    const rdmadev_wc got = next(receiver.cq);
    EXPECT_EQ(std::tuple(got.status, got.byte_len, got.imm_data, got.ud.src_qp),
              std::tuple(success, grh + size, size, sender.number()));
    EXPECT_TRUE(inbox->received(grh, from.view(1, size)));
    inbox->accept(0, grh);
    return got;
  }

  Pair pair;
  rdmadev_ah* ah = nullptr;
  Buffer* inbox = nullptr;
};

TEST_F(Datagrams, AnySizeUpToTheMtuArrivesBehindFortyBytes) {
  for (const uint32_t size : {0U, 1U, 3U, 255U, target.port.active_mtu}) {
    exchange(pair.a, pair.b, size);
  }
  exchange(pair.a, pair.b, 64, RDMADEV_SEND_INLINE);
}

TEST_F(Datagrams, OneQpTalksToManyThroughAWrap) {
  const Plan small = {.type = RDMADEV_QPT_UD, .cap = {2, 2, 1, 1, 0}};
  const auto [hub, third] = connect(small);
  for (uint32_t round = 0; round < 6; ++round) {
    for (const Qp& spoke : {pair.a, pair.b, third}) {
      exchange(hub, spoke, round);
      exchange(spoke, hub, round);
    }
  }
}

TEST_F(Datagrams, TheHeaderNamesTheSender) {
  rdmadev_path path = target.path;
  ok(rdmadev_query_gid(target.device, 0, &path.dgid));
  path.hop_limit = 33;
  if (target.port.link_layer == RDMADEV_LINK_LAYER_INFINIBAND) {
    const rdmadev_wc local = exchange(pair.a, pair.b, 8);
    const bool port_requires_grh = target.path.dgid.raw[0] != 0;
    EXPECT_EQ((local.wc_flags & RDMADEV_WC_GRH) != 0, port_requires_grh);
    EXPECT_EQ(local.ud.slid, target.port.lid);
  }
  ah = make_ah(path);
  EXPECT_NE(exchange(pair.a, pair.b, 8).wc_flags & RDMADEV_WC_GRH, 0);

  // An IPv4 header takes the last 20 of the 40 bytes.
  const Bytes gid = bytes_of(path.dgid);
  const bool ipv4 =
      target.port.roce_version != 1 && path.dgid.raw[0] == 0 && path.dgid.raw[11] == 0xff;
  EXPECT_TRUE(
      std::ranges::equal(ipv4 ? inbox->view(32, 4) : inbox->view(8, 16), ipv4 ? gid.last(4) : gid));
  EXPECT_EQ(*inbox->at(ipv4 ? 28 : 7), std::byte{33});
}

TEST_F(Datagrams, AWrongQkeyOrNoReceiveDropsSilently) {
  Buffer& from = buffer(8);
  const Qp idle = connect({.type = RDMADEV_QPT_UD}).a;
  EXPECT_EQ(pair.a.run(datagram({from.sge()}, idle)), success);
  pair.b.receive({buffer(100).sge()});
  EXPECT_EQ(pair.a.run(datagram({from.sge()}, pair.b, test_qkey + 1)), success);
  EXPECT_TRUE(stays_empty(pair.b.cq));
  exchange(pair.a, connect({.type = RDMADEV_QPT_UD}).a, 9);
  exchange(pair.a, idle, 10);
}

TEST_F(Datagrams, AQkeyWithItsTopBitSetMeansTheQpsOwn) {
  Buffer& to = buffer(grh);
  pair.b.receive({to.sge()}, 1);
  ASSERT_EQ(pair.a.run(datagram({}, pair.b, 0x80000000)), success);
  EXPECT_TRUE(completes(pair.b.cq, 1));
  to.accept(0, grh);

  ok(pair.b.try_move(RDMADEV_QPS_RTS, {.qkey = 77}, RDMADEV_QP_QKEY));
  EXPECT_EQ(pair.b.query().qkey, 77U);
  pair.b.receive({to.sge()}, 2);
  ASSERT_EQ(pair.a.run(datagram({}, pair.b, 77)), success);
  EXPECT_TRUE(completes(pair.b.cq, 2));
  to.accept(0, grh);
}

TEST_F(Datagrams, ASendErrorStopsOnlyTheSendQueueUntilItIsResumed) {
  const Buffer& from = buffer(2 * 4096);
  pair.a.post({datagram({from.sge()}, pair.b).id(1), datagram({}, pair.b).id(2)});
  EXPECT_TRUE(completes(pair.a.cq, 1, RDMADEV_WC_LOC_LEN_ERR));
  EXPECT_TRUE(completes(pair.a.cq, 2, flushed));
  EXPECT_EQ(pair.a.state(), RDMADEV_QPS_SQE);
  exchange(pair.b, pair.a, 100);
  pair.a.move(RDMADEV_QPS_RTS);
  exchange(pair.a, pair.b, 100);
}

TEST_F(Datagrams, ASharedQueueReceivesThem) {
  REQUIRE(RDMADEV_CAP_SRQ);
  rdmadev_srq* srq = make_srq({.max_wr = 4, .max_sge = 2});
  const Qp receiver = connect({.type = RDMADEV_QPT_UD, .srq = srq}).a;
  Buffer& from = buffer(100);
  Buffer& header = buffer(grh);
  Buffer& to = buffer(100);
  post_receive(srq, {header.sge(), to.sge()}, 3);
  ASSERT_EQ(pair.a.run(datagram({from.sge()}, receiver)), success);
  EXPECT_TRUE(completes(receiver.cq, 3));
  EXPECT_TRUE(to.received(0, from.view()));
  header.accept(0, grh);
}

TEST_F(Datagrams, MistakesAreRefused) {
  Buffer& memory = buffer(16);
  EXPECT_EQ(pair.a.refusal(send({}).to(nullptr, pair.b.number(), test_qkey)), -EINVAL);
  EXPECT_NE(pair.a.refusal(write({memory.sge()}, {}).to(ah, pair.b.number(), test_qkey)), 0);
  rdmadev_path path = target.path;
  path.dgid.raw[0] |= 0xfe;
  path.sgid_index = 255;
  rdmadev_ah* unmade = nullptr;
  EXPECT_TRUE(fails_with(rdmadev_create_ah(pd, &path, &unmade), -EINVAL));
  exchange(pair.a, pair.b, 8);
}

}  // namespace
}  // namespace conformance
