#include "test/mlx5/verbs/verbs_host.hpp"

#include "lib/base/bits.hpp"
#include "lib/wire/address.hpp"
#include "pmd/mlx5/hw/uar.hpp"

namespace rdmadev::mlx5::test {

using hw::Ads;
using hw::Mkc;
using hw::Opcode;
using hw::Qpc;

namespace {

template <class Layout>
void apply(const Edit<Layout>& edit, View<Layout> view) {
  if (edit) {
    edit(view);
  }
}

Bytes terminated(const Bytes& segments) {
  return join(segments, hw::DataSegment{0, hw::invalid_lkey});
}

}  // namespace

Bytes pattern(size_t size, uint8_t seed) {
  Bytes bytes(size);
  for (size_t i = 0; i < size; ++i) {
    bytes[i] = static_cast<std::byte>(seed + i + i / 251);
  }
  return bytes;
}

Bytes inline_segment(const Bytes& payload) {
  Bytes bytes = join(Be32(hw::inline_segment_flag | payload.size()), payload);
  bytes.resize(align_up(bytes.size(), hw::wqe_unit_size));
  return bytes;
}

std::vector<uint64_t> Scattered::pages() const {
  std::vector<uint64_t> addresses(buffers.size());
  std::ranges::transform(buffers, addresses.begin(), &Buffer::address);
  return addresses;
}

void Scattered::write(size_t offset, const Bytes& bytes) const {
  for (size_t at = start + offset; const std::byte byte : bytes) {
    buffers.at(at / dma_page_size).bytes[at % dma_page_size] = byte;
    ++at;
  }
}

Bytes Scattered::read(size_t offset, size_t length) const {
  Bytes bytes(length);
  for (size_t at = start + offset; std::byte & byte : bytes) {
    byte = buffers.at(at / dma_page_size).bytes[at % dma_page_size];
    ++at;
  }
  return bytes;
}

VerbsTest::VerbsTest(const std::string& keys, const std::function<void(TestHost&)>& configure)
    : host(keys) {
  host.start_command_queue();
  host.enable();
  host.give_startup_pages(hw::QueryPagesOpMod::boot_pages);
  if (configure) {
    configure(host);
  }
  host.give_startup_pages(hw::QueryPagesOpMod::init_pages);
  host.init_hca();
  host.eq = host.create_eq(~uint64_t{1 | 1 << to_underlying(hw::EventType::cmd)});
  pd = host.alloc_pd();
  xrcd = alloc_xrcd();
  cq = make_cq(8);
}

Scattered VerbsTest::scatter(size_t size, size_t start) {
  Scattered memory{std::vector<Buffer>(divide_up(start + size, dma_page_size)), start};
  std::generate(memory.buffers.rbegin(), memory.buffers.rend(), [&] { return host.allocate(1); });
  return memory;
}

Command<hw::CreateMkeyIn> VerbsTest::mkey_command(const Region& region, size_t size) {
  std::vector<uint64_t> pages = region.pages();
  pages.resize(align_up(pages.size(), 2));
  Command<hw::CreateMkeyIn> command{Opcode::create_mkey};
  const auto context =
      command.append(pages)
          .set(hw::CreateMkeyIn::translations_octword_actual_size, pages.size() / 2)
          .at(hw::CreateMkeyIn::memory_key_mkey_entry);
  for (const auto right : {Mkc::lr, Mkc::lw, Mkc::rr, Mkc::rw, Mkc::a}) {
    context.set(right, 1);
  }
  context.set(Mkc::access_mode_1_0, hw::MkeyAccessMode::mtt)
      .set(Mkc::qpn, hw::mkey_any_qp)
      .set(Mkc::mkey_7_0, 0x42)
      .set(Mkc::pd, pd)
      .set(Mkc::start_addr, region.address)
      .set(Mkc::len, size)
      .set(Mkc::translations_octword_size, pages.size() / 2)
      .set(Mkc::log_page_size, 12);
  return command;
}

Region VerbsTest::make_region(size_t size, const Edit<Mkc>& edit) {
  Region region{scatter(size, 0x123), 0, 0x7000'0123};
  auto command = mkey_command(region, size);
  apply(edit, command.at(hw::CreateMkeyIn::memory_key_mkey_entry));
  region.key =
      hw::make_mkey(host.must<hw::CreateMkeyOut>(command).get(hw::CreateMkeyOut::mkey_index), 0x42);
  return region;
}

uint32_t VerbsTest::make_key(const Edit<Mkc>& edit) {
  Command<hw::CreateMkeyIn> command{Opcode::create_mkey};
  edit(command.at(hw::CreateMkeyIn::memory_key_mkey_entry)
           .set(Mkc::qpn, hw::mkey_any_qp)
           .set(Mkc::pd, pd)
           .set(Mkc::lr, 1));
  return hw::make_mkey(host.must<hw::CreateMkeyOut>(command).get(hw::CreateMkeyOut::mkey_index), 0);
}

uint32_t VerbsTest::make_free_key(hw::MkeyAccessMode mode, const Edit<Mkc>& edit) {
  return make_key([&](View<Mkc> context) {
    context.set(Mkc::free, 1)
        .set(Mkc::umr_en, 1)
        .set(Mkc::access_mode_1_0, mode)
        .set(Mkc::translations_octword_size, 8);
    apply(edit, context);
  });
}

Command<hw::CreateCqIn> VerbsTest::cq_command(TestCq& made, unsigned log_size,
                                              unsigned entry_size) {
  made = {0, log_size, entry_size, host.allocate(entry_size << log_size), host.allocate(1)};
  std::ranges::fill(made.buffer.bytes, std::byte{0xf0});
  Command<hw::CreateCqIn> command{Opcode::create_cq};
  command.append(made.buffer.pages())
      .at(hw::CreateCqIn::cq_context)
      .set(hw::Cqc::log_cq_size, log_size)
      .set(hw::Cqc::cqe_sz, entry_size / 128)
      .set(hw::Cqc::uar_page, host.uar)
      .set(hw::Cqc::c_eqn_or_apu_element, host.eq->number)
      .set(hw::Cqc::dbr_addr, made.record.address());
  return command;
}

TestCq VerbsTest::make_cq(unsigned log_size, unsigned entry_size, const Edit<hw::Cqc>& edit) {
  TestCq made;
  auto command = cq_command(made, log_size, entry_size);
  apply(edit, command.at(hw::CreateCqIn::cq_context));
  made.number = host.must<hw::CreateCqOut>(command).get(hw::CreateCqOut::cqn);
  return made;
}

std::optional<hw::Cqe> VerbsTest::poll(TestCq& queue) {
  host.settle();
  const size_t end = (queue.consumed % (1U << queue.log_size) + 1) * queue.entry_size;
  const auto cqe = load<hw::Cqe>(&queue.buffer.bytes[end - sizeof(hw::Cqe)]);
  if (cqe.opcode() == hw::CqeOpcode::invalid ||
      (cqe.op_own & hw::cqe_owner) != (queue.consumed >> queue.log_size & 1)) {
    return std::nullopt;
  }
  store(queue.record.bytes.data(), Be32{++queue.consumed});
  return cqe;
}

hw::Cqe VerbsTest::next() {
  const auto cqe = poll(cq);
  if (!cqe) {
    throw std::runtime_error("no completion came");
  }
  return *cqe;
}

std::string VerbsTest::outcome() {
  const hw::Cqe cqe = next();
  const bool failed = cqe.opcode() >= hw::CqeOpcode::req_err;
  return std::string{failed ? name_of(std::bit_cast<hw::ErrorCqe>(cqe).syndrome) : "ok"};
}

Command<hw::CreateQpIn> VerbsTest::qp_command(TestQp& made, hw::ServiceType service,
                                              const Edit<Qpc>& edit) {
  constexpr unsigned page_offset = 33;
  constexpr size_t rq_size = size_t{1} << (log_queue_size + log_stride);
  made = {.service = service,
          .buffer = scatter(rq_size + (hw::wqe_block_size << log_queue_size), page_offset * 64),
          .record = host.allocate(1)};
  const bool receives = service != hw::ServiceType::xrc && service != hw::ServiceType::reg_umr;
  Command<hw::CreateQpIn> command{Opcode::create_qp};
  const auto context = command.append(made.buffer.pages()).at(hw::CreateQpIn::qpc);
  context.set(Qpc::st, service)
      .set(Qpc::pm_state, hw::PathMigrationState::migrated)
      .set(Qpc::pd, pd)
      .set(Qpc::uar_page, host.uar)
      .set(Qpc::user_index, hw::no_user_index)
      .set(Qpc::rq_type, receives ? hw::RqType::regular : hw::RqType::zero_size)
      .set(Qpc::log_rq_size, log_queue_size)
      .set(Qpc::log_rq_stride, log_stride - 4)
      .set(Qpc::log_sq_size, log_queue_size)
      .set(Qpc::page_offset, page_offset)
      .set(Qpc::cqn_snd, cq.number)
      .set(Qpc::cqn_rcv, cq.number)
      .set(Qpc::xrcd, xrcd)
      .set(Qpc::fre, 1)
      .set(Qpc::dbr_addr, made.record.address());
  apply(edit, context);
  made.sq_offset = context.get<hw::RqType>(Qpc::rq_type) == hw::RqType::regular ? rq_size : 0;
  return command;
}

TestQp VerbsTest::make_qp(hw::ServiceType service, const Edit<Qpc>& edit) {
  TestQp made;
  const auto command = qp_command(made, service, edit);
  made.number = host.must<hw::CreateQpOut>(command).get(hw::CreateQpOut::qpn);
  return made;
}

// One context serves every transition, since each takes only its own fields.
Command<hw::ModifyQpIn> VerbsTest::transition(Opcode opcode, const TestQp& qp, uint32_t peer) {
  Command<hw::ModifyQpIn> command{opcode};
  const auto context = command.set(hw::ModifyQpIn::qpn, qp.number).at(hw::ModifyQpIn::qpc);
  context.set(Qpc::st, qp.service)
      .set(Qpc::pm_state, hw::PathMigrationState::migrated)
      .set(Qpc::rre, 1)
      .set(Qpc::rwe, 1)
      .set(Qpc::rae, 1)
      .set(Qpc::atomic_mode, hw::AtomicMode::ib_spec)
      .set(Qpc::q_key, qkey)
      .set(Qpc::mtu, hw::QpMtu::bytes_1k)
      .set(Qpc::log_msg_max, 30)
      .set(Qpc::remote_qpn, peer)
      .set(Qpc::log_rra_max, 2)
      .set(Qpc::log_sra_max, 2)
      .set(Qpc::next_rcv_psn, 0xfffffe)
      .set(Qpc::next_send_psn, 0xfffffe);
  const auto path = context.at(Qpc::primary_address_path);
  path.set(Ads::vhca_port_num, 1).set(Ads::rlid, lid).set(Ads::ack_timeout, 14);
  return command;
}

void VerbsTest::connect(const TestQp& qp, uint32_t peer, const Edit<Qpc>& edit) {
  for (const Opcode opcode : {Opcode::rst2init_qp, Opcode::init2rtr_qp, Opcode::rtr2rts_qp}) {
    auto command = transition(opcode, qp, peer);
    apply(edit, command.at(hw::ModifyQpIn::qpc));
    host.must(command);
  }
}

std::pair<TestQp, TestQp> VerbsTest::make_pair(hw::ServiceType service, const Edit<Qpc>& requester,
                                               const Edit<Qpc>& responder) {
  std::pair pair{make_qp(service, requester), make_qp(service, responder)};
  connect(pair.first, pair.second.number);
  connect(pair.second, pair.first.number);
  return pair;
}

void VerbsTest::force(Opcode opcode, const TestQp& qp) {
  host.must(Command<hw::Qp2errIn>{opcode}.set(hw::Qp2errIn::qpn, qp.number));
}

hw::QpState VerbsTest::state_of(const TestQp& qp) {
  const auto reply = host.must<hw::QueryQpOut>(
      Command<hw::QueryQpIn>{Opcode::query_qp}.set(hw::QueryQpIn::qpn, qp.number));
  return reply.at(hw::QueryQpOut::qpc).get<hw::QpState>(Qpc::state);
}

void VerbsTest::write_wqe(TestQp& qp, Control control, const Bytes& segments) {
  const uint32_t units = 1 + segments.size() / hw::wqe_unit_size;
  Bytes wqe =
      join(hw::ControlSegment{.opmod_idx_opcode = qp.sent << 8 | to_underlying(control.opcode),
                              .qpn_ds = qp.number << 8 | units,
                              .fm_ce_se = control.flags,
                              .imm = control.immediate},
           segments);
  wqe.resize(align_up(wqe.size(), hw::wqe_block_size));
  for (auto block = wqe.begin(); block != wqe.end(); block += hw::wqe_block_size) {
    qp.buffer.write(qp.sq_offset + qp.sent++ % (1U << log_queue_size) * hw::wqe_block_size,
                    {block, block + hw::wqe_block_size});
  }
  store(&qp.record.bytes[offsetof(hw::QpDoorbellRecord, send_counter)], Be32{qp.sent});
}

void VerbsTest::ring(const TestQp& qp) {
  const hw::ControlSegment doorbell{.qpn_ds = qp.number << 8};
  host.ring(host.uar, hw::uar_send_doorbell, &doorbell);
  host.settle();
}

void VerbsTest::post(TestQp& qp, Control control, const Bytes& segments) {
  write_wqe(qp, control, segments);
  ring(qp);
}

void VerbsTest::post_receive(TestQp& qp, const Bytes& segments) {
  qp.buffer.write(qp.received++ % (1U << log_queue_size) << log_stride, terminated(segments));
  store(qp.record.bytes.data(), Be32{qp.received});
}

Bytes VerbsTest::srq_command(SrqCommand kind, TestSrq& made, unsigned page_offset) {
  made = {0, scatter(size_t{1} << (log_queue_size + log_stride), page_offset * 64),
          host.allocate(1)};
  const auto fill_srqc = [&]<class Context>(View<Context> context) {
    return context.set(Context::log_rq_stride, log_stride - 4)
        .set(Context::page_offset, page_offset)
        .set(Context::pd, pd)
        .set(Context::xrcd, xrcd)
        .set(Context::cqn, cq.number);
  };
  const auto fill_wq = [&](View<hw::Wq> wq) {
    wq.set(hw::Wq::log_wq_sz, log_queue_size)
        .set(hw::Wq::log_wq_stride, log_stride)
        .set(hw::Wq::page_offset, page_offset)
        .set(hw::Wq::pd, pd)
        .set(hw::Wq::dbr_addr, made.record.address());
  };
  if (kind == SrqCommand::srq) {
    Command<hw::CreateSrqIn> command{Opcode::create_srq};
    fill_srqc(command.at(hw::CreateSrqIn::srq_context_entry))
        .set(hw::Srqc::log_srq_size, log_queue_size)
        .set(hw::Srqc::dbr_addr, made.record.address());
    return command.append(made.buffer.pages()).bytes;
  }
  if (kind == SrqCommand::xrc_srq) {
    Command<hw::CreateXrcSrqIn> command{Opcode::create_xrc_srq};
    fill_srqc(command.at(hw::CreateXrcSrqIn::xrc_srq_context_entry))
        .set(hw::XrcSrqc::log_xrc_srq_size, log_queue_size)
        .set(hw::XrcSrqc::user_index, hw::no_user_index)
        .set(hw::XrcSrqc::db_record_addr_h, made.record.address() >> 32)
        .set(hw::XrcSrqc::db_record_addr_l, made.record.address() >> 2);
    return command.append(made.buffer.pages()).bytes;
  }
  if (kind == SrqCommand::rmp) {
    Command<hw::CreateRmpIn> command{Opcode::create_rmp};
    fill_wq(
        command.at(hw::CreateRmpIn::ctx).set(hw::Rmpc::state, hw::RmpState::rdy).at(hw::Rmpc::wq));
    return command.append(made.buffer.pages()).bytes;
  }
  Command<hw::CreateXrqIn> command{Opcode::create_xrq};
  const auto context = command.at(hw::CreateXrqIn::xrq_context);
  context.set(hw::Xrqc::topology, hw::XrqTopology::tag_matching)
      .set(hw::Xrqc::offload, hw::xrq_offload_rendezvous)
      .set(hw::Xrqc::user_index, hw::no_user_index)
      .set(hw::Xrqc::cqn, cq.number)
      .at(hw::Xrqc::tag_matching_topology_context)
      .set(hw::TagMatchingTopologyContext::log_matching_list_sz, 3);
  fill_wq(context.at(hw::Xrqc::wq));
  return command.append(made.buffer.pages()).bytes;
}

// All four replies have the number in the same place.
TestSrq VerbsTest::create_srq(TestSrq made, const Bytes& command) {
  const Reply<hw::CreateSrqOut> reply{host.run_raw(command, hw::CreateSrqOut::size_bytes)};
  EXPECT_TRUE(succeeded(reply));
  made.number = reply.get(hw::CreateSrqOut::srqn);
  return made;
}

TestSrq VerbsTest::make_srq(SrqCommand kind, unsigned page_offset) {
  TestSrq made;
  const Bytes command = srq_command(kind, made, page_offset);
  return create_srq(made, command);
}

uint16_t VerbsTest::post_receive(TestSrq& srq, const Bytes& segments) {
  const auto index_of = [](unsigned count) -> uint16_t {
    return count * 5 % (1U << log_queue_size);
  };
  const uint16_t index = index_of(srq.posted++);
  srq.buffer.write(
      size_t{index} << log_stride,
      join(hw::SrqNextSegment{.next_wqe_index = index_of(srq.posted)}, terminated(segments)));
  store(srq.record.bytes.data(), Be32{srq.posted});
  return index;
}

Edit<Qpc> VerbsTest::on(const TestSrq& srq) {
  return [number = srq.number](View<Qpc> context) {
    context.set(Qpc::rq_type, hw::RqType::shared).set(Qpc::srqn_rmpn_xrqn, number);
  };
}

uint32_t VerbsTest::alloc_xrcd() {
  return host.must<hw::AllocXrcdOut>(Command{Opcode::alloc_xrcd}).get(hw::AllocXrcdOut::xrcd);
}

std::string VerbsTest::event(hw::EventType type, uint32_t number) {
  return fmt::format("{} {:#x}", name_of(type), number);
}

std::vector<std::string> VerbsTest::events() {
  std::vector<std::string> names;
  for (const hw::Eqe& eqe : host.events()) {
    if (eqe.type != hw::EventType::page_request && eqe.type != hw::EventType::port_change) {
      const bool cq_error = eqe.type == hw::EventType::cq_error;
      names.push_back(event(eqe.type, cq_error ? eqe.data.cq_err.cqn : eqe.data.qp_srq.qp_srq_n));
    }
  }
  return names;
}

}  // namespace rdmadev::mlx5::test
