// Doorbells, WQEs, CQEs and events, on QPs that loop back through the port.
#include <gmock/gmock.h>

#include <random>

#include "lib/base/bits.hpp"
#include "lib/wire/address.hpp"
#include "pmd/mlx5/hw/uar.hpp"
#include "test/mlx5/verbs/verbs_host.hpp"

namespace rdmadev::mlx5::test {
namespace {

using namespace std::chrono_literals;
using enum hw::WqeOpcode;
using hw::CqeOpcode;
using hw::EventType;
using hw::Opcode;
using hw::Qpc;
using hw::QpState;
using hw::ServiceType;
using testing::ElementsAre;
using testing::IsEmpty;

class Traffic : public VerbsTest {
 protected:
  using VerbsTest::VerbsTest;

  void SetUp() override { source.write(0, pattern(20000)); }

  hw::AddressVector address_of(uint32_t qpn) const {
    return {.qkey = qkey, .dqp_dct = hw::av_extended | qpn, .stat_rate_sl = 3, .rlid = lid};
  }

  void arm(uint32_t sequence, bool solicited, uint32_t uar) {
    const hw::CqArmDoorbell doorbell{hw::cq_arm_word(sequence, solicited, cq.consumed), cq.number};
    host.ring(uar, hw::uar_cq_doorbell, &doorbell);
  }

