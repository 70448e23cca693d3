// Takes a WQE apart, segment by segment.
#pragma once

#include <algorithm>

#include "lib/emu/work.hpp"
#include "pmd/mlx5/hw/qp.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5::emu {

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

constexpr bool is_datagram(hw::ServiceType service) {
  return service == hw::ServiceType::ud || service == hw::ServiceType::qp0 ||
         service == hw::ServiceType::qp1;
}

constexpr bool is_atomic(hw::WqeOpcode opcode) {
  return opcode == hw::WqeOpcode::atomic_cs || opcode == hw::WqeOpcode::atomic_fa;
}

constexpr bool has_remote_address(hw::WqeOpcode opcode) {
  return opcode == hw::WqeOpcode::rdma_write || opcode == hw::WqeOpcode::rdma_write_imm ||
         opcode == hw::WqeOpcode::rdma_read || is_atomic(opcode);
}

// The count has 31 bits, and 0 stands for 2 GiB.
inline rdmadev::emu::Segment segment_of(const hw::DataSegment& data) {
  return {data.addr, ((data.byte_count - 1) & (rdmadev::emu::max_message_size - 1)) + 1, data.lkey};
}

}  // namespace rdmadev::mlx5::emu
