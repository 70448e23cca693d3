// Mappings and PBLs, read back through an IOMMU as a device would read them.
#include <rapidcheck.h>

#include <set>

#include "lib/base/endian.hpp"
#include "lib/emu/local/local_dma.hpp"
#include "lib/mem/pbl.hpp"
#include "test/support/pick.hpp"
#include "test/support/result.hpp"

namespace rdmadev {
namespace {

using emu::IovaLayout;
using test::fails_with;
using test::must;

class CountingSpace final : public DmaSpace {
 public:
  explicit CountingSpace(IovaLayout layout = IovaLayout::contiguous) : iommu_(layout) {}
  ~CountingSpace() override { EXPECT_EQ(mappings, 0); }

  bool is_hardware() const override { return hardware; }

  Result<std::vector<DmaRun>> map(std::span<std::byte> pages, DmaAccess access) override {
    if (maps_allowed-- <= 0) {
      return fail(ENOSPC, "no more mappings");
    }
    ++mappings;
    return iommu_.map(pages, access);
  }
  void unmap(std::span<const DmaRun> runs) override {
    --mappings;
    iommu_.unmap(runs);
  }

  std::byte* resolve(Iova iova) const {
    const emu::DmaWindow window = iommu_.translate(iova);
    return window.length == 0 ? nullptr
                              : window.memory + (to_underlying(iova) - to_underlying(window.start));
  }
  bool writable(Iova iova) const { return iommu_.translate(iova).writable; }

  bool hardware = false;
  int mappings = 0;
  int maps_allowed = INT32_MAX;