  Region source = make_region(20000);
  Region target = make_region(20000);
};

TEST_F(Traffic, SendGathersAndScattersAcrossPages) {
  auto [a, b] = make_pair();
  post_receive(b, join(target.data(10000, 4500), target.data(0, 9000)));
  post(a, {send_imm, hw::control::cq_update | hw::control::solicited, 0xabcdef01},
       join(inline_segment(pattern(10)), source.data(10, 5000), source.data(5010, 4990)));

  const hw::Cqe received = next();
  EXPECT_EQ(received.opcode(), CqeOpcode::resp_send_imm);
  EXPECT_EQ(received.qpn(), b.number);
  EXPECT_EQ(received.byte_cnt, 10000U);
  EXPECT_EQ(received.imm_inval_pkey, 0xabcdef01);
  EXPECT_EQ(received.srqn_uidx, 0U);
  EXPECT_NE(received.op_own & hw::cqe_solicited, 0);
  EXPECT_EQ(join(target.read(10000, 4500), target.read(0, 5500)), pattern(10000));
  const hw::Cqe sent = next();
  EXPECT_EQ(sent.opcode(), CqeOpcode::req);
  EXPECT_EQ(sent.wqe_opcode(), send_imm);
  EXPECT_EQ(sent.qpn(), a.number);
}

// Five blocks a WQE visit every place in the queue: across its pages and around its end.
TEST_F(Traffic, InlineWqesWrapAroundTheQueueAndTheCq) {
  auto [a, b] = make_pair();
  for (unsigned i = 0; i < 600; ++i) {
    const uint16_t index = a.sent;
    post(a, {rdma_write}, join(target.remote(), inline_segment(pattern(270, i))));
    ASSERT_EQ(next().wqe_counter, index);
    ASSERT_EQ(target.read(0, 270), pattern(270, i));
  }
  EXPECT_FALSE(poll(cq));
}

TEST_F(Traffic, OnlySignalledRequestsComplete) {
  auto [a, b] = make_pair();
  write_wqe(a, {rdma_read, 0}, join(source.remote(), target.data(0, 9000)));
  write_wqe(a, {nop, 0});
  post(a, {rdma_read}, join(source.remote(9000), target.data(9000, 11000)));
  const hw::Cqe cqe = next();
  EXPECT_EQ(cqe.wqe_counter, 2);
  EXPECT_EQ(cqe.byte_cnt, 11000U);
  EXPECT_EQ(target.read(0, 20000), pattern(20000));
  EXPECT_FALSE(poll(cq));
}

TEST_F(Traffic, AWqeNeedsTheRecordAndADoorbellOnItsOwnUar) {
  auto [a, b] = make_pair();
  write_wqe(a, {nop});
  EXPECT_FALSE(poll(cq));
  const hw::ControlSegment doorbell{.qpn_ds = a.number << 8};
  host.ring(host.alloc_uar(), hw::uar_send_doorbell, &doorbell);
  EXPECT_FALSE(poll(cq));

  // The send counter is the record's second word.
  store(a.record.bytes.data(), hw::QpDoorbellRecord{a.sent, 0});
  ring(a);
  EXPECT_FALSE(poll(cq));
  store(a.record.bytes.data(), hw::QpDoorbellRecord{0, a.sent});
  ring(a);
  EXPECT_EQ(outcome(), "ok");
}

TEST_F(Traffic, ARecordBeyondTheQueueIsCatastrophic) {
  auto [a, b] = make_pair();
  store(a.record.bytes.data(), hw::QpDoorbellRecord{0, 65});
  ring(a);
  EXPECT_THAT(events(), ElementsAre(event(EventType::wq_catas_error, a.number)));
  EXPECT_EQ(state_of(a), QpState::err);
}

TEST_F(Traffic, AMalformedWqeFailsAndFlushesTheRest) {
  const auto spoil = [](size_t offset, uint8_t value) {
    return [=](TestQp& qp) { qp.buffer.write(qp.sq_offset + offset, {std::byte{value}}); };
  };
  const auto as_written = [](TestQp&) {};
  const std::vector<std::tuple<std::string, hw::WqeOpcode, Bytes, std::function<void(TestQp&)>>>
      cases{{"opmod", nop, {}, spoil(0, 1)},
            {"index", nop, {}, spoil(2, 1)},
            {"opcode", nop, {}, spoil(3, 0x7f)},
            {"qpn", nop, {}, spoil(6, 0)},
            {"no size", nop, {}, spoil(7, 0)},
            {"no address", rdma_write, {}, as_written},
            {"short UMR", umr, Bytes(48), as_written},
            {"no tag list", tag_matching, Bytes(32), as_written},
            {"inline too long", send, inline_segment(pattern(12)), spoil(19, 13)},
            {"inline READ", rdma_read, join(source.remote(), inline_segment(pattern(8))),
             as_written}};
  for (const auto& [name, opcode, segments, change] : cases) {
    auto [a, b] = make_pair();
    write_wqe(a, {opcode, 0}, segments);
    change(a);
    post(a, {nop, 0});
    EXPECT_EQ(outcome(), "local_qp_op_err") << name;
    EXPECT_EQ(outcome(), "wr_flush_err") << name;
    EXPECT_EQ(state_of(a), QpState::err) << name;
  }
}

TEST_F(Traffic, ADoorbellIsOneStore) {
  auto [a, b] = make_pair();
  write_wqe(a, {nop});
  store(a.record.bytes.data(), hw::QpDoorbellRecord{0, a.sent});
  const uint64_t doorbell = uint64_t{host.uar} * hw::uar_page_size + hw::uar_send_doorbell;
  host.write32(doorbell, 0);
  host.write32(doorbell + 4, a.number << 8);
  host.settle();
  EXPECT_FALSE(poll(cq));
  ring(a);
  EXPECT_EQ(outcome(), "ok");
}

TEST_F(Traffic, AnEmptyDataSegmentMeansTwoGibibytes) {
  auto [a, b] = make_pair();
  post(a, {rdma_write}, join(target.remote(), source.data(0, 0)));
  EXPECT_EQ(outcome(), "local_length_err");
}

TEST_F(Traffic, AShortScatterListNeedsItsTerminator) {
  for (const auto& [rest, expected] :
       {std::pair{Bytes{}, "local_length_err"}, std::pair{Bytes(16), "local_prot_err"}}) {
    auto [a, b] = make_pair();
    post_receive(b, join(target.data(0, 100), rest));
    post(a, {send}, join(source.data(0, 101)));
    EXPECT_EQ(outcome(), expected);
    EXPECT_NE(outcome(), "ok");
  }
}

TEST_F(Traffic, KeysAreCheckedInFull) {
  const Region foreign = make_region(100, with(hw::Mkc::pd, host.alloc_pd()));
  const Region read_only = make_region(100, with(hw::Mkc::rw, 0));
  Region stale = target;
  stale.key ^= 1;
  Region other_prefix = target;
  other_prefix.key ^= 1U << 30;
  for (const Region& region : {foreign, read_only, stale, other_prefix}) {
    auto [a, b] = make_pair();
    post(a, {rdma_write}, join(region.remote(), source.data(0, 100)));
    EXPECT_EQ(outcome(), "remote_access_err");
    EXPECT_EQ(region.read(0, 100), Bytes(100));
    EXPECT_THAT(events(), ElementsAre(event(EventType::wq_access_error, b.number)));
  }
}

TEST_F(Traffic, TheReservedKeyNeedsRlky) {
  const uint32_t key =
      host.must<hw::QuerySpecialContextsOut>(Command{Opcode::query_special_contexts})
          .get(hw::QuerySpecialContextsOut::resd_lkey);
  const Bytes wqe =
      join(target.remote(), hw::DataSegment{8, key, source.pages()[0] + source.start});
  auto plain = make_pair().first;
  post(plain, {rdma_write}, wqe);
  EXPECT_EQ(outcome(), "local_prot_err");
  auto privileged = make_pair(ServiceType::rc, with(Qpc::rlky, 1)).first;
  post(privileged, {rdma_write}, wqe);
  EXPECT_EQ(outcome(), "ok");
  EXPECT_EQ(target.read(0, 8), pattern(8));
}

TEST_F(Traffic, ErrorFlushesEveryRequestOnceAndResetRewinds) {
  auto [a, b] = make_pair();
  post_receive(a, join(target.data(0, 8)));
  force(Opcode::to_err_qp, a);
  EXPECT_EQ(next().opcode(), CqeOpcode::resp_err);
  post(a, {nop, 0});
  EXPECT_EQ(next().opcode(), CqeOpcode::req_err);
  post_receive(a, join(target.data(0, 8)));
  host.pass(1s);
  EXPECT_EQ(next().wqe_counter, 1);
  host.pass(1s);
  EXPECT_FALSE(poll(cq));

  force(Opcode::to_rst_qp, a);
  a.sent = a.received = 0;
  store(a.record.bytes.data(), hw::QpDoorbellRecord{});
  connect(a, b.number);
  post(a, {rdma_write}, join(target.remote(), source.data(0, 8)));
  EXPECT_EQ(outcome(), "ok");
}

TEST_F(Traffic, ShortSendsArriveInTheCqeWithAUserIndex) {
  cq = make_cq(4, 128);
  auto [a, b] = make_pair(ServiceType::rc, {}, [](View<Qpc> qpc) {
    qpc.set(Qpc::cs_res, hw::ResponderScatter::up_to_64b).set(Qpc::user_index, 77);
  });
  const std::vector<std::tuple<uint32_t, int, size_t>> cases{{32, hw::cqe_inline_scatter_32, 64},
                                                             {64, hw::cqe_inline_scatter_64, 128}};
  for (const auto& [size, flag, offset] : cases) {
    post_receive(b, join(target.data(0, 100)));
    post(a, {send, 0}, join(source.data(0, size)));
    const hw::Cqe cqe = next();
    EXPECT_EQ(cqe.op_own & 0xc, flag);
    EXPECT_EQ(cqe.srqn_uidx, 77U);
    EXPECT_THAT(cq.buffer.bytes.subspan(offset, size), testing::ElementsAreArray(pattern(size)));
    EXPECT_EQ(target.read(0, 100), Bytes(100));
  }
}

TEST_F(Traffic, AnArmedCqRaisesOneEventForEachSequenceNumber) {
  auto [a, b] = make_pair();
  const auto completion = ElementsAre(event(EventType::comp, cq.number));
  arm(0, false, host.alloc_uar());
  post(a, {nop});
  EXPECT_THAT(events(), IsEmpty());
  arm(0, false, host.uar);
  EXPECT_THAT(events(), completion) << "an entry was waiting";
  next();

  arm(0, false, host.uar);
  post(a, {nop});
  next();
  EXPECT_THAT(events(), IsEmpty()) << "the sequence number was old";

  arm(1, true, host.uar);
  post(a, {nop});
  EXPECT_THAT(events(), IsEmpty());
  post_receive(b, {});
  post(a, {send, hw::control::solicited});
  EXPECT_THAT(events(), completion);
  post(a, {nop, hw::control::cq_update_and_eqe});
  EXPECT_THAT(events(), completion);
}

TEST_F(Traffic, ModerationHoldsAnEventForACountOrAPeriod) {
  Command<hw::ModifyCqIn> command{Opcode::modify_cq};
  command.set(hw::ModifyCqIn::cqn, cq.number)
      .set(hw::ModifyCqIn::modify_field_select_resize_field_select, 3)
      .at(hw::ModifyCqIn::cq_context)
      .set(hw::Cqc::cq_period, 50)
      .set(hw::Cqc::cq_max_count, 2);
  host.must(command);
  auto [a, b] = make_pair();
  const auto completion = ElementsAre(event(EventType::comp, cq.number));
  arm(0, false, host.uar);
  post(a, {nop});
  host.pass(49us);
  EXPECT_THAT(events(), IsEmpty());
  host.pass(1us);
  EXPECT_THAT(events(), completion);

  // The first entry still waits, but it has had its event and does not count again.
  arm(1, false, host.uar);
  post(a, {nop});
  EXPECT_THAT(events(), IsEmpty());
  post(a, {nop});
  EXPECT_THAT(events(), completion);
  host.pass(1ms);
  EXPECT_THAT(events(), IsEmpty());
}

TEST_F(Traffic, AnOverrunFailsTheCqAndItsQp) {
  cq = make_cq(1);
  auto [a, b] = make_pair();
  post(a, {nop});
  post(a, {nop});
  EXPECT_THAT(events(), IsEmpty());
  post(a, {nop});
  EXPECT_THAT(events(), ElementsAre(event(EventType::cq_error, cq.number),
                                    event(EventType::wq_catas_error, a.number)));
  EXPECT_EQ(state_of(a), QpState::err);
  EXPECT_EQ(next().wqe_counter, 0);
}

TEST_F(Traffic, ResizeMarksTheOldBufferAndGoesOnInTheNew) {
  cq = make_cq(2);
  auto [a, b] = make_pair();
  post(a, {nop});
  post(a, {nop});
  TestCq resized = cq;
  const auto resize = [&](unsigned log_size) {
    resized.log_size = log_size;
    resized.buffer = make_cq(log_size).buffer;
    Command<hw::ModifyCqIn> command{Opcode::modify_cq, to_underlying(hw::ModifyCqMode::resize)};
    command.set(hw::ModifyCqIn::cqn, cq.number)
        .set(hw::ModifyCqIn::modify_field_select_resize_field_select, 7)
        .append(resized.buffer.pages())
        .at(hw::ModifyCqIn::cq_context)
        .set(hw::Cqc::log_cq_size, log_size);
    return host.run(command);
  };
  EXPECT_TRUE(refused(resize(1), hw::CommandStatus::bad_size_outstanding_cqes));
  EXPECT_TRUE(succeeded(resize(5)));
  post(a, {nop});
  EXPECT_EQ(next().wqe_counter, 0);
  EXPECT_EQ(next().wqe_counter, 1);
  EXPECT_EQ(next().opcode(), CqeOpcode::resize_cq);
  resized.consumed = cq.consumed;
  cq = resized;
  EXPECT_EQ(next().wqe_counter, 2);
}

TEST_F(Traffic, TheFirstPacketInRtrEstablishesTheConnection) {
  TestQp a = make_qp();
  const TestQp b = make_qp();
  connect(a, b.number);
  host.must(transition(Opcode::rst2init_qp, b));
  host.must(transition(Opcode::init2rtr_qp, b, a.number));
  post(a, {rdma_write}, join(target.remote()));
  EXPECT_THAT(events(), ElementsAre(event(EventType::comm_est, b.number)));
}

TEST_F(Traffic, UcWritesButCannotRead) {
  auto [a, b] = make_pair(ServiceType::uc);
  post(a, {rdma_write}, join(target.remote(), source.data(0, 3000)));
  EXPECT_EQ(outcome(), "ok");
  EXPECT_EQ(target.read(0, 3000), pattern(3000));
  post(a, {rdma_read}, join(source.remote(), target.data(0, 8)));
  EXPECT_EQ(outcome(), "local_qp_op_err");
  EXPECT_EQ(state_of(a), QpState::sqer);
  host.must(transition(Opcode::sqerr2rts_qp, a));
  post(a, {nop});
  EXPECT_EQ(outcome(), "ok");
}

TEST_F(Traffic, Qp1IsNumberOneOnlyOnTheWire) {
  TestQp qp = make_qp(ServiceType::qp1);
  connect(qp, 0, with(Qpc::q_key, 0x80010000));
  post_receive(qp, join(target.data(0, 296)));
  auto address = address_of(1);
  address.qkey = 0x80010000;
  post(qp, {send, 0}, join(address, source.data(0, 256)));
  const hw::Cqe cqe = next();
  EXPECT_EQ(cqe.qpn(), qp.number);
  EXPECT_EQ(cqe.flags_rqpn, 3U << hw::cqe_sl_shift | 1);
  EXPECT_EQ(cqe.slid, lid);
  EXPECT_EQ(cqe.imm_inval_pkey, 0xffffU);
  EXPECT_EQ(cqe.byte_cnt, 296U);
  EXPECT_EQ(target.read(40, 256), pattern(256));
}

TEST_F(Traffic, TheLogDecodesWqes) {
  auto [a, b] = make_pair();
  post(a, {rdma_write}, join(target.remote(), source.data(0, 8)));
  EXPECT_EQ(
      host.log().back(),
      fmt::format("wqe rdma_write qpn={:#x} ds=0x3 fm_ce_se=0x8 raddr.raddr=0x70000123 "
                  "raddr.rkey={:#x} data0.byte_count=0x8 data0.lkey={:#x} data0.addr=0x70000123",
                  a.number, target.key, source.key));
}

// Plausible WQEs with random words reach deep into the decoders.
TEST_F(Traffic, AnyWqeCompletesExactlyOnce) {
  std::minstd_rand random{7};
  const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
  const std::array services{ServiceType::rc, ServiceType::uc, ServiceType::ud, ServiceType::xrc};
  const std::array opcodes{nop,       send_inval, rdma_write, send,
                           rdma_read, atomic_cs,  umr,        tag_matching};
  const std::array<uint32_t, 10> words{0,
                                       0,
                                       8,
                                       0x80000008,
                                       ~0U,
                                       0x70000123,
                                       target.key,
                                       target.key,
                                       make_free_key(hw::MkeyAccessMode::klms),
                                       make_free_key(hw::MkeyAccessMode::mtt)};
  for (const auto service : services) {
    auto [a, b] = make_pair(service);
    for (int round = 0; round < 300; ++round) {
      Bytes segments;
      for (auto count = random() % 14 * 4; count != 0; --count) {
        segments = join(segments, Be32{pick(words)});
      }
      post(a, {pick(opcodes), static_cast<uint8_t>(random() | 8), pick(words)}, segments);
      force(Opcode::to_err_qp, a);
      ASSERT_EQ(next().qpn(), a.number);
      ASSERT_FALSE(poll(cq));
      a.sent = 0;
      force(Opcode::to_rst_qp, a);
      force(Opcode::to_rst_qp, b);
      connect(a, b.number);
      connect(b, a.number);
      events();
    }
  }
}

class RoceTraffic : public Traffic {
 protected:
  RoceTraffic() : Traffic("") {
    host.enable_port();
    host.set_address(2, ip);
  }

