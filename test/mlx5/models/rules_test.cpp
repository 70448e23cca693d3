// What the models refuse at register level, and what other drivers have shown that a card accepts.
#include "lib/base/bits.hpp"
#include "pmd/mlx5/hw/access_register.hpp"
#include "pmd/mlx5/hw/ethernet.hpp"
#include "pmd/mlx5/hw/mkey.hpp"
#include "pmd/mlx5/hw/qp.hpp"
#include "pmd/mlx5/hw/umem.hpp"
#include "pmd/mlx5/hw/vport.hpp"
#include "test/mlx5/firmware/test_host.hpp"
#include "test/mlx5/models/model_file.hpp"

namespace rdmadev::mlx5::test {
namespace {

using hw::CommandStatus;
using hw::Opcode;
using hw::Qpc;
using rdmadev::test::ModelFile;

// An RC QP with neither a send nor a receive queue.
Command<hw::CreateQpIn> bare_qp(TestHost& host, hw::TimestampFormat format = {}) {
  Command<hw::CreateQpIn> command{Opcode::create_qp};
  command.at(hw::CreateQpIn::qpc)
      .set(Qpc::pm_state, hw::PathMigrationState::migrated)
      .set(Qpc::pd, host.alloc_pd())
      .set(Qpc::no_sq, true)
      .set(Qpc::rq_type, hw::RqType::zero_size)
      .set(Qpc::ts_format, format);
  return command;
}

Command<hw::ModifyQpIn> transition(Opcode opcode, uint32_t qpn) {
  Command<hw::ModifyQpIn> command{opcode};
  command.set(hw::ModifyQpIn::qpn, qpn)
      .at(hw::ModifyQpIn::qpc)
      .set(Qpc::mtu, hw::QpMtu::bytes_1k)
      .at(Qpc::primary_address_path)
      .set(hw::Ads::vhca_port_num, 1);
  return command;
}

TEST(ModelRules, ARealTimeClockRulesOutFreeRunningTimeStamps) {
  TestHost host{"model=cx6dx"};
  host.bring_up();
  for (const Bytes& creation :
       {bare_qp(host).bytes, Command<hw::CreateSqIn>{Opcode::create_sq}.bytes,
        Command<hw::CreateRqIn>{Opcode::create_rq}.bytes}) {
    EXPECT_TRUE(refused(host.run_raw(creation, hw::MboxOut::size_bytes),
                        CommandStatus::bad_parameter, "ts_format"));
  }
  EXPECT_TRUE(succeeded(host.run(bare_qp(host, hw::TimestampFormat::device_default))));
}

TEST(ModelRules, AVirtualFunctionMayNotSetOrCountItsPort) {
  TestHost host{"model=vf"};
  host.bring_up();
  const auto access = [](hw::RegisterId id, hw::AccessRegisterOpMod op_mod, size_t size) {
    return Command<hw::AccessRegisterIn>{Opcode::access_reg, to_underlying(op_mod)}
        .set(hw::AccessRegisterIn::register_id, id)
        .append(std::vector<uint64_t>(size / sizeof(uint64_t)));
  };
  auto paos = access(hw::RegisterId::paos, hw::AccessRegisterOpMod::write, hw::PaosReg::size_bytes);
  View<hw::PaosReg>{&paos.bytes[hw::AccessRegisterIn::size_bytes]}
      .set(hw::PaosReg::local_port, 1)
      .set(hw::PaosReg::ase, true);
  const auto ppcnt =
      access(hw::RegisterId::ppcnt, hw::AccessRegisterOpMod::read, hw::PpcntReg::size_bytes);
  Command<hw::ModifyNicVportContextIn> mtu{Opcode::modify_nic_vport_context};
  mtu.at(hw::ModifyNicVportContextIn::field_select).set(hw::ModifyNicVportFieldSelect::mtu, true);
  mtu.at(hw::ModifyNicVportContextIn::nic_vport_context).set(hw::NicVportContext::mtu, 1523);
  for (const Bytes& command : {paos.bytes, ppcnt.bytes, mtu.bytes}) {
    EXPECT_TRUE(refused(host.run_raw(command, 512), CommandStatus::bad_parameter, "owns the port"));
  }
  EXPECT_EQ(host.mac(), (std::array<uint8_t, 6>{}));
}

TEST(ModelRules, OnInfiniBandItsPathsNeedAGrh) {
  TestHost host{"model=vf,link=ib"};
  host.bring_up();
  const uint32_t qpn = host.must<hw::CreateQpOut>(bare_qp(host)).get(hw::CreateQpOut::qpn);
  host.must(transition(Opcode::rst2init_qp, qpn));
  auto to_rtr = transition(Opcode::init2rtr_qp, qpn);
  EXPECT_TRUE(refused(host.run(to_rtr), CommandStatus::bad_parameter, "GRH"));
  to_rtr.at(hw::ModifyQpIn::qpc).at(Qpc::primary_address_path).set(hw::Ads::grh, true);
  EXPECT_TRUE(succeeded(host.run(to_rtr)));
}

TEST(ModelRules, AnEmbeddedFunctionMustSaySo) {
  const ModelFile card{"init.embedded_cpu=1"};
  TestHost host{card.key()};
  host.start_command_queue();
  EXPECT_TRUE(refused(host.run(Command{Opcode::enable_hca}), CommandStatus::bad_parameter,
                      "embedded_cpu_function=0"));
}

TEST(ModelRules, StrictKeysMayBeRuledOut) {
  const ModelFile card{"general.mkc_order_write_after_write_ro_only=1"};
  TestHost host{card.key()};
  host.bring_up();
  EXPECT_TRUE(refused(host.run(Command<hw::CreateMkeyIn>{Opcode::create_mkey}),
                      CommandStatus::bad_parameter, "relaxed_ordering_write"));
}

TEST(ModelRules, AUmemNeedsItsCapabilityAndAlignedPages) {
  const auto creation = [](uint64_t page) {
    Command<hw::CreateUmemIn> command{Opcode::create_umem};
    command.append({page}).at(hw::CreateUmemIn::umem).set(hw::Umem::num_of_mtt, 1);
    return command;
  };
  TestHost host;
  host.bring_up();
  EXPECT_TRUE(succeeded(host.run(creation(0x1000 | hw::mtt_read))));
  EXPECT_TRUE(refused(host.run(creation(0x1800)), CommandStatus::bad_parameter, "not aligned"));
  TestHost old{"model=cx4lx"};
  old.bring_up();
  EXPECT_TRUE(refused(old.run(creation(0x1000)), CommandStatus::bad_operation, "capability"));
}

// tinygrad's mlxdev.py does both on a ConnectX-6.
TEST(OtherDrivers, MayLeaveOutATransitionsReservedTailAndAskFor2To18Qps) {
  TestHost host;
  host.bring_up();
  const uint32_t qpn = host.must<hw::CreateQpOut>(bare_qp(host)).get(hw::CreateQpOut::qpn);
  auto to_init = transition(Opcode::rst2init_qp, qpn);
  to_init.bytes.resize(252);
  EXPECT_TRUE(refused(host.run(to_init), CommandStatus::bad_input_length));
  to_init.bytes.resize(256);
  EXPECT_TRUE(succeeded(host.run(to_init)));
  EXPECT_EQ(host.capabilities(hw::CapabilityType::general, hw::CapabilityMode::maximum)
                .at(hw::QueryHcaCapOut::cmd_hca_cap)
                .get(hw::CmdHcaCap::log_max_qp),
            18U);
}

}  // namespace
}  // namespace rdmadev::mlx5::test
