// The command interface: its registers, its mailboxes, and the faults that can be asked of it.
#include <algorithm>
#include <random>
#include <set>

#include "lib/base/bits.hpp"
#include "pmd/mlx5/emu/connectx.hpp"
#include "pmd/mlx5/hw/pd.hpp"
#include "test/mlx5/firmware/boot_trace.hpp"
#include "test/mlx5/firmware/test_host.hpp"
#include "test/support/result.hpp"

namespace rdmadev::mlx5::test {
namespace {

using namespace std::chrono_literals;
using hw::CmdIfBox;
using hw::CmdQueueEntry;
using hw::CommandStatus;
using hw::DeliveryStatus;
using hw::InitialSeg;
using hw::Opcode;

const Bytes nop = Command{Opcode::nop}.bytes;

bool completes(TestHost& host, const Bytes& input) {
  const Posted posted = host.post(0, input, hw::MboxOut::size_bytes);
  host.ring_commands(1);
  return host.await(posted).has_value();
}

bool heart_beats(TestHost& host) {
  const uint32_t before = host.read(InitialSeg::health_counter);
  host.pass(1s);
  return host.read(InitialSeg::health_counter) != before;
}

TEST(InitSegment, DescribesTheCommandQueue) {
  TestHost host;
  EXPECT_EQ(host.read(InitialSeg::initializing), 1U);
  host.pass(1s);
  EXPECT_EQ(host.read(InitialSeg::initializing), 0U);
  EXPECT_EQ(host.read(InitialSeg::cmd_interface_rev), 5U);
  EXPECT_EQ(host.read(InitialSeg::log_cmdq_size), 5U);
  EXPECT_EQ(host.read(InitialSeg::log_cmdq_stride), 6U);
  EXPECT_TRUE(heart_beats(host));
}

TEST(InitSegment, IgnoresTheQueueAddressWhileInitialising) {
  TestHost host;
  host.write32(hw::register_offset(InitialSeg::cmdq_phy_addr_31_12), 0x5000);
  host.pass(1s);
  EXPECT_EQ(host.read(InitialSeg::cmdq_phy_addr_31_12), 0U);
}

TEST(InitSegment, TakesTheHighWordOfTheAddressOnlyWithTheLow) {
  TestHost host;
  host.start_command_queue();
  const uint32_t high = host.read(InitialSeg::cmdq_phy_addr_63_32);
  const uint32_t low = host.read(InitialSeg::cmdq_phy_addr_31_12) << 12;
  host.model().reset();
  host.pass(1s);
  host.write32(hw::register_offset(InitialSeg::cmdq_phy_addr_31_12), low);
  host.write32(hw::register_offset(InitialSeg::cmdq_phy_addr_63_32), high);
  EXPECT_FALSE(completes(host, nop));
  host.write32(hw::register_offset(InitialSeg::cmdq_phy_addr_31_12), low);
  EXPECT_TRUE(completes(host, nop));
}

class Mailboxes : public testing::Test {
 protected:
  Mailboxes() {
    host.start_command_queue();
    host.enable();
  }

  // A NOP with two blocks each way.
  DeliveryStatus deliver(const std::function<void(Posted&)>& spoil) {
    Bytes input = nop;
    input.resize(1000);
    Posted posted = host.post(0, input, 1000);
    spoil(posted);
    host.ring_commands(1);
    return host.await(posted).value().delivery;
  }

  DeliveryStatus deliver_with(auto field, uint64_t value) {
    return deliver([&](Posted& posted) { posted.entry.set(field, value); });
  }

