// SEND, WRITE and READ on a reliable connection: every byte arrives, and no other changes.
#include <random>

#include "apps/common/pattern.hpp"
#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class Transfer : public Verbs {
 protected:
  // Each operation in turn, at odd offsets.
  static void move_three_ways(const Pair& pair, Buffer& from, Buffer& to, uint32_t size) {
    SCOPED_TRACE(testing::Message() << size << " bytes");
    const auto sges = [&](const Buffer& buffer, size_t offset) {
      return size == 0 ? Sges() : Sges{buffer.sge(offset, size)};
    };
    pair.b.receive({to.sge(1, size + 1)});
    ASSERT_EQ(pair.a.run(send(sges(from, 3))), success);
    EXPECT_EQ(next(pair.b.cq).byte_len, size);
    EXPECT_TRUE(to.received(1, from.view(3, size)));

    ASSERT_EQ(pair.a.run(write(sges(from, 5), to.remote(2))), success);
    EXPECT_TRUE(to.received(2, from.view(5, size)));

    ASSERT_EQ(pair.a.run(read(sges(to, 7), from.remote(0))), success);
    EXPECT_TRUE(to.received(7, from.view(0, size)));
    EXPECT_TRUE(to.has_no_other_change());
  }

  // Bursts of all operations and many sizes, each into a slot of its own.
  void move_a_mixture(const Pair& pair, unsigned bursts, uint32_t largest) {
    constexpr unsigned burst_size = 24;
    Buffer& from = buffer(burst_size * largest);
    // Never rewritten: a repeated READ request makes the card read again, even after completion.
    Buffer& fetched = buffer(burst_size * largest + bursts);
    Buffer& to = buffer(burst_size * largest);
    std::mt19937 random(bursts);
    for (unsigned round = 0; round < bursts && !HasFailure(); ++round) {
      from.refill();
      std::vector<Request> burst;
      std::vector<Bytes> sources;
      std::vector<uint32_t> receives;
      for (unsigned slot = 0; slot < burst_size; ++slot) {
        const size_t offset = slot * largest;
        const uint32_t size = 1 + (random() % largest >> random() % 8);
        const Request written = write({from.sge(offset, size)}, to.remote(offset));
        const Request choices[] = {send({from.sge(offset, size)}).immediate(slot),
                                   written.immediate(slot), written,
                                   read({to.sge(offset, size)}, fetched.remote(offset + round))};
        const unsigned choice = random() % std::size(choices);
        burst.push_back(choices[choice].id(slot));
        sources.push_back(choice < 3 ? from.view(offset, size)
                                     : fetched.view(offset + round, size));
        if (choice < 2) {
          pair.b.receive({to.sge(offset, largest)}, receives.emplace_back(slot));
        }
      }
      pair.a.post(burst);
      for (unsigned slot = 0; slot < burst_size; ++slot) {
        ASSERT_TRUE(completes(pair.a.cq, slot));
        // A receive's buffer is ready only once its own completion has been polled.
        if (burst[slot].fields.opcode != RDMADEV_WR_SEND_WITH_IMM) {
          ASSERT_TRUE(to.received(slot * largest, sources[slot]));
        }
      }
      for (const uint32_t slot : receives) {
        const rdmadev_wc arrival = next(pair.b.cq);
        ASSERT_EQ(std::tuple(arrival.wr_id, arrival.imm_data, arrival.byte_len),
                  std::tuple(slot, slot, sources[slot].size()));
        ASSERT_TRUE(to.received(slot * largest, sources[slot]));
      }
    }
    EXPECT_TRUE(stays_empty(pair.b.cq));
  }
};

TEST_F(Transfer, SendCompletesAtBothEnds) {
  const auto [a, b] = connect();
  Buffer& from = buffer(100);
  Buffer& to = buffer(200);
  b.receive({to.sge()}, 0xfedcba9876543210);
  a.post(send({from.sge()}).id(0x8123456789abcdef));

  const rdmadev_wc sent = next(a.cq);
  EXPECT_EQ(std::tuple(sent.wr_id, sent.status, sent.opcode, sent.qp_num),
            std::tuple(0x8123456789abcdef, success, RDMADEV_WC_SEND, a.number()));
  const rdmadev_wc got = next(b.cq);
  EXPECT_EQ(std::tuple(got.wr_id, got.status, got.opcode, got.qp_num, got.byte_len),
            std::tuple(0xfedcba9876543210, success, RDMADEV_WC_RECV, b.number(), 100U));
  EXPECT_EQ(got.wc_flags & (RDMADEV_WC_WITH_IMM | RDMADEV_WC_WITH_INV), 0);
  EXPECT_TRUE(to.received(0, from.view()));
}

