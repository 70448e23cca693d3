// Bring-up, firmware pages, event queues and teardown: each rule is broken, and each is enforced.
#include <set>

#include "lib/base/bits.hpp"
#include "pmd/mlx5/hw/pd.hpp"
#include "pmd/mlx5/hw/uar.hpp"
#include "test/mlx5/firmware/test_host.hpp"

namespace rdmadev::mlx5::test {
namespace {

using namespace std::chrono_literals;
using hw::CmdHcaCap;
using hw::CommandStatus;
using hw::EventType;
using hw::InitialSeg;
using hw::Opcode;
using hw::QueryPagesOpMod;

Command<hw::TeardownHcaIn> teardown(hw::TeardownProfile profile = {}) {
  return Command<hw::TeardownHcaIn>{Opcode::teardown_hca}.set(hw::TeardownHcaIn::profile, profile);
}

Command<hw::SetHcaCapIn> set_capability(TestHost& host, Field<CmdHcaCap> field, uint32_t value) {
  Command<hw::SetHcaCapIn> command{Opcode::set_hca_cap};
  const auto current = host.capabilities();
  std::ranges::copy(current.at(hw::QueryHcaCapOut::capability),
                    command.at(hw::SetHcaCapIn::capability).begin());
  command.at(hw::SetHcaCapIn::cmd_hca_cap).set(field, value);
  return command;
}

void boot(TestHost& host) {
  host.start_command_queue();
  host.enable();
  host.give_startup_pages(QueryPagesOpMod::boot_pages);
}

void finish_boot(TestHost& host) {
  host.give_startup_pages(QueryPagesOpMod::init_pages);
  host.init_hca();
}

void set_interface(TestHost& host, hw::NicInterface mode) {
  host.write32(hw::register_offset(InitialSeg::nic_interface), to_underlying(mode) << 8);
  host.pass(1s);
}

TEST(BringUp, EachStepNeedsThoseBefore) {
  TestHost host;
  const auto init = [&] { return host.run(Command{Opcode::init_hca}); };
  host.start_command_queue();
  EXPECT_TRUE(refused(init(), CommandStatus::bad_system_state, "ENABLE_HCA"));
  host.must(Command{Opcode::enable_hca});
  EXPECT_TRUE(refused(init(), CommandStatus::bad_system_state, "SET_ISSI"));
  host.must(Command<hw::SetIssiIn>{Opcode::set_issi}.set(hw::SetIssiIn::current_issi, 1));
  EXPECT_TRUE(refused(init(), CommandStatus::no_resources, "boot pages"));
  host.give_startup_pages(QueryPagesOpMod::boot_pages);
  EXPECT_TRUE(refused(init(), CommandStatus::no_resources, "init pages"));
  host.give_startup_pages(QueryPagesOpMod::init_pages);
  EXPECT_TRUE(
      refused(host.run(Command{Opcode::alloc_uar}), CommandStatus::bad_system_state, "INIT_HCA"));
  EXPECT_TRUE(succeeded(init()));
  EXPECT_TRUE(refused(init(), CommandStatus::bad_system_state, "already"));
  EXPECT_TRUE(refused(host.run(set_capability(host, CmdHcaCap::log_max_qp, 12)),
                      CommandStatus::bad_system_state));
}

TEST(BringUp, AnOldCardRefusesIssi1) {
  TestHost host{"issi=0"};
  boot(host);
  EXPECT_TRUE(refused(
      host.run(Command<hw::SetIssiIn>{Opcode::set_issi}.set(hw::SetIssiIn::current_issi, 1)),
      CommandStatus::bad_parameter));
  EXPECT_EQ(host.capabilities().at(hw::QueryHcaCapOut::cmd_hca_cap).get(CmdHcaCap::cqe_version),
            0U);
}

TEST(BringUp, ACapabilityIsSetWithinItsMaximumOrNotAtAll) {
  TestHost host;
  boot(host);
  const auto current = [&](Field<CmdHcaCap> field) {
    return host.capabilities().at(hw::QueryHcaCapOut::cmd_hca_cap).get(field);
  };
  EXPECT_TRUE(refused(host.run(set_capability(host, CmdHcaCap::log_max_qp, 31)),
                      CommandStatus::bad_parameter, "above the maximum: log_max_qp"));
  host.must(set_capability(host, CmdHcaCap::log_max_qp, 12));
  host.must(set_capability(host, CmdHcaCap::num_ports, 2));
  EXPECT_EQ(current(CmdHcaCap::log_max_qp), 12U);
  EXPECT_EQ(current(CmdHcaCap::num_ports), 1U);
}

TEST(BringUp, ACardThatWasLeftRunningNeedsAReset) {
  TestHost host;
  host.bring_up();
  host.start_command_queue();
  EXPECT_TRUE(
      refused(host.run(Command{Opcode::enable_hca}), CommandStatus::bad_system_state, "reset it"));
  std::ranges::for_each(host.lent, [&](const Buffer& pages) { host.unmap(pages); });
  host.model().reset();
  host.bring_up();
  EXPECT_EQ(host.uar, 16U);
}

TEST(Teardown, GoesInOrderAndReturnsEveryPage) {
  TestHost host{"firmware=awkward"};
  host.bring_up();
  const auto disable = [&] { return host.run(Command{Opcode::disable_hca}); };
  EXPECT_TRUE(refused(disable(), CommandStatus::bad_system_state, "TEARDOWN_HCA"));
  EXPECT_TRUE(host.take_pages(10).empty());
  host.must(teardown());
  EXPECT_TRUE(refused(disable(), CommandStatus::bad_system_state, "not been taken back"));

  std::multiset<uint64_t> lent;
  for (const Buffer& buffer : host.lent) {
    std::ranges::copy(buffer.pages(), std::inserter(lent, lent.end()));
  }
  std::multiset<uint64_t> returned;
  for (auto pages = host.take_pages(100); !pages.empty(); pages = host.take_pages(100)) {
    returned.insert(pages.begin(), pages.end());
  }
  EXPECT_EQ(returned, lent);
  EXPECT_TRUE(succeeded(disable()));
  host.bring_up();
}

TEST(Teardown, TheFastWayMustBePrepared) {
  TestHost host;
  host.bring_up();
  set_interface(host, hw::NicInterface::disabled);
  EXPECT_EQ(host.read(InitialSeg::nic_interface), to_underlying(hw::NicInterface::full));
  host.must(teardown(hw::TeardownProfile::prepare_fast_teardown));
  set_interface(host, hw::NicInterface::disabled);
  EXPECT_EQ(host.read(InitialSeg::nic_interface), to_underlying(hw::NicInterface::disabled));
  std::ranges::for_each(host.lent, [&](const Buffer& pages) { host.unmap(pages); });
  host.bring_up();
}

TEST(Pages, MustBeAlignedMappedAndNew) {
  TestHost host;
  boot(host);
  const uint64_t good = host.allocate(dma_page_size).address();
  EXPECT_TRUE(refused(host.give_pages({good, good + 64}), CommandStatus::bad_parameter, "aligned"));
  EXPECT_TRUE(refused(host.give_pages({good, 0x1000}), CommandStatus::bad_parameter, "not mapped"));
  EXPECT_TRUE(refused(host.give_pages({good, good}), CommandStatus::bad_parameter, "twice"));
  EXPECT_TRUE(succeeded(host.give_pages({good})));
}

TEST(Pages, OneThatIsUnmappedOrReusedCrashesTheFirmware) {
  for (const bool unmapped : {false, true}) {
    TestHost host;
    host.bring_up();
    if (unmapped) {
      host.unmap(host.lent[0]);
    } else {
      std::ranges::fill(host.lent[1].bytes.last(dma_page_size), std::byte{});
    }
    EXPECT_TRUE(refused(host.run(teardown()), CommandStatus::internal_error, "or overwritten"));
    EXPECT_NE(host.read(InitialSeg::health_syndrome), 0U);
  }
}

TEST(Pages, RunOutWhenNoEqHearsTheRequests) {
  TestHost host;
  boot(host);
  finish_boot(host);
  RawReply reply;
  for (int i = 0; i < 100; ++i) {
    reply = host.run(Command{Opcode::alloc_pd});
  }
  EXPECT_TRUE(refused(reply, CommandStatus::no_resources, "no EQ subscribes"));
}

// Leaves a command waiting for pages that nobody gives.
class StarvedCommand : public testing::Test {
 protected:
  StarvedCommand() {
    boot(host);
    finish_boot(host);
    eq = host.create_eq(1 << to_underlying(EventType::page_request));
    for (int i = 0; i < 100; ++i) {
      waiting = host.post(0, Command{Opcode::alloc_pd}.bytes, hw::AllocPdOut::size_bytes);
      host.ring_commands(1);
      if (!host.await(*waiting)) {
        break;
      }
    }
  }

