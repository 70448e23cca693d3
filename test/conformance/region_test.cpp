// Ordinary memory regions, and re-registration.
#include <rte_malloc.h>
#include <sys/mman.h>

#include <set>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class Regions : public Verbs {
 protected:
  void expect_writable(std::span<std::byte> memory, const rdmadev_mr* mr) {
    const Buffer& from = buffer(memory.size());
    ASSERT_EQ(attempt(write({from.sge()}, {address_of(memory.data()), rdmadev_mr_rkey(mr)})),
              success);
    EXPECT_TRUE(std::ranges::equal(memory, from.view()));
  }
};

TEST_F(Regions, AnyAlignmentAndLengthIsExact) {
  const auto [a, b] = connect();
  Buffer& from = buffer(3 * page);
  for (const size_t offset : {0, 1, 2049, 4095}) {
    for (const size_t length : {size_t{1}, page - offset, page + 1, 3 * page - 1}) {
      Buffer& to = unregistered(length, offset);
      to.mr = make_mr(to.at(), length, writable);
      ASSERT_EQ(a.run(write({from.sge(0, length)}, to.remote())), success);
      EXPECT_TRUE(to.received(0, from.view(0, length)));
    }
    Buffer& to = unregistered(100, offset);
    to.mr = make_mr(to.at(), 100, writable);
    for (const uint64_t outside : {to.address() - 1, to.address(100)}) {
      EXPECT_EQ(attempt(write({from.sge(0, 1)}, {outside, to.remote().key})),
                RDMADEV_WC_REM_ACCESS_ERR);
    }
  }
}

