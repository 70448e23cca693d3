// A member takes a burst from each of its senders in turn, so they share it fairly.
#include "lib/emu/fabric/member_link.hpp"

namespace rdmadev::emu::fabric {

[[gnu::flatten]] std::span<const Frame> MemberLink::receive() {
  if (lent_ring_ != nullptr) {
    std::exchange(lent_ring_, nullptr)->release();
    retired_ring_.reset();
  }
  if (self_.has_news.load(std::memory_order_relaxed) || next_look_is_due_) [[unlikely]] {
    take_news();
  }
  std::span<const Frame> frames;
  if (has_others_ && std::exchange(others_go_first_, !others_go_first_)) [[unlikely]] {
    frames = receive_others();
  }
  if (frames.empty()) [[likely]] {
    frames = receive_from_rings();
  }
  if (frames.empty() && has_others_) [[unlikely]] {
    frames = receive_others();
  }
  if (frames.empty() || self_.is_down.load(std::memory_order_relaxed)) {
    return {};
  }
  size_t packets = 0;
  size_t bytes = 0;
  for (const Frame& frame : frames) {
    packets += frame.wire_packets();
    bytes += frame.wire_bytes();
  }
  self_.traffic.received_packets.add(packets);
  self_.traffic.received_bytes.add(bytes);
  return frames;
}

std::span<const Frame> MemberLink::receive_from_rings() {
  // A peer that has flushed quietly and is then not stepped again must still be heard. A member
  // also looks whenever it is about to sleep, and as often as its port asks for the carrier.
  constexpr unsigned polls_between_quiet_looks = 256;
  if (polls_until_quiet_look_-- == 0) [[unlikely]] {
    polls_until_quiet_look_ = polls_between_quiet_looks;
    for (const Peer* sender : senders_) {
      sender->in_ring().look_for_quiet_input();
    }
  }
  for (size_t left = senders_.size(); left != 0; --left) {
    next_sender_ = next_sender_ + 1 < senders_.size() ? next_sender_ + 1 : 0;
    Peer& peer = *senders_[next_sender_];
    const auto frames = peer.in_ring().receive();
    if (frames.empty()) {
      continue;
    }
    lent_ring_ = &peer.in_ring();
    for (const Frame frame : frames) {
      if (!frame.is_bundle && looks_like_cm_message(frame)) [[unlikely]] {
        peer.connections.note_received(frame);
      }
    }
    return frames;
  }
  return {};
}

[[gnu::noinline]] std::span<const Frame> MemberLink::receive_others() {
  if (const auto frames = from_switch_.receive(); !frames.empty()) {
    return frames;
  }
  single_frame_ = next_broadcast();
  for (auto watch = departed_.begin(); single_frame_.empty() && watch != departed_.end(); ++watch) {
    single_frame_ = watch->next_disconnect_request();
  }
  has_others_ = !single_frame_.empty();
  return {&single_frame_, has_others_ ? 1U : 0U};
}

Frame MemberLink::next_broadcast() {
  for (unsigned place = 0; unread_broadcasts_.any() && place < place_count; ++place) {
    while (unread_broadcasts_[place]) {
      const Frame frame = folder_.broadcasts_of(place).read(folder_.member(place).broadcast_end,
                                                            broadcast_positions_[place], copy_);
      if (frame.empty()) {
        unread_broadcasts_.reset(place);
      } else if (shared_.joins(place, stay_.place)) {
        return frame;
      }
    }
  }
  return {};
}

bool MemberLink::has_input() const {
  return has_others_ || self_.has_news ||
         std::ranges::any_of(senders_, [](const Peer* peer) { return peer->has_input(); });
}

}  // namespace rdmadev::emu::fabric
