// A few requests from one card to another, and what must hold whatever happens to their packets.
#pragma once

#include "test/emu/fake_family.hpp"
#include "test/fuzz/editor.hpp"

namespace fuzz {

class Exchange {
 public:
  using FakeCard = rdmadev::emu::test::FakeCard;

  Exchange(Editor& editor, FakeCard& from, FakeCard& to) {
    using namespace rdmadev::emu;
    const test::Region& local = from.add_region(test::Bytes(region_size));
    const test::Region& remote = to.add_region(test::Bytes(region_size));
    secret_ = &to.add_region(test::Bytes(region_size), rights::local_read | rights::local_write);

    constexpr std::pair<QpType, QpType> services[] = {{QpType::rc, QpType::rc},
                                                      {QpType::uc, QpType::uc},
                                                      {QpType::ud, QpType::ud},
                                                      {QpType::xrc_initiator, QpType::xrc_target}};
    const auto [sender_type, receiver_type] = editor.pick(services);
    sender_ = &from.add_qp(sender_type);
    test::FakeQp& receiver = to.add_qp(receiver_type);
    receiver.xrc_srq_pds[0] = test::test_pd;
    QpAttributes attributes = test::usual_attributes();
    attributes.mtu = 256;
    attributes.path.source_index =
        from.port->link_layer() == LinkLayer::infiniband ? 0 : editor.take() % 4;
    attributes.path.global = editor.chooses();
    join(from, *sender_, to, receiver, attributes);

    for (int count = 0; count < 4; ++count) {
      const auto opcode =
          static_cast<SendOpcode>(editor.take() % rdmadev::to_underlying(SendOpcode::local));
      const size_t size = opcode >= SendOpcode::compare_swap ? 8 : editor.take() * 4;
      receiver.post_receive({{remote.at(0, 300), remote.at(300, region_size - 300)}});
      sender_->post({.opcode = opcode,
                     .local = {local.at(0, size)},
                     .remote = remote.at(0, size),
                     .remote_qp = receiver.number,
                     .qkey = receiver.qp->attributes().qkey,
                     .path = sender_->qp->attributes().path});
    }
  }

  void finish() const {
    sender_->change(rdmadev::emu::QpState::error);
    insist(sender_->sent.size() == sender_->requests.size(),
           "a request did not complete exactly once");
    insist(secret_->bytes == rdmadev::emu::test::Bytes(region_size),
           "a region without remote rights was written");
  }

 private:
  static constexpr size_t region_size = 1024;

  rdmadev::emu::test::FakeQp* sender_;
  const rdmadev::emu::test::Region* secret_;
};

}  // namespace fuzz
