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
#include "lib/rdmadev/rings/posting.hpp"
#include "lib/rdmadev/rings/shared_words.hpp"

namespace rdmadev {

// An element is an rdmadev_sge, an ibv_sge, or a vector with their layout.
inline Vector8 scatter_entry_of(const auto& element) {
  static_assert(sizeof element == sizeof(rdmadev_sge));
  return pick_bytes<11, 10, 9, 8, 15, 14, 13, 12, 7, 6, 5, 4, 3, 2, 1, 0>(load<Vector8>(&element));
}

// For at least one element. It returns false if any is empty or too long.
template <class Element>
bool write_scatter_entries(std::byte* to, const Element* elements, size_t count) {
  size_t offset = count * sizeof(Element);
  do {
    const auto& element = *reinterpret_cast<const Element*>(
        reinterpret_cast<const std::byte*>(elements - 1) + offset);
    if (!fits_segment(element.length)) [[unlikely]] {
      return false;
    }
    store(to + offset - sizeof element, scatter_entry_of(element));
  } while ((offset -= sizeof(Element)) != 0);
  return true;
}

// For any elements. Moves `end` past them. It leaves out empty elements, and returns false for one
// that is too long.
inline bool add_scatter_entries(std::byte*& end, const auto& elements) {
  for (const auto& element : elements) {
    if (fits_segment(element.length)) [[likely]] {
      store(end, scatter_entry_of(element));
      end += sizeof(Vector8);
    } else if (element.length != 0) {
      return false;
    }
  }
  return true;
}

// Returns false for a request that may_receive() refuses. Unless `takes_any`, it does so too for
// one that has no element, or an empty one.
template <class Format, bool takes_any>
inline bool write_scatter_list(std::byte* to, size_t max_segments, const auto& request) {
  size_t count = static_cast<uint32_t>(request.num_sge);
  const auto* const elements = request.sg_list;
  const bool is_written =
      count == 1 ? write_scatter_entries(to, elements, 1)
                 : count - 1 < max_segments && write_scatter_entries(to, elements, count);
  if (!is_written) [[unlikely]] {
    std::byte* end = to;
    if (!takes_any || count > max_segments ||
        !add_scatter_entries(end, std::span{elements, count})) {
      return false;
    }
    count = (end - to) / sizeof(Vector8);
  }
  if (count != max_segments) {
    store(to + count * sizeof(Vector8), Format::end_of_list);
  }
  return true;
}

// The burst function of both kinds of queue.
template <class Queue>
[[gnu::noinline, gnu::flatten]] uint16_t post_receive_array(Queue& __restrict queue,
                                                            const rdmadev_recv_wr* first,
                                                            uint16_t count) {
  const size_t fitting = std::min<size_t>(count, queue.room());
  RequestArray<rdmadev_recv_wr> requests{first, fitting};
  queue.post_all(requests);
  const size_t posted = fitting - requests.left;
  if (posted != count) [[unlikely]] {
    queue.explain_refusal(requests.front());
  }
  return posted;
}

template <class Queue>
[[gnu::flatten]] inline uint16_t post_receives(Queue& queue, const rdmadev_recv_wr* requests,
                                               uint16_t count) {
  if (count != 1) {
    return post_receive_array(queue, requests, count);
  }
  return queue.post_alone(*requests) ? 1 : post_receive_array(queue, requests, 1);
}

// For a Qp with a `receive`.
template <class Qp>
uint16_t post_to_own_queue(rdmadev_qp* qp, const rdmadev_recv_wr* requests, uint16_t count) {
  return static_cast<Qp&>(*qp).receive.post(requests, count);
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

  // All the segments of a WQE, also those past its list's end.
  std::span<const typename Format::Segment> segments_at(uint16_t index) const {
    return {reinterpret_cast<const Format::Segment*>(ring + (index & (capacity - 1)) * wqe_bytes()),
            max_segments};
  }

  uint16_t in_flight() const { return head - tail; }
  uint32_t room() const { return capacity - in_flight(); }
  uint64_t take_oldest() { return wr_ids[tail++ & (capacity - 1)]; }
  // As ReceiveList's. The entry's index is that of the oldest.
  uint64_t take(uint32_t /*index*/) { return take_oldest(); }

  uint16_t post(const rdmadev_recv_wr* requests, uint16_t count) {
    return post_receives(*this, requests, count);
  }

  // If it returns false, nothing has happened.
  bool post_alone(const auto& request) {
    if (room() == 0 || !add<false>(request)) [[unlikely]] {
      return false;
    }
    publish_receives(record, head);
    return true;
  }

  // Takes a list of posting.hpp, no longer than room(), and leaves in it what it has not posted.
  void post_all(auto& requests) __restrict {
    while (!requests.empty() && add<true>(requests.front())) {
      requests.pop();
    }
    publish_receives(record, head);
  }

  [[gnu::cold, gnu::noinline]] void explain_refusal(const rdmadev_recv_wr& request) const {
    if (room() == 0 || may_receive(request, max_segments)) {
      refuse(ENOMEM, "post: the receive queue is full");
    }
  }

  std::byte* ring = nullptr;
  std::unique_ptr<uint64_t[]> wr_ids;
  uint32_t capacity = 0;  // a power of two
  uint32_t max_segments = 0;
  uint16_t head = 0;
  uint16_t tail = 0;
  void* record = nullptr;

 private:
  template <bool takes_any>
  bool add(const auto& request) __restrict {
    const size_t index = head & (capacity - 1);
    wr_ids[index] = request.wr_id;
    if (!write_scatter_list<Format, takes_any>(ring + index * wqe_bytes(), max_segments, request))
        [[unlikely]] {
      return false;
    }
    ++head;
    return true;
  }
};

// A shared queue. Its WQEs complete in any order, so they form a linked list, which the device
// follows.
template <class Format>
class ReceiveList {
  using Segment = typename Format::Segment;
  using Link = typename Format::Link;

