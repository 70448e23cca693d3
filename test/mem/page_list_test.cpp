// Each way of listing pages is compared with a walk over the bytes.
#include "lib/mem/page_list.hpp"

#include <rapidcheck.h>

#include "test/support/pick.hpp"
#include "test/support/result.hpp"

namespace rdmadev {
namespace {

using test::fails_with;
using test::must;
using Runs = std::vector<DmaRun>;
using Addresses = std::vector<uint64_t>;

constexpr DmaRun run(uint64_t start, uint64_t length) { return {Iova{start}, length}; }
constexpr PageSize page_32k{15};
constexpr PageSize page_64k{16};

Addresses pages_of(const Runs& runs, PageSize size) {
  Addresses pages;
  for_each_page(runs, size, [&](Iova page) { pages.push_back(to_underlying(page)); });
  return pages;
}

Addresses bytes_of(const Runs& runs) {
  Addresses bytes;
  for (const DmaRun& each : runs) {
    for (uint64_t offset = 0; offset < each.length; ++offset) {
      bytes.push_back(to_underlying(each.iova) + offset);
    }
  }
  return bytes;
}

// Where a device looks for each byte of a region. Empty if the list is too short or too long.
Addresses walk(const Addresses& pages, PageSize size, uint64_t offset, uint64_t length) {
  Addresses bytes;
  if (pages.size() == divide_up(offset + length, size.bytes())) {
    for (uint64_t at = offset; at < offset + length; ++at) {
      bytes.push_back(pages[at / size.bytes()] + at % size.bytes());
    }
  }
  return bytes;
}

// Small addresses, often aligned and sometimes adjacent, reach every case with few bytes.
Runs arbitrary_runs(bool may_touch) {
  Runs runs(pick(1, 5));
  uint64_t end = 0;
  for (DmaRun& each : runs) {
    const uint64_t start =
        may_touch && pick(0, 2) == 0 ? end : align_up(end + pick(1, 300), 1 << pick(0, 8));
    end = align_up(start + pick(1, 300), 1 << pick(0, 8));
    each = run(start, end - start);
  }
  return runs;
}

struct Mapped {
  Addresses pages;
  uint64_t length;
};

Mapped map_scatter(const Runs& pieces, PageSize size, uint64_t capacity) {
  ScatterMapper mapper{size, capacity};
  Addresses pages;
  for (const DmaRun& piece : pieces) {
    const uint64_t taken = mapper.add(piece, [&](uint64_t index, Iova page) {
      EXPECT_EQ(index, pages.size());
      pages.push_back(to_underlying(page));
    });
    if (taken < piece.length) {
      break;
    }
  }
  EXPECT_EQ(mapper.pages(), pages.size());
  return {pages, mapper.length()};
}

TEST(PageSize, IsTheLargestThatDescribesEveryByte) {
  EXPECT_TRUE(rc::check([] {
    const Runs runs = arbitrary_runs(false);
    const Addresses bytes = bytes_of(runs);
    const uint64_t address = bytes.front() + (pick(0, 3) << pick(0, 10));
    const PageSizes supported{pick(1, 1023)};

    std::optional<PageSize> expected;
    for (PageSize size{0}; size.shift < 10; ++size.shift) {
      const Addresses pages = pages_of(runs, size);
      if ((supported.bits & size.bytes()) == 0 ||
          walk(pages, size, address % size.bytes(), bytes.size()) != bytes) {
        continue;
      }
      expected = size;
      if (pages.size() == 1) {
        break;
      }
    }
    RC_ASSERT(choose_page_size(runs, supported, address) == expected);
  }));
}

TEST(PageSize, IsNotCappedByTheLength) {
  const Runs runs = {run(61440, 90112 - 61440)};
  EXPECT_EQ(choose_page_size(runs, PageSizes::between(page_4k, PageSize{30})), PageSize{17});
}

TEST(PageSize, HandlesRangesPast4GiB) {
  const Runs runs = {run(uint64_t{3} << 30, uint64_t{6} << 30)};
  const PageSize size = *choose_page_size(runs, PageSizes::between(page_4k, PageSize{31}));
  EXPECT_EQ(size, PageSize{31});
  EXPECT_EQ(count_pages(runs, size), 4U);
}

TEST(QuantizedOffset, FitsSixOrFiveBits) {
  const auto fit = [](PageSize size, uint64_t offset, unsigned bits) {
    return quantize_offset(size, Iova{0x100000 + offset}, bits);
  };
  EXPECT_EQ(must(fit(page_4k, 0x7c0, 6)), (QuantizedOffset{page_4k, 31}));
  EXPECT_EQ(must(fit(page_4k, 0x7c0, 5)), (QuantizedOffset{page_4k, 31}));
  EXPECT_EQ(must(fit(page_4k, 0x800, 6)), (QuantizedOffset{page_4k, 32}));
  EXPECT_TRUE(fails_with(fit(page_4k, 0x800, 5), EINVAL, "below 0x800"));
  EXPECT_EQ(must(fit(page_64k, 0x9000, 6)), (QuantizedOffset{page_64k, 36}));
  EXPECT_EQ(must(fit(page_64k, 0x9000, 5)), (QuantizedOffset{page_32k, 8}));
  for (const unsigned bits : {5, 6}) {
    EXPECT_EQ(must(fit(page_64k, 0x40, bits)), (QuantizedOffset{page_4k, 1}));
    EXPECT_TRUE(fails_with(fit(page_4k, 0x20, bits), EINVAL, "multiple of 64"));
  }
  EXPECT_EQ(must(quantize_offset(PageSize{32}, Iova{uint64_t{7} << 30}, 6)),
            (QuantizedOffset{PageSize{32}, 48}));
}

TEST(QuantizedOffset, LeadsToTheFirstByteInTheLargestPage) {
  EXPECT_TRUE(rc::check([] {
    const PageSize largest{static_cast<unsigned>(pick(12, 32))};
    const Iova start{pick(0, 4095) << pick(4, 24)};
    const auto bits = static_cast<unsigned>(pick(5, 6));

    std::optional<QuantizedOffset> expected;
    for (PageSize size = page_4k; size <= largest; ++size.shift) {
      for (uint32_t units = 0; units < 1U << bits; ++units) {
        if (size.page_of(start) + units * (size.bytes() / 64) == start) {
          expected = {size, units};
        }
      }
    }
    const Result<QuantizedOffset> found = quantize_offset(largest, start, bits);
    RC_ASSERT((found ? std::optional{*found} : std::nullopt) == expected);
  }));
}

TEST(ScatterMapper, TakesTheLongestPrefixThatAListCanDescribe) {
  EXPECT_TRUE(rc::check([] {
    const Runs pieces = arbitrary_runs(true);
    const PageSize size{static_cast<unsigned>(pick(3, 8))};
    const uint64_t capacity = pick(1, 40);

    Addresses bytes = bytes_of(pieces);
    const uint64_t offset = bytes.front() % size.bytes();
    size_t length = 1;
    for (; length < bytes.size() && offset + length < capacity * size.bytes(); ++length) {
      const bool starts_page = (offset + length) % size.bytes() == 0;
      if (starts_page ? bytes[length] % size.bytes() != 0
                      : bytes[length] != bytes[length - 1] + 1) {
        break;
      }
    }
    bytes.resize(length);
    const Mapped mapped = map_scatter(pieces, size, capacity);
    RC_ASSERT(walk(mapped.pages, size, offset, mapped.length) == bytes);
  }));
}

TEST(ScatterMapper, StopsAtAGapBeforeAnAlignedElement) {
  const Mapped mapped = map_scatter({run(0x10000, 0x800), run(0x20000, 0x1000)}, page_4k, 8);
  EXPECT_EQ(mapped.pages, Addresses{0x10000});
  EXPECT_EQ(mapped.length, 0x800U);
}

TEST(ScatterMapper, MergesNeighbours) {
  const Mapped mapped = map_scatter({run(0x10000, 0x800), run(0x10800, 0x1800)}, page_4k, 8);
  EXPECT_EQ(mapped.pages, (Addresses{0x10000, 0x11000}));
  EXPECT_EQ(mapped.length, 0x2000U);
}

TEST(ScatterMapper, CountsTheLastPageOfAFullList) {
  EXPECT_EQ(map_scatter({run(0x10000, 0x4000)}, page_4k, 2).length, 0x2000U);
  EXPECT_EQ(map_scatter({run(0x10100, 0x2000)}, page_4k, 1).length, 0xf00U);
  EXPECT_EQ(map_scatter({run(0x10100, 0x2000)}, page_4k, 0).length, 0U);
}

TEST(ScatterMapper, KeepsLengthsIn64Bits) {
  constexpr uint64_t five_gib = uint64_t{5} << 30;
  EXPECT_EQ(map_scatter({run(0, five_gib)}, PageSize{30}, 8).length, five_gib);
}

TEST(QueuePages, AreCutFromTheQueueAndNotFromItsHostPage) {
  for (const unsigned host_shift : {12, 16, 21, 30}) {
    const uint64_t start = (uint64_t{5} << host_shift) + 0x3000;
    EXPECT_EQ(pages_of({run(start, 0x2000)}, page_4k), (Addresses{start, start + 0x1000}));

    const uint64_t host_page = uint64_t{1} << host_shift;
    const Runs two_pages = {run(8 * host_page, host_page), run(2 * host_page, host_page)};
    const Addresses pages = pages_of(two_pages, page_4k);
    ASSERT_EQ(pages.size(), 2 * host_page / 0x1000);
    EXPECT_EQ(pages[pages.size() / 2], 2 * host_page);
    // A region over the same memory keeps the host's pages.
    EXPECT_EQ(choose_page_size(two_pages, PageSizes::between(page_4k, PageSize{30})),
              PageSize{host_shift});
  }
}

}  // namespace
}  // namespace rdmadev