  static constexpr wire::Ipv4 ip{192, 0, 2, 1};
};

TEST_F(RoceTraffic, ADatagramReportsItsL3Type) {
  auto [a, b] = make_pair(ServiceType::ud);
  auto address = address_of(b.number);
  address.rlid = 0xc000;
  address.rmac = host.mac();
  address.hop_limit = 64;
  address.grh_gid_fl = 2 << hw::av_gid_index_shift;
  address.rgid = wire::gid_of(ip);
  post_receive(b, join(target.data(0, 140)));
  post(a, {send, 0}, join(address, source.data(0, 100)));
  EXPECT_EQ(next().flags_rqpn, 1U << hw::cqe_grh_shift | 2U << hw::cqe_sl_shift | a.number);
  EXPECT_EQ(target.read(32, 108), join(ip, ip, pattern(100)));

  address.dqp_dct = b.number;
  post(a, {send}, join(address));
  EXPECT_EQ(outcome(), "local_qp_op_err");
}

template <hw::AtomicReqMode Mode>
class Atomics : public Traffic {
 protected:
  Atomics() : Traffic("link=ib", set_mode) {}

  static void set_mode(TestHost& card) {
    Command<hw::SetHcaCapIn> command{
        Opcode::set_hca_cap,
        hw::capability_op_mod(hw::CapabilityType::atomic, hw::CapabilityMode::maximum)};
    command.at(hw::SetHcaCapIn::atomic_caps)
        .set(hw::AtomicCaps::atomic_req_8B_endianness_mode, Mode);
    card.must(command);
  }

  // The word starts as 40. Returns what a fetch-and-add and then a swap have fetched.
  Bytes run() {
    auto [a, b] = make_pair();
    target.write(5, join(uint64_t{40}));
    post(a, {atomic_fa}, join(target.remote(5), hw::AtomicSegment{2, 0}, source.data(0, 8)));
    post(a, {atomic_cs}, join(target.remote(5), hw::AtomicSegment{7, 42}, source.data(8, 8)));
    EXPECT_EQ(target.read(5, 8), join(uint64_t{7}));
    return source.read(0, 16);
  }
};

using HostOrderAtomics = Atomics<hw::AtomicReqMode::host_endianness>;
using DefaultAtomics = Atomics<hw::AtomicReqMode::be>;

TEST_F(HostOrderAtomics, FetchInHostOrder) { EXPECT_EQ(run(), join(uint64_t{40}, uint64_t{42})); }
TEST_F(DefaultAtomics, FetchBigEndian) { EXPECT_EQ(run(), join(Be64{40}, Be64{42})); }

}  // namespace
}  // namespace rdmadev::mlx5::test
