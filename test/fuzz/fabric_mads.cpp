// The MADs that a fabric looks into: those for its InfiniBand switch, and the CM messages that it
// follows. A port's own subnet and performance agents get them too.
#include "lib/emu/fabric/member_link.hpp"
#include "lib/emu/subnet_agent.hpp"
#include "lib/wire/packet_builder.hpp"
#include "lib/wire/parse.hpp"
#include "test/emu/fake_family.hpp"
#include "test/fuzz/editor.hpp"
#include "test/sim/fabric.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;
using namespace rdmadev::wire;
using emu::fabric::MemberLink;
using Mad = std::array<std::byte, mad_size>;

constexpr unsigned member_count = 3;

// Its numbers are small, so that they often name a port or a connection that exists.
Mad plausible_mad(Editor& editor, uint8_t mgmt_class) {
  constexpr uint32_t first_attribute = 0x10;  // of the CM, and of most of the others
  Mad mad{};
  View<MadHeader>{mad.data()}
      .set(MadHeader::base_version, mad_base_version)
      .set(MadHeader::mgmt_class, mgmt_class)
      .set(MadHeader::class_version, 1)
      .set(MadHeader::method, editor.take() % 2 == 0 ? mad_method::get : mad_method::set)
      .set(MadHeader::attribute, first_attribute + editor.take() % 16)
      .set(MadHeader::modifier, editor.take() % 4);
  const View<Smp> smp{mad.data()};
  if (mgmt_class == mad_class::connection) {
    View<CmIds>{&mad[cm_message_offset]}
        .set(CmIds::local_comm_id, editor.take() % 4)
        .set(CmIds::remote_comm_id, editor.take() % 4);
  } else if (mgmt_class == mad_class::subnet_directed) {
    smp.set(Smp::hop_pointer, 1)
        .set(Smp::hop_count, 1 + editor.take() % 2)
        .set(Smp::initial_path[2], editor.take() % 4);
  }
  editor.edit(std::span<std::byte>{mad});
  editor.edit(std::span<std::byte>{smp.at(Smp::data)});
  return mad;
}

void send(MemberLink& link, uint16_t lid, bool is_subnet, const Mad& mad) {
  const Envelope envelope{{.network = Network::infiniband,
                           .source = {.lid = static_cast<uint16_t>(link.place() + 1)},
                           .destination = {.lid = lid}}};
  link.aim({lid, true});
  if (std::byte* const room = link.claim()) {
    PacketBuilder builder{room,
                          envelope,
                          {opcode_of(Service::ud, Operation::send_only), 0xffff, !is_subnet},
                          mad_size};
    builder.add(Deth{is_subnet ? 0 : 0x80010000, !is_subnet});
    std::ranges::copy(mad, builder.payload().begin());
    link.commit(builder.finish());
    link.flush();
  }
}

void receive_all(MemberLink& link) {
  link.follow_port({.addresses = {.lid = static_cast<uint16_t>(link.place() + 1)}});
  for (std::span<const emu::Frame> frames; !(frames = link.receive()).empty();) {
    for (const emu::Frame frame : frames) {
      Packet packet;
      insist(parse_infiniband(frame, packet) == Parsed::packet && packet.icrc_is_right(),
             "the fabric has made a bad packet");
    }
  }
}

}  // namespace

void fabric_mads(Editor& editor) {
  sim::begin_world(1);
  const sim::Fabric fabric{member_count};
  std::array<std::unique_ptr<MemberLink>, member_count> members;
  const auto join = [&](unsigned place) {
    members[place].reset();
    members[place] = MemberLink::join(fabric.folder().path(), true, place).value();
    receive_all(*members[place]);
  };
  for (unsigned place = 0; place < member_count; ++place) {
    join(place);
  }
  const emu::test::FakeCard card{1, "link=ib"};
  emu::SubnetAgent agent{*card.port, 0, "fuzzed"};

  constexpr uint8_t classes[] = {mad_class::subnet_directed, mad_class::subnet,
                                 mad_class::performance, mad_class::connection};
  constexpr uint16_t lids[] = {permissive_lid, 1, 2, 3, 4};
  while (!editor.is_spent()) {
    const uint8_t mgmt_class = editor.pick(classes);
    Mad mad = plausible_mad(editor, mgmt_class);
    MemberLink& sender = *editor.pick(members);
    send(sender, editor.pick(lids), mad_class::is_subnet(mgmt_class), mad);
    agent.answer(mad, true);
    if (editor.chooses()) {
      join(editor.take() % member_count);
      sim::pass_time(std::chrono::seconds{1});
    }
    for (const auto& member : members) {
      receive_all(*member);
    }
  }
}

}  // namespace fuzz
