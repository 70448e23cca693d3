#include "test/sim/switch.hpp"

#include <algorithm>

#include "test/support/reseal.hpp"

namespace rdmadev::sim {
namespace {

constexpr Duration propagation = 2us;

std::optional<wire::Packet> as_roce(const Bytes& frame) {
  wire::Packet packet;
  return wire::parse_ethernet(frame, packet) == wire::Parsed::packet ? std::optional{packet}
                                                                     : std::nullopt;
}

}  // namespace

Switch::Switch(unsigned ports) : ports_(ports) {
  for (unsigned port = 0; port < ports; ++port) {
    ports_[port].link = std::move(emu::plug_cable(fmt::format("switch{}", port)).value().link);
  }
}

// A port's number is the last byte of its device's MAC.
std::string Switch::keys(unsigned port) {
  return fmt::format("cable=switch{0},mac=02:00:00:00:00:{0:02x}", port);
}

void Switch::step() {
  const Time now = Clock::now();
  for (size_t number = 0; number < ports_.size(); ++number) {
    Port& port = ports_[number];
    for (auto frames = port.link->receive(); !frames.empty(); frames = port.link->receive()) {
      for (const emu::Frame received : frames) {
        Bytes frame(received.begin(), received.end());
        if (tap) {
          tap(number, frame);
        }
        forward(std::move(frame), number);
      }
    }
  }
  for (Port& port : ports_) {
    for (std::byte* room = nullptr; !port.output.empty() && port.output.begin()->first <= now &&
                                    (room = port.link->claim()) != nullptr;) {
      const Bytes frame = std::move(port.output.extract(port.output.begin()).mapped());
      std::ranges::copy(frame, room);
      port.link->commit(frame.size());
    }
    port.link->flush();
  }
}

void Switch::forward(Bytes frame, size_t from) {
  const wire::Mac destination = load<wire::EthernetHeader>(frame.data()).destination;
  if ((destination.front() & 1) == 0) {
    if (destination.back() < ports_.size()) {
      enqueue(ports_[destination.back()], std::move(frame));
    }
    return;
  }
  for (size_t to = 0; to < ports_.size(); ++to) {
    if (to != from) {
      enqueue(ports_[to], frame);
    }
  }
}

void Switch::enqueue(Port& port, Bytes frame) {
  const Time now = Clock::now();
  const Duration wait = std::max(port.busy_until, now) - now;
  if (!port.link->carrier()) {
    return;
  }
  if (wait > settings.drop_after) {
    ++overflows_;
    return;
  }
  if (wait > settings.mark_after + up_to(3 * settings.mark_after)) {
    mark_congested(frame);
  }
  port.busy_until = now + wait +
                    std::chrono::duration_cast<Duration>(
                        1s * (static_cast<double>(frame.size()) / settings.bytes_per_second));
  port.output.emplace(port.busy_until + propagation, std::move(frame));
}

// As a switch, it marks only what says that it understands marks.
void Switch::mark_congested(Bytes& frame) {
  const auto packet = as_roce(frame);
  if (!packet || packet->ecn() == wire::Ecn::not_capable) {
    return;
  }
  std::byte* const header = frame.data() + (packet->network_header - packet->frame);
  if (packet->network == wire::Network::ipv6) {
    header[1] |= std::byte{0x30};
    return;
  }
  header[1] |= std::byte{3};
  test::reseal_ipv4(header);
}

}  // namespace rdmadev::sim