TEST_F(Regions, HeapStackAndDpdkMemoryAllWork) {
  REQUIRE_ORDINARY_MEMORY();
  std::vector<std::byte> heap(10'001);
  std::array<std::byte, 333> stack{};
  const std::unique_ptr<void, decltype(&rte_free)> dpdk(rte_zmalloc(nullptr, 3 << 20, 0), rte_free);
  ASSERT_NE(dpdk, nullptr);
  for (const std::span<std::byte> memory :
       {std::span(heap).subspan(1), std::span<std::byte>(stack),
        std::span(static_cast<std::byte*>(dpdk.get()), 3 << 20)}) {
    const rdmadev_mr* mr = make_mr(memory.data(), memory.size(), writable);
    expect_writable(memory, mr);
    ok(destroy(mr));
  }
}

TEST_F(Regions, ReadOnlyMemoryCanBeSentButNotOpenedToWrites) {
  REQUIRE_ORDINARY_MEMORY();
  const Buffer& from = unregistered(2 * page);
  Buffer& to = buffer(2 * page);
  ASSERT_EQ(mprotect(from.with_guards().data(), from.with_guards().size(), PROT_READ), 0);
  rdmadev_mr* mr = nullptr;
  EXPECT_TRUE(fails_with(rdmadev_reg_mr(pd, from.at(), from.size(), writable, &mr), -EFAULT));
  mr = make_mr(from.at(), from.size(), remote_read);
  ASSERT_EQ(attempt(write({{from.address(), 2 * page, rdmadev_mr_lkey(mr)}}, to.remote())),
            success);
  EXPECT_TRUE(to.received(0, from.view()));
}

TEST_F(Regions, OverlappingRegionsOutliveEachOther) {
  Buffer& memory = unregistered(8 * page);
  const std::pair<size_t, size_t> ranges[] = {
      {page, 3 * page}, {2 * page + 5, 4 * page}, {0, 8 * page}, {page, 3 * page}, {3 * page, 10}};
  std::vector<rdmadev_mr*> regions;
  for (const auto& [offset, length] : ranges) {
    regions.push_back(make_mr(memory.at(offset), length, writable));
  }
  for (const size_t victim : {2, 0, 4, 1, 3}) {
    for (size_t index = 0; index < regions.size(); ++index) {
      if (regions[index] != nullptr) {
        const auto [offset, length] = ranges[index];
        expect_writable({memory.at(offset), length}, regions[index]);
        memory.accept(offset, length);
      }
    }
    ok(destroy(std::exchange(regions[victim], nullptr)));
  }
}

TEST_F(Regions, NewMemoryAtAnOldAddressGetsTheData) {
  REQUIRE_ORDINARY_MEMORY();
  const std::span memory = huge_memory(4 * page);
  for (int round = 0; round < 2; ++round) {
    const rdmadev_mr* mr = make_mr(memory.data(), memory.size(), writable);
    expect_writable(memory, mr);
    ok(destroy(mr));
    ASSERT_EQ(mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE,
                   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
              memory.data());
  }
}

using RegionsAtScale = Regions;

TEST_F(RegionsAtScale, FourGibibytesAndMore) {
  constexpr size_t four_gib = size_t{1} << 32;
  const std::span memory = huge_memory(four_gib + 8 * page).subspan(100);
  for (const size_t length : {four_gib, memory.size()}) {
    const rdmadev_mr* mr = make_mr(memory.data(), length, writable);
    for (const size_t offset : {size_t{0}, four_gib / 2 - page, four_gib - 3 * page}) {
      expect_writable(memory.subspan(offset, std::min(6 * page, length - offset)), mr);
    }
    expect_writable(memory.subspan(length - 10, 10), mr);
    const Remote past_the_end = {address_of(memory.data()) + length, rdmadev_mr_rkey(mr)};
    EXPECT_EQ(attempt(write({buffer(1).sge()}, past_the_end)), RDMADEV_WC_REM_ACCESS_ERR);
    ok(destroy(mr));
  }
}

TEST_F(Regions, BadRangesAndRightsAreRefused) {
  REQUIRE_ORDINARY_MEMORY();
  const std::span memory = huge_memory(3 * host_page);
  rdmadev_mr* mr = nullptr;
  const auto refused = [&](void* start, size_t length, uint32_t access, int error) {
    return fails_with(rdmadev_reg_mr(pd, start, length, access, &mr), error);
  };
  EXPECT_TRUE(refused(memory.data(), 0, 0, -EINVAL));
  EXPECT_TRUE(refused(memory.data(), SIZE_MAX, 0, -EINVAL));
  EXPECT_TRUE(refused(memory.data(), page, remote_write, -EINVAL));
  EXPECT_TRUE(refused(memory.data(), page, remote_atomic, -EINVAL));
  EXPECT_TRUE(refused(memory.data(), page, 1 << 20, -EINVAL));
  ASSERT_EQ(mprotect(&memory[2 * host_page], host_page, PROT_NONE), 0);
  EXPECT_TRUE(refused(memory.data(), memory.size(), writable, -EFAULT));
  EXPECT_EQ(mr, nullptr);
  expect_writable(memory.first(2 * host_page), make_mr(memory.data(), 2 * host_page, writable));
}

// The card picks a key's index. Its low byte is ours, and must not follow from earlier keys.
TEST_F(Regions, KeysAreHardToGuess) {
  Buffer& memory = unregistered(8);
  std::set<uint8_t> differences;
  uint32_t last = 0;
  for (int count = 0; count < (target.quick ? 32 : 5000); ++count) {
    const rdmadev_mr* mr = make_mr(memory.at(), 8, writable);
    const uint32_t key = rdmadev_mr_rkey(mr);
    EXPECT_NE(key, last) << "a stale key came back at once";
    differences.insert(key - std::exchange(last, key));
    ok(destroy(mr));
  }
  EXPECT_GT(differences.size(), 16U);
}

TEST_F(Regions, ReregisteringChangesRangeRightsAndDomain) {
  Buffer& first = buffer(5000, remote_read);
  Buffer& second = unregistered(9000, 123);
  Buffer& from = buffer(9000);
  const Remote old = first.remote();
  rdmadev_pd* other = make_pd();
  ok(rdmadev_rereg_mr(first.mr, other, second.at(), second.size(), writable));
  second.mr = first.mr;

  EXPECT_EQ(attempt(read({from.sge(0, 8)}, old)), RDMADEV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(attempt(write({from.sge()}, second.remote())), RDMADEV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(attempt(read({from.sge()}, second.remote()), other), RDMADEV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(second.has_no_other_change());
  EXPECT_EQ(attempt(write({from.sge()}, second.remote()), other), success);
  EXPECT_TRUE(second.received(0, from.view()));
  EXPECT_TRUE(fails_with(destroy(other), -EBUSY));
}

TEST_F(Regions, ChangingRemoteRightsKeepsTheKey) {
  Buffer& memory = buffer(100, local_write | remote_read);
  Buffer& from = buffer(100);
  const Remote held_by_peer = memory.remote();
  ok(rdmadev_rereg_mr(memory.mr, pd, memory.at(), memory.size(), writable));
  EXPECT_EQ(memory.remote().key, held_by_peer.key);
  EXPECT_EQ(attempt(read({from.sge()}, held_by_peer)), RDMADEV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(attempt(write({from.sge()}, held_by_peer)), success);
  EXPECT_TRUE(memory.received(0, from.view()));
}

// As free() and malloc() may, while a registration cache still holds the old region.
void replace_pages(std::span<std::byte> memory) {
  ASSERT_EQ(mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            memory.data());
}

TEST_F(Regions, ANewRegionTakesThePagesThatAreThereNow) {
  REQUIRE_ORDINARY_MEMORY();
  const std::span memory = huge_memory(20 * host_page);
  make_mr(memory.data(), memory.size(), writable);
  replace_pages(memory.subspan(3 * host_page, 4 * host_page));
  expect_writable(memory, make_mr(memory.data(), memory.size(), writable));

  ASSERT_EQ(mprotect(memory.data(), page, PROT_READ), 0);
  rdmadev_mr* mr = nullptr;
  for (const uint32_t access : {RDMADEV_ACCESS_LOCAL_WRITE, RDMADEV_ACCESS_MW_BIND}) {
    EXPECT_TRUE(fails_with(rdmadev_reg_mr(pd, memory.data(), 8, access, &mr), -EFAULT));
  }
}

TEST_F(Regions, ReregisteringARangeTakesThePagesThatAreThereNow) {
  REQUIRE_ORDINARY_MEMORY();
  const std::span memory = huge_memory(20 * page);
  rdmadev_mr* const mr = make_mr(memory.data(), memory.size(), local_write);
  const uint32_t key = rdmadev_mr_rkey(mr);
  replace_pages(memory);
  ok(rdmadev_rereg_mr(mr, pd, memory.data(), memory.size(), writable));
  EXPECT_EQ(rdmadev_mr_rkey(mr), key);
  expect_writable(memory, mr);

  ASSERT_EQ(mprotect(memory.data(), page, PROT_NONE), 0);
  EXPECT_TRUE(
      fails_with(rdmadev_rereg_mr(mr, pd, memory.data(), memory.size(), writable), -EFAULT));
  // Without a range it keeps its pages, and so does not look at what is there.
  ok(rdmadev_rereg_mr(mr, pd, nullptr, 0, local_write));
}

TEST_F(Regions, RequestsNameARegionByItsIova) {
  constexpr uint64_t iova = 0x7000'0000'0000'0000 + 5 * page + 123;
  Buffer& memory = unregistered(3 * page, 123);
  Buffer& other = buffer(2 * page);
  EXPECT_TRUE(fails_with(
      rdmadev_reg_mr_iova(pd, memory.at(), memory.size(), iova + 1, writable, &memory.mr), -EINVAL,
      "offset"));
  ok(rdmadev_reg_mr_iova(pd, memory.at(), memory.size(), iova, writable, &memory.mr));
  own(Kind::mr, memory.mr, rdmadev_dereg_mr);
  ok(rdmadev_rereg_mr(memory.mr, pd, nullptr, 0, writable | remote_read));
  const uint32_t key = memory.remote().key;

  EXPECT_EQ(attempt(write({other.sge()}, memory.remote())), RDMADEV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(attempt(write({other.sge()}, {iova + 7, key})), success);
  EXPECT_TRUE(memory.received(7, other.view()));
  EXPECT_EQ(attempt(write({{iova + 2 * page, page, key}}, other.remote())), success);
  EXPECT_TRUE(other.received(0, memory.view(2 * page, page)));
}

TEST_F(Regions, AFailedReregistrationChangesNothing) {
  Buffer& memory = buffer(100);
  const uint32_t key = memory.remote().key;
  EXPECT_TRUE(fails_with(rdmadev_rereg_mr(memory.mr, pd, memory.at(), 50, remote_write), -EINVAL));
  EXPECT_EQ(memory.remote().key, key);
  expect_writable({memory.at(), 100}, memory.mr);
  memory.accept(0, 100);
}

}  // namespace
}  // namespace conformance
