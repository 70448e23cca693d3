// SENDs and WRITEs of one packet on RC, the first time that they go out: the common case, in one
// loop. Whatever it cannot send is left, fetched but not begun, for requester.cpp.
#include "lib/emu/engine/queue_pair.hpp"

namespace rdmadev::emu {
namespace {

// Asking must come before the ACK timeout, which would spend a retry.
Duration patience_for(uint8_t timeout_code) {
  constexpr uint8_t longest_code = 14;
  return ack_timeout_of(timeout_code == 0 ? longest_code : std::min(timeout_code, longest_code)) /
         2;
}

}  // namespace

// Frames of one stencil that lack only their ICRC. Taking it at once would stall on the narrow
// stores that have just built the frame, and no two would overlap.
class Requester::Batch {
 public:
  Batch(Engine& engine, const Route& route) : engine_(engine), route_(route) {}

  std::byte* claim() {
    if (count_ != 0) {
      const size_t size = engine_.last_headers().stencil.layout.icrc + wire::icrc_size;
      if (std::byte* frame = route_.outlet->claim_ahead(count_, size)) [[likely]] {
        return frame;
      }
      send();
    }
    return route_.claim();
  }

  void add(std::byte* frame) { frames_[count_++] = frame; }

  void send() {
    const wire::PacketLayout& layout = engine_.last_headers().stencil.layout;
    for (std::byte* frame : std::span{frames_.data(), std::exchange(count_, 0)}) {
      engine_.send(route_, wire::seal(frame, layout));
    }
  }

 private:
  Engine& engine_;
  const Route& route_;
  size_t count_ = 0;
  std::array<std::byte*, link_burst> frames_;
};

[[gnu::flatten, gnu::noinline]] void Requester::send_short_messages(unsigned& budget) {
  const Route& route = qp_.route();
  if (route.outlet == nullptr) [[unlikely]] {
    return;
  }
  const uint32_t longest = std::min(qp_.settings().mtu, qp_.settings().max_message);
  const SendWqe& wqe = qp_.engine().loaded().wqe;
  Batch batch{qp_.engine(), route};
  const unsigned most = std::min<uint64_t>(budget, acked_psn_ + window_ - send_psn_);
  unsigned sent = 0;
  bool last_asked = true;
  for (; sent != most && rung_ && fetch_posted(); ++sent) {
    const uint64_t length = wqe.inline_data.size() + total_length(wqe.segments.view());
    const bool asks = wqe.signalled || sent + 1 == most || send_psn_ % ack_interval == 0 ||
                      send_psn_ < asking_until_psn_;
    if (wqe.opcode > SendOpcode::write_immediate || wqe.fence != Fence::none || length > longest ||
        !build_short(wqe, length, route, asks, batch)) [[unlikely]] {
      keep_asking();
      break;
    }
    Request& request = requests_[cursor_];
    request.first_psn = send_psn_;
    request.packets = 1;
    request.length = length;
    started_ = ++cursor_;
    free_psn_ = sent_psn_ = ++send_psn_;
    last_asked = asks;
  }
  if (sent != 0) {
    batch.send();
    budget -= sent;
    ask_by_ = last_asked ? never : qp_.engine().now() + patience_for(qp_.settings().ack_timeout);
    qp_.wake_by(ask_by_);
  }
}

bool Requester::build_short(const SendWqe& wqe, uint32_t length, const Route& route, bool asks,
                            Batch& batch) {
  LastHeaders& headers = qp_.engine().last_headers();
  const uint32_t shape = length << 8 | to_underlying(wqe.opcode) << 1 | uint32_t{wqe.solicited};
  if (headers.route != route.serial || headers.shape != shape) [[unlikely]] {
    batch.send();
    wire::BthFields bth = qp_.bth(operation_for(wqe.opcode, true, true), 0);
    bth.solicited = wqe.solicited && wqe.opcode != SendOpcode::write;
    headers.stencil.cut(route.envelope, bth, length);
    headers.route = route.serial;
    headers.shape = shape;
  }
  std::byte* const frame = batch.claim();
  if (frame == nullptr) [[unlikely]] {
    return false;
  }
  wire::PacketBuilder packet{frame, headers.stencil, static_cast<uint32_t>(send_psn_), asks};
  if (wqe.opcode >= SendOpcode::write) {
    packet.add(wire::Reth{wqe.remote_address, wqe.remote_key, length});
  }
  if (wqe.opcode != SendOpcode::send && wqe.opcode != SendOpcode::write) {
    packet.add(Be32{wqe.immediate});
  }
  // With a stencil this long, nothing is ever batched.
  if (packet.prefers_source()) {
    return send_with_payload(packet, route, qp_.settings().pd, wqe, 0);
  }
  if (wqe.segments.count == 0) {
    Protection::copy_in_order(packet.payload().data(), wqe.inline_data.data(), length);
  } else if (!gather(qp_.protection(qp_.settings().pd), wqe, 0, packet.payload())) [[unlikely]] {
    return false;
  }
  batch.add(frame);
  return true;
}

}  // namespace rdmadev::emu
