// The states of a queue pair, and commands that do not block.
#include <cstring>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class States : public Verbs {
 protected:
  static int take(const Qp& qp, const Step& step) {
    return rdmadev_modify_qp(qp.qp, &step.attr, step.mask);
  }

  static int finish(rdmadev_op* op) {
    int result = 0;
    target.await("an operation", [&] { return (result = rdmadev_op_poll(op)) != -EINPROGRESS; });
    return result;
  }

  void expect_traffic(const Pair& pair) {
    Buffer& from = buffer(3000);
    Buffer& to = buffer(3000);
    pair.b.receive({to.sge()}, 77);
    ASSERT_EQ(pair.a.run(send({from.sge()})), success);
    EXPECT_TRUE(completes(pair.b.cq, 77));
    EXPECT_TRUE(to.received(0, from.view()));
  }
};

TEST_F(States, QueryGivesBackWhatWasSet) {
  const Plan plan = {.cap = {20, 30, 2, 3, 40},
                     .access = remote_read,
                     .mtu = 512,
                     .psn = 0x123456,
                     .reads = 2,
                     .timeout = 17,
                     .retry = 5,
                     .rnr_retry = 3,
                     .rnr_timer = 12};
  const Qp qp = make_qp(plan);
  EXPECT_EQ(qp.state(), RDMADEV_QPS_RESET);
  for (Step step : steps_to_connect(plan, 0xabcdef, 0x654321)) {
    step.attr.path.sl = target.port.link_layer == RDMADEV_LINK_LAYER_INFINIBAND ? 3 : 0;
    ok(take(qp, step));
    EXPECT_EQ(qp.state(), step.attr.qp_state);
  }
  const rdmadev_qp_attr got = qp.query();
  EXPECT_EQ(std::tuple(got.qp_access_flags, got.path_mtu, got.dest_qp_num, got.rq_psn, got.sq_psn),
            std::tuple(remote_read, 512U, 0xabcdefU, 0x654321U, 0x123456U));
  EXPECT_EQ(std::tuple(got.max_rd_atomic, got.max_dest_rd_atomic, got.timeout, got.retry_cnt,
                       got.rnr_retry, got.min_rnr_timer),
            std::tuple(2, 2, 17, 5, 3, 12));
  EXPECT_EQ(std::to_array(got.path.dgid.raw), std::to_array(target.path.dgid.raw));
  EXPECT_EQ(std::to_array(got.path.dmac), std::to_array(target.path.dmac));
  EXPECT_EQ(got.path.dlid, target.path.dlid);
  EXPECT_EQ(got.path.sl, target.port.link_layer == RDMADEV_LINK_LAYER_INFINIBAND ? 3 : 0);
  EXPECT_TRUE(got.cap.max_send_wr >= 20 && got.cap.max_recv_wr >= 30 && got.cap.max_send_sge >= 2 &&
              got.cap.max_recv_sge >= 3 && got.cap.max_inline_data >= 40);
}

TEST_F(States, PsnsCountPackets) {
  const auto [a, b] = connect({.mtu = 256, .psn = 0xfffffe});
  Buffer& from = buffer(1000);
  Buffer& to = buffer(1000);
  ASSERT_EQ(a.run(write({from.sge()}, to.remote())), success);
  EXPECT_TRUE(to.received(0, from.view()));
  EXPECT_EQ(a.query().sq_psn, 2U);
  EXPECT_EQ(b.query().rq_psn, 2U);
}

TEST_F(States, EveryStateLeadsToErrorAndToReset) {
  const Plan plan;
  const Qp qp = make_qp(plan);
  const std::vector<Step> steps = steps_to_connect(plan, qp.number(), 0);
  for (size_t depth = 1; depth <= steps.size(); ++depth) {
    for (const bool through_error : {false, true}) {
      for (size_t index = 0; index < depth; ++index) {
        ok(take(qp, steps[index]));
      }
      qp.receive({}, depth);
      if (through_error) {
        qp.move(RDMADEV_QPS_ERR);
        qp.move(RDMADEV_QPS_ERR);
        EXPECT_EQ(qp.state(), RDMADEV_QPS_ERR);
        EXPECT_TRUE(completes(qp.cq, depth, flushed));
      }
      qp.move(RDMADEV_QPS_RESET);
      EXPECT_EQ(qp.state(), RDMADEV_QPS_RESET);
    }
  }
  qp.move(RDMADEV_QPS_RESET);
  EXPECT_TRUE(stays_empty(qp.cq));
}