  TestHost host;
  TestEq eq;
  std::optional<Posted> waiting;
};

TEST_F(StarvedCommand, CompletesOnceAnotherSlotBringsThePages) {
  const uint32_t count = TestHost::poll(eq).value().data.req_pages.num_pages;
  const auto query = Command{Opcode::query_pages, to_underlying(QueryPagesOpMod::regular_pages)};
  const Reply<hw::QueryPagesOut> regular{host.run_raw(query.bytes, 16, 1)};
  EXPECT_EQ(regular.get(hw::QueryPagesOut::num_pages), count);
  EXPECT_FALSE(host.await(*waiting));
  EXPECT_FALSE(TestHost::poll(eq));
  EXPECT_TRUE(succeeded(host.give_pages(host.allocate(count * dma_page_size).pages())));
  EXPECT_TRUE(succeeded(host.await(*waiting).value()));
}

TEST_F(StarvedCommand, FailsIfTheDriverCannotGive) {
  const Command refusal{Opcode::manage_pages, to_underlying(hw::ManagePagesOpMod::cannot_give)};
  EXPECT_TRUE(succeeded(host.run_raw(refusal.bytes, 16, 1)));
  EXPECT_TRUE(refused(host.await(*waiting).value(), CommandStatus::no_resources, "could not give"));
}

TEST(Pages, AreAskedForAndOfferedBackAsObjectsComeAndGo) {
  for (const char* keys : {"firmware=prompt", "firmware=awkward"}) {
    TestHost host{keys};
    host.bring_up();
    std::vector<uint32_t> pds(1500);
    std::ranges::generate(pds, [&] { return host.alloc_pd(); });
    for (const uint32_t pd : pds) {
      host.must(Command<hw::DeallocPdIn>{Opcode::dealloc_pd}.set(hw::DeallocPdIn::pd, pd));
    }
    std::set<bool> signs;
    for (const hw::Eqe& event : host.events()) {
      signs.insert(static_cast<int32_t>(event.data.req_pages.num_pages.value()) < 0);
    }
    EXPECT_EQ(signs.size(), 2U) << keys;
  }
}

// An EQ of four entries, which each NOP adds to.
class Events : public testing::Test {
 protected:
  Events() {
    host.bring_up();
    eq = host.create_eq(1 << to_underlying(EventType::cmd), 2, 7);
  }

