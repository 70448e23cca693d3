// Receive queues whose WQEs are scatter lists, and whose only doorbell is a big-endian counter in
// memory. A Format has:
//   Segment      an element's length, key and address, big-endian
//   end_of_list  the Segment that ends a list shorter than its WQE
//   Link         what opens a shared queue's WQE, with a next_wqe_index
#pragma once

#include <rte_atomic.h>

#include <utility>
#include <vector>

#include "lib/base/endian.hpp"
#include "lib/base/vector.hpp"
#include "lib/rdmadev/rings/request_rules.hpp"
#include "lib/rdmadev/rings/shared_words.hpp"

namespace rdmadev {

inline Vector8 scatter_entry_of(const rdmadev_sge& element) {
  return pick_bytes<11, 10, 9, 8, 15, 14, 13, 12, 7, 6, 5, 4, 3, 2, 1, 0>(load<Vector8>(&element));
}

// Calls refuse() when it returns false. Empty elements are left out.
template <class Format>
[[gnu::noinline]] bool write_long_list(std::byte* to, uint32_t max_segments,
                                       const rdmadev_recv_wr& request) {
  using Segment = typename Format::Segment;
  if (!may_receive(request, max_segments)) [[unlikely]] {
    return false;
  }
  uint32_t used = 0;
  for (const rdmadev_sge& element : std::span{request.sg_list, request.num_sge}) {
    if (element.length != 0) {
      store(to + used++ * sizeof(Segment), scatter_entry_of(element));
    }
  }
  if (used < max_segments) {
    store(to + used * sizeof(Segment), Format::end_of_list);
  }
  return true;
}

template <class Format>
bool write_scatter_list(std::byte* to, uint32_t max_segments, const rdmadev_recv_wr& request) {
  if (!is_plain(request)) [[unlikely]] {
    return write_long_list<Format>(to, max_segments, request);
  }
  store(to, scatter_entry_of(*request.sg_list));
  if (max_segments > 1) {
    store(to + sizeof(typename Format::Segment), Format::end_of_list);
  }
  return true;
}

// The device fetches receive WQEs when a packet needs one.
inline void publish_receives(void* record, uint16_t posted) {
  rte_io_wmb();
  write_doorbell_record(record, posted);
}

// A QP's own queue, which completes in order.
template <class Format>
struct ReceiveRing {
  // Grants at least the sizes asked for.
  void size_for(rdmadev_qp_cap& cap) {
    cap.max_recv_sge = max_segments = std::bit_ceil(cap.max_recv_sge);
    cap.max_recv_wr = capacity = std::bit_ceil(cap.max_recv_wr);
    wr_ids = std::make_unique<uint64_t[]>(capacity);
  }
  size_t wqe_bytes() const { return max_segments * sizeof(typename Format::Segment); }
  size_t ring_bytes() const { return capacity * wqe_bytes(); }

  uint16_t in_flight() const { return head - tail; }
  uint64_t take_oldest() { return wr_ids[tail++ & (capacity - 1)]; }

  uint16_t post(const rdmadev_recv_wr* requests, uint16_t count) {
    uint16_t posted = 0;
    for (; posted < count; ++posted) {
      if (in_flight() == capacity) [[unlikely]] {
        refuse(ENOMEM, "post: the receive queue is full");
        break;
      }
      const size_t index = head & (capacity - 1);
      if (!write_scatter_list<Format>(ring + index * wqe_bytes(), max_segments, requests[posted]))
          [[unlikely]] {
        break;
      }
      wr_ids[index] = requests[posted].wr_id;
      ++head;
    }
    publish_receives(record, head);
    return posted;
  }

  std::byte* ring = nullptr;
  std::unique_ptr<uint64_t[]> wr_ids;
  uint32_t capacity = 0;  // a power of two
  uint32_t max_segments = 0;
  uint16_t head = 0;
  uint16_t tail = 0;
  void* record = nullptr;
};

// A shared queue. Its WQEs complete in any order, so they form a linked list, which the device
// follows.
template <class Format>
class ReceiveList {
  using Segment = typename Format::Segment;
  using Link = typename Format::Link;

