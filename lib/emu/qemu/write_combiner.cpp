#include "lib/emu/qemu/write_combiner.hpp"

namespace rdmadev::emu::qemu {

bool WriteCombiner::continues_burst(BarLocation location, unsigned size) const {
  return burst_size_ != 0 && size == sizeof(uint64_t) && location.bar == start_.first &&
         location.offset == start_.second + words_.size() * size;
}

void WriteCombiner::write(PciModel& model, BarLocation location, uint64_t value, unsigned size) {
  if (!continues_burst(location, size)) {
    release(model);
    start_ = {location.bar, location.offset};
    burst_size_ = size == sizeof value ? model.burst_size(location.bar, location.offset, value) : 0;
    words_.clear();
    is_holding_ = burst_size_ != 0 && burst_starts_.contains(start_);
    due_.reset();
  }
  words_.push_back(value);
  if (!is_holding_) {
    model.bar_write(location.bar, location.offset, value, size);
  }
  if (words_.size() * sizeof value == burst_size_) {
    burst_size_ = 0;
    burst_starts_.insert(start_);
    if (std::exchange(is_holding_, false)) {
      model.bar_write_burst(start_.first, start_.second, std::as_bytes(std::span{words_}));
    }
  }
}

void WriteCombiner::release(PciModel& model) {
  if (!std::exchange(is_holding_, false)) {
    return;
  }
  burst_starts_.erase(start_);
  for (size_t index = 0; index < words_.size(); ++index) {
    model.bar_write(start_.first, start_.second + index * sizeof(uint64_t), words_[index],
                    sizeof(uint64_t));
  }
}

void WriteCombiner::release_if_due(PciModel& model, Time now) {
  if (!due_) {
    due_ = now + longest_hold;
  } else if (now >= *due_) {
    release(model);
  }
}

}  // namespace rdmadev::emu::qemu
