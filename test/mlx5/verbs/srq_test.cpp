// The four kinds of shared receive queue, XRC and tag matching.
#include <gmock/gmock.h>

#include "lib/base/bits.hpp"
#include "test/mlx5/verbs/verbs_host.hpp"

namespace rdmadev::mlx5::test {
namespace {

using enum hw::CommandStatus;
using enum hw::WqeOpcode;
using hw::CqeTagOp;
using hw::EventType;
using hw::Opcode;
using hw::Qpc;
using hw::ServiceType;
using hw::TagHeaderOpcode;
using testing::ElementsAre;
using testing::IsEmpty;

class SharedQueue : public VerbsTest {
 protected:
  using VerbsTest::VerbsTest;

  void attach(SrqCommand made_by, unsigned page_offset = 0) {
    kind = made_by;
    srq = make_srq(kind, page_offset);
    std::tie(a, b) = kind == SrqCommand::xrc_srq
                         ? make_pair(ServiceType::xrc, {}, with(Qpc::no_sq, 1))
                         : make_pair(ServiceType::rc, {}, on(srq));
  }

  void send_to_srq(const Bytes& payload) {
    post(a, {send, 0},
         join(kind == SrqCommand::xrc_srq ? join(hw::XrcSegment{srq.number}) : Bytes{},
              inline_segment(payload)));
  }

  RawReply create(const Bytes& command) { return host.run_raw(command, hw::MboxOut::size_bytes); }

  SrqCommand kind{};
  TestSrq srq;
  TestQp a, b;
  Region target = make_region(20000);
};

class EachKind : public SharedQueue, public testing::WithParamInterface<SrqCommand> {
 protected:
  EachKind() : SharedQueue(GetParam() == SrqCommand::srq ? "link=ib,issi=0" : "link=ib") {}

  static bool has_wq() { return GetParam() == SrqCommand::rmp || GetParam() == SrqCommand::xrq; }
  Opcode opcode(const std::array<Opcode, 4>& opcodes) const { return opcodes[to_underlying(kind)]; }

  void arm(uint16_t limit) {
    if (kind == SrqCommand::rmp) {
      Command<hw::ModifyRmpIn> command{Opcode::modify_rmp};
      command.set(hw::ModifyRmpIn::rmpn, srq.number).set(hw::ModifyRmpIn::rmp_state, 1);
      command.at(hw::ModifyRmpIn::bitmask).set(hw::RmpBitmask::lwm, 1);
      command.at(hw::ModifyRmpIn::ctx)
          .set(hw::Rmpc::state, 1)
          .at(hw::Rmpc::wq)
          .set(hw::Wq::lwm, limit);
      host.must(command);
      return;
    }
    // ARM_XRC_SRQ has ARM_RQ's layout.
    Command<hw::ArmRqIn> command(kind == SrqCommand::xrc_srq ? Opcode::arm_xrc_srq : Opcode::arm_rq,
                                 kind == SrqCommand::xrq ? 2 : 1);
    host.must(command.set(hw::ArmRqIn::srq_number, srq.number).set(hw::ArmRqIn::lwm, limit));
  }

