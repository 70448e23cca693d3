// Messages so short that a card may deliver them in the completion, for its driver to copy out.
#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

// The parameter says whether the receives are on a shared queue.
class ShortReceives : public Verbs, public testing::WithParamInterface<bool> {
 protected:
  static constexpr size_t longest = 40;

  void SetUp() override {
    Verbs::SetUp();
    from = &buffer(longest);
    srq_ = GetParam() ? make_srq({.max_wr = 8, .max_sge = 3}) : nullptr;
    reconnect();
  }

  void reconnect() { pair = connect({}, {.srq = srq_}); }

  void receive(const Sges& list) {
    srq_ != nullptr ? post_receive(srq_, list) : pair.b.receive(list);
  }

  rdmadev_wc deliver(size_t length, const Sges& list) {
    from->refill();
    receive(list);
    pair.a.post(send({from->sge(0, length)}));
    next(pair.a.cq);
    return next(pair.b.cq);
  }

  Buffer* from = nullptr;
  Pair pair;

 private:
  rdmadev_srq* srq_ = nullptr;
};

TEST_P(ShortReceives, EachLengthFillsEachListInOrder) {
  Buffer& to = buffer(300);
  for (size_t length = 1; length <= longest; ++length) {
    for (const size_t first : {size_t{1}, size_t{7}, size_t{16}, length, longest}) {
      const rdmadev_wc completion =
          deliver(length, {to.sge(200, first), to.sge(100, 3), to.sge(0, longest)});
      ASSERT_EQ(std::tuple(completion.status, completion.byte_len), std::tuple(success, length));
      const size_t second = std::min(first, length);
      const size_t third = std::min(first + 3, length);
      ASSERT_TRUE(to.received(200, from->view(0, second)));
      ASSERT_TRUE(to.received(100, from->view(second, third - second)));
      ASSERT_TRUE(to.received(0, from->view(third, length - third)));
      ASSERT_TRUE(to.has_no_other_change());
    }
  }
}

TEST_P(ShortReceives, ManyArePolledAtOnceWithTheirImmediateData) {
  constexpr uint32_t count = 6;
  Buffer& to = buffer(count * longest);
  const auto length_of = [](uint32_t index) { return index == 3 ? longest : 8 + index; };
  for (uint32_t index = 0; index < count; ++index) {
    receive({to.sge(index * longest, longest)});
    ASSERT_EQ(pair.a.run(send({from->sge(0, length_of(index))}).immediate(index)), success);
  }
  std::array<rdmadev_wc, count> completions{};
  for (uint16_t polled = 0; polled < count;) {
    polled += rdmadev_poll(pair.b.cq, &completions[polled], count - polled);
  }
  for (uint32_t index = 0; index < count; ++index) {
    EXPECT_EQ(std::tuple(completions[index].status, completions[index].imm_data),
              std::tuple(success, index));
    EXPECT_TRUE(to.received(index * longest, from->view(0, length_of(index))));
  }
}

TEST_P(ShortReceives, AnAddressNeedNotBeAPointer) {
  Buffer& to = unregistered(page);
  const uint64_t address = to.address() % page;
  rdmadev_mr* mr = nullptr;
  ok(rdmadev_reg_mr_iova(pd, to.at(), page, address, local_write | RDMADEV_ACCESS_RELAXED_ORDERING,
                         &mr));
  own(Kind::mr, mr, rdmadev_dereg_mr);
  EXPECT_EQ(deliver(20, {{address + 100, 20, rdmadev_mr_lkey(mr)}}).status, success);
  EXPECT_TRUE(to.received(100, from->view(0, 20)));
}

TEST_P(ShortReceives, AFastRegionsPagesNeedNotBeNeighbours) {
  REQUIRE(RDMADEV_CAP_FAST_REG);
  Buffer& pool = buffer(3 * page);
  rdmadev_mr* const region = make_fast_mr(2);
  const std::array<iovec, 2> pieces{{{pool.at(3 * page - 12), 12}, {pool.at(), 100}}};
  rdmadev_sg_position position{};
  uint64_t mapped = 0;
  ok(rdmadev_map_mr_sg(region, pool.mr, pieces.data(), pieces.size(), &position, &mapped));
  const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(region));
  const Pair registrar = connect({.flags = RDMADEV_QP_CREATE_MEMORY_OPS});
  ASSERT_EQ(registrar.a.run(register_region(region, key, local_write)), success);
  EXPECT_EQ(deliver(30, {{pool.address(3 * page - 10), 100, key}}).status, success);
  EXPECT_TRUE(pool.received(3 * page - 10, from->view(0, 10)));
  EXPECT_TRUE(pool.received(0, from->view(10, 20)));
}

TEST_P(ShortReceives, ABadKeyChangesNoByte) {
  const Buffer& to = buffer(100);
  const uint32_t key = to.sge().lkey;
  for (const rdmadev_sge& bad : {rdmadev_sge{to.address(), 8, key ^ 1},
                                 {to.address(93), 8, key},
                                 {to.address() - 1, 8, key},
                                 {0, 8, 0},
                                 buffer(8, remote_read).sge(),
                                 buffer(8, local_write, make_pd()).sge()}) {
    EXPECT_EQ(deliver(8, {bad}).status, RDMADEV_WC_LOC_PROT_ERR);
    reconnect();
    EXPECT_EQ(deliver(12, {to.sge(50, 4), bad}).status, RDMADEV_WC_LOC_PROT_ERR);
    reconnect();
  }
}

INSTANTIATE_TEST_SUITE_P(Queue, ShortReceives, testing::Bool(),
                         [](const auto& kind) { return kind.param ? "shared" : "own"; });

}  // namespace
}  // namespace conformance
