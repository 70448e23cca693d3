// Fast registration: page lists, and keys that come and go by work request.
#include <sys/mman.h>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class FastRegions : public Verbs {
 protected:
  using Elements = std::vector<std::pair<size_t, size_t>>;  // offsets into `pool`, and lengths
  using Mapped = std::tuple<uint64_t, uint64_t, uint64_t>;  // length, then where to resume

  void SetUp() override {
    Verbs::SetUp();
    REQUIRE(RDMADEV_CAP_FAST_REG);
    pool = &buffer(0x30000, local_write);
    pair = connect({.flags = RDMADEV_QP_CREATE_MEMORY_OPS, .mtu = 1024});
  }

  int try_map(rdmadev_mr* mr, const Elements& elements, rdmadev_sg_position& position,
              uint64_t& length) {
    std::vector<iovec> list;
    for (const auto& [offset, bytes] : elements) {
      list.push_back({pool->at() + offset, bytes});
    }
    return rdmadev_map_mr_sg(mr, pool->mr, list.data(), list.size(), &position, &length);
  }

  Mapped map(rdmadev_mr* mr, const Elements& elements, rdmadev_sg_position position = {}) {
    uint64_t length = 0;
    ok(try_map(mr, elements, position, length));
    return {length, position.element, position.offset};
  }

  // Registers on the responder.
  Remote register_as(rdmadev_mr* mr, size_t first_offset, uint32_t access = writable) {
    const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(mr));
    pair.b.post(register_region(mr, key, access).id(9));
    const rdmadev_wc completion = next(pair.b.cq);
    EXPECT_EQ(std::tuple(completion.wr_id, completion.status, completion.opcode),
              std::tuple(9U, success, RDMADEV_WC_REG_MR));
    EXPECT_EQ(rdmadev_mr_rkey(mr), key);
    return {pool->address(first_offset), key};
  }

  Remote register_page(rdmadev_mr* mr, uint32_t access = writable) {
    map(mr, {{0, page}});
    return register_as(mr, 0, access);
  }

  // The region is these bytes, in this order, and not one more.
  void expect_covers(Remote remote, const Elements& elements) {
    size_t length = 0;
    for (const auto& element : elements) {
      length += element.second;
    }
    const Buffer& from = buffer(length + 1);
    EXPECT_EQ(attempt(write({from.sge()}, remote)), RDMADEV_WC_REM_ACCESS_ERR);
    ASSERT_EQ(pair.a.run(write({from.sge(0, length)}, remote)), success);
    size_t done = 0;
    for (const auto& [offset, bytes] : elements) {
      EXPECT_TRUE(pool->received(offset, from.view(done, bytes)));
      done += bytes;
    }
  }

  rdmadev_wc_status poke(Remote remote) { return attempt(write({buffer(8).sge()}, remote)); }

  Buffer* pool = nullptr;
  Pair pair;
};

