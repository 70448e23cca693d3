// Mappings and PBLs, read back through an IOMMU as a device would read them.
#include <rapidcheck.h>
#include <rte_malloc.h>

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

  Result<std::vector<DmaRun>> map(std::span<std::byte> pages, DmaAccess access) override {
    if (maps_allowed-- <= 0) {
      return fail(ENOSPC, "no more mappings");
    }
    ++mappings;
    mapped_bytes += pages.size();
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

  int mappings = 0;
  int maps_allowed = INT32_MAX;
  uint64_t mapped_bytes = 0;  // ever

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

TEST(DmaMapper, KeepsOverlappingRangesReachableInAnyOrder) {
  EXPECT_TRUE(rc::check([] {
    CountingSpace space{pick(0, 1) == 0 ? IovaLayout::contiguous : IovaLayout::scattered};
    DmaMapper mapper{space};
    std::array<PinnedRange, 4> ranges;
    for (int step = 0; step < 12; ++step) {
      ranges[pick(0, 3)] = must(mapper.pin(range(pick(0, 30000), pick(1, 15000)), writable));
    }
    for (const PinnedRange& pinned : ranges) {
      RC_ASSERT(reaches_every_byte(space, pinned));
    }
    ranges = {};
    RC_ASSERT(space.mappings == 0);
  }));
}

TEST(DmaMapper, MapsSharedPagesOnce) {
  CountingSpace space;
  DmaMapper mapper{space};
  const PinnedRange first = must(mapper.pin(range(0x1100, 0x2000), writable));
  const PinnedRange inside = must(mapper.pin(range(0x2000, 8), writable));
  EXPECT_EQ(space.mappings, 1);
  const PinnedRange around = must(mapper.pin(range(0, 0x6000), writable));
  EXPECT_EQ(space.mapped_bytes, 0x6000U);
}

TEST(DmaMapper, MapsAfreshWhatTheApplicationMayHaveReplaced) {
  CountingSpace space;
  DmaMapper mapper{space};
  PinnedRange whole = must(mapper.pin(range(0, 0x4000), writable));
  const Iova old_start = whole.view().run_at(0).iova;
  const PinnedRange end = must(mapper.pin(range(0x3000, 0x1000), writable));
  whole = {};
  EXPECT_NE(must(mapper.pin(range(0, 0x1000), writable)).view().run_at(0).iova, old_start);
}

TEST(DmaMapper, NeverLendsAReadOnlyMappingToAWriter) {
  CountingSpace space;
  DmaMapper mapper{space};
  const PinnedRange reader = must(mapper.pin(range(0, 8), DmaAccess::read));
  const PinnedRange writer = must(mapper.pin(range(0, 8), writable));
  EXPECT_FALSE(space.writable(reader.view().run_at(0).iova));
  EXPECT_TRUE(space.writable(writer.view().run_at(0).iova));
}

TEST(DmaMapper, RollsBackWhenALaterGapFails) {
  CountingSpace space;
  DmaMapper mapper{space};
  const PinnedRange middle = must(mapper.pin(range(0x2000, 0x1000), writable));
  space.maps_allowed = 1;
  EXPECT_TRUE(fails_with(mapper.pin(range(0, 0x6000), writable), ENOSPC));
  EXPECT_EQ(space.mappings, 1);
  EXPECT_TRUE(reaches_every_byte(space, middle));
}

TEST(DmaMapper, RefusesWhatIsNoRange) {
  CountingSpace space;
  DmaMapper mapper{space};
  EXPECT_TRUE(fails_with(mapper.pin(range(0, 0), writable), EINVAL));
  EXPECT_TRUE(fails_with(mapper.pin(range(0, SIZE_MAX - 10), writable), EINVAL));
}

TEST(DmaMapper, KeepsALargeRangeFitForLargePages) {
  CountingSpace space;
  DmaMapper mapper{space};
  const PinnedRange small = must(mapper.pin(range(0, 1), writable));
  const auto bytes = range(0x1234567, uint64_t{5} << 30);
  const PinnedRange large = must(mapper.pin(bytes, writable));
  EXPECT_EQ(large.view().length(), bytes.size());
  EXPECT_EQ(choose_page_size(large.view().runs(), PageSizes::between(page_4k, PageSize{30}),
                             reinterpret_cast<uintptr_t>(bytes.data())),
            PageSize{30});
}

TEST(IovaAllocator, JoinsWhatIsReleased) {
  IovaAllocator allocator;
  allocator.release({Iova{0x4000}, 0x4000});
  const Iova first = *allocator.allocate(range(0, 0x2000));
  const Iova second = *allocator.allocate(range(0, 0x2000));
  EXPECT_EQ(allocator.allocate(range(0, 0x1000)), std::nullopt);
  allocator.release({second, 0x2000});
  allocator.release({first, 0x2000});
  EXPECT_EQ(allocator.allocate(range(0, 0x4000)), Iova{0x4000});
}

TEST(DmaMemory, LeaksBuffersUnderADeviceThatCannotBeStopped) {
  CountingSpace space;
  DmaMemory memory{space, 0};
  DmaBuffer buffer = must(memory.allocate(1, "a test"));
  std::byte* const data = buffer.data();
  memory.leak_buffers();
  buffer = {};
  EXPECT_EQ(rte_malloc_validate(data, nullptr), 0);
  EXPECT_NE(must(memory.allocate(1, "a test")).data(), data);
  rte_free(data);
}

TEST(DmaMemory, NamesWhatItHadNoRoomFor) {
  CountingSpace space;
  DmaMemory memory{space, 0};
  EXPECT_TRUE(
      fails_with(memory.allocate(uint64_t{1} << 40, "a huge queue"), ENOMEM, "a huge queue"));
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
  EXPECT_TRUE(fails_with(Pbl::allocate(memory, 513, largest_table), ENOMEM, "consecutive"));
}

}  // namespace
}  // namespace rdmadev