 private:
  emu::LocalDma iommu_;
};

// Nothing reads this memory, so it need not exist.
std::span<std::byte> range(uint64_t offset, uint64_t length) {
  return {reinterpret_cast<std::byte*>(0x7000'0000'0000 + offset), length};
}

bool reaches_every_byte(const CountingSpace& space, const PinnedRange& pinned) {
  const std::byte* expected = pinned.bytes().data();
  for (const DmaRun& run : pinned.view().runs()) {
    for (uint64_t offset = 0; offset < run.length; ++offset) {
      if (space.resolve(run.iova + offset) != expected++) {
        return false;
      }
    }
  }
  return expected == pinned.bytes().data() + pinned.bytes().size();
}

constexpr DmaAccess writable = DmaAccess::read_write;

TEST(PinnedRange, KeepsOverlappingRangesReachableInAnyOrder) {
  EXPECT_TRUE(rc::check([] {
    CountingSpace space{pick(0, 1) == 0 ? IovaLayout::contiguous : IovaLayout::scattered};
    std::array<PinnedRange, 4> ranges;
    for (int step = 0; step < 12; ++step) {
      ranges[pick(0, 3)] =
          must(PinnedRange::pin(space, range(pick(0, 30000), pick(1, 15000)), writable));
    }
    for (const PinnedRange& pinned : ranges) {
      RC_ASSERT(reaches_every_byte(space, pinned));
    }
    ranges = {};
    RC_ASSERT(space.mappings == 0);
  }));
}

TEST(PinnedRange, MapsAfreshWhatTheApplicationMayHaveReplaced) {
  CountingSpace space;
  const PinnedRange old = must(PinnedRange::pin(space, range(0, 0x4000), writable));
  const PinnedRange fresh = must(PinnedRange::pin(space, range(0, 0x4000), DmaAccess::read));
  EXPECT_EQ(space.mappings, 2);
  EXPECT_TRUE(space.writable(old.view().run_at(0).iova));
  EXPECT_FALSE(space.writable(fresh.view().run_at(0).iova));
}

TEST(PinnedRange, StaysMappedForItsParts) {
  CountingSpace space{IovaLayout::scattered};
  const PinnedRange part =
      must(PinnedRange::pin(space, range(0x10, 0x4000), writable)).part(range(0xff0, 0x1020));
  EXPECT_EQ(space.mappings, 1);
  EXPECT_TRUE(reaches_every_byte(space, part));
}

TEST(PinnedRange, RefusesWhatIsNoRange) {
  CountingSpace space;
  EXPECT_TRUE(fails_with(PinnedRange::pin(space, range(0, 0), writable), EINVAL));
  EXPECT_TRUE(fails_with(PinnedRange::pin(space, range(0, SIZE_MAX - 10), writable), EINVAL));
}

TEST(PinnedRange, KeepsALargeRangeFitForLargePages) {
  CountingSpace space;
  const PinnedRange small = must(PinnedRange::pin(space, range(0, 1), writable));
  const auto bytes = range(0x1234567, uint64_t{5} << 30);
  const PinnedRange large = must(PinnedRange::pin(space, bytes, writable));
  EXPECT_EQ(large.view().length(), bytes.size());
  EXPECT_EQ(choose_page_size(large.view().runs(), PageSizes::between(page_4k, PageSize{30}),
                             reinterpret_cast<uintptr_t>(bytes.data())),
            PageSize{30});
}

TEST(RangeAllocator, GivesAlignedRangesThatNeverOverlapAndJoinsThemAgain) {
  EXPECT_TRUE(rc::check([] {
    constexpr uint64_t page = dma_page_size;
    constexpr uint64_t arena = 64 * page;
    RangeAllocator allocator;
    allocator.add_arena(arena, arena);
    allocator.add_arena(2 * arena, arena);
    std::map<uint64_t, uint64_t> used;  // start -> end
    for (int step = 0; step < 60; ++step) {
      const uint64_t length = pick(1, 9) * page;
      const uint64_t alignment = page << pick(0, 3);
      const uint64_t offset = pick(0, 7) * page;
      const auto is_free = [&](uint64_t start) {
        const auto next = used.lower_bound(start + length);
        return (start - offset) % alignment == 0 && start / arena == (start + length - 1) / arena &&
               (next == used.begin() || std::prev(next)->second <= start);
      };
      if (const auto start = allocator.allocate(length, alignment, offset)) {
        RC_ASSERT(is_free(*start));
        used[*start] = *start + length;
      } else {
        for (uint64_t place = arena; place < 3 * arena; place += page) {
          RC_ASSERT(!is_free(place));
        }
      }
      if (pick(0, 2) == 0) {
        allocator.release(used.extract(std::next(used.begin(), pick(0, used.size() - 1))).key());
      }
    }
    for (const auto& [start, end] : used) {
      allocator.release(start);
    }
    RC_ASSERT(allocator.allocate(arena, page) && allocator.allocate(arena, page));
  }));
}

TEST(IovaAllocator, TakesFromTheQuarantineWhenNothingElseIsLeft) {
  IovaAllocator allocator;
  allocator.add_window({Iova{0x4000}, 0x4000});
  const Iova first = *allocator.allocate(range(0, 0x2000));
  const Iova second = *allocator.allocate(range(0, 0x2000));
  EXPECT_EQ(allocator.allocate(range(0, 0x1000)), std::nullopt);
  allocator.release({second, 0x2000});
  allocator.release({first, 0x2000});
  EXPECT_EQ(allocator.allocate(range(0, 0x4000)), Iova{0x4000});
}

// Linux keeps a 4 KiB table for each 2 MiB of IOVAs that has ever been mapped.
TEST(IovaAllocator, DelaysReuseButKeepsTheIommusTablesFew) {
  for (const uint64_t length : {0x1000, 0x9000, 0x180000, 0x4001000}) {
    IovaAllocator allocator;
    allocator.add_window({Iova{0x1000}, uint64_t{1} << 47});
    std::set<uint64_t> tables;
    std::map<Iova, unsigned> last_use;
    for (unsigned cycle = 1; cycle <= 5000; ++cycle) {
      const Iova iova = *allocator.allocate(range(cycle % 7 * 0x31000, length));
      for (uint64_t offset = 0; offset < length; offset += hugepage_size) {
        tables.insert(to_underlying(iova + offset) / hugepage_size);
      }
      const unsigned before = std::exchange(last_use[iova], cycle);
      ASSERT_TRUE(before == 0 || cycle - before > (length < 0x200000 ? 40 : 2)) << length;
      allocator.release({iova, length});
    }
    EXPECT_LT(tables.size(), 256) << length;
  }
}

TEST(DmaMemory, GivesZeroedBuffersAndReturnsWhatItNoLongerNeeds) {
  CountingSpace space;
  space.hardware = true;
  DmaMemory memory{space, 0};
  std::vector<DmaBuffer> buffers;
  for (int round = 0; round < 2; ++round) {
    for (int count = 0; count < 100; ++count) {
      const DmaBuffer& buffer = buffers.emplace_back(must(memory.allocate(100'000, "a test")));
      ASSERT_EQ(std::count(buffer.data(), buffer.data() + buffer.size(), std::byte{}), 102'400);
      ASSERT_EQ(space.resolve(buffer.iova(5000)), buffer.data() + 5000);
      std::memset(buffer.data(), 1, buffer.size());
    }
    EXPECT_EQ(space.mappings, 5) << "twenty buffers share a hugepage";
    buffers.clear();
    EXPECT_EQ(space.mappings, 1);
  }
}

TEST(DmaMemory, LeaksBuffersUnderADeviceThatCannotBeStopped) {
  CountingSpace space;
  std::byte* data = nullptr;
  {
    DmaMemory memory{space, 0};
    DmaBuffer buffer = must(memory.allocate(1, "a test"));
    data = buffer.data();
    memory.leak_buffers();
    buffer = {};
    EXPECT_NE(must(memory.allocate(1, "a test")).data(), data);
  }
  EXPECT_EQ(msync(data, 1, MS_ASYNC), 0) << "it is still mapped";
}

TEST(DmaMemory, NamesWhatItHadNoRoomFor) {
  CountingSpace space;
  DmaMemory memory{space, 0};
  EXPECT_TRUE(
      fails_with(memory.allocate(uint64_t{1} << 50, "a huge queue"), ENOMEM, "a huge queue"));
}

constexpr PageSize largest_table{16};

Iova entry_at(const CountingSpace& space, const Pbl& pbl, uint64_t index) {
  const auto read = [&](Iova table, uint64_t slot) {
    return load<Iova>(space.resolve(table + slot * sizeof(Iova)));
  };
  const uint64_t per_table = pbl.table_size().bytes() / sizeof(Iova);
  return pbl.two_level() ? read(read(pbl.root(), index / per_table), index % per_table)
                         : read(pbl.root(), index);
}

TEST(Pbl, LeadsToEveryByte) {
  EXPECT_TRUE(rc::check([] {
    CountingSpace space;
    DmaMemory memory{space, 0};
    // Tiny data pages reach two levels with few bytes.
    const PageSize page{static_cast<unsigned>(pick(0, 4))};
    const std::array runs = {DmaRun{Iova{0x90000}, pick(1, 1000) * 16},
                             DmaRun{Iova{0x10000}, pick(1, 9000)}};
    const Pbl pbl = must(Pbl::build(memory, runs, page, largest_table));
    uint64_t at = 0;
    bool all_found = true;
    for (const DmaRun& run : runs) {
      for (uint64_t offset = 0; offset < run.length; ++offset, ++at) {
        all_found &=
            entry_at(space, pbl, at / page.bytes()) + at % page.bytes() == run.iova + offset;
      }
    }
    RC_ASSERT(all_found);
  }));
}

TEST(Pbl, TakesASecondLevelPast8192Entries) {
  CountingSpace space;
  DmaMemory memory{space, 0};
  const auto shape = [&](uint64_t entries) {
    const Pbl pbl = must(Pbl::allocate(memory, entries, largest_table));
    return std::tuple{pbl.two_level(), pbl.table_size().bytes(), space.mappings};
  };
  EXPECT_EQ(shape(512), std::tuple(false, 4096, 1));
  EXPECT_EQ(shape(513), std::tuple(false, 8192, 1));
  EXPECT_EQ(shape(8192), std::tuple(false, 65536, 1));
  EXPECT_EQ(shape(8193), std::tuple(true, 4096, 18));
  EXPECT_EQ(shape(512 * 512 + 1), std::tuple(true, 8192, 258));
  EXPECT_TRUE(
      fails_with(Pbl::allocate(memory, 8192 * 8192 + 1, largest_table), EINVAL, "67108864"));
  EXPECT_TRUE(fails_with(Pbl::allocate(memory, 0, largest_table), EINVAL));
}

TEST(Pbl, FreesEachTableOnceWhenAllocationFailsMidway) {
  CountingSpace space;
  DmaMemory memory{space, 0};
  space.maps_allowed = 5;
  EXPECT_TRUE(fails_with(Pbl::allocate(memory, 8193, largest_table), ENOSPC));
  EXPECT_EQ(space.mappings, 0);
}

TEST(Pbl, RefusesATableThatIsNotConsecutive) {
  CountingSpace space{IovaLayout::scattered};
  DmaMemory memory{space, 0};
  const PageSize two_host_pages{log2_floor(2 * host_page().bytes())};
  EXPECT_TRUE(
      fails_with(Pbl::allocate(memory, host_page().bytes() / sizeof(Iova) + 1, two_host_pages),
                 ENOMEM, "consecutive"));
}

}  // namespace
}  // namespace rdmadev