  TestHost host;
};

TEST_F(Mailboxes, TheEntryIsChecked) {
  EXPECT_EQ(deliver_with(CmdQueueEntry::signature, 0x5a), DeliveryStatus::ok);
  EXPECT_EQ(deliver_with(CmdQueueEntry::type, 0), DeliveryStatus::bad_command_type);
  EXPECT_EQ(deliver_with(CmdQueueEntry::input_length, 4), DeliveryStatus::input_length_error);
  EXPECT_EQ(deliver_with(CmdQueueEntry::input_length, ~0U), DeliveryStatus::input_length_error);
  EXPECT_EQ(deliver_with(CmdQueueEntry::output_length, 0), DeliveryStatus::output_length_error);
  EXPECT_EQ(deliver_with(CmdQueueEntry::input_mailbox_pointer, 0x200),
            DeliveryStatus::input_pointer_misaligned);
  EXPECT_EQ(deliver_with(CmdQueueEntry::output_mailbox_pointer, 0x240),
            DeliveryStatus::output_pointer_misaligned);
  EXPECT_EQ(deliver_with(CmdQueueEntry::input_mailbox_pointer, 0x400),
            DeliveryStatus::firmware_error);
  EXPECT_EQ(deliver([](Posted& posted) { posted.entry.bytes()[2] = std::byte{1}; }),
            DeliveryStatus::reserved_field_not_clear);
}

TEST_F(Mailboxes, EachBlockOfBothChainsIsChecked) {
  for (const auto chain : {&Posted::input_blocks, &Posted::output_blocks}) {
    for (const size_t index : {0, 1}) {
      const auto with = [&](Field<CmdIfBox> field, uint32_t value) {
        return deliver([&](Posted& posted) { (posted.*chain)[index].set(field, value); });
      };
      EXPECT_EQ(with(CmdIfBox::token, 0xee), DeliveryStatus::token_error);
      EXPECT_EQ(with(CmdIfBox::block_number, 2), DeliveryStatus::bad_block_number);
      EXPECT_EQ(with({hw::mailbox_data_size * 8, 1}, 1), DeliveryStatus::reserved_field_not_clear);
    }
  }
}

TEST_F(Mailboxes, ACircularChainEnds) {
  EXPECT_EQ(deliver([](Posted& posted) {
              posted.entry.set(CmdQueueEntry::input_length, 1U << 28);
              posted.input_blocks[1].set(CmdIfBox::next_pointer,
                                         posted.entry.get(CmdQueueEntry::input_mailbox_pointer));
            }),
            DeliveryStatus::bad_block_number);
}

TEST_F(Mailboxes, BlocksPastTheLengthMayHoldAnything) {
  EXPECT_EQ(deliver([](Posted& posted) {
              posted.entry.set(CmdQueueEntry::input_length, 16 + 512);
              posted.input_blocks[1].set(CmdIfBox::token, 0xee);
            }),
            DeliveryStatus::ok);
}

TEST_F(Mailboxes, CopyingTheMaximumCapabilitiesTurnsSignaturesOn) {
  host.give_startup_pages(hw::QueryPagesOpMod::boot_pages);
  const auto maximum = host.capabilities(hw::CapabilityType::general, hw::CapabilityMode::maximum);
  Command<hw::SetHcaCapIn> set{Opcode::set_hca_cap};
  std::ranges::copy(maximum.at(hw::QueryHcaCapOut::capability),
                    set.at(hw::SetHcaCapIn::capability).begin());
  host.must(set);

  const auto parity = [](std::span<const std::byte> bytes) {
    std::byte all{};
    std::ranges::for_each(bytes, [&](std::byte byte) { all ^= byte; });
    return std::to_integer<uint8_t>(all);
  };
  const auto sign = [&]<class Layout>(View<Layout> view) {
    view.set(Layout::signature, ~parity(view.bytes()));
  };
  EXPECT_EQ(deliver([](Posted&) {}), DeliveryStatus::signature_error);
  EXPECT_EQ(deliver([&](Posted& posted) { sign(posted.entry); }), DeliveryStatus::signature_error);
  std::optional<Posted> kept;
  EXPECT_EQ(deliver([&](Posted& posted) {
              sign(posted.entry);
              std::ranges::for_each(posted.input_blocks, sign);
              std::ranges::for_each(posted.output_blocks, sign);
              kept = posted;
            }),
            DeliveryStatus::ok);
  EXPECT_EQ(parity(kept->entry.bytes()), 0xff);
  EXPECT_EQ(parity(kept->output_blocks[1].bytes()), 0xff);
}

TEST_F(Mailboxes, AnEntryThatIsNotTheDevicesIsLeftAlone) {
  const Posted posted = host.post(0, Command{Opcode::disable_hca}.bytes, 16);
  posted.entry.set(CmdQueueEntry::ownership, 0);
  host.ring_commands(1);
  host.pass(1s);
  EXPECT_TRUE(succeeded(host.run(Command{Opcode::nop})));
}

TEST(Commands, EachRefusalHasItsOwnSyndrome) {
  TestHost host;
  host.bring_up();
  const std::array<RawReply, 4> replies = {host.run(Command{Opcode{0x7777}}),
                                           host.run(Command{Opcode::create_eq}),
                                           host.run(Command{Opcode::query_issi}),
                                           host.run(Command{Opcode::nop}.set(hw::MboxIn::uid, 1))};
  EXPECT_TRUE(refused(replies[0], CommandStatus::bad_operation));
  EXPECT_TRUE(refused(replies[1], CommandStatus::bad_input_length, "16 of its 272"));
  EXPECT_TRUE(refused(replies[2], CommandStatus::bad_output_length));
  EXPECT_TRUE(refused(replies[3], CommandStatus::bad_parameter, "user context"));
  std::set<uint32_t> syndromes;
  std::ranges::for_each(replies, [&](const RawReply& reply) { syndromes.insert(reply.syndrome); });
  EXPECT_EQ(syndromes.size(), replies.size());
}

TEST(Commands, AreLoggedDecoded) {
  TestHost host;
  host.bring_up();
  host.must(Command<hw::DeallocPdIn>{Opcode::dealloc_pd}.set(hw::DeallocPdIn::pd, host.alloc_pd()));
  EXPECT_EQ(host.log().end()[-2], "alloc_pd -> ok pd=0x11");
  EXPECT_EQ(host.log().end()[-1], "dealloc_pd pd=0x11 -> ok");
}

TEST(Commands, CompleteThroughTheirEqFromTheNextOneOn) {
  TestHost host;
  host.bring_up();
  TestEq eq = host.create_eq(1 << to_underlying(hw::EventType::cmd));
  EXPECT_FALSE(TestHost::poll(eq));
  host.run_raw(nop, 16, 9);
  EXPECT_EQ(TestHost::poll(eq).value().data.cmd.vector, 1U << 9);
}

// The slots in the order in which they complete.
std::vector<uint32_t> completion_order(const std::string& keys) {
  TestHost host{keys};
  host.bring_up();
  TestEq eq = host.create_eq(1 << to_underlying(hw::EventType::cmd));
  for (unsigned slot = 0; slot < 31; ++slot) {
    host.post(slot, nop, 16);
  }
  host.ring_commands(0x7fffffff);
  for (int i = 0; i < 200; ++i) {
    host.pass(50us);
  }
  std::vector<uint32_t> order;
  while (const auto event = TestHost::poll(eq)) {
    order.push_back(event->data.cmd.vector);
  }
  EXPECT_EQ(order.size(), 31U);
  return order;
}

TEST(Commands, AnAwkwardFirmwareCompletesThemOutOfOrderBySeed) {
  EXPECT_TRUE(std::ranges::is_sorted(completion_order("")));
  const auto order = completion_order("firmware=awkward,seed=5");
  EXPECT_FALSE(std::ranges::is_sorted(order));
  EXPECT_EQ(order, completion_order("firmware=awkward,seed=5"));
  EXPECT_NE(order, completion_order("firmware=awkward,seed=6"));
}

TEST(Commands, RandomInputIsSurvived) {
  std::minstd_rand random;
  for (const char* keys : {"link=eth", "link=ib"}) {
    TestHost host{keys};
    host.bring_up();
    for (uint16_t value = 0x200; value < 0xa00; ++value) {
      for (int round = 0; round < 30 && !name_of(Opcode{value}).empty(); ++round) {
        Bytes input(16 + random() % 1100);
        for (auto changes = random() % 40; changes > 0; --changes) {
          input[random() % input.size()] = static_cast<std::byte>(random() >> random() % 32);
        }
        store(input.data(), Be32{uint32_t{value} << 16});
        ASSERT_EQ(host.run_raw(input, 16 + random() % 600).delivery, DeliveryStatus::ok);
      }
    }
  }
}

TEST(Faults, FailStrikesTheNthUseOnly) {
  TestHost host{"fail=ALLOC_PD:2"};
  host.bring_up();
  EXPECT_TRUE(succeeded(host.run(Command{Opcode::alloc_pd})));
  EXPECT_TRUE(refused(host.run(Command{Opcode::alloc_pd}), CommandStatus::internal_error, "fail="));
  EXPECT_TRUE(succeeded(host.run(Command{Opcode::alloc_pd})));
}

TEST(Faults, AStalledCardIsSilentUntilItIsReset) {
  TestHost host{"stall=alloc_pd"};
  host.bring_up();
  EXPECT_FALSE(completes(host, Command{Opcode::alloc_pd}.bytes));
  EXPECT_THROW(host.run_raw(nop, 16, 1), std::runtime_error);
  EXPECT_FALSE(heart_beats(host));
  host.model().reset();
  host.bring_up();
  EXPECT_TRUE(succeeded(host.run(Command{Opcode::alloc_pd})));
}

TEST(Faults, ACardMayNeverBoot) {
  TestHost host{"stall=boot"};
  host.pass(1h);
  EXPECT_EQ(host.read(InitialSeg::initializing), 1U);
  EXPECT_EQ(host.model().next_deadline(), never);
}

TEST(Faults, ACrashShowsInTheHealthBufferAndAsAnEvent) {
  TestHost host{"crash=nop"};
  host.bring_up();
  EXPECT_TRUE(refused(host.run(Command{Opcode::nop}), CommandStatus::internal_error, "crashed"));
  EXPECT_EQ(host.events().at(0).type, hw::EventType::internal_error);
  EXPECT_EQ(host.read(InitialSeg::health_syndrome), to_underlying(hw::HealthSyndrome::fw_err));
  EXPECT_FALSE(heart_beats(host));
}

TEST(Faults, BadKeysNameTheirCause) {
  TestHost host;
  for (const auto& [keys, cause] : {std::pair{"fail=create_pq", "does not name a firmware command"},
                                    {"crash=nop:0", "a count from 1"},
                                    {"stall=nop:x", "a count from 1"},
                                    {"issi=2", "from 0 to 1"},
                                    {"firmware=slow", "prompt, awkward"}}) {
    auto args = rdmadev::test::must(DeviceArgs::parse(std::string{"emu_mlx5,"} + keys));
    EXPECT_TRUE(rdmadev::test::fails_with(emu::make_connectx(args, host), EINVAL, cause));
  }
}

// The recorded pages are that machine's, so each gives way to one of ours.
void substitute_pages(TestHost& host, TracedCommand& command) {
  if (command.opcode == Opcode::manage_pages) {
    const View<hw::ManagePagesIn> in{command.input.data()};
    const uint32_t count = in.get(hw::ManagePagesIn::input_num_entries);
    const auto pages = host.allocate(count * dma_page_size).pages();
    for (uint32_t i = 0; i < count; ++i) {
      in.set(hw::ManagePagesIn::pas[i], pages[i]);
    }
  } else if (command.opcode == Opcode::create_eq) {
    const View<hw::CreateEqIn> in{command.input.data()};
    const uint32_t log_pages = in.at(hw::CreateEqIn::eq_context_entry).get(hw::Eqc::log_page_size);
    in.set(hw::CreateEqIn::pas, host.allocate(dma_page_size << log_pages).address());
  }
}

TEST(BootTrace, TheEmulatorAcceptsWhatARealCardAccepted) {
  auto trace = read_boot_trace();
  if (!trace) {
    GTEST_SKIP() << "../shared is absent";
  }
  ASSERT_EQ(trace->size(), 42U);
  TestHost host;
  host.start_command_queue();
  for (TracedCommand& command : *trace) {
    SCOPED_TRACE(name_of(command.opcode));
    substitute_pages(host, command);
    RawReply reply = host.run_raw(command.input, command.output.size());
    ASSERT_TRUE(succeeded(reply));
    // The other replies describe the card, and ours is another.
    if (!std::set{Opcode::query_hca_cap, Opcode::query_pages, Opcode::query_adapter}.contains(
            command.opcode)) {
      reply.bytes.resize(command.output.size());
      EXPECT_EQ(reply.bytes, command.output);
    }
  }
}

}  // namespace
}  // namespace rdmadev::mlx5::test
