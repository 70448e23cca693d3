// Which port the driver uses, and as which type.
#include <rdmadev_mad.h>

#include "test/mlx4/rig.hpp"

namespace rdmadev::mlx4 {
namespace {

using hw::Opcode;

class PortChoice : public Rig {
 protected:
  void SetUp() override {}

  // With no QP, which a port without a LID could not connect.
  rdmadev_port_info port_with(const std::string& keys) {
    check(device != nullptr ? rdmadev_close(std::exchange(device, nullptr)) : 0);
    check(rdmadev_open(("emu_mlx4" + keys).c_str(), &device));
    rdmadev_port_info port{.size = sizeof port};
    check(rdmadev_query_port(device, &port));
    return port;
  }

  static std::string error_of(const std::string& spec) {
    rdmadev_device* refused = nullptr;
    return rdmadev_open(spec.c_str(), &refused) == 0 ? "it opened" : rdmadev_error();
  }
};

TEST_F(PortChoice, TheKeyDecidesTheTypeThenTheCableAndThenTheFirmware) {
  constexpr uint32_t ib = RDMADEV_LINK_LAYER_INFINIBAND;
  constexpr uint32_t eth = RDMADEV_LINK_LAYER_ETHERNET;
  for (const auto& [keys, type] : {std::pair{",vpi=ib,port_type=eth", eth},
                                   {",vpi=eth,link=ib,port_type=ib", ib},
                                   {",vpi=sense,port_type=eth,stall=sense_port", eth},
                                   {",vpi=sense", eth},
                                   {",vpi=sense,link=ib", ib},
                                   {",vpi=sense,cabled_port=2,phys_port=2", eth},
                                   {",vpi=sense,cabled_port=2", ib},
                                   {",vpi=sense,link=ib,fail=sense_port", ib},
                                   {",vpi=eth,stall=sense_port", eth},
                                   {",vpi=ib,link=ib,stall=sense_port", ib},
                                   {",port_type=eth", eth},
                                   {",link=ib,port_type=ib", ib}}) {
    EXPECT_EQ(port_with(keys).link_layer, type) << keys;
  }
}

TEST_F(PortChoice, AWrongChoiceIsNamedWithItsRemedy) {
  for (const auto& [spec, message] :
       {std::pair{"emu_mlx4,port_type=ib", "port 1 can only be eth: leave out port_type=ib"},
        {"emu_mlx4,link=ib,port_type=eth", "port 1 can only be ib"},
        {"emu_mlx4,vpi=ib,ip=192.0.2.1", "port_type=eth makes it Ethernet"},
        {"emu_mlx4,port_type=roce", "port_type=roce"},
        {"emu_mlx4,phys_port=2", "the card has no port 2"},
        {"emu_mlx4,phys_port=0", "phys_port=0"},
        {"emu_mlx5,phys_port=2", "phys_port"}}) {
    EXPECT_THAT(error_of(spec), HasSubstr(message)) << spec;
  }
}

TEST_F(PortChoice, OnlyThePortThatHasTheCableIsUp) {
  for (const unsigned cabled : {1, 2}) {
    for (const unsigned used : {1, 2}) {
      EXPECT_EQ(port_with(fmt::format(",cabled_port={},phys_port={}", cabled, used)).state,
                cabled == used ? RDMADEV_PORT_ACTIVE : RDMADEV_PORT_DOWN);
    }
  }
}

TEST_F(PortChoice, TheSecondPortHasItsOwnAddressInTheCardsNode) {
  const std::string second = ",mac=02:00:00:00:00:07,cabled_port=2,phys_port=2";
  EXPECT_THAT(port_with(second).mac, testing::ElementsAre(2, 0, 0, 0, 0, 7));
  port_with(second + ",link=ib");
  rdmadev_info info{.size = sizeof info};
  rdmadev_subnet_info subnet{.size = sizeof subnet};
  check(rdmadev_query(device, &info));
  check(rdmadev_query_subnet(device, &subnet));
  EXPECT_EQ(subnet.port_guid, wire::guid_of({2, 0, 0, 0, 0, 7}));
  EXPECT_EQ(info.node_guid, wire::guid_of({2, 1, 0, 0, 0, 7}));
}

TEST_F(PortChoice, TheCardRefusesAPortThatItLacksAndAQpThatChangesItsPort) {
  Record<hw::ModifyQpIn> move;
  move.view()
      .set(hw::ModifyQpIn::optpar, hw::QpOptionalParameter::sched_queue)
      .at(hw::ModifyQpIn::context)
      .at(hw::QpContext::pri_path)
      .set(hw::QpPath::sched_queue, hw::sched_default | 1 << hw::sched_port_shift);
  for (const auto& [keys, reason] : {std::pair{"", "there is no port 2"},
                                     {",cabled_port=1", "names port 2, and the QP is on port 1"}}) {
    open(keys);
    EXPECT_THAT(
        refusal({.opcode = Opcode::rts2rts_qp, .modifier = qp().number, .input = mailbox_of(move)}),
        HasSubstr(reason));
    EXPECT_THAT(refusal({Opcode::init_port, 3}), HasSubstr("there is no port 3"));
  }
}

}  // namespace
}  // namespace rdmadev::mlx4
