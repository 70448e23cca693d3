// The parser of RoCE and InfiniBand, and the transport behind it.
#include "lib/emu/link/link.hpp"
#include "lib/wire/parse.hpp"
#include "test/emu/fake_family.hpp"
#include "test/fuzz/editor.hpp"
#include "test/support/reseal.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;
using namespace rdmadev::emu;
using emu::test::FakeCard;
using emu::test::FakeQp;
using emu::test::Region;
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

void post_one_of_each(Editor& editor, FakeQp& sender, const Region& local, FakeQp& receiver,
                      const Region& remote, const Path& path) {
  for (int count = 0; count < 4; ++count) {
    const auto opcode = static_cast<SendOpcode>(editor.take() % to_underlying(SendOpcode::local));
    const size_t size = opcode >= SendOpcode::compare_swap ? 8 : editor.take() * 4;
    receiver.post_receive({{remote.at(0, 300), remote.at(300, 724)}});
    sender.post({.opcode = opcode,
                 .local = {local.at(0, size)},
                 .remote = remote.at(0, size),
                 .remote_qp = receiver.number,
                 .qkey = receiver.qp->attributes().qkey,
                 .path = path});
  }
}

void packets(Editor& editor, bool infiniband) {
  const std::string link = infiniband ? ",link=ib" : "";
  static const std::array<std::unique_ptr<Link>, 2> taps = {
      std::move(plug_cable("a").value().link), std::move(plug_cable("b").value().link)};
  FakeCard a{1, "cable=a" + link};
  FakeCard b{2, "cable=b" + link};
  const Region& local = a.add_region(Frame(1024));
  const Region& remote = b.add_region(Frame(1024));
  const Region& secret = b.add_region(Frame(1024), rights::local_read | rights::local_write);

  constexpr std::pair<QpType, QpType> services[] = {{QpType::rc, QpType::rc},
                                                    {QpType::uc, QpType::uc},
                                                    {QpType::ud, QpType::ud},
                                                    {QpType::xrc_initiator, QpType::xrc_target}};
  const auto [sender_type, receiver_type] = services[editor.take() % std::size(services)];
  FakeQp& sender = a.add_qp(sender_type);
  FakeQp& receiver = b.add_qp(receiver_type);
  receiver.xrc_srq_pds[0] = emu::test::test_pd;
  QpAttributes attributes = emu::test::usual_attributes();
  attributes.mtu = 256;
  attributes.path.source_index = infiniband ? 0 : editor.take() % 4;
  attributes.path.global = editor.chooses();
  join(a, sender, b, receiver, attributes);
  post_one_of_each(editor, sender, local, receiver, remote, sender.qp->attributes().path);

  Time now{std::chrono::hours{1}};
  for (int round = 0; round < 12; ++round, now += std::chrono::microseconds{editor.take() * 40}) {
    a.transport->step(now);
    b.transport->step(now);
    for (const size_t side : {0, 1}) {
      Link& out = *taps[1 - side];
      for (const emu::Frame genuine : taps[side]->receive()) {
        for (Frame& frame : editor.deliveries(Frame(genuine.begin(), genuine.end()))) {
          reseal(frame, infiniband);
          if (std::byte* const room = frame.empty() ? nullptr : out.claim()) {
            std::ranges::copy(frame, room);
            out.commit(frame.size());
          }
        }
      }
      out.flush();
    }
  }
  for (const auto& tap : taps) {
    while (!tap->receive().empty()) {
    }
  }
  sender.change(QpState::error);
  insist(sender.sent.size() == sender.requests.size(), "a request did not complete exactly once");
  insist(secret.bytes == Frame(1024), "a region without remote rights was written");
}

}  // namespace

void roce_packets(Editor& editor) { packets(editor, false); }
void infiniband_packets(Editor& editor) { packets(editor, true); }

}  // namespace fuzz