  uint32_t queried_limit() {
    Command<hw::QuerySrqIn> command{
        opcode({Opcode::query_srq, Opcode::query_xrc_srq, Opcode::query_rmp, Opcode::query_xrq})};
    const auto reply = host.must<hw::QueryXrqOut>(command.set(hw::QuerySrqIn::srqn, srq.number));
    if (kind == SrqCommand::rmp) {
      const ConstView<hw::QueryRmpOut> out{reply.bytes.data()};
      return out.at(hw::QueryRmpOut::rmp_context).at(hw::Rmpc::wq).get(hw::Wq::lwm);
    }
    const ConstView<hw::QuerySrqOut> out{reply.bytes.data()};
    return has_wq() ? reply.at(hw::QueryXrqOut::xrq_context).at(hw::Xrqc::wq).get(hw::Wq::lwm)
                    : out.at(hw::QuerySrqOut::srq_context_entry).get(hw::Srqc::lwm);
  }
};

INSTANTIATE_TEST_SUITE_P(Srq, EachKind,
                         testing::Values(SrqCommand::srq, SrqCommand::xrc_srq, SrqCommand::rmp,
                                         SrqCommand::xrq));

TEST_P(EachKind, FollowsItsListThroughAWrapAtItsLargestPageOffset) {
  attach(GetParam(), has_wq() ? 31 : 63);
  for (unsigned i = 0; i < 150; ++i) {
    const Bytes payload = join(uint8_t{0}, pattern(99, i));
    Bytes segments;
    for (unsigned part = 0; part < 5; ++part) {
      segments = join(segments, target.data(i + part * 20, 20));
    }
    const uint16_t index = post_receive(srq, segments);
    send_to_srq(payload);
    const hw::Cqe cqe = next();
    ASSERT_EQ(cqe.opcode(), hw::CqeOpcode::resp_send);
    ASSERT_EQ(cqe.wqe_counter, index);
    ASSERT_EQ(cqe.srqn_uidx, srq.number);
    ASSERT_EQ(cqe.qpn(), b.number);
    ASSERT_EQ(target.read(i, 100), payload);
  }
}

TEST_P(EachKind, AnOffsetOfHalfAPageNeedsSixBits) {
  attach(GetParam(), 32);
  post_receive(srq, join(target.data(0, 8)));
  send_to_srq(Bytes(8));
  EXPECT_EQ(outcome(), has_wq() ? "local_prot_err" : "ok");
}

TEST_P(EachKind, ThePageListMustCoverTheOffsetToo) {
  Bytes command = srq_command(GetParam(), srq, 1);
  command.resize(command.size() - sizeof(Be64));
  EXPECT_TRUE(refused(create(command), bad_input_length, "spans 3 pages"));
}

TEST_P(EachKind, TheIssiDecidesWhichCommandsExist) {
  const auto other = GetParam() == SrqCommand::srq ? SrqCommand::rmp : SrqCommand::srq;
  EXPECT_TRUE(refused(create(srq_command(other, srq)), bad_operation));
}

TEST_P(EachKind, ReportsItsLimitOnceThenItsQpsLastWqe) {
  attach(GetParam());
  for (int i = 0; i < 4; ++i) {
    post_receive(srq, {});
  }
  arm(3);
  send_to_srq({});
  EXPECT_THAT(events(), IsEmpty());
  EXPECT_EQ(queried_limit(), 3U);
  send_to_srq({});
  send_to_srq({});
  EXPECT_THAT(events(), ElementsAre(event(EventType::srq_rq_limit, srq.number)));
  EXPECT_EQ(queried_limit(), 0U);

  Command<hw::DestroySrqIn> destroy{opcode(
      {Opcode::destroy_srq, Opcode::destroy_xrc_srq, Opcode::destroy_rmp, Opcode::destroy_xrq})};
  destroy.set(hw::DestroySrqIn::srqn, srq.number);
  if (kind != SrqCommand::xrc_srq) {
    force(Opcode::to_err_qp, b);
    EXPECT_THAT(events(), ElementsAre(event(EventType::srq_last_wqe, b.number)));
    EXPECT_TRUE(refused(host.run(destroy), bad_resource_state));
    host.must(Command<hw::DestroyQpIn>{Opcode::destroy_qp}.set(hw::DestroyQpIn::qpn, b.number));
  }
  EXPECT_TRUE(succeeded(host.run(destroy)));
}

TEST_F(SharedQueue, AnRmpsStrideIsInBytes) {
  Bytes command = srq_command(SrqCommand::rmp, srq);
  const auto context = View<hw::CreateRmpIn>{command.data()}.at(hw::CreateRmpIn::ctx);
  context.at(hw::Rmpc::wq).set(hw::Wq::log_wq_stride, log_stride - 4);
  EXPECT_TRUE(refused(create(command), bad_parameter, "holds no data segment"));
}

TEST_F(SharedQueue, TheKindsAreNotInterchangeable) {
  srq = make_srq(SrqCommand::xrc_srq);
  EXPECT_TRUE(refused(host.run(qp_command(a, ServiceType::rc, on(srq))), bad_parameter));
  EXPECT_TRUE(refused(host.run(Command<hw::DestroyRmpIn>{Opcode::destroy_rmp}.set(
                          hw::DestroyRmpIn::rmpn, srq.number)),
                      bad_resource, "is an xrc_srq"));
}

TEST_F(SharedQueue, XrcTakesItsPdAndCqFromTheSrqOfItsOwnDomain) {
  attach(SrqCommand::xrc_srq);
  const TestCq qps_cq = std::exchange(cq, make_cq(4));
  pd = host.alloc_pd();
  const Region region = make_region(100);
  srq = make_srq(SrqCommand::xrc_srq);
  post_receive(srq, {});
  post(a, {rdma_write_imm, 0},
       join(hw::XrcSegment{srq.number}, region.remote(), inline_segment(pattern(8))));
  EXPECT_EQ(next().opcode(), hw::CqeOpcode::resp_wr_imm);
  EXPECT_EQ(region.read(0, 8), pattern(8));

  xrcd = alloc_xrcd();
  srq = make_srq(SrqCommand::xrc_srq);
  post_receive(srq, {});
  send_to_srq({});
  cq = qps_cq;
  EXPECT_EQ(outcome(), "remote_inval_req_err");
}

class TagMatching : public SharedQueue {
 protected:
  void SetUp() override {
    srq = make_srq(SrqCommand::xrq);
    std::tie(a, b) = make_pair(ServiceType::rc, {}, [&](View<Qpc> qpc) {
      on(srq)(qpc.set(Qpc::no_sq, 1).set(Qpc::offload_type, hw::qp_offload_rendezvous));
    });
    list_qp = make_qp(ServiceType::rc, on(srq));
    connect(list_qp, list_qp.number);
  }

