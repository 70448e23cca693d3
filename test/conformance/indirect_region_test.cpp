// Indirect regions: one key for any list of byte ranges.
#include <random>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class IndirectRegions : public Verbs {
 protected:
  void SetUp() override {
    Verbs::SetUp();
    REQUIRE(RDMADEV_CAP_INDIRECT_MR);
    pair = connect({.flags = RDMADEV_QP_CREATE_MEMORY_OPS, .mtu = 1024});
  }

  rdmadev_mr* make_region(uint32_t max_ranges) {
    rdmadev_mr* region = nullptr;
    ok(rdmadev_alloc_indirect_mr(pd, max_ranges, &region));
    return own(Kind::fast_mr, region, rdmadev_dereg_mr);
  }

  int try_map(rdmadev_mr* region, const Sges& ranges) {
    return rdmadev_map_mr_ranges(region, ranges.data(), ranges.size(), &length);
  }

  // Registers on the responder.
  Remote register_ranges(rdmadev_mr* region, const Sges& ranges) {
    ok(try_map(region, ranges));
    const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(region));
    EXPECT_EQ(pair.b.run(register_region(region, key, writable | remote_read)), success);
    return {ranges.front().addr, key};
  }

  Pair pair;
  uint64_t length = 0;
};

TEST_F(IndirectRegions, UnalignedRangesOfSeveralRegionsAreOneKey) {
  constexpr size_t slot = 5000;
  constexpr uint32_t most = 300;
  const std::array pools{&buffer(most * slot, local_write), &buffer(most * slot, local_write)};
  rdmadev_mr* const region = make_region(most);
  std::mt19937 random{7};
  // Up to four ranges travel in the request, and more than 256 fill several pages of the list.
  for (const uint32_t count : {1U, 4U, 5U, most, 3U}) {
    Sges ranges;
    for (uint32_t index = 0; index < count; ++index) {
      const size_t bytes = 1 + random() % (index % 3 == 0 ? 3 : slot / 2);
      ranges.push_back(
          pools[index % 2]->sge((count - 1 - index) * slot + random() % (slot / 2), bytes));
    }
    const Remote remote = register_ranges(region, ranges);
    const Buffer& from = buffer(length + 1);
    EXPECT_EQ(attempt(write({from.sge()}, remote)), RDMADEV_WC_REM_ACCESS_ERR) << count;
    ASSERT_EQ(pair.a.run(write({from.sge(0, length)}, remote)), success) << count;
    size_t done = 0;
    for (uint32_t index = 0; index < count; ++index) {
      Buffer& pool = *pools[index % 2];
      EXPECT_TRUE(pool.received(ranges[index].addr - pool.address(),
                                from.view(done, ranges[index].length)));
      done += ranges[index].length;
    }
    EXPECT_EQ(done, length);

    Buffer& back = buffer(length);
    ASSERT_EQ(pair.a.run(read({back.sge()}, remote)), success);
    EXPECT_TRUE(back.received(0, from.view(0, length)));

    ASSERT_EQ(pair.b.run(invalidate(remote.key)), success);
    EXPECT_EQ(attempt(write({from.sge(0, 1)}, remote)), RDMADEV_WC_REM_ACCESS_ERR);
  }
}

TEST_F(IndirectRegions, APeerMayInvalidateOne) {
  const Buffer& pool = buffer(100, local_write);
  const Remote remote = register_ranges(make_region(2), {pool.sge(7, 3), pool.sge(1, 2)});
  pair.b.receive({});
  ASSERT_EQ(pair.a.run(send({}).invalidating(remote.key)), success);
  EXPECT_EQ(next(pair.b.cq).invalidated_rkey, remote.key);
  EXPECT_EQ(attempt(write({pool.sge(50, 1)}, remote)), RDMADEV_WC_REM_ACCESS_ERR);
}

TEST_F(IndirectRegions, GrantNoMoreThanTheRegionsBeneath) {
  const Buffer& from = buffer(8);
  const Buffer& small = buffer(8, local_write);
  for (const rdmadev_sge& range :
       {buffer(8, 0).sge(), buffer(8, local_write, make_pd()).sge(), small.sge(1, 8)}) {
    const Remote remote = register_ranges(make_region(1), {range});
    EXPECT_NE(attempt(write({from.sge()}, remote)), success);
  }
}

TEST_F(IndirectRegions, AWrongListIsRefusedAndLeavesNothingToRegister) {
  const Buffer& pool = buffer(100, local_write);
  rdmadev_mr* const region = make_region(2);
  ok(try_map(region, {pool.sge(0, 0), pool.sge(9, 1), pool.sge(0, 0), pool.sge(3, 2)}));
  EXPECT_EQ(length, 3U);
  EXPECT_TRUE(fails_with(try_map(region, Sges(3, pool.sge())), -EINVAL, "max_ranges"));
  const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(region));
  EXPECT_EQ(pair.b.refusal(register_region(region, key, writable)), -EINVAL);
  EXPECT_TRUE(fails_with(try_map(region, {pool.sge(0, 0)}), -EINVAL, "no byte"));
  EXPECT_TRUE(fails_with(try_map(region, {pool.sge(0, (1U << 31) + 1)}), -EINVAL, "2 GiB"));
  EXPECT_TRUE(fails_with(try_map(make_fast_mr(1), {pool.sge()}), -EINVAL, "alloc_indirect"));
  rdmadev_mr* larger = nullptr;
  EXPECT_EQ(rdmadev_alloc_indirect_mr(pd, target.info.max_mr_ranges + 1, &larger), -EINVAL);
}

}  // namespace
}  // namespace conformance
