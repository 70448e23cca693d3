// Puts an engine's packets on its links: in bundles where the link has offloads, and otherwise as
// true frames with their ICRC. The requester and the responder do not know which.
#pragma once

#include "lib/emu/engine/bulk_copier.hpp"
#include "lib/emu/engine/route.hpp"
#include "lib/emu/link/prefetch.hpp"
#include "lib/wire/bundle.hpp"
#include "lib/wire/packet_builder.hpp"

namespace rdmadev::emu {

// For each packet: claim(), start(), add the extension headers, fill the payload, and finish().
// A packet that is not finished is not sent.
class PacketWriter {
 public:
  // What must be the same, beside the route, for packets to share a bundle.
  using Flow = uint64_t;
  // For packets that the fabric inspects on the way, such as management datagrams.
  static constexpr Flow never_bundled = UINT64_MAX;

  struct Draft : wire::HeaderCursor {
    std::span<std::byte> payload;
    uint8_t opcode;
  };

  PacketWriter(const Port& port, TxQueues& tx_queues) : port_(port), tx_queues_(tx_queues) {}

  // Makes room for a packet with that much payload, or with as much as the link allows. False
  // while the link is full.
  bool claim(const Route& route, uint32_t payload_size, Flow flow = 0) {
    return (route.serial == route_serial_ && flow == flow_ && payload_size <= bundle_room_) ||
           claim_from_link(route, flow);
  }
  // After claim(): the route's MTU, or a multiple of it if packets may be joined, as by GSO.
  uint32_t largest_payload() const { return largest_payload_; }

  Draft start(const Route& route, const wire::BthFields& bth, uint32_t payload_size) {
    const size_t header_size = wire::opcode_traits[bth.opcode].header_size;
    std::byte* const room = next_;
    if (bundle_ == nullptr) {
      const wire::HeaderCursor headers = wire::start_frame(room, route.envelope, bth, payload_size);
      return {headers, {room + route.envelope.size() + header_size, payload_size}, bth.opcode};
    }
    std::byte* const transport = room + sizeof(wire::BundledSize);
    store<wire::BundledSize>(room, payload_size);
    return {wire::write_bth(transport, bth, payload_size),
            {wire::bundled_payload(transport + header_size, payload_size), payload_size},
            bth.opcode};
  }

  // Whether to pass finish() the payload's source, because its own copy is faster.
  bool prefers_source(const Draft& draft) const {
    const size_t size = draft.payload.size();
    return wire::seals_while_copying(size) &&
           (bundle_ == nullptr || size >= shortest_unstaged_payload);
  }

  // May throw a MemoryFault if it has a source.
  void finish(const Route& route, const Draft& draft, const std::byte* source = nullptr) {
    if (bundle_ == nullptr) {
      finish_frame(route, draft.payload, source);
      return;
    }
    if (source != nullptr) {
      copy_past_stage(draft.payload, source);
    }
    const size_t size = draft.payload.size();
    TrafficCount& sent = tx_queues_.counters.rdma_sent;
    if (size > route.mtu) {
      const uint32_t count = divide_up(size, route.mtu);
      sent.packets += count;
      sent.bytes += wire::joined_frames_size(route.envelope.size(), draft.opcode, size, count);
    } else if (const size_t frame_size = wire::frame_size_of(
                   route.envelope.size(), wire::opcode_traits[draft.opcode].header_size, size);
               frame_size <= largest_frame_) [[likely]] {
      sent.add(frame_size);
    } else {
      ++tx_queues_.counters.oversized;
      return;
    }
    next_ = draft.payload.data() + align_up(size, 4);
    bundle_room_ = last_start_ - next_;
  }

  // Gives the link all that has been finished. This must come before any other use of the link.
  void commit() {
    if (tx_queue_ != nullptr) {
      commit_to_link();
    }
  }

 private:
  static constexpr size_t shortest_unstaged_payload = 8 << 10;

  struct Unsealed {
    std::byte* frame;
    wire::FrameLayout layout;
  };

  bool claim_from_link(const Route& route, Flow flow);
  void open_bundle(const Route& route, std::span<std::byte> room);
  void finish_frame(const Route& route, std::span<std::byte> payload, const std::byte* source);
  void copy_past_stage(std::span<std::byte> payload, const std::byte* source);
  void move_staged_until(std::byte* end);
  void commit_to_link();

  const Port& port_;
  TxQueues& tx_queues_;

  // What was claimed last. The TX queue is null once all has been committed.
  TxQueue* tx_queue_ = nullptr;
  uint64_t route_serial_ = 0;
  Flow flow_ = 0;
  std::byte* next_ = nullptr;
  uint32_t largest_payload_ = 0;
  size_t largest_frame_ = 0;  // that the port passes

  // The open bundle, if there is one. It is built in stage_, and moved to the link in one copy: the
  // peer's core last held the link's cache lines, and small stores would wait for each in turn.
  std::byte* bundle_ = nullptr;
  std::byte* room_ = nullptr;        // its place on the link
  std::byte* unmoved_ = nullptr;     // what lies before this is on the link already
  std::byte* last_start_ = nullptr;  // no packet fits after this place
  ptrdiff_t bundle_room_ = -1;       // for the next packet's payload
  TrafficCount sent_before_bundle_;
  BulkCopier copier_;

  // Short true frames get their ICRC later, in a batch: a wide load just after the narrow stores
  // that built a frame stalls store forwarding.
  size_t unsealed_count_ = 0;
  std::array<Unsealed, link_burst> unsealed_;

  alignas(
      cache_line_size) std::array<std::byte, wire::max_bundle_size + 2 * cache_line_size> stage_;
};

}  // namespace rdmadev::emu
