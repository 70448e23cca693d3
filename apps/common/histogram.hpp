// Percentiles of any number of samples in fixed memory, to within 0.4%.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace app {

class Histogram {
 public:
  void add(uint64_t sample) {
    const unsigned shift = std::bit_width(sample >> (precision + 1));
    ++counts_[(shift << precision) + (sample >> shift)];
    ++total_;
  }

  void clear() {
    std::ranges::fill(counts_, 0);
    total_ = 0;
  }

  // The smallest sample that this fraction of all samples do not exceed.
  double percentile(double fraction) const {
    const auto rank = static_cast<uint64_t>(std::ceil(fraction * static_cast<double>(total_)));
    unsigned bucket = 0;
    for (uint64_t seen = counts_[0]; seen < rank; seen += counts_[bucket]) {
      ++bucket;
    }
    const unsigned shift = std::max(bucket >> precision, 1U) - 1;
    const double width = std::ldexp(1, static_cast<int>(shift));
    return (bucket - (shift << precision)) * width + (width - 1) / 2;
  }

 private:
  static constexpr unsigned precision = 7;  // each power of two has 2^7 buckets

  std::vector<uint64_t> counts_ = std::vector<uint64_t>((65 - precision) << precision);
  uint64_t total_ = 0;
};

}  // namespace app
