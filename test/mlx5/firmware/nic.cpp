#include "test/mlx5/firmware/nic.hpp"

#include "lib/base/bits.hpp"
#include "pmd/mlx5/hw/uar.hpp"

namespace rdmadev::mlx5::test {
namespace {

using hw::Opcode;
using hw::SqcState;

constexpr uint32_t posted_buffers = 8;

}  // namespace

// The doorbell record is in a second page.
Buffer Nic::fill_queue(View<hw::Wq> wq, unsigned log_wqe_size) {
  const Buffer buffer = host.allocate(2 * dma_page_size);
  wq.set(hw::Wq::wq_type, hw::WqType::cyclic)
      .set(hw::Wq::pd, pd)
      .set(hw::Wq::uar_page, host.uar)
      .set(hw::Wq::log_wq_stride, log_wqe_size)
      .set(hw::Wq::log_wq_sz, 6)
      .set(hw::Wq::dbr_addr, buffer.address() + dma_page_size);
  return buffer;
}

Nic::Nic(const std::string& keys) : VerbsTest(keys), outgoing_(make_region(2 * buffer_size)) {
  EXPECT_TRUE(succeeded(write_register<hw::PaosReg>(hw::RegisterId::paos, [](auto paos) {
    paos.set(hw::PaosReg::admin_status, hw::PortStatus::up).set(hw::PaosReg::ase, true);
  })));
  domain = host.must<hw::AllocTransportDomainOut>(Command{Opcode::alloc_transport_domain})
               .get(hw::AllocTransportDomainOut::transport_domain);
  Command<hw::CreateTisIn> tis{Opcode::create_tis};
  tis.at(hw::CreateTisIn::ctx).set(hw::Tisc::transport_domain, domain);

  Command<hw::CreateSqIn> sq{Opcode::create_sq};
  const auto context = sq.at(hw::CreateSqIn::ctx);
  context.set(hw::Sqc::cqn, cq.number)
      .set(hw::Sqc::flush_in_error_en, true)
      .set(hw::Sqc::tis_lst_sz, 1)
      .set(hw::Sqc::tis_num_0, host.must<hw::CreateTisOut>(tis).get(hw::CreateTisOut::tisn));
  sq_buffer_ = fill_queue(context.at(hw::Sqc::wq), 6);
  sq_ = host.must<hw::CreateSqOut>(sq.append({sq_buffer_.address()})).get(hw::CreateSqOut::sqn);
  EXPECT_TRUE(succeeded(move_sq(SqcState::rst, SqcState::rdy)));
}

RawReply Nic::modify_vport(Field<hw::ModifyNicVportFieldSelect> selected,
                           const Edit<hw::NicVportContext>& edit) {
  Command<hw::ModifyNicVportContextIn> command{Opcode::modify_nic_vport_context};
  command.at(hw::ModifyNicVportContextIn::field_select).set(selected, true);
  edit(command.at(hw::ModifyNicVportContextIn::nic_vport_context));
  return host.run(command);
}

RawReply Nic::move_sq(SqcState from, SqcState to) {
  Command<hw::ModifySqIn> command{Opcode::modify_sq};
  command.set(hw::ModifySqIn::sqn, sq_).set(hw::ModifySqIn::sq_state, from);
  command.at(hw::ModifySqIn::ctx).set(hw::Sqc::state, to);
  sent_ = to == SqcState::rst ? 0 : sent_;
  return host.run(command);
}

RawReply Nic::move_rq(const TestRq& rq, SqcState from, SqcState to) {
  Command<hw::ModifyRqIn> command{Opcode::modify_rq};
  command.set(hw::ModifyRqIn::rqn, rq.number).set(hw::ModifyRqIn::rq_state, from);
  command.at(hw::ModifyRqIn::ctx).set(hw::Rqc::state, to);
  return host.run(command);
}

TestRq Nic::make_rq(const Edit<hw::Rqc>& edit) {
  TestRq rq{.cq = make_cq(6), .memory = make_region(posted_buffers * buffer_size)};
  Command<hw::CreateRqIn> command{Opcode::create_rq};
  const auto context = command.at(hw::CreateRqIn::ctx).set(hw::Rqc::cqn, rq.cq.number);
  const Buffer buffer = fill_queue(context.at(hw::Rqc::wq), 4);
  if (edit) {
    edit(context);
  }
  for (uint32_t i = 0; i < posted_buffers; ++i) {
    store(&buffer.bytes[i * sizeof(hw::DataSegment)], rq.memory.data(i * buffer_size, buffer_size));
  }
  store(&buffer.bytes[dma_page_size], hw::QpDoorbellRecord{.receive_counter = posted_buffers});
  command.append({buffer.address()});
  rq.number = host.must<hw::CreateRqOut>(command).get(hw::CreateRqOut::rqn);
  EXPECT_TRUE(succeeded(move_rq(rq, SqcState::rst, SqcState::rdy)));
  return rq;
}

uint32_t Nic::make_tir(const Edit<hw::Tirc>& edit) {
  Command<hw::CreateTirIn> command{Opcode::create_tir};
  edit(command.at(hw::CreateTirIn::ctx).set(hw::Tirc::transport_domain, domain));
  return host.must<hw::CreateTirOut>(command).get(hw::CreateTirOut::tirn);
}

uint32_t Nic::make_table(uint32_t level, const Edit<hw::FlowTableContext>& edit) {
  Command<hw::CreateFlowTableIn> command{Opcode::create_flow_table};
  const auto context = command.at(hw::CreateFlowTableIn::flow_table_context);
  context.set(hw::FlowTableContext::level, level).set(hw::FlowTableContext::log_size, 4);
  if (edit) {
    edit(context);
  }
  return host.must<hw::CreateFlowTableOut>(command).get(hw::CreateFlowTableOut::table_id);
}

void Nic::set_root(uint32_t table) {
  host.must(Command<hw::SetFlowTableRootIn>{Opcode::set_flow_table_root}.set(
      hw::SetFlowTableRootIn::table_id, table));
}

RawReply Nic::add_rule(uint32_t table, uint32_t index, const Edit<Headers>& mask,
                       const Edit<Headers>& value, hw::FlowDestinationType type,
                       uint32_t destination) {
  using Group = hw::CreateFlowGroupIn;
  Command<Group> group{Opcode::create_flow_group};
  group.set(Group::table_id, table)
      .set(Group::start_flow_index, index)
      .set(Group::end_flow_index, index)
      .set(Group::match_criteria_enable, hw::match_outer_headers);
  mask(group.at(Group::match_criteria).at(hw::FteMatchParam::outer_headers));
  auto made = host.run<hw::CreateFlowGroupOut>(group);
  if (!succeeded(made)) {
    return made;
  }

  Command<hw::SetFteIn> entry{Opcode::set_flow_table_entry};
  entry.set(hw::SetFteIn::table_id, table).set(hw::SetFteIn::flow_index, index).append({0});
  const auto context = entry.at(hw::SetFteIn::flow_context);
  context.set(hw::FlowContext::group_id, made.get(hw::CreateFlowGroupOut::group_id))
      .set(hw::FlowContext::flow_tag, 100 + index)
      .set(hw::FlowContext::action, hw::FlowContextAction::fwd_dest)
      .set(hw::FlowContext::destination_list_size, 1)
      .at(hw::FlowContext::destination)
      .set(hw::DestFormatStruct::destination_type, type)
      .set(hw::DestFormatStruct::destination_id, destination);
  value(context.at(hw::FlowContext::match_value).at(hw::FteMatchParam::outer_headers));
  return host.run(entry);
}

void Nic::receive_all(uint32_t tir) {
  const uint32_t table = make_table(0);
  const auto anything = with(Headers::ethertype, 0);
  EXPECT_TRUE(succeeded(add_rule(table, 0, anything, anything, hw::FlowDestinationType::tir, tir)));
  set_root(table);
}

std::string Nic::send(const Bytes& frame, uint16_t inline_size, uint8_t checksums, uint16_t mss) {
  Bytes segments =
      join(hw::EthSegment{.cs_flags = checksums, .mss = mss, .inline_hdr_sz = inline_size});
  segments.resize(offsetof(hw::EthSegment, inline_hdr_start));
  segments.insert(segments.end(), frame.begin(), frame.begin() + inline_size);
  segments.resize(align_up(segments.size(), hw::wqe_unit_size));
  outgoing_.write(0, frame);
  segments = join(segments, outgoing_.data(inline_size, frame.size() - inline_size));

  const auto opcode = mss == 0 ? hw::WqeOpcode::send : hw::WqeOpcode::lso;
  const auto units = static_cast<uint32_t>(1 + segments.size() / hw::wqe_unit_size);
  const Bytes wqe = join(hw::ControlSegment{.opmod_idx_opcode = sent_ << 8U | to_underlying(opcode),
                                            .qpn_ds = sq_ << 8 | units,
                                            .fm_ce_se = hw::control::cq_update},
                         segments);
  std::ranges::copy(wqe, &sq_buffer_.bytes[sent_ * hw::wqe_block_size]);
  sent_ += divide_up(units, hw::wqe_units_per_block);
  store(&sq_buffer_.bytes[dma_page_size], hw::QpDoorbellRecord{.send_counter = sent_});
  host.ring(host.uar, hw::uar_send_doorbell, wqe.data());
  host.settle();
  return outcome();
}

std::vector<Received> Nic::receive(TestRq& rq) {
  std::vector<Received> frames;
  while (const auto cqe = poll(rq.cq)) {
    const uint32_t length = cqe->opcode() == hw::CqeOpcode::resp_send ? cqe->byte_cnt.value() : 0;
    frames.push_back({*cqe, rq.memory.read(cqe->wqe_counter * buffer_size, length)});
  }
  return frames;
}

}  // namespace rdmadev::mlx5::test