TEST_F(Transfer, WriteAndReadCompleteAtTheRequesterAlone) {
  const auto [a, b] = connect();
  Buffer& near = buffer(200);
  Buffer& far = buffer(200);
  b.receive({far.sge()});
  a.post({write({near.sge(0, 100)}, far.remote()), read({near.sge(100, 77)}, far.remote(100))});

  EXPECT_EQ(next(a.cq).opcode, RDMADEV_WC_RDMA_WRITE);
  const rdmadev_wc fetched = next(a.cq);
  EXPECT_EQ(std::tuple(fetched.opcode, fetched.byte_len), std::tuple(RDMADEV_WC_RDMA_READ, 77U));
  EXPECT_TRUE(far.received(0, near.view(0, 100)));
  EXPECT_TRUE(near.received(100, far.view(100, 77)));
  EXPECT_TRUE(stays_empty(b.cq));
}

TEST_F(Transfer, ImmediateDataArrivesInHostOrder) {
  const auto [a, b] = connect({.mtu = 256});
  Buffer& from = buffer(1000);
  Buffer& to = buffer(2000);
  for (const uint32_t size : {0, 8, 1000}) {
    const Sges data = size == 0 ? Sges() : Sges{from.sge(0, size)};
    b.receive({to.sge(0, 1000)});
    b.receive({});  // a WRITE needs no room in its receive
    ASSERT_EQ(a.run(send(data).immediate(0x01020304)), success);
    ASSERT_EQ(a.run(write(data, to.remote(1000)).immediate(0xf1f2f3f4)), success);

    for (const auto& [opcode, value] : {std::pair(RDMADEV_WC_RECV, 0x01020304U),
                                        std::pair(RDMADEV_WC_RECV_RDMA_WITH_IMM, 0xf1f2f3f4U)}) {
      const rdmadev_wc got = next(b.cq);
      EXPECT_EQ(std::tuple(got.opcode, got.imm_data, got.byte_len),
                std::tuple(opcode, value, size));
      EXPECT_NE(got.wc_flags & RDMADEV_WC_WITH_IMM, 0);
    }
    EXPECT_TRUE(to.received(0, from.view(0, size)));
    EXPECT_TRUE(to.received(1000, from.view(0, size)));
  }
}

TEST_F(Transfer, SizesOnEachSideOfEveryBoundaryAtEveryMtu) {
  Buffer& from = buffer(4 * 4096);
  Buffer& to = buffer(4 * 4096);
  for (uint32_t mtu = 256; mtu <= target.port.active_mtu; mtu *= 2) {
    SCOPED_TRACE(testing::Message() << "MTU " << mtu);
    const Pair pair = connect({.mtu = mtu});
    for (const uint32_t size :
         {0U, 1U, 2U, 3U, 4U, mtu - 1, mtu, mtu + 1, 2 * mtu - 1, 2 * mtu, 2 * mtu + 1, 3 * mtu}) {
      move_three_ways(pair, from, to, size);
    }
  }
}

TEST_F(Transfer, SizesUpToAMebibyte) {
  const Pair pair = connect();
  Buffer& from = buffer((1 << 20) + 16);
  Buffer& to = buffer((1 << 20) + 16);
  for (const uint32_t size : {31, 32, 33, 63, 64, 65, 65535, 65536, 65537, 1 << 20}) {
    move_three_ways(pair, from, to, size);
  }
}

using TransferAtScale = Transfer;

TEST_F(TransferAtScale, AGibibyteArrivesWhole) {
  constexpr uint32_t size = 1 << 30;
  const auto [a, b] = connect();
  const std::span memory = huge_memory(2UL * size);
  const rdmadev_mr* mr = make_mr(memory.data(), memory.size(), local_write | all_remote());
  const rdmadev_sge from = {address_of(memory.data()), size, rdmadev_mr_lkey(mr)};
  const rdmadev_sge to = {from.addr + size, size, from.lkey};
  b.receive({to});
  for (const Request& request : {send({from}), write({from}, {to.addr, rdmadev_mr_rkey(mr)}),
                                 read({to}, {from.addr, rdmadev_mr_rkey(mr)})}) {
    const app::Pattern pattern(0, 1, request.fields.opcode);
    pattern.fill(memory.first(size));
    ASSERT_EQ(a.run(request), success);
    EXPECT_EQ(pattern.first_mismatch(memory.last(size)), std::nullopt);
  }
  EXPECT_EQ(next(b.cq).byte_len, size);
}

