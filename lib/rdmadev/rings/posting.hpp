// Posts a burst of send requests, for every driver, from rdmadev_post_send() and ibv_post_send().
//
// A list of requests (RequestArray here, or libibverbs' linked list) gives a view of each, so that
// a driver reads the caller's own structure. The driver supplies a Sender for each type of QP:
//
//   Qp                       its QP, with send.room()
//   write(qp, list)          writes the list's first request, if it is an ordinary transfer, and
//                            with write_alike() those that follow. It makes no call. At any other
//                            request it returns false, and leaves that one in the list.
//   write_rare(qp, request)  takes what write() has declined, or calls refuse() and returns false
//   ring(qp)                 rings the doorbell for what has been written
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

// A remote address and its rkey, in one vector. The last four bytes are padding.
inline Vector32 remote_memory(uint64_t address, uint32_t rkey) {
  return std::bit_cast<Vector32>(Vector64{address, rkey});
}

class SendView {
 public:
  explicit SendView(const rdmadev_send_wr& request) : request_(request) {}

  // Whether the opcode and the flags are within their limits.
  bool has_kind() const { return (opcode_and_flags() & 0xf0f0) == 0; }
  // Both are below 16, and the multiplication packs them into one byte.
  size_t kind_times_16() const { return opcode_and_flags() * 0x11 & 0xff0; }
  // The opcode, the flags and num_sge as one number, so that one comparison covers them.
  uint32_t shape() const { return load<uint32_t>(&request_.num_sge); }

  uint64_t id() const { return request_.wr_id; }
  uint32_t imm_or_rkey() const { return request_.imm_data; }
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

// The requests that have yet to be posted, as far as the queue has room for them.
template <class Request>
struct RequestArray {
  bool empty() const { return left == 0; }
  const Request& front() const { return *next; }
  SendView view() const { return SendView{*next}; }
  void pop() {
    ++next;
    --left;
  }

  const Request* next;
  size_t left;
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
[[gnu::flatten]] inline bool post_alone(typename Sender::Qp& __restrict qp, const auto& view) {
  LoneRequest<std::remove_cvref_t<decltype(view)>> request{view};
  if (qp.send.room() == 0 || !Sender::write(qp, request)) [[unlikely]] {
    return false;
  }
  Sender::ring(qp);
  return true;
}

// Leaves in the list what it has not posted. `__restrict` tells the compiler that no store to the
// ring changes the QP, whose members can then stay in registers.
template <class Sender>
[[gnu::flatten]] void post_requests(typename Sender::Qp& __restrict qp, auto& requests) {
  const size_t at_first = requests.left;
  const auto write_rare = [&](const rdmadev_send_wr& rare) { return Sender::write_rare(qp, rare); };
  while (!requests.empty()) {
    if (!Sender::write(qp, requests)) [[unlikely]] {
      if (!requests.view().as_native(write_rare)) {
        break;
      }
      requests.pop();
    }
  }
  if (requests.left != at_first) [[likely]] {
    Sender::ring(qp);
  }
}

template <class Sender>
[[gnu::noinline, gnu::flatten]] uint16_t post_array(typename Sender::Qp& __restrict qp,
                                                    const rdmadev_send_wr* first, uint16_t count) {
  const size_t fitting = std::min<size_t>(count, qp.send.room());
  if (fitting != count) [[unlikely]] {
    refuse(ENOMEM, "post: the send queue is full");  // unless an earlier request is wrong
  }
  RequestArray<rdmadev_send_wr> requests{first, fitting};
  post_requests<Sender>(qp, requests);
  return fitting - requests.left;
}

template <class Sender>
[[gnu::flatten]] uint16_t post_send(rdmadev_qp* __restrict handle, const rdmadev_send_wr* requests,
                                    uint16_t count) {
  auto& qp = static_cast<typename Sender::Qp&>(*handle);
  if (count != 1) {
    return post_array<Sender>(qp, requests, count);
  }
  return post_alone<Sender>(qp, SendView{*requests}) ? 1 : post_array<Sender>(qp, requests, 1);
}

// Null for a type of QP that sends nothing.
template <template <uint32_t> class Sender>
SendBurst::Function choose_post_send(uint32_t qp_type) {
  SendBurst::Function chosen = nullptr;
  with_service(qp_type, [&]<uint32_t type> { chosen = post_send<Sender<type>>; });
  return chosen;
}

}  // namespace rdmadev