TEST_F(States, NoStateCanBeSkippedOrRevisited) {
  const Plan plan;
  const Qp qp = make_qp(plan);
  const std::vector<Step> steps = steps_to_connect(plan, qp.number(), 0);
  EXPECT_TRUE(fails_with(take(qp, steps[1]), -EINVAL));
  EXPECT_TRUE(fails_with(take(qp, steps[2]), -EINVAL));
  ok(take(qp, steps[0]));
  EXPECT_TRUE(fails_with(take(qp, steps[2]), -EINVAL));
  ok(take(qp, steps[1]));
  EXPECT_TRUE(fails_with(take(qp, steps[0]), -EINVAL));
  ok(take(qp, steps[2]));
  EXPECT_TRUE(fails_with(take(qp, steps[1]), -EINVAL));
  EXPECT_TRUE(fails_with(qp.try_move(RDMADEV_QPS_SQE), -EINVAL));
  EXPECT_TRUE(fails_with(qp.try_move(static_cast<rdmadev_qp_state>(7)), -EINVAL));
  EXPECT_EQ(qp.state(), RDMADEV_QPS_RTS);
  qp.move(RDMADEV_QPS_ERR);
  EXPECT_TRUE(fails_with(qp.try_move(RDMADEV_QPS_RTS), -EINVAL));
}

TEST_F(States, EachNeededAttributeIsNeededAndNoOtherIsTaken) {
  const Plan plan;
  const Qp qp = make_qp(plan);
  for (const Step& step : steps_to_connect(plan, qp.number(), 0)) {
    for (uint32_t bit = RDMADEV_QP_STATE << 1; bit != 0; bit <<= 1) {
      if ((step.mask & bit) != 0) {
        EXPECT_TRUE(fails_with(take(qp, {step.attr, step.mask & ~bit}), -EINVAL)) << bit;
      }
    }
    EXPECT_TRUE(fails_with(take(qp, {step.attr, step.mask | RDMADEV_QP_QKEY}), -EINVAL));
    EXPECT_TRUE(fails_with(take(qp, {step.attr, step.mask | 1U << 30}), -EINVAL));
    ok(take(qp, step));
  }
}

TEST_F(States, ValuesOutOfRangeAreRefused) {
  using Spoil = void (*)(rdmadev_qp_attr&);
  const std::vector<Spoil> spoilers[] = {
      {[](rdmadev_qp_attr& attr) { attr.qp_access_flags = 1 << 20; }},
      {[](rdmadev_qp_attr& attr) { attr.path_mtu = 1000; },
       [](rdmadev_qp_attr& attr) { attr.path_mtu = 0; },
       [](rdmadev_qp_attr& attr) { attr.path_mtu = 2 * target.port.active_mtu; },
       [](rdmadev_qp_attr& attr) { attr.dest_qp_num = 1 << 24; },
       [](rdmadev_qp_attr& attr) { attr.rq_psn = 1 << 24; },
       [](rdmadev_qp_attr& attr) { attr.min_rnr_timer = 32; },
       [](rdmadev_qp_attr& attr) { attr.max_dest_rd_atomic = 255; },
       [](rdmadev_qp_attr& attr) { attr.path.sgid_index = 255, attr.path.dgid.raw[0] |= 0xfe; }},
      {[](rdmadev_qp_attr& attr) { attr.sq_psn = 1 << 24; },
       [](rdmadev_qp_attr& attr) { attr.timeout = 32; },
       [](rdmadev_qp_attr& attr) { attr.retry_cnt = 8; },
       [](rdmadev_qp_attr& attr) { attr.rnr_retry = 8; },
       [](rdmadev_qp_attr& attr) { attr.max_rd_atomic = 255; }},
  };
  const Plan plan;
  const Qp qp = make_qp(plan);
  const std::vector<Step> steps = steps_to_connect(plan, qp.number(), 0);
  for (size_t index = 0; index < steps.size(); ++index) {
    for (size_t which = 0; which < spoilers[index].size(); ++which) {
      Step step = steps[index];
      spoilers[index][which](step.attr);
      ASSERT_TRUE(fails_with(take(qp, step), -EINVAL)) << "step " << index << ", case " << which;
    }
    ok(take(qp, steps[index]));
  }
}