  hw::TagCqeHead operate(hw::TagOpcode opcode, hw::TagMatchingSegment segment,
                         const Bytes& data = {}) {
    segment.opcode = to_underlying(opcode) << hw::tag_opcode_shift;
    segment.flags |= hw::tag_flag_cqe_request;
    post(list_qp, {tag_matching, 0}, join(segment, data));
    const hw::Cqe cqe = next();
    EXPECT_EQ(cqe.opcode(), hw::CqeOpcode::no_packet);
    return load<hw::TagCqeHead>(&cqe);
  }

  // Entry n gets the bytes of the target from n * 4000.
  hw::TagCqeHead append(uint64_t tag, uint64_t tag_mask = ~uint64_t{0}) {
    const hw::DataSegment buffer = target.data(size_t{appended} * 4000, 4000);
    return operate(hw::TagOpcode::append,
                   {.index = ++appended, .append_tag = tag, .append_mask = tag_mask}, join(buffer));
  }

  static hw::TagHeader header(TagHeaderOpcode opcode, uint64_t tag) {
    return {opcode, {}, 99, tag};
  }

  // The next CQE as "operation entry length".
  std::string next_match() {
    last = next();
    EXPECT_EQ(last.app, hw::cqe_app_tag_matching);
    return fmt::format("{} {} {}", name_of(static_cast<CqeTagOp>(last.app_op)),
                       last.app_info.value(), last.byte_cnt.value());
  }

