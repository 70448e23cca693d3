// What the firmware refuses of keys, CQs and QPs.
#include <gmock/gmock.h>

#include "pmd/mlx5/hw/pd.hpp"
#include "test/mlx5/verbs/verbs_host.hpp"

namespace rdmadev::mlx5::test {
namespace {

using enum hw::CommandStatus;
using hw::Ads;
using hw::Cqc;
using hw::Mkc;
using hw::Opcode;
using hw::Qpc;
using hw::QpState;
using hw::ServiceType;

template <class Layout>
struct Mistake {
  Edit<Layout> edit;
  hw::CommandStatus status;
  std::string_view reason;
};

Edit<Qpc> with_path(Field<Ads> field, uint32_t value) {
  return [=](View<Qpc> context) { context.at(Qpc::primary_address_path).set(field, value); };
}

class Commands : public VerbsTest {
 protected:
  using VerbsTest::VerbsTest;

  // Each mistake is refused, and then the command as it should be succeeds.
  template <class In, class Layout>
  void expect_refusals(const Command<In>& good, NestedField<In, Layout> context,
                       const std::vector<Mistake<Layout>>& mistakes) {
    for (const auto& [edit, status, reason] : mistakes) {
      Command<In> command = good;
      edit(command.at(context));
      EXPECT_TRUE(refused(host.run(command), status, reason)) << reason;
    }
    EXPECT_TRUE(succeeded(host.run(good)));
  }
};

TEST_F(Commands, CreateMkeyChecksItsContextAndPages) {
  const Region region{scatter(3 * 4096, 0x123), 0, 0x123};
  auto good = mkey_command(region, 3 * 4096);
  const auto length = [](uint64_t len) { return [=](View<Mkc> mkc) { mkc.set(Mkc::len, len); }; };
  expect_refusals(good, hw::CreateMkeyIn::memory_key_mkey_entry,
                  {{with(Mkc::pd, pd + 1), bad_resource, "does not exist"},
                   {with(Mkc::log_page_size, 0), bad_parameter, "below 12"},
                   {with(Mkc::log_page_size, 20), bad_parameter, "not aligned"},
                   {length(4 * 4096), bad_parameter, "do not cover"},
                   {length(~uint64_t{0}), bad_parameter, "do not cover"},
                   {with(Mkc::translations_octword_size, 1), bad_parameter, "actual_size"},
                   {with(Mkc::translations_octword_size, ~0U), no_resources, "no room"},
                   {with(Mkc::length64, 1), bad_parameter, "physical"},
                   {with(Mkc::free, 1), bad_parameter, "umr_en"},
                   {with(Mkc::access_mode_4_2, 1), bad_parameter, "not offered"}});
  good.bytes.resize(good.bytes.size() - 8);
  EXPECT_TRUE(refused(host.run(good), bad_input_length));
}

TEST_F(Commands, CreateCqChecksItsContextAndPages) {
  TestCq made;
  expect_refusals(
      cq_command(made, 7), hw::CreateCqIn::cq_context,
      {{with(Cqc::c_eqn_or_apu_element, 0xee), bad_resource, "does not exist"},
       {with(Cqc::uar_page, host.uar + 1), bad_resource, "does not exist"},
       {with(Cqc::log_cq_size, 23), bad_parameter, "log_cq_size"},
       {with(Cqc::log_cq_size, 8), bad_input_length, "spans 4 pages"},
       {with(Cqc::page_offset, 1), bad_input_length, "spans 3 pages"},
       // A queue's page size is relative to 4 KiB.
       {with(Cqc::log_page_size, 12), bad_parameter, "not aligned"},
       {with(Cqc::cqe_sz, 3), bad_parameter, "cqe_sz"},
       {with(Cqc::cqe_comp_en, 1), bad_parameter, "not offered"},
       {[](View<Cqc> cqc) { cqc.set(Cqc::dbr_addr, 2); }, bad_parameter, "misaligned"}});
}

TEST_F(Commands, CreateQpChecksItsContextAndPages) {
  TestQp made;
  const auto tiny_rq = [](View<Qpc> qpc) {
    qpc.set(Qpc::log_rq_size, 0).set(Qpc::log_rq_stride, 0);
  };
  expect_refusals(qp_command(made, ServiceType::rc), hw::CreateQpIn::qpc,
                  {{with(Qpc::pm_state, 0), bad_parameter, "pm_state"},
                   {with(Qpc::st, 5), bad_parameter, "service type"},
                   {with(Qpc::st, ServiceType::xrc), bad_parameter, "no receive queue"},
                   {with(Qpc::pd, pd + 1), bad_resource, "does not exist"},
                   {with(Qpc::cqn_snd, 0), bad_resource, "CQ"},
                   {with(Qpc::cqn_rcv, 0), bad_resource, "CQ"},
                   {with(Qpc::uar_page, 0), bad_resource, "does not exist"},
                   {with(Qpc::rq_type, hw::RqType::shared), bad_resource, "SRQ"},
                   {with(Qpc::rq_type, 2), bad_parameter, "reserved"},
                   {with(Qpc::log_rq_stride, 6), bad_parameter, "stride"},
                   {with(Qpc::log_sq_size, 7), bad_input_length, "spans"},
                   {tiny_rq, bad_parameter, "misaligned"},
                   {with(Qpc::wq_signature, 1), bad_parameter, "not offered"},
                   {with(Qpc::offload_type, 1), bad_parameter, "no_sq"}});
}

TEST_F(Commands, EachTransitionChecksItsFields) {
  const TestQp qp = make_qp();
  expect_refusals(transition(Opcode::rst2init_qp, qp), hw::ModifyQpIn::qpc,
                  {{with(Qpc::st, ServiceType::uc), bad_parameter, "st is"},
                   {with_path(Ads::vhca_port_num, 0), bad_parameter, "no port"},
                   {with_path(Ads::pkey_index, 128), bad_parameter, "P_Key"},
                   {with(Qpc::atomic_mode, 0), bad_parameter, "atomic_mode"}});
  expect_refusals(transition(Opcode::init2rtr_qp, qp), hw::ModifyQpIn::qpc,
                  {{with(Qpc::mtu, 0), bad_parameter, "no MTU"},
                   {with(Qpc::mtu, 6), bad_parameter, "no MTU"},
                   {with(Qpc::log_msg_max, 31), bad_parameter, "log_msg_max"},
                   {with(Qpc::log_rra_max, 5), bad_parameter, "log_rra_max"},
                   {with_path(Ads::fl, 1), bad_parameter, "loopback"}});
  expect_refusals(transition(Opcode::rtr2rts_qp, qp), hw::ModifyQpIn::qpc,
                  {{with(Qpc::log_sra_max, 5), bad_parameter, "log_sra_max"}});
  EXPECT_EQ(state_of(qp), QpState::rts);
}

TEST_F(Commands, ATransitionNeedsItsOwnState) {
  const std::vector<std::pair<Opcode, QpState>> starts{
      {Opcode::rst2init_qp, QpState::rst},  {Opcode::init2init_qp, QpState::init},
      {Opcode::init2rtr_qp, QpState::init}, {Opcode::rtr2rts_qp, QpState::rtr},
      {Opcode::rts2rts_qp, QpState::rts},   {Opcode::sqerr2rts_qp, QpState::sqer},
      {Opcode::sqd_rts_qp, QpState::sqd}};
  const TestQp qp = make_qp();
  for (const auto& [step, state] : std::span{starts}.first(5)) {
    ASSERT_EQ(state_of(qp), state);
    for (const auto& [other, its_state] : starts) {
      if (its_state != state) {
        EXPECT_TRUE(refused(host.run(transition(other, qp)), bad_qp_state)) << name_of(other);
      }
    }
    host.must(transition(step, qp));
  }
  force(Opcode::to_err_qp, qp);
  EXPECT_EQ(state_of(qp), QpState::err);
  force(Opcode::to_rst_qp, qp);
  EXPECT_EQ(state_of(qp), QpState::rst);
}

TEST_F(Commands, OptionalParametersDependOnTheTransitionAndTheService) {
  const auto rts2rts = [&](const TestQp& qp, uint32_t mask) {
    auto command = transition(Opcode::rts2rts_qp, qp);
    command.set(hw::ModifyQpIn::opt_param_mask, mask).at(hw::ModifyQpIn::qpc).set(Qpc::rwe, 0);
    return host.run(command);
  };
  const auto writable = [&](const TestQp& qp) {
    const auto reply = host.must<hw::QueryQpOut>(
        Command<hw::QueryQpIn>{Opcode::query_qp}.set(hw::QueryQpIn::qpn, qp.number));
    return reply.at(hw::QueryQpOut::qpc).get<bool>(Qpc::rwe);
  };
  const TestQp rc = make_pair().first;
  const TestQp uc = make_pair(ServiceType::uc).first;
  EXPECT_TRUE(refused(rts2rts(rc, hw::optpar::retry_count), bad_parameter, "optional"));
  EXPECT_TRUE(refused(rts2rts(rc, hw::optpar::q_key), bad_parameter, "optional"));
  EXPECT_TRUE(refused(rts2rts(uc, hw::optpar::rre), bad_parameter, "optional"));
  EXPECT_TRUE(succeeded(rts2rts(rc, hw::optpar::rre)));
  EXPECT_TRUE(writable(rc));
  EXPECT_TRUE(succeeded(rts2rts(rc, hw::optpar::rwe)));
  EXPECT_FALSE(writable(rc));
}

TEST_F(Commands, AnObjectInUseCannotBeDestroyed) {
  const TestQp qp = make_qp();
  const auto destroy_cq =
      Command<hw::DestroyCqIn>{Opcode::destroy_cq}.set(hw::DestroyCqIn::cqn, cq.number);
  const auto dealloc_pd = Command<hw::DeallocPdIn>{Opcode::dealloc_pd}.set(hw::DeallocPdIn::pd, pd);
  const auto destroy_qp =
      Command<hw::DestroyQpIn>{Opcode::destroy_qp}.set(hw::DestroyQpIn::qpn, qp.number);
  EXPECT_TRUE(refused(host.run(destroy_cq), bad_resource_state));
  EXPECT_TRUE(refused(host.run(dealloc_pd), bad_resource_state));
  host.must(destroy_qp);
  EXPECT_TRUE(refused(host.run(destroy_qp), bad_resource));
  EXPECT_TRUE(succeeded(host.run(destroy_cq)));
  EXPECT_TRUE(succeeded(host.run(dealloc_pd)));
}

TEST_F(Commands, NumbersAreSparse) {
  std::vector<uint32_t> qpns;
  std::vector<uint32_t> keys;
  for (int i = 0; i < 16; ++i) {
    qpns.push_back(make_qp().number);
    keys.push_back(hw::mkey_index(make_free_key(hw::MkeyAccessMode::mtt)));
  }
  for (const auto& numbers : {qpns, keys}) {
    EXPECT_FALSE(std::ranges::is_sorted(numbers));
    EXPECT_GT(std::ranges::max(numbers), 1U << 20);
  }
}

TEST_F(Commands, APortHasOneOfEachSpecialQp) {
  for (const auto service : {ServiceType::qp0, ServiceType::qp1}) {
    TestQp second;
    EXPECT_GT(make_qp(service).number, 1U);
    EXPECT_TRUE(refused(host.run(qp_command(second, service)), resource_busy));
  }
}

class RoceCommands : public Commands {
 protected:
  RoceCommands() : Commands("") {}
};

TEST_F(RoceCommands, APathNeedsRoceAnAddressAndAHighSourcePort) {
  TestQp qp;
  EXPECT_TRUE(refused(host.run(qp_command(qp, ServiceType::qp0)), bad_parameter, "service type"));
  qp = make_qp();
  host.must(transition(Opcode::rst2init_qp, qp));
  auto good = transition(Opcode::init2rtr_qp, qp);
  with_path(Ads::udp_sport, 0xc000)(good.at(hw::ModifyQpIn::qpc));
  EXPECT_TRUE(refused(host.run(good), bad_parameter, "RoCE is not enabled"));
  host.enable_port();
  host.set_address(0, {192, 0, 2, 1});
  expect_refusals(good, hw::ModifyQpIn::qpc,
                  {{with_path(Ads::src_addr_index, 1), bad_parameter, "is not set"},
                   {with_path(Ads::udp_sport, 0xbfff), bad_parameter, "udp_sport"}});
}

}  // namespace
}  // namespace rdmadev::mlx5::test
