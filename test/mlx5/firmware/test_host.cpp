#include "test/mlx5/firmware/test_host.hpp"

#include "lib/base/bits.hpp"
#include "lib/wire/address.hpp"
#include "pmd/mlx5/emu/connectx.hpp"
#include "pmd/mlx5/hw/access_register.hpp"
#include "pmd/mlx5/hw/pd.hpp"
#include "pmd/mlx5/hw/uar.hpp"
#include "pmd/mlx5/hw/vport.hpp"
#include "test/support/result.hpp"

namespace rdmadev::mlx5::test {
namespace {

using namespace std::chrono_literals;
using hw::CmdIfBox;
using hw::CmdQueueEntry;
using hw::InitialSeg;
using hw::Opcode;

constexpr unsigned page_slot = 31;
constexpr Duration tick = 100us;

std::string summary(const RawReply& reply) {
  return fmt::format("delivery {}, status {}: {}", name_of(reply.delivery), name_of(reply.status),
                     reply.logged);
}

}  // namespace

std::vector<uint64_t> Buffer::pages() const {
  std::vector<uint64_t> addresses;
  for (size_t offset = 0; offset < bytes.size(); offset += dma_page_size) {
    addresses.push_back(address() + offset);
  }
  return addresses;
}

testing::AssertionResult succeeded(const RawReply& reply) {
  return refused(reply, hw::CommandStatus::ok);
}

testing::AssertionResult refused(const RawReply& reply, hw::CommandStatus status,
                                 std::string_view reason) {
  const bool as_expected = reply.delivery == hw::DeliveryStatus::ok && reply.status == status &&
                           (reply.syndrome == 0) == (status == hw::CommandStatus::ok) &&
                           reply.logged.find(reason) != std::string::npos;
  return testing::AssertionResult{as_expected} << summary(reply);
}

TestHost::TestHost(const std::string& keys) : log_file_(std::tmpfile(), std::fclose) {
  auto args = rdmadev::test::must(
      DeviceArgs::parse(fmt::format("emu_mlx5,log=/proc/self/fd/{}{}{}", fileno(log_file_.get()),
                                    keys.empty() ? "" : ",", keys)));
  model_ = rdmadev::test::must(emu::make_connectx(args, *this));
  rdmadev::test::must(args.check_all_taken());
  queue_ = allocate(hw::command_queue_alignment);
}

TestHost::~TestHost() = default;

void TestHost::settle() {
  for (bool worked = true; worked;) {
    worked = model_->step(now_);
    if (peer != nullptr) {
      peer->now_ = std::max(peer->now_, now_);
      worked = peer->model_->step(peer->now_) || worked;
    }
  }
}

void TestHost::pass(Duration time) {
  settle();
  now_ += time;
  settle();
}

Buffer TestHost::allocate(size_t size) {
  size = align_up(std::max<size_t>(size, 1), dma_page_size);
  auto* memory = static_cast<std::byte*>(std::aligned_alloc(dma_page_size, size));
  std::fill_n(memory, size, std::byte{});
  // Aligned to its size, so that it can serve as one large page, with a hole after it.
  const uint64_t iova = align_up(next_iova_, std::bit_ceil(size));
  next_iova_ = iova + size + dma_page_size;
  regions_.emplace(iova, Region{{memory, std::free}, size});
  return {Iova{iova}, {memory, size}};
}

void TestHost::unmap(const Buffer& buffer) {
  regions_.at(buffer.address()).mapped = false;
  drop_translations();
}

rdmadev::emu::DmaWindow TestHost::translate(Iova iova) {
  const auto after = regions_.upper_bound(to_underlying(iova));
  if (after == regions_.begin()) {
    return {};
  }
  const auto& [start, region] = *std::prev(after);
  if (!region.mapped || to_underlying(iova) - start >= region.size) {
    return {};
  }
  return {Iova{start}, region.size, region.memory.get(), true};
}

uint32_t TestHost::read(Field<InitialSeg> field) {
  const auto word = Be32::from_raw(model_->bar_read(0, hw::register_offset(field), 4));
  return word >> field.shift() & field.max();
}

void TestHost::write32(uint64_t offset, uint32_t value) {
  model_->bar_write(0, offset, Be32{value}.raw(), 4);
}

void TestHost::ring(uint32_t uar_number, uint32_t offset, const void* bytes) {
  model_->bar_write(0, uint64_t{uar_number} * hw::uar_page_size + offset, load<uint64_t>(bytes), 8);
}

void TestHost::start_command_queue() {
  pass(1s);
  write32(hw::register_offset(InitialSeg::cmdq_phy_addr_63_32), queue_.address() >> 32);
  write32(hw::register_offset(InitialSeg::cmdq_phy_addr_31_12), queue_.address());
}

void TestHost::enable() {
  must(Command{Opcode::enable_hca});
  const auto issi = must<hw::QueryIssiOut>(Command{Opcode::query_issi});
  if ((issi.get(hw::QueryIssiOut::supported_issi_dw0) & 2) != 0) {
    must(Command<hw::SetIssiIn>{Opcode::set_issi}.set(hw::SetIssiIn::current_issi, 1));
  }
}

void TestHost::give_startup_pages(hw::QueryPagesOpMod kind) {
  const auto wanted = must<hw::QueryPagesOut>(Command{Opcode::query_pages, to_underlying(kind)});
  lent.push_back(allocate(wanted.get(hw::QueryPagesOut::num_pages) * dma_page_size));
  checked(give_pages(lent.back().pages()));
}

void TestHost::init_hca() {
  must(Command{Opcode::init_hca});
  uar = alloc_uar();
}

void TestHost::bring_up() {
  eq.reset();
  start_command_queue();
  enable();
  give_startup_pages(hw::QueryPagesOpMod::boot_pages);
  give_startup_pages(hw::QueryPagesOpMod::init_pages);
  init_hca();
  eq = create_eq(~uint64_t{1 | 1 << to_underlying(hw::EventType::cmd)});
}

void TestHost::enable_port() {
  using Modify = hw::ModifyNicVportContextIn;
  Command<Modify> modify{Opcode::modify_nic_vport_context};
  modify.at(Modify::field_select).set(hw::ModifyNicVportFieldSelect::roce_en, true);
  modify.at(Modify::nic_vport_context).set(hw::NicVportContext::roce_en, true);
  must(modify);

  Command<hw::AccessRegisterIn> access{Opcode::access_reg};
  access.set(hw::AccessRegisterIn::register_id, hw::RegisterId::paos).append({0, 0});
  View<hw::PaosReg>{&access.bytes[hw::AccessRegisterIn::size_bytes]}
      .set(hw::PaosReg::local_port, 1)
      .set(hw::PaosReg::admin_status, hw::PortStatus::up)
      .set(hw::PaosReg::ase, true);
  must(access, hw::PaosReg::size_bytes);
}

std::array<uint8_t, 6> TestHost::mac() {
  const auto reply = must<hw::QueryNicVportContextOut>(Command{Opcode::query_nic_vport_context});
  const auto context = reply.at(hw::QueryNicVportContextOut::nic_vport_context);
  return load<wire::Mac>(&context.at(hw::NicVportContext::permanent_address).bytes()[2]);
}

void TestHost::set_address(uint16_t index, std::array<uint8_t, 4> ip) {
  Command<hw::SetRoceAddressIn> command{Opcode::set_roce_address};
  const auto entry = command.set(hw::SetRoceAddressIn::roce_address_index, index)
                         .at(hw::SetRoceAddressIn::roce_address);
  store(entry.at(hw::RoceAddrLayout::source_l3_address).data(), wire::gid_of(ip));
  store(&entry.bytes()[hw::RoceAddrLayout::source_mac_47_32.bit / 8], mac());
  entry.set(hw::RoceAddrLayout::roce_version, hw::RoceVersion::v2);
  must(command);
}

std::vector<View<CmdIfBox>> TestHost::chain(unsigned slot, bool output, size_t length) {
  const size_t count =
      divide_up(length - std::min<size_t>(length, hw::command_inline_size), hw::mailbox_data_size);
  Buffer& buffer = mailboxes_[{slot, output}];
  if (buffer.bytes.size() < count * hw::mailbox_alignment) {
    buffer = allocate(count * hw::mailbox_alignment);
  }
  std::vector<View<CmdIfBox>> blocks;
  for (size_t i = 0; i < count; ++i) {
    const View<CmdIfBox> block = blocks.emplace_back(&buffer.bytes[i * hw::mailbox_alignment]);
    std::ranges::fill(block.bytes(), std::byte{});
    block.set(CmdIfBox::next_pointer, buffer.address() + (i + 1) * hw::mailbox_alignment)
        .set(CmdIfBox::block_number, i)
        .set(CmdIfBox::token, token_);
  }
  return blocks;
}

Posted TestHost::post(unsigned slot, std::span<const std::byte> input, size_t output_size) {
  ++token_;
  Posted posted{slot, View<CmdQueueEntry>{&queue_.bytes[slot * CmdQueueEntry::size_bytes]},
                chain(slot, false, input.size()), chain(slot, true, output_size)};
  std::ranges::fill(posted.entry.bytes(), std::byte{});
  posted.entry.set(CmdQueueEntry::type, hw::command_type_pcie)
      .set(CmdQueueEntry::input_length, input.size())
      .set(CmdQueueEntry::input_mailbox_pointer, mailboxes_[{slot, false}].address())
      .set(CmdQueueEntry::output_length, output_size)
      .set(CmdQueueEntry::output_mailbox_pointer, mailboxes_[{slot, true}].address())
      .set(CmdQueueEntry::token, token_)
      .set(CmdQueueEntry::ownership, 1);

  const auto fill = [&](std::span<std::byte> room) {
    const size_t length = std::min(room.size(), input.size());
    std::copy_n(input.begin(), length, room.begin());
    input = input.subspan(length);
  };
  fill(posted.entry.at(CmdQueueEntry::command_input_inline_data));
  for (const auto block : posted.input_blocks) {
    fill(block.at(CmdIfBox::mailbox_data));
  }
  return posted;
}

void TestHost::ring_commands(uint32_t slots) {
  write32(hw::register_offset(InitialSeg::command_doorbell_vector), slots);
}

std::optional<RawReply> TestHost::await(const Posted& posted) {
  const Time deadline = now_ + 1s;
  for (settle(); posted.entry.get<bool>(CmdQueueEntry::ownership); pass(tick)) {
    if (now_ > deadline) {
      return std::nullopt;
    }
    serve_events();
  }
  RawReply reply{.delivery = posted.entry.get<hw::DeliveryStatus>(CmdQueueEntry::status)};
  const auto append = [&](std::span<const std::byte> part) {
    reply.bytes.insert(reply.bytes.end(), part.begin(), part.end());
  };
  append(posted.entry.at(CmdQueueEntry::command_output_inline_data));
  for (const auto block : posted.output_blocks) {
    append(block.at(CmdIfBox::mailbox_data));
  }
  const ConstView<hw::MboxOut> header{reply.bytes.data()};
  reply.status = header.get<hw::CommandStatus>(hw::MboxOut::status);
  reply.syndrome = header.get(hw::MboxOut::syndrome);

  const auto input = posted.entry.at(CmdQueueEntry::command_input_inline_data);
  const auto name =
      reply.delivery == hw::DeliveryStatus::ok
          ? name_of(ConstView<hw::MboxIn>{input.data()}.get<Opcode>(hw::MboxIn::opcode))
          : "undelivered";
  const auto& lines = log();
  const auto line = std::find_if(lines.rbegin(), lines.rend(),
                                 [&](const std::string& text) { return text.starts_with(name); });
  reply.logged = line == lines.rend() ? "" : *line;
  return reply;
}

RawReply TestHost::run_raw(std::span<const std::byte> input, size_t output_size, unsigned slot) {
  const Posted posted = post(slot, input, output_size);
  ring_commands(1U << slot);
  auto reply = await(posted);
  if (!reply) {
    throw std::runtime_error("a command did not complete");
  }
  return std::move(*reply);
}

RawReply TestHost::checked(RawReply reply) {
  if (!succeeded(reply)) {
    throw std::runtime_error(summary(reply));
  }
  return reply;
}

Reply<hw::QueryHcaCapOut> TestHost::capabilities(hw::CapabilityType type, hw::CapabilityMode mode) {
  return must<hw::QueryHcaCapOut>(
      Command{Opcode::query_hca_cap, hw::capability_op_mod(type, mode)});
}

RawReply TestHost::give_pages(const std::vector<uint64_t>& pages) {
  Command<hw::ManagePagesIn> give{Opcode::manage_pages, to_underlying(hw::ManagePagesOpMod::give)};
  give.set(hw::ManagePagesIn::input_num_entries, pages.size()).append(pages);
  return run_raw(give.bytes, hw::ManagePagesOut::size_bytes, page_slot);
}

std::vector<uint64_t> TestHost::take_pages(uint32_t count) {
  Command<hw::ManagePagesIn> take{Opcode::manage_pages, to_underlying(hw::ManagePagesOpMod::take)};
  take.set(hw::ManagePagesIn::input_num_entries, count);
  const Reply<hw::ManagePagesOut> reply{checked(
      run_raw(take.bytes, hw::ManagePagesOut::size_bytes + count * sizeof(Be64), page_slot))};
  std::vector<uint64_t> pages(reply.get(hw::ManagePagesOut::output_num_entries));
  for (size_t i = 0; i < pages.size(); ++i) {
    pages[i] = reply.get(hw::ManagePagesOut::pas[i]);
  }
  return pages;
}

uint32_t TestHost::alloc_pd() {
  return must<hw::AllocPdOut>(Command{Opcode::alloc_pd}).get(hw::AllocPdOut::pd);
}

uint32_t TestHost::alloc_uar() {
  return must<hw::AllocUarOut>(Command{Opcode::alloc_uar}).get(hw::AllocUarOut::uar);
}

TestEq TestHost::create_eq(uint64_t event_mask, unsigned log_size, unsigned vector) {
  TestEq created{.uar = uar, .log_size = log_size, .buffer = allocate(sizeof(hw::Eqe) << log_size)};
  std::ranges::fill(created.buffer.bytes, std::byte{1});
  Command<hw::CreateEqIn> command{Opcode::create_eq};
  command.set(hw::CreateEqIn::event_bitmask, event_mask)
      .append(created.buffer.pages())
      .at(hw::CreateEqIn::eq_context_entry)
      .set(hw::Eqc::log_eq_size, log_size)
      .set(hw::Eqc::uar_page, uar)
      .set(hw::Eqc::intr, vector);
  created.number = must<hw::CreateEqOut>(command).get(hw::CreateEqOut::eq_number);
  return created;
}

std::optional<hw::Eqe> TestHost::poll(TestEq& queue) {
  const uint32_t index = queue.consumed % (1U << queue.log_size);
  const auto event = load<hw::Eqe>(&queue.buffer.bytes[index * sizeof(hw::Eqe)]);
  if ((event.owner & 1) != (queue.consumed >> queue.log_size & 1)) {
    return std::nullopt;
  }
  ++queue.consumed;
  return event;
}

void TestHost::update(const TestEq& queue, bool arm) {
  write32(uint64_t{queue.uar} * hw::uar_page_size +
              (arm ? hw::uar_eq_arm_doorbell : hw::uar_eq_update_doorbell),
          queue.number << 24 | (queue.consumed & 0xffffff));
}

void TestHost::serve_events() {
  if (!eq || std::exchange(serving_, true)) {
    return;
  }
  while (const auto event = poll(*eq)) {
    update(*eq, false);
    events_.push_back(*event);
    if (event->type == hw::EventType::page_request) {
      const auto count = static_cast<int32_t>(event->data.req_pages.num_pages.value());
      if (count < 0) {
        take_pages(-count);
      } else {
        checked(give_pages(lent.emplace_back(allocate(count * dma_page_size)).pages()));
      }
    }
  }
  serving_ = false;
}

std::vector<hw::Eqe> TestHost::events() {
  settle();
  serve_events();
  return std::exchange(events_, {});
}

const std::vector<std::string>& TestHost::log() {
  std::clearerr(log_file_.get());
  char* line = nullptr;
  size_t capacity = 0;
  for (ssize_t length = 0; (length = getline(&line, &capacity, log_file_.get())) > 0;) {
    log_.emplace_back(line, length - 1);
  }
  std::free(line);
  return log_;
}

}  // namespace rdmadev::mlx5::test