TEST_F(States, PostingWaitsForTheRightState) {
  const Plan plan;
  const Qp qp = make_qp(plan);
  EXPECT_FALSE(qp.try_receive({}));
  for (const Step& step : steps_to_connect(plan, qp.number(), plan.psn)) {
    EXPECT_EQ(qp.refusal(send({})), -EINVAL);
    ok(take(qp, step));
    qp.receive({}, step.attr.qp_state);
  }
  qp.post(send({}).unsignalled());
  EXPECT_TRUE(completes(qp.cq, RDMADEV_QPS_INIT));
}

TEST_F(States, RightsChangeInInitAndInRts) {
  const Plan plan = {.access = 0};
  const Pair pair = {make_qp(plan), make_qp(plan)};
  join(pair.a, plan, pair.b.number(), plan.psn);
  const std::vector<Step> steps = steps_to_connect(plan, pair.a.number(), plan.psn);
  ok(take(pair.b, steps[0]));
  ok(pair.b.try_move(RDMADEV_QPS_INIT, {.qp_access_flags = remote_write}, RDMADEV_QP_ACCESS_FLAGS));
  ok(take(pair.b, steps[1]));
  ok(take(pair.b, steps[2]));
  Buffer& near = buffer(16);
  Buffer& far = buffer(16);
  ASSERT_EQ(pair.a.run(write({near.sge(0, 8)}, far.remote())), success);
  EXPECT_TRUE(far.received(0, near.view(0, 8)));

  // With no state named, it stays as it is.
  const rdmadev_qp_attr change{
      .size = sizeof change, .qp_access_flags = remote_read, .min_rnr_timer = 9};
  ok(rdmadev_modify_qp(pair.b.qp, &change, RDMADEV_QP_ACCESS_FLAGS | RDMADEV_QP_MIN_RNR_TIMER));
  EXPECT_EQ(pair.b.query().min_rnr_timer, 9);
  ASSERT_EQ(pair.a.run(read({near.sge(8, 8)}, far.remote(8))), success);
  EXPECT_TRUE(near.received(8, far.view(8, 8)));
  EXPECT_NE(pair.a.run(write({near.sge(0, 8)}, far.remote(8))), success);
}

TEST_F(States, AQpInRtrAnswersAndReportsItsFirstPacket) {
  const Plan plan;
  const Pair pair = {make_qp(plan), make_qp(plan)};
  join(pair.a, plan, pair.b.number(), plan.psn);
  const std::vector<Step> steps = steps_to_connect(plan, pair.a.number(), plan.psn);
  ok(take(pair.b, steps[0]));
  ok(take(pair.b, steps[1]));
  expect_traffic(pair);
  EXPECT_EQ(await_event(RDMADEV_EVENT_COMM_EST).element.qp, pair.b.qp);
}

TEST_F(States, DrainingWorksOrIsRefused) {
  const Pair pair = connect();
  if (const int result = pair.a.try_move(RDMADEV_QPS_SQD)) {
    EXPECT_TRUE(fails_with(result, -EOPNOTSUPP));
  } else {
    EXPECT_EQ(await_event(RDMADEV_EVENT_SQ_DRAINED).element.qp, pair.a.qp);
    pair.a.move(RDMADEV_QPS_SQD);
    EXPECT_EQ(pair.a.state(), RDMADEV_QPS_SQD);
    pair.a.post({write({}, {})});
    EXPECT_TRUE(stays_empty(pair.a.cq));
    pair.a.move(RDMADEV_QPS_RTS);
    EXPECT_TRUE(completes(pair.a.cq, 0, success));
  }
  expect_traffic(pair);
}

TEST_F(States, AFailedConnectionWorksAgainAfterAReset) {
  const Pair pair = connect();
  Buffer& from = buffer(8);
  for (int round = 0; round < 3; ++round) {
    expect_traffic(pair);
    pair.b.receive({}, 1);
    pair.a.post({write({from.sge()}, {}), send({}), send({})});
    ASSERT_TRUE(completes(pair.a.cq, 0, RDMADEV_WC_REM_ACCESS_ERR));
    pair.a.move(RDMADEV_QPS_RESET);
    pair.b.move(RDMADEV_QPS_RESET);
    join(pair, {}, {});
  }
  expect_traffic(pair);
}