TEST_F(Transfer, InlineDataIsCopiedWhilePostingAndNeedsNoKey) {
  const auto [a, b] = connect({.cap = {8, 8, 2, 1, target.info.max_inline_data}});
  const uint32_t most = a.query().cap.max_inline_data;
  ASSERT_GE(most, target.info.max_inline_data);
  Buffer& from = unregistered(most + 1);
  Buffer& to = buffer(2 * most);
  // Requests of every length take turns at the end of the queue.
  for (uint32_t size = 1; size <= most; size += target.quick && size + 13 <= most ? 13 : 1) {
    const std::vector<std::byte> posted(from.at(), from.at(size));
    const Sges halves = {{from.address(), size / 2, 0},
                         {from.address(size / 2), size - size / 2, 0}};
    b.receive({to.sge(0, most)});
    a.post({send(halves).with(RDMADEV_SEND_INLINE).unsignalled(),
            write(halves, to.remote(most)).with(RDMADEV_SEND_INLINE)});
    from.refill();
    ASSERT_TRUE(completes(a.cq, 0));
    ASSERT_EQ(next(b.cq).byte_len, size);
    ASSERT_TRUE(to.received(0, posted));
    ASSERT_TRUE(to.received(most, posted));
  }
  EXPECT_EQ(a.refusal(send({{from.address(), most + 1, 0}}).with(RDMADEV_SEND_INLINE)), -EINVAL);
}

TEST_F(Transfer, ListsOfEveryLengthGatherAndScatter) {
  const uint32_t most = target.info.max_sge;
  const auto [a, b] = connect({.cap = {4, 4, most, most, 0}, .mtu = 256});
  constexpr uint32_t pitch = 400;
  Buffer& spread = buffer(most * pitch);
  Buffer& whole = buffer(most * pitch);
  Buffer& scattered = buffer(most * pitch);
  for (uint32_t count = 1; count <= most; ++count) {
    Sges gather;
    Sges scatter;
    uint32_t total = 0;
    for (uint32_t index = 0; index < count; ++index) {
      const uint32_t length = 1 + (index * 131 + count * 17) % 300;
      gather.push_back(spread.sge((count - 1 - index) * pitch + index, length));
      scatter.push_back(scattered.sge(index * pitch + 3, length));
      total += length;
    }
    const auto check = [&](bool gathered) {
      for (uint32_t index = 0, offset = 0; index < count; offset += gather[index++].length) {
        const Bytes piece =
            spread.view(gather[index].addr - spread.address(), gather[index].length);
        ASSERT_TRUE(gathered ? whole.received(offset, piece)
                             : scattered.received(index * pitch + 3, piece));
      }
    };
    spread.refill();
    ASSERT_EQ(a.run(write(gather, whole.remote())), success);
    check(true);
    ASSERT_EQ(a.run(read(scatter, whole.remote())), success);
    check(false);

    spread.refill();
    b.receive(scatter);
    ASSERT_EQ(a.run(send(gather)), success);
    ASSERT_EQ(next(b.cq).byte_len, total);
    check(false);
  }
}

// Some cards read a length of 0 as 2 GiB.
TEST_F(Transfer, EmptyElementsAreSkipped) {
  const auto [a, b] = connect();
  Buffer& from = buffer(100);
  Buffer& to = buffer(300);
  b.receive({to.sge(0, 0), to.sge(10, 30), to.sge(50, 0), to.sge(100, 200)});
  ASSERT_EQ(a.run(send({from.sge(0, 0), from.sge(0, 50), from.sge(9, 0), from.sge(50, 50)})),
            success);
  EXPECT_EQ(next(b.cq).byte_len, 100U);
  EXPECT_TRUE(to.received(10, from.view(0, 30)));
  EXPECT_TRUE(to.received(100, from.view(30, 70)));
  EXPECT_EQ(a.run(write({from.sge(0, 0)}, to.remote())), success);
  EXPECT_EQ(a.run(read({to.sge(0, 0)}, from.remote())), success);
}

TEST_F(Transfer, MixedBurstsKeepTheirOrder) {
  move_a_mixture(connect({.mtu = 512}), target.rounds(100), 5000);
}

TEST_F(Transfer, OneReadAtATimeIsEnoughForABurst) {
  move_a_mixture(connect({.mtu = 256, .reads = 1}), 3, 1000);
}

TEST_F(Transfer, PsnWrapsInsideEachKindOfMessage) {
  Buffer& from = buffer(2000);
  Buffer& to = buffer(2000);
  // Each message takes four packets.
  for (const uint32_t packets_before_wrap : {1, 2, 4, 6, 8, 10, 12}) {
    move_three_ways(connect({.mtu = 256, .psn = (1 << 24) - packets_before_wrap}), from, to, 1000);
  }
}

TEST_F(Transfer, BothDirectionsAtOnce) {
  const auto [a, b] = connect({.mtu = 1024});
  constexpr uint32_t size = 200'000;
  Buffer& from = buffer(4 * size);
  Buffer& to = buffer(4 * size);
  const auto burst = [&](size_t at) {
    return std::vector{write({from.sge(at, size)}, to.remote(at)).unsignalled(),
                       read({to.sge(at + size, size)}, from.remote(at + size))};
  };
  a.post(burst(0));
  b.post(burst(2 * size));
  ASSERT_TRUE(completes(a.cq, 0));
  ASSERT_TRUE(completes(b.cq, 0));
  EXPECT_TRUE(to.received(0, from.view()));
}

