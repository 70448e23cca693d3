// Brings each frame to the engine of its QP, whichever queue it came in on.

#include "lib/emu/link/frame_ring.hpp"
#include "lib/wire/headers.hpp"

namespace rdmadev::emu {
namespace {

// 0 for what is not RoCEv2. The engine makes every real check.
uint32_t peek_at_qp(Frame frame) {
  using namespace wire;
  if (frame.is_bundle) {
    Packet packet;
    return BundleReader{frame}.read_first(packet) ? packet.destination_qp() : 0;
  }
  const auto word_at = [&](size_t at) -> uint16_t {
    return at + sizeof(Be16) <= frame.size() ? load<Be16>(&frame[at]).value() : 0;
  };
  size_t at = sizeof(EthernetHeader);
  at += word_at(at - sizeof(Be16)) == ether_type_vlan ? sizeof(VlanTag) : 0;
  const uint16_t type = word_at(at - sizeof(Be16));
  if (type != ether_type_ipv4 && type != ether_type_ipv6) {
    return 0;
  }
  const size_t protocol =
      at + (type == ether_type_ipv4 ? offsetof(Ipv4Header, protocol) : offsetof(Grh, next_header));
  at += type == ether_type_ipv4 ? sizeof(Ipv4Header) : sizeof(Grh);
  const bool is_roce = word_at(protocol) >> 8 == protocol_udp &&
                       word_at(at + offsetof(UdpHeader, destination_port)) == roce_udp_port;
  at += sizeof(UdpHeader) + offsetof(Bth, congestion_qp);
  return is_roce ? (uint32_t{word_at(at)} << 16 | word_at(at + sizeof(Be16))) & mask24 : 0;
}

// A ring from each engine to each other, which only stray frames touch.
class Handovers {
 public:
  explicit Handovers(unsigned engines)
      : engines_(engines),
        rings_(std::make_unique_for_overwrite<FrameRing[]>(size_t{engines} * engines)) {}

  FrameRing& between(unsigned from, unsigned to) { return rings_[from * engines_ + to]; }

 private:
  unsigned engines_;
  std::unique_ptr<FrameRing[]> rings_;
};

class SteeredLink final : public Link {
 public:
  SteeredLink(std::unique_ptr<Link> queue, std::shared_ptr<Handovers> handovers, Engines engines,
              unsigned own)
      : queue_(std::move(queue)), handovers_(std::move(handovers)), engines_(engines), own_(own) {}

  std::byte* claim() override { return queue_->claim(); }
  std::byte* claim_ahead(size_t claimed, size_t size) override {
    return queue_->claim_ahead(claimed, size);
  }
  void commit(size_t size) override { queue_->commit(size); }
  void allow_offloads(bool allowed) override { queue_->allow_offloads(allowed); }
  // A bundle must fit wherever a frame does, since it may be handed over.
  size_t bundle_room() override { return std::min(queue_->bundle_room(), max_frame_size); }
  void commit_bundle(size_t size) override { queue_->commit_bundle(size); }
  bool flush() override { return queue_->flush(); }
  bool carrier() override { return queue_->carrier(); }

  std::span<const Frame> receive() override {
    for (unsigned tries = 0; tries < engines_.count; ++tries) {
      source_ = source_ + 1 == engines_.count ? 0 : source_ + 1;
      const auto frames = source_ == own_ ? sort() : handovers_->between(source_, own_).receive();
      if (!frames.empty()) {
        return frames;
      }
    }
    return {};
  }

  std::optional<Duration> poll_interval() const override {
    bool has_input = !unsorted_.empty();
    for (unsigned from = 0; from < engines_.count; ++from) {
      has_input = has_input || handovers_->between(from, own_).has_input();
    }
    return has_input ? Duration::zero() : queue_->poll_interval();
  }

 private:
  // A full ring holds the rest back, so nothing is lost.
  std::span<const Frame> sort() {
    if (unsorted_.empty()) {
      unsorted_ = queue_->receive();
    }
    size_t count = 0;
    for (; !unsorted_.empty(); unsorted_ = unsorted_.subspan(1)) {
      const Frame frame = unsorted_.front();
      if (const unsigned engine = engines_.of_qp(peek_at_qp(frame)); engine == own_) [[likely]] {
        own_frames_[count++] = frame;
      } else if (!hand_over(frame, handovers_->between(own_, engine))) {
        break;
      }
    }
    return {own_frames_.data(), count};
  }

  static bool hand_over(Frame frame, FrameRing& ring) {
    std::byte* const room = ring.claim();
    if (room != nullptr) {
      std::memcpy(room, frame.data(), frame.size());
      if (frame.is_bundle) {
        ring.commit_bundle(frame.size());
      } else {
        ring.commit(frame.size());
      }
      ring.publish();
    }
    return room != nullptr;
  }

  std::unique_ptr<Link> queue_;
  std::shared_ptr<Handovers> handovers_;
  Engines engines_;
  unsigned own_;
  unsigned source_ = 0;
  std::span<const Frame> unsorted_;
  std::array<Frame, link_burst> own_frames_;
};

}  // namespace

Links steer(Links queues, Engines engines) {
  if (queues.size() > 1) {
    const auto handovers = std::make_shared<Handovers>(engines.count);
    for (unsigned own = 0; own < engines.count; ++own) {
      queues[own] = std::make_unique<SteeredLink>(std::move(queues[own]), handovers, engines, own);
    }
  }
  return queues;
}

}  // namespace rdmadev::emu
