// Percentiles of any number of samples in fixed memory, to within 0.4%.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

namespace app {

class Histogram {
 public:
  void add(uint64_t sample) {
    const unsigned shift = std::bit_width(sample >> (precision + 1));
    ++counts_[(shift << precision) + (sample >> shift)];
    ++total_;
    sum_ += sample;
    least_ = std::min(least_, sample);
    most_ = std::max(most_, sample);
  }

  void clear() { *this = {}; }

  void merge(const Histogram& other) {
    std::ranges::transform(counts_, other.counts_, counts_.begin(), std::plus{});
    total_ += other.total_;
    sum_ += other.sum_;
    least_ = std::min(least_, other.least_);
    most_ = std::max(most_, other.most_);
  }

  // These are exact, and 0 with no samples.
  double least() const { return static_cast<double>(std::min(least_, most_)); }
  double most() const { return static_cast<double>(most_); }
  double mean() const {
    return static_cast<double>(sum_) / static_cast<double>(std::max<uint64_t>(total_, 1));
  }

  struct Bin {
    double below;
    uint64_t count;
  };

  // Four to each power of two, from the lowest that holds a sample to the highest.
  std::vector<Bin> bins() const {
    constexpr unsigned buckets_per_bin = (1 << precision) / 4;
    std::vector<Bin> bins;
    uint64_t seen = 0;
    for (unsigned end = buckets_per_bin; seen < total_; end += buckets_per_bin) {
      const uint64_t count =
          std::reduce(counts_.begin() + end - buckets_per_bin, counts_.begin() + end);
      seen += count;
      if (seen != 0) {
        bins.push_back({start_of(end), count});
      }
    }
    return bins;
  }

  // The smallest sample that this fraction of all samples do not exceed.
  double percentile(double fraction) const {
    const auto rank = static_cast<uint64_t>(std::ceil(fraction * static_cast<double>(total_)));
    unsigned bucket = 0;
    for (uint64_t seen = counts_[0]; seen < rank; seen += counts_[bucket]) {
      ++bucket;
    }
    return std::clamp((start_of(bucket) + start_of(bucket + 1) - 1) / 2, least(), most());
  }

 private:
  static constexpr unsigned precision = 7;  // each power of two has 2^7 buckets

  static double start_of(unsigned bucket) {
    const unsigned shift = std::max(bucket >> precision, 1U) - 1;
    return std::ldexp(bucket - (shift << precision), static_cast<int>(shift));
  }

  std::vector<uint64_t> counts_ = std::vector<uint64_t>((65 - precision) << precision);
  uint64_t total_ = 0;
  uint64_t sum_ = 0;
  uint64_t least_ = UINT64_MAX;
  uint64_t most_ = 0;
};

}  // namespace app
