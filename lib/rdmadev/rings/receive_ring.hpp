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

// Moves `end` past them. It leaves out empty elements, and returns false for one that is too long.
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

// Returns false for a request that may_receive() refuses.
template <class Format>
inline bool write_scatter_list(std::byte* to, uint32_t max_segments, const auto& request) {
  const uint32_t count = request.num_sge;
  if (count == 1 && fits_segment(request.sg_list->length)) [[likely]] {
    store(to, scatter_entry_of(*request.sg_list));
    if (max_segments > 1) {
      store(to + sizeof(Vector8), Format::end_of_list);
    }
    return true;
  }
  std::byte* const limit = to + max_segments * sizeof(Vector8);
  if (count > max_segments || !add_scatter_entries(to, std::span{request.sg_list, count}))
      [[unlikely]] {
    return false;
  }
  if (to != limit) {
    store(to, Format::end_of_list);
  }
  return true;
}

// The burst function of both kinds of queue.
template <class Queue>
[[gnu::noinline, gnu::flatten]] uint16_t post_receive_array(Queue& queue,
                                                            const rdmadev_recv_wr* requests,
                                                            uint16_t count) {
  const uint16_t posted = queue.post_all(RequestArray{requests, count}) - requests;
  if (posted != count) [[unlikely]] {
    queue.explain_refusal(requests[posted]);
  }
  return posted;
}

