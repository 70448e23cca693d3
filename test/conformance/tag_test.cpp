// Tag matching.
#include <endian.h>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

constexpr uint32_t header_size = sizeof(rdmadev_tmh);
constexpr uint16_t matched_whole = RDMADEV_WC_TM_MATCH | RDMADEV_WC_TM_DATA_VALID;

class Tags : public Verbs {
 protected:
  void SetUp() override {
    Verbs::SetUp();
    REQUIRE(RDMADEV_CAP_TAG_MATCHING);
    cq = make_cq();
    srq = make_srq({.srq_type = RDMADEV_SRQT_TM,
                    .max_wr = 16,
                    .max_sge = 1,
                    .cq = cq,
                    .max_tags = 8,
                    .max_ops = 8});
    // With no send queue, the device may use the QP for a rendezvous.
    pair = connect({.mtu = 1024}, {.cap = {}, .cq = cq, .srq = srq, .mtu = 1024});
  }

  rdmadev_wc apply(rdmadev_tag_op& op) const {
    op.wr_id = 1000;
    op.flags |= RDMADEV_TAG_SIGNALED;
    EXPECT_EQ(rdmadev_post_tag_ops(srq, &op, 1), 1) << rdmadev_errno();
    const rdmadev_wc completion = next(cq);
    EXPECT_EQ(completion.wr_id, 1000U);
    return completion;
  }

  static rdmadev_tag_op addition(uint64_t tag, rdmadev_sge to, uint64_t id,
                                 uint64_t mask = UINT64_MAX) {
    return {.opcode = RDMADEV_TAG_ADD, .recv_wr_id = id, .sge = to, .tag = tag, .mask = mask};
  }

  uint32_t add(uint64_t tag, rdmadev_sge to, uint64_t id, uint64_t mask = UINT64_MAX) const {
    rdmadev_tag_op op = addition(tag, to, id, mask);
    const rdmadev_wc completion = apply(op);
    EXPECT_EQ(std::tuple(completion.status, completion.opcode),
              std::tuple(success, RDMADEV_WC_TM_ADD));
    return op.handle;
  }

  rdmadev_wc remove(uint32_t handle) const {
    rdmadev_tag_op op = {.opcode = RDMADEV_TAG_DEL, .handle = handle};
    return apply(op);
  }

  void report(uint32_t unexpected) const {
    rdmadev_tag_op op = {
        .opcode = RDMADEV_TAG_SYNC, .flags = RDMADEV_TAG_REPORT, .unexpected_cnt = unexpected};
    const rdmadev_wc completion = apply(op);
    EXPECT_EQ(std::tuple(completion.status, completion.opcode),
              std::tuple(success, RDMADEV_WC_TM_SYNC));
  }

  Buffer& message(rdmadev_tmh_opcode opcode, uint64_t tag, uint32_t payload) {
    Buffer& made = buffer(header_size + payload);
    made.store(0, bytes_of(rdmadev_tmh{.opcode = static_cast<uint8_t>(opcode),
                                       .app_ctx = htobe32(0xc0ffee),
                                       .tag = htobe64(tag)}));
    return made;
  }

  Buffer& rendezvous(uint64_t tag, const Buffer& data) {
    Buffer& made = message(RDMADEV_TMH_RNDV, tag, sizeof(rdmadev_rvh));
    made.store(header_size,
               bytes_of(rdmadev_rvh{htobe64(data.address()), htobe32(data.remote().key),
                                    htobe32(data.size())}));
    return made;
  }

  // The match and the data may come in one completion or in two.
  void expect_match(uint64_t id, uint64_t tag, uint32_t length) const {
    rdmadev_wc got = next(cq);
    ASSERT_EQ(std::tuple(got.wr_id, got.status, got.opcode),
              std::tuple(id, success, RDMADEV_WC_TM_RECV));
    ASSERT_NE(got.wc_flags & RDMADEV_WC_TM_MATCH, 0);
    EXPECT_EQ(std::tuple(got.tm_tag, got.tm_priv), std::tuple(tag, 0xc0ffeeU));
    if ((got.wc_flags & RDMADEV_WC_TM_DATA_VALID) == 0) {
      got = next(cq);
      ASSERT_EQ(std::tuple(got.wr_id, got.status, got.wc_flags & matched_whole),
                std::tuple(id, success, RDMADEV_WC_TM_DATA_VALID));
    }
    EXPECT_EQ(got.byte_len, length);
  }

  void send_expected(uint64_t tag, uint32_t size, Buffer& to, uint64_t id) {
    const Buffer& from = message(RDMADEV_TMH_EAGER, tag, size);
    ASSERT_EQ(pair.a.run(send({from.sge()})), success);
    expect_match(id, tag, size);
    EXPECT_TRUE(to.received(0, from.view(header_size, size)));
  }

