// Sends every kind of packet between two cards, and captures each network's in FOLDER/NAME.pcapng.
#include "lib/wire/headers.hpp"
#include "test/emu/fake_family.hpp"

namespace rdmadev::emu::test {
namespace {

using enum SendOpcode;

class Scenario {
 public:
  Scenario(const std::string& file, const std::string& keys, const Path& path)
      : pair_(fmt::format("capture=[{}],{}", file, keys), keys) {
    attributes_.path = path;
  }

  void run() {
    for (const QpType type : {QpType::rc, QpType::xrc_initiator, QpType::uc}) {
      transfers(type);
    }
    datagrams();
    congestion();
    refusals();
  }

 private:
  // Payloads are ones, so that no reader takes them for a protocol that it knows.
  static Bytes filler(size_t size) { return Bytes(size, std::byte{0xff}); }

  void transfers(QpType type) {
    const auto [requester, responder] = pair_.connect(attributes_, type);
    responder.xrc_srq_pds = {{0x515, test_pd}};
    for (const uint32_t size : {0, 8, 61, 1024, 2050}) {
      for (const SendOpcode opcode : {send, send_immediate, write, write_immediate, send_invalidate,
                                      read, compare_swap, fetch_add}) {
        const bool unreliable = opcode < read && opcode != send_invalidate;
        if ((type == QpType::uc && !unreliable) || (opcode > read && size != 8)) {
          continue;
        }
        Region& window = pair_.b.add_region({});
        window.remote_invalidate = true;
        responder.post_receive({{far_.all()}});
        pair_.run(requester, {.opcode = opcode,
                              .local = {near_.at(0, size)},
                              .remote = (opcode > read ? word_ : far_).all(),
                              .immediate = opcode == send_invalidate ? window.key : 0x01020304,
                              .swap_or_add = 0x1111,
                              .compare = 0x2222,
                              .xrc_srq = 0x515});
      }
    }
  }

  // Over IP, a packet that arrives marked draws a CNP.
  void congestion() {
    QpAttributes marked = attributes_;
    marked.path.traffic_class = to_underlying(wire::Ecn::congested);
    pair_.run(pair_.connect(marked).requester, {write});
  }

  void datagrams() {
    Path path = pair_.a.path_to(pair_.b, attributes_.path.source_index);
    path.global = attributes_.path.global;
    path.traffic_class = 0x6a;
    path.flow_label = 0x12345;
    const auto [sender, receiver] = pair_.connect(attributes_, QpType::ud);
    for (const SendOpcode opcode : {send, send_immediate}) {
      pair_.run(sender, {.opcode = opcode,
                         .inline_data = filler(101),
                         .immediate = 0x01020304,
                         .remote_qp = receiver.number,
                         .qkey = attributes_.qkey,
                         .path = path});
    }
    management(QpType::gsi, path, 1, {1, 3, 2, 1}, 0x01);  // SubnAdmGet(ClassPortInfo)
    if (pair_.a.port->link_layer() == LinkLayer::infiniband) {
      management(QpType::smi, {.lid = wire::permissive_lid}, 0, {1, 0x81, 1, 1}, 0x11);  // NodeInfo
    }
  }

  void management(QpType type, const Path& path, uint32_t qp, std::array<uint8_t, 4> header,
                  uint8_t attribute) {
    Bytes mad(256);
    store(mad.data(), header);
    mad[17] = std::byte{attribute};
    pair_.run(pair_.connect(attributes_, type).requester,
              {.inline_data = mad, .remote_qp = qp, .qkey = wire::gsi_qkey, .path = path});
  }

  void refusals() {
    attributes_.rnr_retry = 0;
    pair_.run(pair_.connect(attributes_).requester, {});
    pair_.run(pair_.connect(attributes_).requester, {read, {near_.all()}});
    pair_.run(pair_.connect(attributes_).requester, {fetch_add, {near_.at(0, 8)}, far_.at(1, 8)});

    const Connection malformed = pair_.connect(attributes_);
    malformed.responder.post_receive({.malformed = true});
    pair_.run(malformed.requester, {});

    FakeQp& ahead = pair_.connect(attributes_).requester;
    QpAttributes skewed = ahead.qp->attributes();
    ++skewed.send_psn;
    ahead.change(QpState::reset);
    bring_up(ahead, skewed);
    pair_.run(ahead, {write});
  }

  CardPair pair_;
  QpAttributes attributes_ = usual_attributes();
  const Region& near_ = pair_.a.add_region(filler(2050));
  const Region& far_ = pair_.b.add_region(filler(2050));
  const Region& word_ = pair_.b.add_region(filler(8));
};

}  // namespace
}  // namespace rdmadev::emu::test

int main(int argc, char** argv) {
  using namespace rdmadev::emu::test;
  if (argc != 2) {
    fmt::print(stderr, "usage: write_captures FOLDER\n");
    return 2;
  }
  const std::string folder = argv[1];
  Scenario{folder + "/ipv4.pcapng", "", {.source_index = ipv4_index}}.run();
  Scenario{folder + "/ipv6.pcapng", "", {.source_index = ipv6_index}}.run();
  Scenario{folder + "/vlan.pcapng", "", {.source_index = vlan_index}}.run();
  Scenario{folder + "/roce_v1.pcapng", "", {.source_index = roce_v1_index}}.run();
  Scenario{folder + "/ib.pcapng", "link=ib", {}}.run();
  Scenario{folder + "/ib_global.pcapng", "link=ib", {.global = true}}.run();
}
