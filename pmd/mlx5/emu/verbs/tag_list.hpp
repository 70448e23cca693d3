// The list of tagged buffers that an XRQ matches messages against.
#pragma once

#include <optional>

#include "lib/base/reserve.hpp"
#include "lib/emu/work.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5::emu {

// Software matches the unexpected messages itself. A tag that it appends before it has seen them
// all might belong to one of them, so that tag lies dormant until software's count catches up.
class TagList {
 public:
  struct Entry {
    uint64_t tag = 0;
    uint64_t mask = 0;
    std::optional<rdmadev::emu::Segment> buffer;
    hw::TagHeader matched{};  // of the message that consumed it
    bool listed = false;
    bool dormant = false;
  };

  explicit TagList(uint32_t log_size) : entries_(size_t{1} << log_size) {}

  // Fills the entry that the last append named. False if that is in use, or `next` is no entry.
  bool append(uint64_t tag, uint64_t mask, std::optional<rdmadev::emu::Segment> buffer,
              uint16_t next);
  // False if it was not in the list: a message may have consumed it.
  bool remove(uint16_t index);
  // Takes the oldest match out of the list.
  std::optional<uint16_t> consume(const hw::TagHeader& header);

  void count_unexpected() { ++hardware_count_; }
  void set_software_count(uint16_t count);

  const Entry* entry(uint16_t index) const {
    return index < entries_.size() ? &entries_[index] : nullptr;
  }
  uint16_t next() const { return next_; }
  uint16_t hardware_count() const { return hardware_count_; }
  uint16_t software_count() const { return software_count_; }

 private:
  reserve::Vector<Entry> entries_;
  reserve::Vector<uint16_t> order_;
  uint16_t next_ = 0;
  uint16_t hardware_count_ = 0;
  uint16_t software_count_ = 0;
};

}  // namespace rdmadev::mlx5::emu
