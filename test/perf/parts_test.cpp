// The two parts of rdmadev-perf on which its verdicts rest.
#include <gtest/gtest.h>

#include <set>

#include "apps/common/histogram.hpp"
#include "apps/common/pattern.hpp"

namespace perf {
namespace {

using app::Pattern;

std::vector<std::byte> filled(Pattern pattern, size_t size) {
  std::vector<std::byte> bytes(size);
  pattern.fill(bytes);
  return bytes;
}

TEST(Pattern, FindsAnyOneWrongBit) {
  const Pattern pattern(1, 2, 3);
  for (size_t size = 1; size <= 70; ++size) {
    std::vector<std::byte> bytes = filled(pattern, size);
    ASSERT_EQ(pattern.first_mismatch(bytes), std::nullopt);
    for (size_t bit = 0; bit < 8 * size; ++bit) {
      bytes[bit / 8] ^= std::byte{1} << bit % 8;
      ASSERT_EQ(pattern.first_mismatch(bytes), bit / 8);
      bytes[bit / 8] ^= std::byte{1} << bit % 8;
    }
  }
}

TEST(Pattern, DiffersBySenderLaneMessageAndPlace) {
  std::set<std::vector<std::byte>> seen;
  for (uint32_t index = 0; index < 1000; ++index) {
    for (const Pattern pattern :
         {Pattern(7, 0, index), Pattern(7, index + 1, 0), Pattern(1 << 20, 0, index),
          Pattern(7, 0, 0).from(8 + 8 * index)}) {
      ASSERT_TRUE(seen.insert(filled(pattern, 8)).second);
    }
  }
}

TEST(Pattern, GoesOnFromAnOffset) {
  const Pattern pattern(1, 2, 3);
  const std::vector<std::byte> whole = filled(pattern, 1001);
  EXPECT_EQ(pattern.from(520).first_mismatch(std::span(whole).subspan(520)), std::nullopt);
}

TEST(Histogram, SmallSamplesAreExact) {
  app::Histogram histogram;
  for (uint64_t sample = 1; sample <= 200; ++sample) {
    histogram.add(sample);
  }
  EXPECT_EQ(histogram.percentile(0.5), 100);
  EXPECT_EQ(histogram.percentile(0.99), 198);
  EXPECT_EQ(histogram.percentile(1), 200);
}

TEST(Histogram, AnySampleComesBackWithinItsPrecision) {
  app::Histogram histogram;
  for (unsigned shift = 0; shift < 64; ++shift) {
    for (const uint64_t sample : {UINT64_MAX >> shift, 1UL << shift, 0xabcdef0123456789 >> shift}) {
      histogram.clear();
      histogram.add(sample);
      const auto exact = static_cast<double>(sample);
      EXPECT_NEAR(histogram.percentile(0.5), exact, 0.004 * exact);
    }
  }
}

}  // namespace
}  // namespace perf