  void send_unexpected(const Buffer& from, rdmadev_wc_opcode opcode = RDMADEV_WC_TM_RECV) {
    Buffer& to = buffer(from.size());
    post_receive(srq, {to.sge()}, 500);
    ASSERT_EQ(pair.a.run(send({from.sge()})), success);
    const rdmadev_wc got = next(cq);
    EXPECT_EQ(std::tuple(got.wr_id, got.opcode, got.byte_len, got.wc_flags & RDMADEV_WC_TM_MATCH),
              std::tuple(500U, opcode, from.size(), 0));
    EXPECT_TRUE(to.received(0, from.view()));
  }

  rdmadev_cq* cq = nullptr;
  rdmadev_srq* srq = nullptr;
  Pair pair;
};

TEST_F(Tags, AnEagerMessageLandsWithoutItsHeader) {
  Buffer& to = buffer(5000);
  for (const uint32_t size : {0, 1, 48, 1008, 1009, 5000}) {
    add(0x0102030405060708, to.sge(), size);
    send_expected(0x0102030405060708, size, to, size);
  }
}

TEST_F(Tags, TheOldestMatchingEntryWinsAndIsUsedOnce) {
  Buffer* to[] = {&buffer(64), &buffer(64), &buffer(64), &buffer(64)};
  add(0x11, to[0]->sge(), 0);
  add(0x20, to[1]->sge(), 1, ~uint64_t{0xf});
  add(0x22, to[2]->sge(), 2);
  add(0, to[3]->sge(), 3, 0);
  send_expected(0x22, 64, *to[1], 1);
  send_expected(0x22, 64, *to[2], 2);
  send_expected(0x22, 64, *to[3], 3);
  send_expected(0x11, 64, *to[0], 0);
  send_unexpected(message(RDMADEV_TMH_EAGER, 0x11, 64));
}

TEST_F(Tags, AMessageWithNoTagIsNotCountedAsUnexpected) {
  send_unexpected(message(RDMADEV_TMH_NO_TAG, 1, 100), RDMADEV_WC_TM_NO_TAG);
  Buffer& to = buffer(64);
  add(1, to.sge(), 1);
  send_expected(1, 64, to, 1);
}

// Or a later message could overtake one that the caller has not seen yet.
TEST_F(Tags, ANewEntryWaitsUntilUnexpectedMessagesAreReported) {
  Buffer& earlier = buffer(64);
  Buffer& later = buffer(64);
  add(1, earlier.sge(), 1);
  send_unexpected(message(RDMADEV_TMH_EAGER, 2, 3000));

  rdmadev_tag_op op = addition(2, later.sge(), 2);
  EXPECT_NE(apply(op).wc_flags & RDMADEV_WC_TM_SYNC_REQ, 0);
  send_unexpected(message(RDMADEV_TMH_EAGER, 2, 64));
  send_expected(1, 64, earlier, 1);
  report(2);
  send_expected(2, 64, later, 2);
}

TEST_F(Tags, AnAdditionMayCarryTheReport) {
  send_unexpected(message(RDMADEV_TMH_EAGER, 2, 64));
  Buffer& to = buffer(64);
  rdmadev_tag_op op = addition(2, to.sge(), 2);
  op.flags = RDMADEV_TAG_REPORT;
  op.unexpected_cnt = 1;
  EXPECT_EQ(apply(op).wc_flags & RDMADEV_WC_TM_SYNC_REQ, 0);
  send_expected(2, 64, to, 2);
}

TEST_F(Tags, ARemovedEntryMatchesNothing) {
  Buffer& to = buffer(64);
  const uint32_t handle = add(1, buffer(64).sge(), 1);
  add(2, to.sge(), 2);
  const rdmadev_wc removed = remove(handle);
  EXPECT_EQ(std::tuple(removed.status, removed.opcode), std::tuple(success, RDMADEV_WC_TM_DEL));
  send_expected(2, 64, to, 2);
  send_unexpected(message(RDMADEV_TMH_EAGER, 1, 64));
}

TEST_F(Tags, RemovingAnEntryThatHasMatchedFails) {
  Buffer& to = buffer(64);
  rdmadev_tag_op op = {.wr_id = 7,
                       .opcode = RDMADEV_TAG_DEL,
                       .flags = RDMADEV_TAG_SIGNALED,
                       .handle = add(1, to.sge(), 1)};
  const Buffer& from = message(RDMADEV_TMH_EAGER, 1, 64);
  ASSERT_EQ(pair.a.run(send({from.sge()})), success);
  ASSERT_EQ(rdmadev_post_tag_ops(srq, &op, 1), 1);
  expect_match(1, 1, 64);
  EXPECT_TRUE(completes(cq, 7, RDMADEV_WC_TM_ERR));
  EXPECT_TRUE(to.received(0, from.view(header_size, 64)));
  add(2, to.sge(), 2);
  send_expected(2, 64, to, 2);
}

