#include "pmd/mlx5/emu/verbs/tag_list.hpp"

#include <algorithm>

namespace rdmadev::mlx5::emu {

bool TagList::append(uint64_t tag, uint64_t mask, std::optional<rdmadev::emu::Segment> buffer,
                     uint16_t next) {
  if (next >= entries_.size() || entries_[next_].listed) {
    return false;
  }
  entries_[next_] = {.tag = tag,
                     .mask = mask,
                     .buffer = buffer,
                     .listed = true,
                     .dormant = software_count_ != hardware_count_};
  order_.push_back(next_);
  next_ = next;
  return true;
}

bool TagList::remove(uint16_t index) {
  if (std::erase(order_, index) == 0) {
    return false;
  }
  entries_[index].listed = false;
  return true;
}

std::optional<uint16_t> TagList::consume(const hw::TagHeader& header) {
  const auto found = std::ranges::find_if(order_, [&](uint16_t index) {
    const Entry& entry = entries_[index];
    return !entry.dormant && ((header.tag ^ entry.tag) & entry.mask) == 0;
  });
  if (found == order_.end()) {
    return std::nullopt;
  }
  const uint16_t index = *found;
  order_.erase(found);
  entries_[index].listed = false;
  entries_[index].matched = header;
  return index;
}

void TagList::set_software_count(uint16_t count) {
  software_count_ = count;
  if (software_count_ == hardware_count_) {
    for (const uint16_t index : order_) {
      entries_[index].dormant = false;
    }
  }
}

}  // namespace rdmadev::mlx5::emu
