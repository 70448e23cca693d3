// An Ethernet card on the test host, with an SQ and what it takes to receive.
#pragma once

#include "pmd/mlx5/hw/access_register.hpp"
#include "pmd/mlx5/hw/ethernet.hpp"
#include "pmd/mlx5/hw/flow_table.hpp"
#include "pmd/mlx5/hw/vport.hpp"
#include "test/mlx5/verbs/verbs_host.hpp"

namespace rdmadev::mlx5::test {

using Headers = hw::FteMatchSetLyr24;

struct TestRq {
  uint32_t number = 0;
  TestCq cq;
  Region memory;
};

struct Received {
  hw::Cqe cqe;
  Bytes frame;
};

// It borrows the verbs fixture's keys and CQs.
class Nic : public VerbsTest {
 public:
  static constexpr uint32_t buffer_size = 4096;

  explicit Nic(const std::string& keys);

  using VerbsTest::host;
  using VerbsTest::outcome;
  using VerbsTest::pd;

  template <class Register>
  Reply<hw::AccessRegisterOut> write_register(hw::RegisterId id, const Edit<Register>& edit) {
    Command<hw::AccessRegisterIn> command{hw::Opcode::access_reg};
    command.set(hw::AccessRegisterIn::register_id, id).bytes.resize(16 + Register::size_bytes);
    edit(View<Register>{&command.bytes[16]}.set(Register::local_port, 1));
    return host.run<hw::AccessRegisterOut>(command, Register::size_bytes);
  }
  RawReply modify_vport(Field<hw::ModifyNicVportFieldSelect> selected,
                        const Edit<hw::NicVportContext>& edit);

  RawReply move_sq(hw::SqcState from, hw::SqcState to);
  RawReply move_rq(const TestRq& rq, hw::SqcState from, hw::SqcState to);
  // Ready, with eight buffers posted.
  TestRq make_rq(const Edit<hw::Rqc>& edit = {});
  uint32_t make_tir(const Edit<hw::Tirc>& edit);
  uint32_t make_tir(const TestRq& rq) { return make_tir(with(hw::Tirc::inline_rqn, rq.number)); }
  uint32_t make_table(uint32_t level, const Edit<hw::FlowTableContext>& edit = {});
  void set_root(uint32_t table);
  // Makes a group of one entry, and the entry.
  RawReply add_rule(uint32_t table, uint32_t index, const Edit<Headers>& mask,
                    const Edit<Headers>& value, hw::FlowDestinationType type, uint32_t destination);
  // Steers every frame to the TIR.
  void receive_all(uint32_t tir);

  // An MSS asks for segmentation. Returns the completion's outcome().
  std::string send(const Bytes& frame, uint16_t inline_size = 14, uint8_t checksums = 0,
                   uint16_t mss = 0);
  std::vector<Received> receive(TestRq& rq);

  uint32_t domain = 0;

 private:
  void TestBody() override {}
  Buffer fill_queue(View<hw::Wq> wq, unsigned log_wqe_size);

  uint32_t sq_ = 0;
  Buffer sq_buffer_;
  uint16_t sent_ = 0;
  Region outgoing_;
};

}  // namespace rdmadev::mlx5::test