TEST_F(Tags, EntriesAreReusedWithoutEnd) {
  Buffer& to = buffer(32);
  for (uint64_t round = 0; round < (target.quick ? 10 : 100) && !HasFailure(); ++round) {
    rdmadev_tag_op unsignalled = addition(round, to.sge(), round);
    ASSERT_EQ(rdmadev_post_tag_ops(srq, &unsignalled, 1), 1);
    const uint32_t handle = add(~round, to.sge(), 0);
    send_expected(round, 32, to, round);
    ASSERT_EQ(remove(handle).status, success);
  }
}

TEST_F(Tags, AFullListAndBadOperationsAreRefused) {
  Buffer& to = buffer(8);
  const auto refusal = [&](rdmadev_tag_op op, rdmadev_srq* queue) {
    return rdmadev_post_tag_ops(queue, &op, 1) == 1 ? 0 : rdmadev_errno();
  };
  EXPECT_EQ(refusal({.opcode = 3}, srq), -EINVAL);
  EXPECT_EQ(refusal({.opcode = RDMADEV_TAG_DEL, .handle = 1 << 20}, srq), -EINVAL);
  EXPECT_EQ(refusal({.opcode = RDMADEV_TAG_DEL, .handle = 0}, srq), -EINVAL) << "never added";
  EXPECT_NE(refusal(addition(0, to.sge(), 0), make_srq({.max_wr = 1, .max_sge = 1})), 0);

  uint64_t count = 0;
  for (rdmadev_tag_op op = addition(0, to.sge(), 0); count < 1000; ++count) {
    op.flags = RDMADEV_TAG_SIGNALED;
    op.tag = op.recv_wr_id = count;
    if (refusal(op, srq) != 0) {
      break;
    }
    ASSERT_TRUE(completes(cq, 0));
  }
  EXPECT_EQ(rdmadev_errno(), -ENOMEM);
  ASSERT_GE(count, 8U);
  send_expected(count - 1, 8, to, count - 1);
  add(5000, to.sge(), 0);
}

TEST_F(Tags, AnEagerMessageStaysInsideItsBuffer) {
  Buffer& to = buffer(200);
  add(1, to.sge(0, 100), 1);
  EXPECT_EQ(pair.a.run(send({message(RDMADEV_TMH_EAGER, 1, 101).sge()})),
            RDMADEV_WC_REM_INV_REQ_ERR);
  const rdmadev_wc got = next(cq);
  EXPECT_EQ(got.wr_id, 1U);
  EXPECT_NE(got.status, success);
  to.accept(0, 100);
}

TEST_F(Tags, ARendezvousFetchesTheDataAndSaysSo) {
  for (const uint32_t size : {1, 100'000}) {
    const Buffer& data = buffer(size);
    Buffer& to = buffer(size + 50);
    Buffer& request = rendezvous(7, data);
    Buffer& reply = buffer(64);
    add(7, to.sge(), size);
    pair.a.receive({reply.sge()}, 2);
    pair.a.post(send({request.sge()}).unsignalled());
    expect_match(size, 7, size);
    EXPECT_TRUE(to.received(0, data.view()));

    const rdmadev_wc finish = next(pair.a.cq);
    ASSERT_EQ(std::tuple(finish.wr_id, finish.status), std::tuple(2U, success));
    ASSERT_GE(finish.byte_len, header_size);
    request.store(0, bytes_of(uint8_t{RDMADEV_TMH_FIN}));
    EXPECT_TRUE(reply.received(0, request.view(0, finish.byte_len)));
  }
}

TEST_F(Tags, ARendezvousThatDoesNotFitIsLeftToTheCaller) {
  const Buffer& request = rendezvous(7, buffer(1000));
  Buffer& to = buffer(999);
  add(7, to.sge(), 1);
  ASSERT_EQ(pair.a.run(send({request.sge()})), success);
  EXPECT_TRUE(completes(cq, 1, RDMADEV_WC_TM_RNDV_INCOMPLETE));
  to.accept(0, request.size());  // the headers, or what follows the first
  EXPECT_TRUE(stays_empty(pair.a.cq));
}

TEST_F(Tags, AnUnexpectedRendezvousFetchesNothing) {
  send_unexpected(rendezvous(7, buffer(1000)));
  EXPECT_TRUE(stays_empty(cq));
}

}  // namespace
}  // namespace conformance