  TestQp list_qp;
  uint16_t appended = 0;
  hw::Cqe last{};
  Region source = make_region(5000);
};

TEST_F(TagMatching, AnEagerMessageTakesTheOldestMatchWithoutItsHeader) {
  append(0x20);
  append(0x10, 0xf0);
  append(0x17);
  for (const int entry : {1, 2}) {
    send_to_srq(join(header(TagHeaderOpcode::eager, 0x17), pattern(50)));
    EXPECT_EQ(next_match(), fmt::format("consumed_msg {} 50", entry));
    EXPECT_EQ(join(load<hw::TagHeader>(&last)), join(header(TagHeaderOpcode::eager, 0x17)));
    EXPECT_EQ(target.read(entry * 4000, 50), pattern(50));
  }
  EXPECT_EQ(operate(hw::TagOpcode::remove, {.index = 1}).success, 0U);
  EXPECT_EQ(operate(hw::TagOpcode::remove, {.index = 0}).success, hw::tag_cqe_success);
}

TEST_F(TagMatching, ALongMessageIsConsumedFirstAndCompletesLater) {
  append(1);
  append(1);
  source.write(0, join(header(TagHeaderOpcode::eager, 1), pattern(4001)));
  post(a, {send, 0}, join(source.data(0, 4016)));
  EXPECT_EQ(next_match(), "consumed 0 0");
  EXPECT_EQ(next_match(), "expected 0 4000");
  EXPECT_EQ(target.read(0, 4000), pattern(4000));
  post(a, {send, 0}, join(source.data(0, 4017)));
  EXPECT_EQ(next_match(), "consumed 1 0");
  EXPECT_EQ(next_match(), "msg_completion_canceled 1 0");
}

TEST_F(TagMatching, NewTagsLieDormantUntilSoftwareHasSeenTheUnexpected) {
  const Bytes message = join(header(TagHeaderOpcode::eager, 5), pattern(8));
  const auto arrival = [&] {
    post_receive(srq, join(target.data(16000, 100)));
    send_to_srq(message);
    return next_match();
  };
  EXPECT_EQ(arrival(), "unexpected 0 24");
  EXPECT_EQ(target.read(16000, 24), message);
  EXPECT_EQ(append(5).hw_phase_cnt, 1);
  EXPECT_EQ(arrival(), "unexpected 0 24");
  operate(hw::TagOpcode::nop, {.flags = hw::tag_flag_sw_count, .sw_cnt = 1});
  EXPECT_EQ(arrival(), "unexpected 0 24");
  operate(hw::TagOpcode::nop, {.flags = hw::tag_flag_sw_count, .sw_cnt = 3});
  EXPECT_EQ(arrival(), "consumed_msg 0 8");

  send_to_srq(join(header(TagHeaderOpcode::no_tag, 5)));
  EXPECT_EQ(next_match(), "no_tag 0 16");
  EXPECT_EQ(operate(hw::TagOpcode::nop, {}).hw_phase_cnt, 3);
}

TEST_F(TagMatching, ARendezvousIsReadAndFinishedByTheDevice) {
  append(9);
  source.write(0, pattern(4000));
  const hw::RendezvousHeader where{source.address, source.key, 4000};
  post_receive(a, join(source.data(4000, 64)));
  send_to_srq(join(header(TagHeaderOpcode::rndv, 9), where));
  EXPECT_EQ(next_match(), "consumed 0 0");
  EXPECT_EQ(load<hw::TagHeader>(&last).tag, 9U);
  EXPECT_EQ(next_match(), "expected 0 4000");
  EXPECT_EQ(load<hw::TagHeader>(&last).tag, 0U);
  EXPECT_EQ(target.read(0, 4000), pattern(4000));
  EXPECT_EQ(next().qpn(), a.number);
  EXPECT_EQ(source.read(4000, 32), join(header(TagHeaderOpcode::fin, 9), where));
}

TEST_F(TagMatching, ARendezvousLargerThanItsBufferIsLeftToSoftware) {
  append(9);
  const Bytes request = join(header(TagHeaderOpcode::rndv, 9),
                             hw::RendezvousHeader{source.address, source.key, 4001});
  send_to_srq(request);
  EXPECT_EQ(next_match(), "consumed_msg_sw_rdnv 0 32");
  EXPECT_EQ(target.read(0, 32), request);
}

TEST_F(TagMatching, AnAppendBeyondTheListFails) {
  post(list_qp, {tag_matching, 0},
       join(hw::TagMatchingSegment{.opcode = 1 << hw::tag_opcode_shift, .index = 8},
            target.data(0, 8)));
  EXPECT_EQ(outcome(), "local_qp_op_err");
}

}  // namespace
}  // namespace rdmadev::mlx5::test
