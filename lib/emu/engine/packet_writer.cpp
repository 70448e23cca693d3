#include "lib/emu/engine/packet_writer.hpp"

namespace rdmadev::emu {

[[gnu::flatten, gnu::hot, gnu::noinline]] bool PacketWriter::claim_from_link(const Route& route,
                                                                             Flow flow) {
  largest_payload_ = route.mtu;
  if (unsealed_count_ != 0 && unsealed_count_ != unsealed_.size() &&
      unsealed_[unsealed_count_ - 1].frame == next_ && route.serial == route_serial_ &&
      flow == flow_ && flow != never_bundled) {
    next_ = tx_queue_->claim_ahead(unsealed_count_, unsealed_[unsealed_count_ - 1].layout.size());
    if (next_ != nullptr) [[likely]] {
      return true;
    }
  }
  commit();
  next_ = route.claim();
  if (next_ == nullptr) [[unlikely]] {
    return false;
  }
  tx_queue_ = route.tx_queue;
  route_serial_ = route.serial;
  flow_ = flow;
  largest_frame_ = tx_queue_ == &tx_queues_.loopback ? SIZE_MAX : port_.largest_frame();
  if (const size_t room = flow == never_bundled ? 0 : tx_queue_->bundle_room(); room != 0) {
    open_bundle(route, {next_, room});
  }
  return true;
}

inline void PacketWriter::open_bundle(const Route& route, std::span<std::byte> room) {
  constexpr size_t longest_payload_header =
      sizeof(wire::Bth) + sizeof(wire::Reth) + 2 * sizeof(Be32);
  const wire::Envelope& envelope = route.envelope;
  room_ = room.data();
  // The staged copy has the same offset in a cache line as its place on the link.
  unmoved_ = bundle_ = &stage_[reinterpret_cast<uintptr_t>(room_) % cache_line_size];
  sent_before_bundle_ = tx_queues_.counters.rdma_sent;
  store(bundle_,
        wire::BundleHeader{.mtu = static_cast<uint16_t>(route.mtu),
                           .network = envelope.network(),
                           .network_offset = static_cast<uint8_t>(envelope.network_offset()),
                           .envelope_size = static_cast<uint8_t>(envelope.size())});
  envelope.write_without_lengths(bundle_ + sizeof(wire::BundleHeader));
  next_ = bundle_ + sizeof(wire::BundleHeader) + align_up(envelope.size(), 4);
  last_start_ =
      bundle_ + std::min(room.size(), wire::max_bundle_size) - wire::bundled_packet_overhead;
  bundle_room_ = last_start_ - next_;
  // Packets that the port would drop are not joined, so that each is counted.
  if (wire::frame_size_of(envelope.size(), longest_payload_header, route.mtu) <= largest_frame_) {
    largest_payload_ = align_down(bundle_room_, route.mtu);
  }
}

[[gnu::noinline]] void PacketWriter::finish_frame(const Route& route, std::span<std::byte> payload,
                                                  const std::byte* source) {
  const wire::FrameLayout layout = wire::layout_of(next_, route.envelope, payload);
  if (layout.size() > largest_frame_) [[unlikely]] {
    ++tx_queues_.counters.oversized;
    return;
  }
  if (wire::seals_while_copying(payload.size())) {
    commit();
    route.tx_queue->commit(wire::seal(next_, layout, source));
  } else {
    unsealed_[unsealed_count_++] = {next_, layout};
  }
  tx_queues_.counters.rdma_sent.add(layout.size());
}

[[gnu::noinline]] void PacketWriter::copy_past_stage(std::span<std::byte> payload,
                                                     const std::byte* source) {
  copier_.copy({room_ + (payload.data() - bundle_), payload.size()}, source);
  move_staged_until(payload.data());
  unmoved_ += payload.size();
}

inline void PacketWriter::move_staged_until(std::byte* end) {
  std::memcpy(room_ + (unmoved_ - bundle_), unmoved_, end - unmoved_);
  unmoved_ = end;
}

[[gnu::hot, gnu::noinline]] void PacketWriter::commit_to_link() {
  TxQueue& tx_queue = *std::exchange(tx_queue_, nullptr);
  if (bundle_ != nullptr) {
    const TrafficCount& sent = tx_queues_.counters.rdma_sent;
    if (const uint64_t packets = sent.packets - sent_before_bundle_.packets; packets != 0) {
      move_staged_until(next_);
      store<uint16_t>(room_ + offsetof(wire::BundleHeader, wire_packets), packets);
      store<uint32_t>(room_ + offsetof(wire::BundleHeader, wire_bytes),
                      sent.bytes - sent_before_bundle_.bytes);
      copier_.finish();
      tx_queue.commit_bundle(next_ - bundle_);
    }
    bundle_ = nullptr;
    bundle_room_ = -1;
  }
  for (const auto& [frame, layout] :
       std::span{unsealed_}.first(std::exchange(unsealed_count_, 0))) {
    tx_queue.commit(wire::seal(frame, layout));
  }
}

}  // namespace rdmadev::emu
