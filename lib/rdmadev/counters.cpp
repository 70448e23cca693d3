#include "lib/rdmadev/counters.hpp"

#include <rdmadev_counters.h>

#include <algorithm>

namespace rdmadev {
namespace {

constexpr size_t max_counter_name = sizeof(rdmadev_counter::name) - 1;

// Telemetry takes no other characters in a name.
bool is_counter_name(std::string_view name) {
  return !name.empty() && name.size() <= max_counter_name &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

}  // namespace

void AddedCounters::Block::add_to(CounterList& totals) const {
  for (size_t index = 0; index < places.size(); ++index) {
    totals[places[index]].value += __atomic_load_n(&values[index], __ATOMIC_RELAXED);
  }
}

Result<> AddedCounters::add(std::span<const char* const> names, const uint64_t* values) {
  for (const char* name : names) {
    if (name == nullptr || !is_counter_name(name)) {
      return fail(EINVAL, "the name '{}' is not 1 to {} of a-z, 0-9 and _",
                  name != nullptr ? name : "", max_counter_name);
    }
  }
  const std::lock_guard lock{mutex_};
  if (std::ranges::find(blocks_, values, &Block::values) != blocks_.end()) {
    return fail(EEXIST, "these counters have been added already");
  }
  Block block{values};
  for (const char* name : names) {
    const size_t place = std::ranges::find(totals_, name, &Counter::name) - totals_.begin();
    if (place == totals_.size()) {
      totals_.push_back({name, 0});
    }
    block.places.push_back(place);
  }
  blocks_.push_back(std::move(block));
  return {};
}

Result<> AddedCounters::remove(const uint64_t* values) {
  const std::lock_guard lock{mutex_};
  const auto block = std::ranges::find(blocks_, values, &Block::values);
  if (block == blocks_.end()) {
    return fail(ENOENT, "these counters have not been added to the device");
  }
  block->add_to(totals_);
  blocks_.erase(block);
  return {};
}

void AddedCounters::append_to(CounterList& list) {
  const std::lock_guard lock{mutex_};
  CounterList sums = totals_;
  for (const Block& block : blocks_) {
    block.add_to(sums);
  }
  list.insert(list.end(), sums.begin(), sums.end());
}

}  // namespace rdmadev