  void raise() { host.must(Command{Opcode::nop}); }

  TestHost host;
  TestEq eq;
};

TEST_F(Events, TheOwnerBitFlipsOnEachPass) {
  for (unsigned i = 0; i < 12; ++i) {
    EXPECT_FALSE(TestHost::poll(eq));
    raise();
    EXPECT_EQ(TestHost::poll(eq).value().owner, i / 4 % 2);
    host.update(eq, false);
  }
}

TEST_F(Events, InterruptOnceForEachArming) {
  raise();
  EXPECT_TRUE(host.interrupts.empty());
  host.update(eq, true);
  raise();
  EXPECT_EQ(host.interrupts, std::vector{7U});
  eq.consumed = 2;
  host.update(eq, true);
  EXPECT_EQ(host.interrupts.size(), 1U);
  raise();
  EXPECT_EQ(host.interrupts.size(), 2U);
}

TEST_F(Events, OverrunWithoutTheConsumerCounterOnTheirOwnUar) {
  TestEq elsewhere = eq;
  elsewhere.uar = host.alloc_uar();
  for (int i = 0; i < 4; ++i) {
    EXPECT_TRUE(TestHost::poll(elsewhere));
    host.update(elsewhere, false);
    raise();
  }
  EXPECT_FALSE(TestHost::poll(elsewhere));
  const auto reply = host.must<hw::QueryEqOut>(
      Command<hw::QueryEqIn>{Opcode::query_eq}.set(hw::QueryEqIn::eq_number, eq.number));
  EXPECT_EQ(reply.at(hw::QueryEqOut::eq_context_entry).get<hw::EqStatus>(hw::Eqc::status),
            hw::EqStatus::eq_write_failure);
}

TEST_F(Events, TheContextIsChecked) {
  const auto create = [&](Field<hw::Eqc> field, uint32_t value, uint64_t page = 0x1000) {
    Command<hw::CreateEqIn> command{Opcode::create_eq};
    command.append({page})
        .at(hw::CreateEqIn::eq_context_entry)
        .set(hw::Eqc::log_eq_size, 6)
        .set(hw::Eqc::uar_page, host.uar)
        .set(field, value);
    return host.run(command);
  };
  EXPECT_TRUE(refused(create(hw::Eqc::uar_page, 0), CommandStatus::bad_resource, "UAR"));
  EXPECT_TRUE(refused(create(hw::Eqc::intr, 64), CommandStatus::bad_parameter, "vector"));
  EXPECT_TRUE(refused(create(hw::Eqc::log_eq_size, 23), CommandStatus::bad_parameter));
  EXPECT_TRUE(refused(create(hw::Eqc::page_offset, 1), CommandStatus::bad_input_length, "2 pages"));
  // The size is relative to 4 KiB, so this page is misaligned.
  EXPECT_TRUE(refused(create(hw::Eqc::log_page_size, 12), CommandStatus::bad_parameter, "aligned"));
}

TEST(Uars, LieFurtherApartWithALargerPageSize) {
  TestHost host;
  boot(host);
  host.must(set_capability(host, CmdHcaCap::log_uar_page_sz, 4));
  finish_boot(host);
  TestEq eq = host.create_eq(1 << to_underlying(EventType::cmd));
  host.must(Command{Opcode::nop});
  host.update(eq, true);
  EXPECT_TRUE(host.interrupts.empty());
  eq.uar <<= 4;
  host.update(eq, true);
  EXPECT_EQ(host.interrupts.size(), 1U);
}

TEST(Uars, OneThatIsFreedInUseGoesDeafAndKeepsItsNumber) {
  TestHost host;
  host.bring_up();
  const TestEq eq = host.create_eq(1 << to_underlying(EventType::cmd));
  const auto free =
      Command<hw::DeallocUarIn>{Opcode::dealloc_uar}.set(hw::DeallocUarIn::uar, eq.uar);
  host.must(free);
  host.update(eq, true);
  EXPECT_TRUE(host.interrupts.empty());
  EXPECT_TRUE(refused(host.run(free), CommandStatus::bad_resource));
  EXPECT_NE(host.alloc_uar(), eq.uar);
}

}  // namespace
}  // namespace rdmadev::mlx5::test
