// The parsers of RoCE, InfiniBand and bundles, and the transport behind them.
#include "lib/emu/link/link.hpp"
#include "lib/wire/parse.hpp"
#include "test/fuzz/exchange.hpp"
#include "test/support/reseal.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;
using namespace rdmadev::emu;
using emu::test::FakeCard;
using Frame = emu::test::Bytes;

// An attacker can compute checksums too.
void reseal(Frame& frame, bool infiniband) {
  constexpr size_t untagged = sizeof(wire::EthernetHeader);
  for (const size_t at : {untagged, untagged + sizeof(wire::VlanTag)}) {
    if (!infiniband && frame.size() >= at + sizeof(wire::Ipv4Header) &&
        load<Be16>(&frame[at - 2]) == wire::ether_type_ipv4) {
      rdmadev::test::reseal_ipv4(&frame[at]);
    }
  }
  wire::Packet packet;
  if ((infiniband ? wire::parse_infiniband(frame, packet) : wire::parse_ethernet(frame, packet)) ==
      wire::Parsed::packet) {
    rdmadev::wire::reseal_icrc(frame, packet);
  }
}

// In a ring, the sanitizer would not see a read past the bundle's end.
void read_alone(const Frame& bundle) {
  wire::BundleReader reader{bundle};
  wire::Packet packet;
  for (bool has_packet = reader.read_first(packet); has_packet;
       has_packet = reader.read_next(packet)) {
    reader.each_true_frame(packet, [&](std::span<const std::byte> frame) {
      insist(frame.size() <= reader.largest_frame_size(packet), "a frame is above its bound");
    });
  }
}

void pass_on(Frame& frame, bool is_bundle, bool infiniband, Link& out) {
  is_bundle ? read_alone(frame) : reseal(frame, infiniband);
  std::byte* const room = frame.empty() ? nullptr : out.claim();
  if (room != nullptr && frame.size() <= max_frame_size) {
    std::ranges::copy(frame, room);
    is_bundle ? out.commit_bundle(frame.size()) : out.commit(frame.size());
  }
}

void packets(Editor& editor, bool infiniband, bool offloads) {
  const std::string link = infiniband ? ",link=ib" : "";
  static const std::array<std::unique_ptr<Link>, 2> taps = {
      std::move(plug_cable("a").value().link), std::move(plug_cable("b").value().link)};
  FakeCard a{1, "cable=a" + link};
  FakeCard b{2, "cable=b" + link};
  for (const auto& tap : taps) {
    tap->allow_offloads(offloads);
  }
  const Exchange exchange{editor, a, b};

  Time now{std::chrono::hours{1}};
  for (int round = 0; round < 12; ++round, now += std::chrono::microseconds{editor.take() * 40}) {
    a.transport->step(now);
    b.transport->step(now);
    for (const size_t side : {0, 1}) {
      Link& out = *taps[1 - side];
      for (const emu::Frame genuine : taps[side]->receive()) {
        for (Frame& frame : editor.deliveries(Frame(genuine.begin(), genuine.end()))) {
          pass_on(frame, genuine.is_bundle, infiniband, out);
        }
      }
      out.flush();
    }
  }
  for (const auto& tap : taps) {
    while (!tap->receive().empty()) {
    }
  }
  exchange.finish();
}

}  // namespace

void roce_packets(Editor& editor) { packets(editor, false, false); }
void infiniband_packets(Editor& editor) { packets(editor, true, false); }
void bundles(Editor& editor) { packets(editor, editor.chooses(), true); }

}  // namespace fuzz
