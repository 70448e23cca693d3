// The receive path: checks each frame or bundle from a link, and delivers its packets to their QP.
#include <algorithm>

#include "lib/emu/engine/queue_pair.hpp"
#include "lib/wire/parse.hpp"

namespace rdmadev::emu {
namespace {

// By value, so that the caller's copy can stay in registers.
[[gnu::flatten, gnu::hot, gnu::noinline]] bool receive_joined(QueuePair& qp, wire::Packet packet) {
  return qp.receive_joined(packet);
}

[[gnu::flatten, gnu::hot, gnu::noinline]] void receive_any(QueuePair& qp, wire::Packet packet) {
  qp.receive(packet, qp.service());
}

// Specialises the receive code for one common opcode, so that the compiler removes most branches.
template <wire::Service service, wire::Operation operation>
bool receive_if(QueuePair& qp, wire::Packet& packet, uint8_t its_opcode) {
  constexpr uint8_t opcode = wire::opcode_of(service, operation);
  if (its_opcode != opcode) {
    return false;
  }
  packet.traits = wire::opcode_traits[opcode];
  packet.count = 1;
  qp.receive(packet, service);
  return true;
}

void receive_single(QueuePair& qp, wire::Packet& packet) {
  using enum wire::Operation;
  using enum wire::Service;
  const uint8_t opcode = packet.opcode();
  if (!receive_if<rc, write_only>(qp, packet, opcode) &&
      !receive_if<rc, send_only>(qp, packet, opcode) &&
      !receive_if<rc, acknowledge>(qp, packet, opcode) &&
      !receive_if<rc, read_request>(qp, packet, opcode) &&
      !receive_if<rc, read_response_only>(qp, packet, opcode) &&
      !receive_if<ud, send_only>(qp, packet, opcode)) {
    receive_any(qp, packet);
  }
}

}  // namespace

bool Engine::receive(Link& link) {
  std::span<const Frame> frames = link.receive();
  if (frames.empty()) {
    return false;
  }
  const bool looped_back = &link == tx_queues_.loopback.link();
  while (!frames.empty() && (looped_back || port_.enabled())) {
    if (frames.front().is_bundle) {
      receive_bundle(frames.front(), looped_back);
      frames = frames.subspan(1);
    } else {
      receive_frames(frames, looped_back);
    }
  }
  answer_touched_qps();
  writer_.commit();
  return true;
}

// Checks the addresses once for the whole bundle. A packet that the QP cannot accept in this form
// is split into true frames, so errors and counters are those of a link without offloads.
[[gnu::flatten, gnu::hot, gnu::noinline]] void Engine::receive_bundle(Frame frame,
                                                                      bool looped_back) {
  wire::BundleReader bundle{frame};
  wire::Packet packet;
  if (!bundle.read_first(packet)) [[unlikely]] {
    ++counters().malformed;
    return;
  }
  QueuePair* const qp = packet.ecn() == wire::Ecn::congested ? nullptr : taker_of(packet);
  if (qp != nullptr) [[likely]] {
    touch(*qp);
  }
  const size_t largest_frame = looped_back ? SIZE_MAX : port_.largest_frame();
  TrafficCount& received = counters().rdma_received;
  do {
    const size_t size = bundle.largest_frame_size(packet);
    const bool fits = qp != nullptr && qp->accepts(packet) && size <= largest_frame;
    if (fits && packet.count == 1) [[likely]] {
      received.add(size);
      receive_single(*qp, packet);
    } else if (fits && bundle.mtu() == qp->settings().mtu && receive_joined(*qp, packet)) {
      received.packets += packet.count;
      received.bytes += bundle.joined_frames_size(packet);
    } else {
      receive_as_true_frames(bundle, packet, looped_back);
    }
  } while (bundle.read_next(packet));
}

[[gnu::noinline]] void Engine::receive_as_true_frames(wire::BundleReader bundle,
                                                      wire::Packet packet, bool looped_back) {
  bundle.each_true_frame(packet, [&](const Frame& frame) {
    std::span frames{&frame, 1};
    receive_frames(frames, looped_back);
  });
}

// Receives the first frame, and those after it with the same headers. In a stream most have them,
// and need only their ICRC checked.
[[gnu::flatten, gnu::hot, gnu::noinline]] void Engine::receive_frames(
    std::span<const Frame>& frames, bool looped_back) {
  const Frame first = frames.front();
  std::span rest = frames.subspan(1);
  wire::Packet packet;
  QueuePair* const qp =
      looped_back || port_.admit(first.size(), counters()) ? check(first, packet) : nullptr;
  while (qp != nullptr) {
    counters().rdma_received.add(first.size());
    receive_single(*qp, packet);
    if (rest.empty() || rest.front().size() != first.size() || rest.front().is_bundle ||
        !packet.is_repeated_by(rest.front().data()) || packet.ecn() == wire::Ecn::congested) {
      break;
    }
    packet.move_to(rest.front().data());
    if (!qp->is_receiving() || !packet.icrc_is_right()) [[unlikely]] {
      break;
    }
    rest = rest.subspan(1);
  }
  frames = rest;
}

// Parses and checks a frame, and returns its QP. If null, the frame was dropped or passed up.
QueuePair* Engine::check(Frame frame, wire::Packet& packet) {
  const wire::Parsed parsed = port_.link_layer() == LinkLayer::ethernet
                                  ? wire::parse_ethernet(frame, packet)
                                  : wire::parse_infiniband(frame, packet);
  if (parsed != wire::Parsed::packet) [[unlikely]] {
    if (parsed == wire::Parsed::other_protocol) {
      pass_up(frame);
    } else {
      ++counters().malformed;
    }
    return nullptr;
  }
  QueuePair* const qp = taker_of(packet);
  if (qp == nullptr || !packet.icrc_is_right()) [[unlikely]] {
    turn_away(frame, packet);
    return nullptr;
  }
  if (packet.ecn() == wire::Ecn::congested && !qp->is_datagram()) [[unlikely]] {
    qp->report_congestion();
  }
  touch(*qp);
  return qp;
}

// Null unless the packet's addresses, service and P_Key are right for its QP.
QueuePair* Engine::taker_of(const wire::Packet& packet) {
  QueuePair* const qp = find(packet.destination_qp());
  if (qp == nullptr || !qp->accepts(packet) || (!port_.subnet.passes_data && qp != smi_))
      [[unlikely]] {
    return nullptr;
  }
  // A packet that fits a QP's route is for this port, with no search of the address table.
  const bool is_for_qp = qp->is_datagram() ? is_for_port(packet) : qp->is_from_peer(packet);
  const uint16_t pkey = packet.pkey();
  return is_for_qp && (wire::pkeys_match(pkey, qp->settings().pkey) || is_exempt(*qp, pkey))
             ? qp
             : nullptr;
}

[[gnu::noinline]] bool Engine::is_for_port(wire::Packet packet) const {
  return is_addressed_to(port_, packet);
}

// Counts the first reason for which no QP takes the packet, unless it is a CNP.
[[gnu::noinline]] void Engine::turn_away(Frame frame, wire::Packet packet) {
  QueuePair* const qp = find(packet.destination_qp());
  const bool from_peer = qp != nullptr && qp->is_from_peer(packet);
  if (!from_peer && !is_for_port(packet)) {
    ++counters().not_for_port;
    if (packet.on_ethernet()) {
      pass_up(frame);
    }
  } else if (!packet.icrc_is_right()) {
    ++counters().bad_icrc;
  } else if (from_peer && packet.opcode() == wire::cnp_opcode && qp->is_receiving()) {
    qp->slow_down();
  } else if (qp == nullptr || !qp->accepts(packet)) {
    ++counters().no_qp;
  } else if (!from_peer && !qp->is_datagram()) {
    ++counters().not_from_peer;
  } else if (!port_.subnet.passes_data && qp != smi_) {
    ++counters().not_for_port;
  } else {
    ++counters().bad_pkey;
  }
}

void Engine::touch(QueuePair& qp) {
  if (qp.membership().touched) {
    return;
  }
  // Only a bundle that breaks the rules, with packets for several QPs, can fill the list.
  if (touched_count_ == touched_.size()) [[unlikely]] {
    answer_touched_qps();
  }
  qp.membership().touched = true;
  touched_[touched_count_++] = &qp;
}

// QP0 takes any P_Key, and QP1 any that the port has.
[[gnu::noinline]] bool Engine::is_exempt(const QueuePair& qp, uint16_t pkey) const {
  return &qp == smi_ || (&qp == gsi_ && std::ranges::any_of(port_.subnet.pkeys, [&](uint16_t own) {
    return wire::pkeys_match(pkey, own);
  }));
}

// One ACK covers a whole burst, and it does not queue behind other QPs' data.
[[gnu::noinline]] void Engine::answer_touched_qps() {
  for (QueuePair* qp : std::span{touched_}.first(std::exchange(touched_count_, 0))) {
    qp->membership().touched = false;
    qp->finish_burst();
  }
}

[[gnu::noinline]] void Engine::pass_up(Frame frame) {
  counters().raw_received.add(frame.size());
  writer_.commit();  // the handler may send
  if (is_first_ && port_.raw_handler_) {
    port_.raw_handler_(frame);
  }
}

QueuePair* Engine::find(uint32_t number) const {
  if (number <= 1) [[unlikely]] {
    return number == 0 ? smi_ : gsi_;
  }
  QueuePair* const qp = qps_.find(number);
  return qp == smi_ || qp == gsi_ ? nullptr : qp;
}

}  // namespace rdmadev::emu