 public:
  explicit ReceiveList(const rdmadev_srq_attr& attr)
      : log_size_(log2_ceil(attr.max_wr + 1)),
        log_wqe_bytes_(log2_ceil(sizeof(Link) + std::max(attr.max_sge, 1U) * sizeof(Segment))),
        max_wr_((1U << log_size_) - 1),
        max_sge_(((1U << log_wqe_bytes_) - sizeof(Link)) / sizeof(Segment)) {}

  uint32_t log_size() const { return log_size_; }
  uint32_t log_wqe_bytes() const { return log_wqe_bytes_; }
  uint64_t bytes() const { return uint64_t{1} << (log_size_ + log_wqe_bytes_); }
  uint32_t max_wr() const { return max_wr_; }
  uint32_t max_sge() const { return max_sge_; }

  void lay_out(std::byte* memory, void* record) {
    memory_ = memory;
    record_ = record;
    wr_ids_.resize(max_wr_ + 1);
    std::memset(memory, 0, bytes());
    for (uint32_t index = 0; index <= max_wr_; ++index) {
      link(index, (index + 1) & max_wr_);
      // Some devices read a WQE's keys before it is posted.
      for (uint32_t segment = 0; segment < max_sge_; ++segment) {
        store(wqe_at(index) + sizeof(Link) + segment * sizeof(Segment), Format::end_of_list);
      }
    }
    tail_ = max_wr_;
  }

  uint16_t post(const rdmadev_recv_wr* requests, uint16_t count) {
    if (count != 1 || head_ == tail_ || !is_plain(*requests)) {
      return post_burst(requests, count);
    }
    add(*requests);
    publish_receives(record_, ++posted_);
    return 1;
  }

  // Puts a completed WQE back at the end of the list, and returns its request's wr_id.
  uint64_t take(uint16_t index) {
    index &= max_wr_;
    link(std::exchange(tail_, index), index);
    return wr_ids_[index];
  }

 private:
  [[gnu::always_inline]] bool add(const rdmadev_recv_wr& request) {
    const uint16_t index = head_;
    std::byte* wqe = wqe_at(index);
    if (!write_scatter_list<Format>(wqe + sizeof(Link), max_sge_, request)) [[unlikely]] {
      return false;
    }
    wr_ids_[index] = request.wr_id;
    head_ = load<Link>(wqe).next_wqe_index & max_wr_;
    return true;
  }

  [[gnu::noinline]] uint16_t post_burst(const rdmadev_recv_wr* requests, uint16_t count) {
    uint16_t posted = 0;
    for (; posted < count; ++posted) {
      if (head_ == tail_) [[unlikely]] {
        refuse(ENOMEM, "post: the shared receive queue is full");
        break;
      }
      if (!add(requests[posted])) [[unlikely]] {
        break;
      }
    }
    posted_ += posted;
    publish_receives(record_, posted_);
    return posted;
  }

  std::byte* wqe_at(uint16_t index) const { return memory_ + (size_t{index} << log_wqe_bytes_); }
  void link(uint16_t from, uint16_t to) const {
    store(wqe_at(from) + offsetof(Link, next_wqe_index), Be16{to});
  }

  uint32_t log_size_;
  uint32_t log_wqe_bytes_;
  uint32_t max_wr_;
  uint32_t max_sge_;
  // The free WQEs. The tail is never posted, so that the last posted one always has a successor.
  uint16_t head_ = 0;
  uint16_t tail_ = 0;
  uint16_t posted_ = 0;
  std::byte* memory_ = nullptr;
  void* record_ = nullptr;
  std::vector<uint64_t> wr_ids_;
};

}  // namespace rdmadev