TEST_F(Transfer, AReadSeesTheWriteBeforeIt) {
  const auto [a, b] = connect({.mtu = 256});
  Buffer& from = buffer(9000);
  Buffer& far = buffer(9000);
  Buffer& back = buffer(9000);
  a.post({write({from.sge()}, far.remote()).unsignalled(), read({back.sge()}, far.remote())});
  ASSERT_TRUE(completes(a.cq, 0));
  EXPECT_TRUE(far.received(0, from.view()));
  EXPECT_TRUE(back.received(0, from.view()));
}

TEST_F(Transfer, AFenceWaitsForTheReadBeforeIt) {
  const auto [a, b] = connect({.mtu = 256});
  Buffer& far = buffer(50'000);
  Buffer& relay = buffer(50'000);
  Buffer& to = buffer(50'000);
  a.post({read({relay.sge()}, far.remote()).unsignalled(),
          write({relay.sge()}, to.remote()).with(RDMADEV_SEND_FENCE)});
  ASSERT_TRUE(completes(a.cq, 0));
  EXPECT_TRUE(relay.received(0, far.view()));
  EXPECT_TRUE(to.received(0, far.view()));
}

TEST_F(Transfer, AQpCanBeItsOwnPeer) {
  const Plan plan;
  const Qp qp = make_qp(plan);
  join(qp, plan, qp.number(), plan.psn);
  Buffer& from = buffer(10'000);
  Buffer& to = buffer(10'000);
  ASSERT_EQ(qp.run(write({from.sge()}, to.remote())), success);
  EXPECT_TRUE(to.received(0, from.view()));
}

TEST_F(Transfer, ASenderWaitsForALateReceive) {
  const auto [a, b] = connect({.mtu = 256});
  Buffer& from = buffer(1000);
  Buffer& to = buffer(2000);
  a.post({send({from.sge()}).id(1), write({from.sge()}, to.remote(1000)).immediate(5).id(2)});
  for (const uint64_t id : {1, 2}) {
    EXPECT_TRUE(stays_empty(a.cq));
    b.receive({to.sge(0, 1000)}, id);
    EXPECT_TRUE(completes(a.cq, id));
    EXPECT_TRUE(completes(b.cq, id));
    EXPECT_TRUE(to.received((id - 1) * 1000, from.view()));
  }
}

class FaultsOnEmulator : public Transfer, public testing::WithParamInterface<const char*> {};

TEST_P(FaultsOnEmulator, LoseNothing) {
  reopen_with(GetParam());
  const Plan plan = {.mtu = 256, .psn = 0xffff00, .timeout = 8};
  move_a_mixture(connect(plan), target.rounds(30), 4000);
}

TEST_P(FaultsOnEmulator, RepeatNoAtomic) {
  REQUIRE(RDMADEV_CAP_ATOMIC);
  reopen_with(GetParam());
  const auto [a, b] = connect({.timeout = 8});
  Buffer& word = buffer(8);
  Buffer& results = buffer(8 * 16);
  uint64_t sum = 0;
  word.store(0, bytes_of(sum));
  for (unsigned round = 0; round < target.rounds(40); ++round) {
    for (unsigned slot = 0; slot < 16; ++slot) {
      a.post(fetch_add(results.sge(8 * slot, 8), word.remote(), 1).id(slot));
    }
    for (unsigned slot = 0; slot < 16; ++slot, ++sum) {
      ASSERT_TRUE(completes(a.cq, slot));
      ASSERT_TRUE(results.received(8 * slot, bytes_of(sum)));
    }
  }
  EXPECT_TRUE(word.received(0, bytes_of(sum)));
}

INSTANTIATE_TEST_SUITE_P(Seeded, FaultsOnEmulator,
                         testing::Values("drop=0.05,seed=1", "dup=0.2,seed=2", "reorder=0.1,seed=3",
                                         "corrupt=0.05,seed=4",
                                         "drop=0.03,dup=0.05,reorder=0.05,corrupt=0.02,seed=5"));

using TransferOnEmulator = Transfer;

// This shows that the faults above reach the traffic.
TEST_F(TransferOnEmulator, TotalLossExhaustsTheRetries) {
  reopen_with("drop=1");
  Buffer& memory = buffer(16);
  EXPECT_EQ(connect({.timeout = 8}).a.run(write({memory.sge(0, 8)}, memory.remote(8))),
            RDMADEV_WC_RETRY_EXC_ERR);
}

}  // namespace
}  // namespace conformance