TEST_F(States, AConnectionIsMadeWithoutBlockingWhileTrafficRuns) {
  const Pair busy = connect();
  const auto finish_under_traffic = [&](rdmadev_op* op) {
    int result = 0;
    target.await("an operation", [&] {
      EXPECT_EQ(busy.a.run(write({}, {})), success);
      return (result = rdmadev_op_poll(op)) != -EINPROGRESS;
    });
    ok(result);
  };
  const Plan plan;
  const rdmadev_qp_init_attr attr = init_attr(plan);
  Pair pair = {{.cq = attr.send_cq}, make_qp(plan)};
  rdmadev_op* op = nullptr;
  ok(rdmadev_create_qp_async(pd, &attr, &pair.a.qp, &op));
  finish_under_traffic(op);
  own(Kind::qp, pair.a.qp, rdmadev_destroy_qp);
  for (const Step& step : steps_to_connect(plan, pair.b.number(), plan.psn)) {
    ok(rdmadev_modify_qp_async(pair.a.qp, &step.attr, step.mask, &op));
    finish_under_traffic(op);
  }
  join(pair.b, plan, pair.a.number(), plan.psn);
  expect_traffic(pair);
}

// More than a card has command slots, polled in the other order, with a blocking command between.
TEST_F(States, ManyRegistrationsRunAtOnce) {
  std::vector<std::pair<Buffer*, rdmadev_op*>> pending(target.quick ? 40 : 100);
  for (auto& [memory, op] : pending) {
    memory = &unregistered(5000, 100);
    ok(rdmadev_reg_mr_async(pd, memory->at(), memory->size(), local_write | remote_write,
                            &memory->mr, &op));
  }
  const auto [a, b] = connect();
  Buffer& from = buffer(5000);
  for (; !pending.empty(); pending.pop_back()) {
    const auto [memory, op] = pending.back();
    ok(finish(op));
    own(Kind::mr, memory->mr, rdmadev_dereg_mr);
    ASSERT_EQ(a.run(write({from.sge()}, memory->remote())), success);
    EXPECT_TRUE(memory->received(0, from.view()));
  }
}

using StatesOnEmulator = States;

TEST_F(StatesOnEmulator, AnOperationDoesNotWaitForSilentFirmware) {
  // The firmware of a qedr card first hears of a QP at RTR.
  const std::string command =
      std::string_view(target.info.driver) == "qedr" ? "CREATE_QP" : "INIT2RTR_QP";
  reopen_with("timeout_ms=500,stall=" + command);
  const Qp qp = make_qp();
  const std::vector<Step> steps = steps_to_connect({}, 2, 0);
  ok(take(qp, steps[0]));
  rdmadev_op* op = nullptr;
  ok(rdmadev_modify_qp_async(qp.qp, &steps[1].attr, steps[1].mask, &op));
  EXPECT_EQ(rdmadev_op_poll(op), -EINPROGRESS);
  EXPECT_TRUE(fails_with(finish(op), -ETIMEDOUT, command));
  disown_all();
  rdmadev_close(std::exchange(target.device, nullptr));
}

TEST_F(StatesOnEmulator, AFailedOperationReportsWhenPolledAndLeavesNothing) {
  // Only an mlx5 QP needs a command before it leaves RESET.
  const std::string_view driver = target.info.driver;
  const bool by_region = driver != "mlx5";
  const std::string command = !by_region         ? "CREATE_QP"
                              : driver == "mlx4" ? "SW2HW_MPT"
                                                 : "REGISTER_MR";
  reopen_with("fail=" + command);
  const rdmadev_qp_init_attr attr = init_attr({});
  rdmadev_qp* qp = nullptr;
  rdmadev_mr* mr = nullptr;
  rdmadev_op* op = nullptr;
  ok(by_region ? rdmadev_reg_mr_async(pd, &op, 1, 0, &mr, &op)
               : rdmadev_create_qp_async(pd, &attr, &qp, &op));
  EXPECT_LT(finish(op), 0);
  EXPECT_NE(std::strstr(rdmadev_error(), command.c_str()), nullptr) << rdmadev_error();
  EXPECT_TRUE(qp == nullptr && mr == nullptr);
}

}  // namespace
}  // namespace conformance