template <class Queue>
[[gnu::flatten]] inline uint16_t post_receives(Queue& queue, const rdmadev_recv_wr* requests,
                                               uint16_t count) {
  return count == 1 && queue.post_alone(*requests) ? 1 : post_receive_array(queue, requests, count);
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
  uint64_t take_oldest() { return wr_ids[tail++ & (capacity - 1)]; }

  // A copy of what take_oldest() needs, which stays in registers during a run of completions.
  struct Taker {
    uint64_t take(uint32_t /*index*/) { return wr_ids[tail++ & mask]; }

    const uint64_t* wr_ids;
    uint32_t mask;
    uint32_t tail;
  };
  Taker taker() const { return {wr_ids.get(), capacity - 1, tail}; }
  void finish(const Taker& taker) { tail = taker.tail; }

  uint16_t post(const rdmadev_recv_wr* requests, uint16_t count) {
    return post_receives(*this, requests, count);
  }

  // If it returns false, nothing has happened.
  bool post_alone(const auto& request) {
    if (in_flight() == capacity || !adder().add(head, request)) [[unlikely]] {
      return false;
    }
    publish_receives(record, ++head);
    return true;
  }

  // Takes a list of posting.hpp, and returns the first request that it has not posted.
  auto post_all(auto requests) {
    const Adder copy = adder();
    uint32_t counter = head;
    for (requests.stop_after(capacity - in_flight());
         !requests.empty() && copy.add(counter, requests.front()); requests.pop()) {
      ++counter;
    }
    publish_receives(record, head = counter);
    return requests.next;
  }

  [[gnu::cold, gnu::noinline]] void explain_refusal(const rdmadev_recv_wr& request) const {
    if (in_flight() == capacity || may_receive(request, max_segments)) {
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
  // Stores to the ring could alias the queue's members, so a loop works on this copy.
  struct Adder {
    bool add(uint32_t counter, const auto& request) const {
      const size_t index = counter & mask;
      wr_ids[index] = request.wr_id;
      return write_scatter_list<Format>(ring + index * max_segments * sizeof(Vector8), max_segments,
                                        request);
    }

    std::byte* ring;
    uint64_t* wr_ids;
    uint32_t mask;
    uint32_t max_segments;
  };
  Adder adder() const { return {ring, wr_ids.get(), capacity - 1, max_segments}; }
};

// A shared queue. Its WQEs complete in any order, so they form a linked list, which the device
// follows.
template <class Format>
class ReceiveList {
  using Segment = typename Format::Segment;
  using Link = typename Format::Link;

 public:
  // The free WQEs. A loop works on a copy, since stores to the ring could alias the queue's
  // members.
  struct FreeList {
    // Puts a completed WQE back at the end of the list, and returns its request's wr_id.
    uint64_t take(uint32_t completed) {
      const uint32_t index = completed & mask;
      link(std::exchange(tail, index), index);
      return wr_ids[index];
    }

    bool add(const auto& request) {
      std::byte* const wqe = wqe_at(head);
      if (head == tail || !write_scatter_list<Format>(wqe + sizeof(Link), max_sge, request))
          [[unlikely]] {
        return false;
      }
      wr_ids[head] = request.wr_id;
      head = load<Link>(wqe).next_wqe_index & mask;
      return true;
    }

    std::byte* wqe_at(size_t index) const { return memory + index * wqe_bytes; }
    void link(size_t from, uint16_t to) const {
      store(wqe_at(from) + offsetof(Link, next_wqe_index), Be16{to});
    }

    uint32_t mask;
    size_t wqe_bytes;
    uint32_t max_sge = (wqe_bytes - sizeof(Link)) / sizeof(Segment);
    // The tail is never posted, so that the last posted WQE always has a successor.
    size_t head = 0;
    size_t tail = mask;
    std::byte* memory = nullptr;
    uint64_t* wr_ids = nullptr;
  };

  explicit ReceiveList(const rdmadev_srq_attr& attr)
      : free_{std::bit_ceil(attr.max_wr + 1) - 1,
              std::bit_ceil(sizeof(Link) + std::max(attr.max_sge, 1U) * sizeof(Segment))} {}

  uint32_t log_size() const { return log2_ceil(max_wr() + 1); }
  uint32_t log_wqe_bytes() const { return log2_ceil(free_.wqe_bytes); }
  uint64_t bytes() const { return (max_wr() + 1) * free_.wqe_bytes; }
  uint32_t max_wr() const { return free_.mask; }
  uint32_t max_sge() const { return free_.max_sge; }

  void lay_out(std::byte* memory, void* record) {
    wr_ids_.resize(max_wr() + 1);
    free_.memory = memory;
    free_.wr_ids = wr_ids_.data();
    record_ = record;
    std::memset(memory, 0, bytes());
    for (uint32_t index = 0; index <= max_wr(); ++index) {
      free_.link(index, (index + 1) & max_wr());
      // Some devices read a WQE's keys before it is posted.
      for (uint32_t segment = 0; segment < max_sge(); ++segment) {
        store(free_.wqe_at(index) + sizeof(Link) + segment * sizeof(Segment), Format::end_of_list);
      }
    }
  }

  std::span<const Segment> segments_at(uint16_t index) const {
    return {reinterpret_cast<const Segment*>(free_.wqe_at(index & free_.mask) + sizeof(Link)),
            max_sge()};
  }

  uint64_t take(uint16_t index) { return free_.take(index); }
  FreeList taker() const { return free_; }
  void finish(const FreeList& taker) { free_.tail = taker.tail; }

  // These four are as ReceiveRing's.
  uint16_t post(const rdmadev_recv_wr* requests, uint16_t count) {
    return post_receives(*this, requests, count);
  }

  bool post_alone(const auto& request) {
    if (!free_.add(request)) [[unlikely]] {
      return false;
    }
    publish_receives(record_, ++posted_);
    return true;
  }

  auto post_all(auto requests) {
    FreeList copy = free_;
    uint16_t posted = posted_;
    for (; !requests.empty() && copy.add(requests.front()); requests.pop()) {
      ++posted;
    }
    free_.head = copy.head;
    publish_receives(record_, posted_ = posted);
    return requests.next;
  }

  [[gnu::cold, gnu::noinline]] void explain_refusal(const rdmadev_recv_wr& request) const {
    if (free_.head == free_.tail || may_receive(request, max_sge())) {
      refuse(ENOMEM, "post: the shared receive queue is full");
    }
  }

 private:
  FreeList free_;
  uint16_t posted_ = 0;
  void* record_ = nullptr;
  std::vector<uint64_t> wr_ids_;
};

}  // namespace rdmadev
