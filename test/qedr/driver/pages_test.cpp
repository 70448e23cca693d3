// Page lists, on a host whose pages all lie apart.
#include <sys/uio.h>

#include <cstring>
#include <numeric>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class HostPages : public Verbs, public testing::WithParamInterface<std::tuple<size_t, bool>> {};

// Each ring is longer than a host page, and each WQE as long as it can be.
TEST_P(HostPages, EveryRingCarriesTrafficThroughSeveralWraps) {
  constexpr uint32_t burst = 64;
  constexpr uint32_t words = 32;
  constexpr uint32_t bytes = words * sizeof(uint64_t);
  const auto [page_bytes, shared] = GetParam();
  reopen_with("iova=scattered,host_page=" + std::to_string(page_bytes));
  const auto depth = std::clamp<uint32_t>(page_bytes / 32, 2 * burst, target.info.max_qp_wr);
  Plan plan{.cap = {depth, depth, 4, 4, bytes}, .cq = make_cq(2 * depth)};
  plan.srq = shared ? make_srq({.max_wr = depth, .max_sge = 4}) : nullptr;
  const Pair pair = connect(plan);
  std::vector<std::array<uint64_t, words>> from(burst);
  std::vector<std::array<uint64_t, words>> to(burst);
  const uint32_t key = rdmadev_mr_lkey(make_mr(to.data(), size_t{burst} * bytes, local_write));

  std::array<std::array<rdmadev_sge, 5>, burst> elements;
  std::array<rdmadev_send_wr, burst> sends;
  std::array<rdmadev_recv_wr, burst> receives;
  std::array<rdmadev_wc, size_t{2} * burst> completions;
  // The CQ has at most four entries for each of depth, and a message takes two.
  for (uint64_t first = 0; first < uint64_t{3} * 2 * std::bit_ceil(depth); first += burst) {
    for (uint32_t index = 0; index < burst; ++index) {
      std::iota(from[index].begin(), from[index].end(), (first + index) * words);
      for (uint32_t part = 0; part < 4; ++part) {
        elements[index][part] = {address_of(&to[index][part * words / 4]), bytes / 4, key};
      }
      elements[index][4] = {address_of(&from[index]), bytes, 0};
      receives[index] = {first + index, elements[index].data(), 4};
      sends[index] = {.wr_id = first + index,
                      .sg_list = &elements[index][4],
                      .num_sge = 1,
                      .opcode = RDMADEV_WR_SEND,
                      .send_flags = RDMADEV_SEND_SIGNALED | RDMADEV_SEND_INLINE};
    }
    ASSERT_EQ(shared ? rdmadev_post_srq_recv(plan.srq, receives.data(), burst)
                     : rdmadev_post_recv(pair.b.qp, receives.data(), burst),
              burst);
    ASSERT_EQ(rdmadev_post_send(pair.a.qp, sends.data(), burst), burst);
    size_t done = 0;
    target.await("a burst's completions", [&] {
      done += rdmadev_poll(plan.cq, completions.data() + done, completions.size() - done);
      return done == completions.size();
    });
    std::array expected{first, first};
    for (const rdmadev_wc& completion : completions) {
      ASSERT_TRUE(completion.status == success &&
                  completion.wr_id == expected[completion.opcode == RDMADEV_WC_RECV ? 1 : 0]++)
          << first;
    }
    ASSERT_EQ(std::memcmp(from.data(), to.data(), size_t{burst} * bytes), 0) << first;
  }
}

INSTANTIATE_TEST_SUITE_P(, HostPages,
                         testing::Combine(testing::Values(4 << 10, 64 << 10, 2 << 20),
                                          testing::Bool()));

class ScatteredRegions : public Verbs {
 protected:
  // One more than a table of the largest size holds, and some.
  static constexpr size_t pages = 8192 + 521;

  void SetUp() override {
    Verbs::SetUp();
    reopen_with("iova=scattered");
    pair = connect({.flags = RDMADEV_QP_CREATE_MEMORY_OPS});
  }

  Remote map_and_register(rdmadev_mr* mr, const Buffer& pool,
                          const std::vector<iovec>& list) const {
    rdmadev_sg_position position{};
    uint64_t length = 0;
    ok(rdmadev_map_mr_sg(mr, pool.mr, list.data(), list.size(), &position, &length));
    EXPECT_EQ(position.element, list.size());
    const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(mr));
    EXPECT_EQ(pair.b.run(register_region(mr, key, writable)), success);
    return {address_of(list[0].iov_base), key};
  }

  Pair pair;
};

TEST_F(ScatteredRegions, TwoLevelsReachEveryPage) {
  const Buffer& from = buffer(pages * page);
  Buffer& to = buffer(pages * page);
  ASSERT_EQ(pair.a.run(write({from.sge(1, from.size() - 1)}, to.remote())), success);
  EXPECT_TRUE(to.received(0, from.view(1, from.size() - 1)));
}

TEST_F(ScatteredRegions, SoTheyDoByFastRegistration) {
  const Buffer& from = buffer(pages * page);
  Buffer& pool = buffer(pages * page);
  std::vector<iovec> backwards;
  for (size_t index = pages; index-- > 0;) {
    backwards.push_back({pool.at(index * page), page});
  }
  const Remote region = map_and_register(make_fast_mr(pages), pool, backwards);
  ASSERT_EQ(pair.a.run(write({from.sge()}, region)), success);
  for (size_t index = 0; index < pages; ++index) {
    ASSERT_TRUE(pool.received((pages - 1 - index) * page, from.view(index * page, page)));
  }
}

// The card reads the list itself, and no copy of it.
TEST_F(ScatteredRegions, FillingTheNextListLeavesAValidRegionAlone) {
  const Buffer& from = buffer(page);
  Buffer& pool = buffer(3 * page);
  rdmadev_mr* const mr = make_fast_mr(1);
  const Remote region = map_and_register(mr, pool, {{pool.at(), page}});
  for (const size_t other : {page, 2 * page}) {
    const iovec next{pool.at(other), page};
    rdmadev_sg_position position{};
    uint64_t length = 0;
    ok(rdmadev_map_mr_sg(mr, pool.mr, &next, 1, &position, &length));
    // It fails, since the region is still valid.
    EXPECT_NE(connect({.flags = RDMADEV_QP_CREATE_MEMORY_OPS})
                  .b.run(register_region(mr, rdmadev_inc_rkey(region.key), writable)),
              success);
  }
  ASSERT_EQ(pair.a.run(write({from.sge()}, region)), success);
  EXPECT_TRUE(pool.received(0, from.view()));
}

}  // namespace
}  // namespace conformance
