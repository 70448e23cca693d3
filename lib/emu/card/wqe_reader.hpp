// Takes a WQE apart, segment by segment.
#pragma once

#include <algorithm>

#include "lib/base/layout.hpp"
#include "lib/emu/work.hpp"

namespace rdmadev::emu {

// The host may be changing the bytes, so each segment is copied once. Past the end they are zero.
class WqeReader {
 public:
  explicit WqeReader(std::span<const std::byte> wqe) : rest_(wqe) {}

  template <class Segment>
  Segment take() {
    if (rest_.size() < sizeof(Segment)) [[unlikely]] {
      skip(sizeof(Segment));
      return {};
    }
    const auto segment = load<Segment>(rest_.data());
    rest_ = rest_.subspan(sizeof(Segment));
    return segment;
  }

  void skip(size_t bytes) {
    overrun_ |= bytes > rest_.size();
    rest_ = rest_.subspan(std::min(bytes, rest_.size()));
  }

  const std::byte* position() const { return rest_.data(); }
  size_t left() const { return rest_.size(); }
  bool overrun() const { return overrun_; }

 private:
  std::span<const std::byte> rest_;
  bool overrun_ = false;
};

// The count has 31 bits, and 0 stands for 2 GiB.
template <class DataSegment>
Segment segment_of(const DataSegment& data) {
  return {data.addr, ((data.byte_count - 1) & (max_message_size - 1)) + 1, data.lkey};
}

// For the log, in the manner of describe(): fields that are zero are left out.
inline void print_fields(std::string& text, std::string_view prefix,
                         std::initializer_list<std::pair<std::string_view, uint64_t>> fields) {
  for (const auto& [name, value] : fields) {
    rdmadev::detail::print_number(text, prefix, name, value);
  }
}

inline void print_data(std::string& text, size_t index, uint32_t length, uint32_t key,
                       uint64_t address) {
  print_fields(text, fmt::format("data{}.", index),
               {{"byte_count", length}, {"lkey", key}, {"addr", address}});
}

inline std::string describe_receive_wqe(uint32_t qpn, const SegmentList& segments) {
  std::string text = fmt::format("wqe receive qpn={:#x}", qpn);
  for (size_t index = 0; const auto& segment : segments.view()) {
    print_data(text, index++, segment.length, segment.key, segment.address);
  }
  return text;
}

}  // namespace rdmadev::emu
