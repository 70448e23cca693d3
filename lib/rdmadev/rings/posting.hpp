// The way of a burst of send requests, for every driver and for both interfaces.
//
// A list of requests (RequestArray here, or libibverbs' linked list) gives a view of each, so that
// a driver reads the caller's own structure. The driver supplies a Sender for each type of QP:
//
//   Qp                       its QP, with send.room() and send.cursor. The cursor holds what
//                            writing needs, and advance_to(copy) takes over a copy's progress.
//   write(qp, cursor, list)  writes the list's first request, if it is an ordinary transfer, and
//   with
//                            write_alike() those that follow. It makes no call. At a request that
//                            is rare or wrong it returns false, and leaves that one in the list.
//   write_rare(qp, request)  takes what write() has declined, or calls refuse() and returns false
//   ring(qp)                 hands what has been written to the device
#pragma once

#include "lib/base/vector.hpp"
#include "lib/rdmadev/rings/request_rules.hpp"

namespace rdmadev {

// A request's kind is its flags and its opcode, by which a driver looks up how to write it.
inline constexpr uint32_t send_flags_limit = 2 * RDMADEV_SEND_INLINE;
inline constexpr uint32_t request_kinds = send_flags_limit * wr_opcode_limit;
constexpr size_t kind_of(size_t opcode, size_t flags) { return flags * wr_opcode_limit + opcode; }

// Gives the entry for a kind. Views compute 16 times the kind, which takes fewer instructions.
template <class Entry>
const Entry& entry_for(const std::array<Entry, request_kinds>& table, size_t kind_times_16) {
  static_assert(sizeof(Entry) % 16 == 0);
  return *reinterpret_cast<const Entry*>(reinterpret_cast<const std::byte*>(&table) +
                                         kind_times_16 * (sizeof(Entry) / 16));
}

struct Destination {
  const rdmadev_ah* ah;
  uint32_t qpn;
  uint32_t qkey;
  uint32_t for_special_qp = 0;  // see special_qp in mad_port.hpp
};

// A remote address, its key, and four bytes that mean nothing.
inline Vector32 remote_memory(uint64_t address, uint32_t rkey) {
  return std::bit_cast<Vector32>(Vector64{address, rkey});
}

class SendView {
 public:
  explicit SendView(const rdmadev_send_wr& request) : request_(request) {}

  // Whether the opcode and the flags are within their limits.
  bool has_kind() const { return (opcode_and_flags() & 0xf0f0) == 0; }
  // The multiplication brings the two half bytes together.
  size_t kind_times_16() const { return opcode_and_flags() * 0x11 & 0xff0; }
  // It is the same for requests of one kind that have as many elements.
  uint32_t shape() const { return load<uint32_t>(&request_.num_sge); }

  uint64_t id() const { return request_.wr_id; }
  uint32_t word() const { return request_.imm_data; }
  std::span<const rdmadev_sge> elements() const { return elements_of(request_); }
  Vector32 remote() const { return load<Vector32>(&request_.wr.rdma); }
  Vector32 atomic_remote() const { return remote(); }
  Vector64 atomic_operands() const { return load<Vector64>(&request_.wr.atomic.compare_add); }
  uint32_t srq_number() const { return request_.remote_srqn; }
  Destination destination() const {
    const auto& to = request_.wr.ud;
    return {to.ah, to.remote_qpn, to.remote_qkey, request_.reserved};
  }

  // Calls a function with the request in rdmadev's own structure.
  bool as_native(const auto& function) const { return function(request_); }

 private:
  size_t opcode_and_flags() const { return load<uint16_t>(&request_.opcode); }

  const rdmadev_send_wr& request_;
};

// The requests that have yet to be posted.
template <class Request>
struct RequestArray {
  RequestArray(const Request* first, uint16_t count) : next(first), end(first + count) {}

  bool empty() const { return next == end; }
  const Request& front() const { return *next; }
  SendView view() const { return SendView{*next}; }
  void pop() { ++next; }
  void stop_after(size_t count) {
    if (count * sizeof(Request) < std::span{next, end}.size_bytes()) [[unlikely]] {
      end = next + count;
    }
  }

  const Request* next;
  const Request* end;
};

// A list of one request, whose loops compile to none.
template <class View>
struct LoneRequest {
  static bool empty() { return true; }  // once it has been popped
  View view() const { return request; }
  static void pop() {}

  View request;
};

// Calls `write` on the first request, and on each that follows with the same shape, so that what a
// driver has worked out for the first serves them all. Returns false where `write` does.
bool write_alike(auto& requests, const auto& write) {
  const auto shape = requests.view().shape();
  do {
    if (!write(requests.view())) [[unlikely]] {
      return false;
    }
    requests.pop();
  } while (!requests.empty() && requests.view().shape() == shape);
  return true;
}

// A lone request is the usual case where latency matters, and needs no loop. If this returns false,
// nothing has happened.
template <class Sender>
inline bool post_alone(typename Sender::Qp& qp, const auto& view) {
  LoneRequest<std::remove_cvref_t<decltype(view)>> request{view};
  if (qp.send.room() == 0 || !Sender::write(qp, qp.send.cursor, request)) [[unlikely]] {
    return false;
  }
  Sender::ring(qp);
  return true;
}

// Returns the first request that it has not posted.
template <class Sender, class Requests>
auto post_requests(typename Sender::Qp& qp, Requests requests) {
  const auto first = requests.next;
  requests.stop_after(qp.send.room());
  while (!requests.empty()) {
    // Stores to the ring could alias the queue's members, so the loop works on a copy.
    auto cursor = qp.send.cursor;
    while (Sender::write(qp, cursor, requests) && !requests.empty()) {
    }
    qp.send.cursor.advance_to(cursor);
    const auto write_rare = [&](const rdmadev_send_wr& rare) {
      return Sender::write_rare(qp, rare);
    };
    if (requests.empty() || !requests.view().as_native(write_rare)) {
      break;
    }
    requests.pop();
  }
  if (requests.next != first) [[likely]] {
    Sender::ring(qp);
  }
  return requests.next;
}

template <class Sender>
[[gnu::noinline, gnu::flatten]] uint16_t post_array(typename Sender::Qp& qp,
                                                    const rdmadev_send_wr* requests,
                                                    uint16_t count) {
  const uint16_t posted = post_requests<Sender>(qp, RequestArray{requests, count}) - requests;
  if (posted != count && qp.send.room() == 0) [[unlikely]] {
    refuse(ENOMEM, "post: the send queue is full");
  }
  return posted;
}

template <class Sender>
[[gnu::flatten]] uint16_t post_send(rdmadev_qp* handle, const rdmadev_send_wr* requests,
                                    uint16_t count) {
  auto& qp = static_cast<typename Sender::Qp&>(*handle);
  if (count == 1 && post_alone<Sender>(qp, SendView{*requests})) {
    return 1;
  }
  return post_array<Sender>(qp, requests, count);
}

// Null for a type of QP that sends nothing.
template <template <uint32_t> class Sender>
SendBurst::Function choose_post_send(uint32_t qp_type) {
  SendBurst::Function chosen = nullptr;
  with_service(qp_type, [&]<uint32_t type> { chosen = post_send<Sender<type>>; });
  return chosen;
}

}  // namespace rdmadev