 public:
  explicit ReceiveList(const rdmadev_srq_attr& attr)
      : mask_(std::bit_ceil(attr.max_wr + 1) - 1),
        wqe_bytes_(std::bit_ceil(sizeof(Link) + std::max(attr.max_sge, 1U) * sizeof(Segment))) {}

  uint32_t log_size() const { return log2_ceil(max_wr() + 1); }
  uint32_t log_wqe_bytes() const { return log2_ceil(wqe_bytes_); }
  uint64_t bytes() const { return (max_wr() + 1) * wqe_bytes_; }
  uint32_t max_wr() const { return mask_; }
  uint32_t max_sge() const { return max_sge_; }

  void lay_out(std::byte* memory, void* record) {
    wr_ids_.resize(max_wr() + 1);
    memory_ = memory;
    record_ = record;
    std::memset(memory, 0, bytes());
    for (uint32_t index = 0; index <= max_wr(); ++index) {
      link(index, (index + 1) & max_wr());
      // Some devices read a WQE's keys before it is posted.
      for (uint32_t segment = 0; segment < max_sge(); ++segment) {
        store(wqe_at(index) + sizeof(Link) + segment * sizeof(Segment), Format::end_of_list);
      }
    }
  }

  std::span<const Segment> segments_at(uint16_t index) const {
    return {reinterpret_cast<const Segment*>(wqe_at(index & mask_) + sizeof(Link)), max_sge()};
  }

  // Puts a completed WQE back at the end of the list, and returns its request's wr_id.
  uint64_t take(uint32_t completed) {
    const uint32_t index = completed & mask_;
    const uint64_t wr_id = wr_ids_[index];
    link(std::exchange(tail_, index), index);
    return wr_id;
  }

  // These five are as ReceiveRing's.
  uint16_t post(const rdmadev_recv_wr* requests, uint16_t count) {
    return post_receives(*this, requests, count);
  }

  bool post_alone(const auto& request) {
    if (!add<false>(request)) [[unlikely]] {
      return false;
    }
    publish_receives(record_, ++posted_);
    return true;
  }

  // Only adding finds the end of the free list.
  static uint32_t room() { return UINT16_MAX; }

  void post_all(auto& requests) __restrict {
    const size_t at_first = requests.left;
    while (!requests.empty() && add<true>(requests.front())) {
      requests.pop();
    }
    publish_receives(record_, posted_ += at_first - requests.left);
  }

  [[gnu::cold, gnu::noinline]] void explain_refusal(const rdmadev_recv_wr& request) const {
    if (head_ == tail_ || may_receive(request, max_sge())) {
      refuse(ENOMEM, "post: the shared receive queue is full");
    }
  }

 private:
  std::byte* wqe_at(size_t index) const { return memory_ + index * wqe_bytes_; }
  void link(size_t from, uint16_t to) const {
    store(wqe_at(from) + offsetof(Link, next_wqe_index), Be16{to});
  }

  template <bool takes_any>
  bool add(const auto& request) {
    const size_t index = head_;
    std::byte* const wqe = wqe_at(index);
    if (index == tail_) [[unlikely]] {
      return false;
    }
    wr_ids_[index] = request.wr_id;
    if (!write_scatter_list<Format, takes_any>(wqe + sizeof(Link), max_sge_, request))
        [[unlikely]] {
      return false;
    }
    static_assert(offsetof(Link, next_wqe_index) == 2);  // the low half of the first word
    head_ = load<Be32>(wqe) & mask_;
    return true;
  }

  uint32_t mask_;
  size_t wqe_bytes_;
  size_t max_sge_ = (wqe_bytes_ - sizeof(Link)) / sizeof(Segment);
  // The free WQEs. The tail is never posted, so that the last posted WQE always has a successor.
  size_t head_ = 0;
  size_t tail_ = mask_;
  std::byte* memory_ = nullptr;
  uint16_t posted_ = 0;
  void* record_ = nullptr;
  std::vector<uint64_t> wr_ids_;
};

template <class Srq>
uint16_t post_to_shared_queue(rdmadev_srq* srq, const rdmadev_recv_wr* requests, uint16_t count) {
  return static_cast<Srq&>(*srq).list.post(requests, count);
}

}  // namespace rdmadev
