// Named counters: the list that a PMD fills, and those that software adds to a port.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "lib/base/result.hpp"

namespace rdmadev {

struct Counter {
  std::string name;
  uint64_t value;
};

using CounterList = std::vector<Counter>;

// Brings a count up to date from a card that keeps only its low 32 bits.
inline uint64_t extend_count(uint64_t& count, uint32_t low_bits) {
  return count += low_bits - static_cast<uint32_t>(count);
}

// Any thread may call it, whatever lock it holds.
class AddedCounters {
 public:
  Result<> add(std::span<const char* const> names, const uint64_t* values);
  Result<> remove(const uint64_t* values);
  void append_to(CounterList& list);

 private:
  struct Block {
    const uint64_t* values;
    std::vector<size_t> places;  // of each value, in totals_

    void add_to(CounterList& totals) const;
  };

  std::mutex mutex_;
  CounterList totals_;  // every name, with what removed blocks had counted
  std::vector<Block> blocks_;
};

}  // namespace rdmadev
