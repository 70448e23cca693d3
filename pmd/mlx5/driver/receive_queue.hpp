// A QP's own ring of receive WQEs, and the scatter list that shared queues use too.
#pragma once

#include "lib/rdmadev/objects.hpp"
#include "pmd/mlx5/driver/registers.hpp"
#include "pmd/mlx5/hw/mkey.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5 {

// The top bit of a segment's byte count marks inline data.
inline constexpr uint32_t max_segment_bytes = hw::inline_segment_flag - 1;

// Ends a list that is shorter than its WQE.
inline constexpr hw::DataSegment end_of_list{0, hw::invalid_lkey, 0};

inline hw::DataSegment segment_of(const rdmadev_sge& element) {
  return {element.length, element.lkey, element.addr};
}

// Calls refuse() when it returns false.
inline bool write_scatter_list(std::byte* to, uint32_t max_segments,
                               const rdmadev_recv_wr& request) {
  if (request.num_sge > max_segments) [[unlikely]] {
    refuse(EINVAL, "post: the request has more elements than the queue was created for");
    return false;
  }
  uint32_t used = 0;
  for (const rdmadev_sge& element : std::span{request.sg_list, request.num_sge}) {
    if (element.length > max_segment_bytes) [[unlikely]] {
      refuse(EINVAL, "post: an element is 2 GiB or longer");
      return false;
    }
    if (element.length != 0) {
      store(to + used++ * sizeof(hw::DataSegment), segment_of(element));
    }
  }
  if (used < max_segments) {
    store(to + used * sizeof(hw::DataSegment), end_of_list);
  }
  return true;
}

// The device fetches receive WQEs when a packet needs one, so they have no doorbell but this.
inline void publish_receives(void* record, uint16_t posted) {
  rte_io_wmb();
  *static_cast<volatile uint32_t*>(record) = Be32{posted}.raw();
}

struct ReceiveQueue {
  uint16_t in_flight() const { return head - tail; }
  uint64_t take_oldest() { return wr_ids[tail++ & (capacity - 1)]; }

  std::byte* ring = nullptr;
  std::unique_ptr<uint64_t[]> wr_ids;
  uint32_t capacity = 0;  // a power of two
  uint32_t max_segments = 0;
  uint16_t head = 0;
  uint16_t tail = 0;
  void* record = nullptr;
};

}  // namespace rdmadev::mlx5
