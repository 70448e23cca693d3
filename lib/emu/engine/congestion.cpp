// Congestion control: a QP sends a CNP for an ECN mark, and slows down when it receives one.
#include "lib/emu/engine/queue_pair.hpp"

namespace rdmadev::emu {

[[gnu::noinline]] void QueuePair::report_congestion() {
  constexpr size_t reserved_bytes = 16;
  ++engine_.counters().ecn_marked;
  PacketWriter& writer = engine_.writer();
  if (engine_.now() < next_cnp_ ||
      !writer.claim(route(), reserved_bytes, PacketWriter::never_bundled)) {
    return;
  }
  next_cnp_ = engine_.now() + Pacer::notice_interval;
  const PacketWriter::Draft packet = writer.start(
      route_, {wire::cnp_opcode, settings_.pkey, settings_.remote_qp, 0}, reserved_bytes);
  std::byte* const bth = packet.next - sizeof(wire::Bth);
  store(bth + offsetof(wire::Bth, flags), uint8_t{0});
  store(bth + offsetof(wire::Bth, congestion_qp), Be32{wire::Bth::becn | settings_.remote_qp});
  std::ranges::fill(packet.payload, std::byte{0});
  writer.finish(route_, packet);
  ++engine_.counters().cnps_sent;
}

[[gnu::noinline]] void QueuePair::slow_down() {
  ++engine_.counters().cnps_handled;
  if (!pacer_) {
    pacer_ = std::make_unique<Pacer>(engine_.now());
  }
  pacer_->slow_down(engine_.now());
}

// Sends a packet at a time, while the rate allows. The ACK of a received burst is not paced.
[[gnu::noinline]] Turn QueuePair::transmit_paced(unsigned& budget) {
  if (!pacer_->recover(engine_.now()) || !is_receiving()) {
    pacer_.reset();
    return Turn::more;
  }
  Turn turn = Turn::more;
  while (turn == Turn::more && budget != 0) {
    if (pacer_->free_at() > engine_.now()) {
      wake_by(pacer_->free_at());
      return Turn::idle;
    }
    const uint64_t sent_before = engine_.counters().rdma_sent.bytes;
    // Two, if a READ's response and a request both wait, so that neither starves.
    unsigned share = responder_->has_work() && requester_->has_work() ? std::min(budget, 2U) : 1;
    budget -= share;
    turn = transmit_freely(share);
    pacer_->charge(engine_.counters().rdma_sent.bytes - sent_before, engine_.now());
  }
  return turn;
}

}  // namespace rdmadev::emu