TEST_F(FastRegions, FindTheNewestPagesAtAnAddress) {
  REQUIRE_ORDINARY_MEMORY();
  std::byte* const first_page = pool->at() - pool->address() % host_page;
  const std::vector before(first_page, first_page + host_page);
  ASSERT_EQ(mmap(first_page, host_page, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            first_page);
  std::ranges::copy(before, first_page);
  pool->mr = make_mr(pool->at(), pool->size(), local_write);
  expect_covers(register_page(make_fast_mr(1)), {{0, page}});
}

TEST_F(FastRegions, ScatteredPagesBecomeOneRange) {
  const Elements elements = {
      {0x9123, 0xedd}, {0x2000, 0x2000}, {0x20000, 0x1000}, {0x5000, 0x1000}, {0x0, 0x77}};
  rdmadev_mr* mr = make_fast_mr(6);
  EXPECT_EQ(map(mr, elements), Mapped(0x4f54, 5, 0));
  expect_covers(register_as(mr, 0x9123), elements);
}

TEST_F(FastRegions, MappingStopsAtAGapAndResumes) {
  const Elements ends_early = {{0x10000, 0x800}, {0x20000, 0x1000}};
  const Elements starts_late = {{0x10000, 0x1000}, {0x20100, 0x100}};
  for (const Elements& elements : {ends_early, starts_late}) {
    for (const uint64_t index : {0, 1}) {
      rdmadev_mr* mr = make_fast_mr(8);
      EXPECT_EQ(map(mr, elements, {index, 0}), Mapped(elements[index].second, index + 1, 0));
      expect_covers(register_as(mr, elements[index].first), {elements[index]});
    }
  }
}

TEST_F(FastRegions, NeighboursMerge) {
  rdmadev_mr* mr = make_fast_mr(2);
  EXPECT_EQ(map(mr, {{0x10000, 0x800}, {0x10800, 0x1800}}), Mapped(0x2000, 2, 0));
  expect_covers(register_as(mr, 0x10000), {{0x10000, 0x2000}});
}

TEST_F(FastRegions, AFullListStopsInsideAnElement) {
  rdmadev_mr* two = make_fast_mr(2);
  EXPECT_EQ(map(two, {{0x10000, 0x4000}}), Mapped(0x2000, 0, 0x2000));
  EXPECT_EQ(map(two, {{0x10000, 0x4000}}, {0, 0x2000}), Mapped(0x2000, 1, 0));
  expect_covers(register_as(two, 0x12000), {{0x12000, 0x2000}});

  rdmadev_mr* one = make_fast_mr(1);
  EXPECT_EQ(map(one, {{0x10100, 0x2000}}), Mapped(0xf00, 0, 0xf00));
  expect_covers(register_as(one, 0x10100), {{0x10100, 0xf00}});
}

TEST_F(FastRegions, ListsOfManyLengthsCarryData) {
  pool = &buffer(1030 * page, local_write);
  for (const uint32_t pages : {1, 7, 8, 9, 33, 511, 512, 513, 1025}) {
    if (pages > target.info.max_fast_reg_pages || (target.quick && pages > 33 && pages != 513)) {
      continue;
    }
    Elements backwards;
    for (size_t index = pages; index-- > 0;) {
      backwards.emplace_back(index * page, page);
    }
    rdmadev_mr* mr = make_fast_mr(pages);
    EXPECT_EQ(map(mr, backwards), Mapped(pages * page, pages, 0));
    expect_covers(register_as(mr, backwards[0].first), backwards);
  }
}

TEST_F(FastRegions, RegisterUseAndInvalidateChainThroughAWrap) {
  rdmadev_mr* mr = make_fast_mr(3);
  Buffer& to = buffer(6000);
  uint32_t key = rdmadev_mr_lkey(mr);
  for (size_t round = 0; round < (target.quick ? 70 : 300); ++round) {
    const size_t offset = round * 601;
    map(mr, {{offset, 6000}});
    std::vector<Request> chain;
    if (round != 0) {
      chain.push_back(invalidate(key).unsignalled());
    }
    key = rdmadev_inc_rkey(key);
    chain.push_back(register_region(mr, key, 0).unsignalled());
    chain.push_back(write({{pool->address(offset), 6000, key}}, to.remote()).id(round));
    pair.a.post(chain);
    ASSERT_TRUE(completes(pair.a.cq, round));
    ASSERT_TRUE(to.received(0, pool->view(offset, 6000)));
  }
}

TEST_F(FastRegions, AKeyIsGoodOnlyFromRegistrationToInvalidation) {
  rdmadev_mr* mr = make_fast_mr(1);
  EXPECT_EQ(poke({pool->address(), rdmadev_mr_rkey(mr)}), RDMADEV_WC_REM_ACCESS_ERR);
  const Remote first = register_page(mr);
  expect_covers(first, {{0, page}});

  pair.b.post(invalidate(first.key));
  const rdmadev_wc completion = next(pair.b.cq);
  EXPECT_EQ(std::tuple(completion.status, completion.opcode),
            std::tuple(success, RDMADEV_WC_LOCAL_INV));
  EXPECT_EQ(poke(first), RDMADEV_WC_REM_ACCESS_ERR);

  const Remote second = register_page(mr);
  EXPECT_EQ(poke(first), RDMADEV_WC_REM_ACCESS_ERR);
  expect_covers(second, {{0, page}});
  ok(destroy(mr));
  EXPECT_EQ(poke(second), RDMADEV_WC_REM_ACCESS_ERR);
}

TEST_F(FastRegions, ASendInvalidates) {
  rdmadev_mr* mr = make_fast_mr(1);
  Buffer& from = buffer(3000);
  Buffer& to = buffer(3000);
  for (const uint32_t size : {1, 3000}) {
    const Remote remote = register_page(mr);
    pair.b.receive({to.sge()});
    ASSERT_EQ(pair.a.run(send({from.sge(0, size)}).invalidating(remote.key)), success);
    const rdmadev_wc got = next(pair.b.cq);
    EXPECT_EQ(std::tuple(got.opcode, got.invalidated_rkey, got.byte_len),
              std::tuple(RDMADEV_WC_RECV, remote.key, size));
    EXPECT_EQ(got.wc_flags & (RDMADEV_WC_WITH_INV | RDMADEV_WC_WITH_IMM), RDMADEV_WC_WITH_INV);
    EXPECT_TRUE(to.received(0, from.view(0, size)));
    EXPECT_EQ(poke(remote), RDMADEV_WC_REM_ACCESS_ERR);
  }
}

TEST_F(FastRegions, OthersKeysCannotBeInvalidated) {
  const Remote fast = register_page(make_fast_mr(1));
  Buffer& ordinary = buffer(8);
  const Plan own = {.flags = RDMADEV_QP_CREATE_MEMORY_OPS};
  const Plan foreign = {.flags = RDMADEV_QP_CREATE_MEMORY_OPS, .pd = make_pd()};
  for (const auto& [plan, key] :
       {std::pair(own, ordinary.remote().key), std::pair(foreign, fast.key)}) {
    EXPECT_NE(connect(plan).a.run(invalidate(key)), success);
    const auto [a, b] = connect(plan);
    b.receive({});
    EXPECT_NE(a.run(send({}).invalidating(key)), success);
  }
  const auto [a, b] = connect();
  b.receive({});
  EXPECT_NE(a.run(send({}).invalidating(rdmadev_inc_rkey(fast.key))), success);

  expect_covers(fast, {{0, page}});
  EXPECT_EQ(poke(ordinary.remote()), success);
  ordinary.accept(0, 8);
}

TEST_F(FastRegions, RightsAndDomainAreEnforced) {
  const Remote readable = register_page(make_fast_mr(1), remote_read);
  Buffer& to = buffer(8);
  EXPECT_EQ(poke(readable), RDMADEV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(attempt(read({{readable.address, 8, readable.key}}, to.remote())),
            RDMADEV_WC_LOC_PROT_ERR);
  EXPECT_EQ(attempt(read({to.sge()}, readable), make_pd()), RDMADEV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(attempt(read({to.sge()}, readable)), success);
  EXPECT_TRUE(to.received(0, pool->view(0, 8)));
}

TEST_F(FastRegions, RegisteringAValidRegionFailsAndKeepsIt) {
  rdmadev_mr* mr = make_fast_mr(1);
  const Remote first = register_page(mr);
  map(mr, {{page, page}});
  const Qp other = connect({.flags = RDMADEV_QP_CREATE_MEMORY_OPS}).a;
  const uint32_t key = rdmadev_inc_rkey(first.key);
  EXPECT_EQ(other.run(register_region(mr, key, writable)), RDMADEV_WC_MW_BIND_ERR);
  EXPECT_EQ(poke({pool->address(page), key}), RDMADEV_WC_REM_ACCESS_ERR);
  expect_covers(first, {{0, page}});
}

TEST_F(FastRegions, AListIsBusyUntilItsRequestHasBeenPolled) {
  rdmadev_mr* mr = make_fast_mr(1);
  map(mr, {{0, page}});
  pair.b.post(register_region(mr, rdmadev_inc_rkey(rdmadev_mr_rkey(mr)), writable).unsignalled());
  rdmadev_sg_position position{};
  uint64_t length = 0;
  EXPECT_TRUE(fails_with(try_map(mr, {{page, page}}, position, length), -EBUSY));
  EXPECT_TRUE(fails_with(destroy(mr), -EBUSY));
  ASSERT_EQ(pair.b.run(write({}, {})), success);
  expect_covers({pool->address(), rdmadev_mr_rkey(mr)}, {{0, page}});
  EXPECT_EQ(map(mr, {{page, page}}), Mapped(page, 1, 0));

  pair.b.post(invalidate(rdmadev_mr_rkey(mr)).unsignalled());
  pair.b.post(register_region(mr, rdmadev_inc_rkey(rdmadev_mr_rkey(mr)), writable).unsignalled());
  ok(destroy(pair.b.qp));
  EXPECT_EQ(map(mr, {{0, page}}), Mapped(page, 1, 0)) << "its QP is gone";
}

TEST_F(FastRegions, MemoryPinnedForReadingCannotBeOpenedToWrites) {
  pool = &buffer(page, 0);
  rdmadev_mr* mr = make_fast_mr(1);
  map(mr, {{0, page}});
  const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(mr));
  EXPECT_EQ(pair.b.refusal(register_region(mr, key, local_write)), -EINVAL);
  Buffer& to = buffer(8);
  EXPECT_EQ(pair.a.run(read({to.sge()}, register_as(mr, 0, remote_read))), success);
  EXPECT_TRUE(to.received(0, pool->view(0, 8)));
}

TEST_F(FastRegions, MistakesAreRefused) {
  rdmadev_mr* mr = nullptr;
  for (const uint32_t pages : {0U, target.info.max_fast_reg_pages + 1, UINT32_MAX}) {
    EXPECT_TRUE(fails_with(rdmadev_alloc_mr(pd, pages, &mr), -EINVAL)) << pages;
  }
  mr = make_fast_mr(4);
  const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(mr));
  EXPECT_EQ(pair.b.refusal(register_region(mr, key, writable)), -EINVAL) << "nothing is mapped";

  uint64_t length = 0;
  const auto refused = [&](rdmadev_mr* region, const Elements& list, rdmadev_sg_position position) {
    return fails_with(try_map(region, list, position, length), -EINVAL);
  };
  EXPECT_TRUE(refused(mr, {}, {}));
  EXPECT_TRUE(refused(mr, {{0, 100}}, {1, 0}));
  EXPECT_TRUE(refused(mr, {{0, 100}}, {0, 101}));
  EXPECT_TRUE(refused(mr, {{pool->size() - 10, 11}}, {})) << "outside the pinned region";
  EXPECT_TRUE(refused(pool->mr, {{0, 100}}, {})) << "an ordinary region";

  map(mr, {{0, page}});
  EXPECT_EQ(pair.b.refusal(register_region(mr, key ^ 0x100, writable)), -EINVAL);
  EXPECT_EQ(pair.b.refusal(register_region(mr, key, remote_write)), -EINVAL);
  EXPECT_EQ(pair.b.refusal(register_region(pool->mr, pool->remote().key, writable)), -EINVAL);
  EXPECT_NE(connect().a.refusal(register_region(mr, key, writable)), 0) << "no MEMORY_OPS";
  EXPECT_EQ(connect({.flags = RDMADEV_QP_CREATE_MEMORY_OPS, .pd = make_pd()})
                .a.refusal(register_region(mr, key, writable)),
            -EPERM);
  expect_covers(register_as(mr, 0), {{0, page}});
}

}  // namespace
}  // namespace conformance
