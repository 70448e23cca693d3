#include "lib/emu/engine/packet_writer.hpp"

namespace rdmadev::emu {

[[gnu::noinline]] bool PacketWriter::claim_from_link(const Route& route, Flow flow) {
  largest_payload_ = route.mtu;
  if (unsealed_count_ != 0 && unsealed_count_ != unsealed_.size() &&
      unsealed_[unsealed_count_ - 1].frame == next_ && route.serial == route_serial_ &&
      flow == flow_ && flow != never_bundled) {
    next_ = outlet_->claim_ahead(unsealed_count_, unsealed_[unsealed_count_ - 1].layout.size());
    if (next_ != nullptr) [[likely]] {
      return true;
    }
  }
  commit();
  next_ = route.claim();
  if (next_ == nullptr) [[unlikely]] {
    return false;
  }
  outlet_ = route.outlet;
  route_serial_ = route.serial;
  flow_ = flow;
  largest_frame_ = outlet_ == &outlets_.loopback ? SIZE_MAX : port_.largest_frame();
  if (const size_t room = flow == never_bundled ? 0 : outlet_->bundle_room(); room != 0) {
    open_bundle(route, {next_, room});
  }
  return true;
}

inline void PacketWriter::open_bundle(const Route& route, std::span<std::byte> room) {
  constexpr size_t longest_payload_header =
      sizeof(wire::Bth) + sizeof(wire::Reth) + 2 * sizeof(Be32);
  const wire::Envelope& envelope = route.envelope;
  bundle_ = room.data();
  sent_before_bundle_ = outlets_.counters.rdma_sent;
  store(bundle_,
        wire::BundleHeader{.mtu = static_cast<uint16_t>(route.mtu),
                           .network = envelope.network(),
                           .network_offset = static_cast<uint8_t>(envelope.network_offset()),
                           .envelope_size = static_cast<uint8_t>(envelope.size())});
  envelope.write_without_lengths(bundle_ + sizeof(wire::BundleHeader));
  next_ = bundle_ + sizeof(wire::BundleHeader) + align_up(envelope.size(), 4);
  last_start_ = room.data() + room.size() - wire::bundled_packet_overhead;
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
    ++outlets_.counters.oversized;
    return;
  }
  if (wire::seals_while_copying(payload.size())) {
    commit();
    route.outlet->commit(wire::seal(next_, layout, source));
  } else {
    unsealed_[unsealed_count_++] = {next_, layout};
  }
  outlets_.counters.rdma_sent.add(layout.size());
}

[[gnu::noinline]] void PacketWriter::commit_to_link() {
  Outlet& outlet = *std::exchange(outlet_, nullptr);
  if (std::byte* const bundle = std::exchange(bundle_, nullptr)) {
    bundle_room_ = -1;
    const TrafficCount& sent = outlets_.counters.rdma_sent;
    if (const uint64_t packets = sent.packets - sent_before_bundle_.packets; packets != 0) {
      store<uint16_t>(bundle + offsetof(wire::BundleHeader, wire_packets), packets);
      store<uint32_t>(bundle + offsetof(wire::BundleHeader, wire_bytes),
                      sent.bytes - sent_before_bundle_.bytes);
      outlet.commit_bundle(next_ - bundle);
    }
  }
  for (const auto& [frame, layout] :
       std::span{unsealed_}.first(std::exchange(unsealed_count_, 0))) {
    outlet.commit(wire::seal(frame, layout));
  }
}

}  // namespace rdmadev::emu
