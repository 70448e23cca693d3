// The rules for commands, each broken once, and the driver's use of ICM.
#include <map>
#include <set>

#include "pmd/mlx4/driver/completion_queue.hpp"
#include "test/mlx4/rig.hpp"

namespace rdmadev::mlx4 {
namespace {

using hw::Mpt;
using hw::Opcode;

class Commands : public Rig {
 protected:
  std::string hand_over(uint32_t index, const Record<Mpt>& entry) {
    return refusal({.opcode = Opcode::sw2hw_mpt, .modifier = index, .input = mailbox_of(entry)});
  }

  std::string map_chunk(uint64_t address, uint64_t iova, unsigned log_pages) {
    using hw::MapEntry;
    Record<MapEntry> entry;
    entry.view()
        .set(MapEntry::virt, address)
        .set(MapEntry::iova_h, iova >> 32)
        .set(MapEntry::iova_l, iova >> 12)
        .set(MapEntry::log_size, log_pages);
    return refusal({.opcode = Opcode::map_icm, .modifier = 1, .input = mailbox_of(entry)});
  }

  uint32_t read(uint64_t offset) {
    return Be32::from_raw(adapter().device.function().read32(0, offset));
  }
  void write(uint64_t offset, uint32_t value) {
    adapter().device.function().write32(0, offset, Be32{value}.raw());
  }
};

TEST_F(Commands, EachStepOfBringUpHasItsTurn) {
  EXPECT_THAT(refusal({Opcode::run_fw}), HasSubstr("bad_sys_state"));
  EXPECT_THAT(refusal({Opcode::unmap_fa}), HasSubstr("CLOSE_HCA must come first"));
  ASSERT_EQ(refusal({Opcode::close_hca}), "");
  EXPECT_THAT(refusal({Opcode::init_port, 1}), HasSubstr("INIT_HCA must come first"));
  EXPECT_THAT(refusal({Opcode::unmap_icm_aux}), HasSubstr("UNMAP_ICM must come first"));
}

TEST_F(Commands, TablesNeitherOverlapNorLackTheirReservedEntries) {
  ASSERT_EQ(refusal({Opcode::close_hca}), "");
  const auto start = [&](const Profile& profile) {
    return refusal(
        {.opcode = Opcode::init_hca, .input = mailbox_of(profile.request(adapter().caps))});
  };
  Profile changed = adapter().profile;
  changed.cqc.base = changed.srqc.base;
  EXPECT_THAT(start(changed), HasSubstr("runs into the next"));
  changed = adapter().profile;
  changed.cqc.base += 4096;
  EXPECT_THAT(start(changed), HasSubstr("not aligned to its size"));
  ASSERT_EQ(
      refusal(
          {.opcode = Opcode::unmap_icm, .modifier = 16, .parameter = adapter().profile.cqc.base}),
      "");
  EXPECT_THAT(start(adapter().profile), HasSubstr("reserved entries of CQ"));
}

TEST_F(Commands, AChunkIsAlignedNewAndStaysWhileInUse) {
  const DmaBuffer memory = must(adapter().device.memory().allocate(4 * 4096, "a chunk"));
  const uint64_t iova = to_underlying(memory.iova()) | 4096;
  const IcmTable& qps = adapter().profile.qpc;
  EXPECT_THAT(map_chunk(qps.address(0x8000), iova, 1), HasSubstr("not aligned to its size"));
  EXPECT_THAT(map_chunk(qps.base, iova, 0), HasSubstr("mapped already"));
  EXPECT_THAT(refusal({.opcode = Opcode::unmap_icm, .modifier = 16, .parameter = qps.base}),
              HasSubstr("in use"));
  EXPECT_THAT(refusal({.opcode = Opcode::rst2init_qp, .modifier = 0x8000, .input = Mailbox(1)}),
              HasSubstr("no ICM is mapped"));
}

TEST_F(Commands, AKeysEntryIsWellFormed) {
  const Number index = must(adapter().take_key_index());
  const auto pages = must(adapter().translations.reserve(8));
  Record<Mpt> good;
  good.view()
      .set(Mpt::status, hw::MptStatus::free)
      .set(Mpt::key, *index)
      .set(Mpt::pd, number_of(*loop->pd))
      .set(Mpt::region, true)
      .set(Mpt::fast_reg, true)
      .set(Mpt::en_inv, 3)
      .set(Mpt::mtt_addr, pages.offset())
      .set(Mpt::mtt_sz, 8);
  for (const auto& [field, value, reason] :
       {std::tuple{Mpt::key, hw::make_key(*index, 0), "does not end in index"},
        {Mpt::status, 0xf, "starts free"},
        {Mpt::en_inv, 0, "starts free"},
        {Mpt::mtt_sz, 0, "needs MTT entries"},
        {Mpt::physical, 1, "needs MTT entries"},
        {Mpt::region, 0, "type 2 window"},
        {Mpt::pd, 0, "reserved"}}) {
    Record<Mpt> entry = good;
    entry.view().set(field, value);
    EXPECT_THAT(hand_over(*index, entry), HasSubstr(reason));
  }
  EXPECT_EQ(hand_over(*index, good), "");
  EXPECT_THAT(hand_over(*index, good), HasSubstr("already"));
}

TEST_F(Commands, ASendQueueStartsOwnedAndStamped) {
  for (const auto& [offset, reason] : {std::pair{0, "owner bit"}, {64, "not stamped"}}) {
    rdmadev_qp* fresh = nullptr;
    check(rdmadev_create_qp(loop->pd, &loop->init, &fresh));
    store(static_cast<QueuePair*>(fresh)->send.wqe_at(5) + offset, uint32_t{0});
    const rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = RDMADEV_QPS_INIT};
    EXPECT_EQ(rdmadev_modify_qp(fresh, &attr, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS_FLAGS), -EINVAL);
    EXPECT_THAT(last_logged(), HasSubstr(reason));
  }
}

TEST_F(Commands, AQueuesPagesArePresent) {
  const Number number = must(adapter().take_cq());
  const auto pages = must(adapter().translations.reserve(8));
  Record<hw::CqContext> context;
  pages.describe(context.view().set(hw::CqContext::usr_page, adapter().uar));
  EXPECT_THAT(
      refusal({.opcode = Opcode::sw2hw_cq, .modifier = *number, .input = mailbox_of(context)}),
      HasSubstr("present bit"));
  EXPECT_THAT(refusal(hw2sw_command(Opcode::hw2sw_cq, number_of(*loop->cq))), HasSubstr("in use"));
}

TEST_F(Commands, TheRegisterTakesWholeWordsAndAFreshToggle) {
  const uint32_t idle = read(hw::hcr_control_offset);
  const uint32_t go = 1U << hw::Hcr::go.shift();
  write(hw::hcr_control_offset, idle | go);
  EXPECT_EQ(read(hw::hcr_control_offset), idle);
  adapter().device.function().write64(0, hw::hcr_offset, UINT64_MAX);
  EXPECT_NE(read(hw::hcr_offset), UINT32_MAX);
  const uint32_t before = read(hw::hcr_offset);
  adapter().device.function().write16(0, hw::hcr_offset, 0x5a5a);
  EXPECT_EQ(read(hw::hcr_offset), before);
}

TEST_F(Commands, TheCardHasOneOwner) {
  Firmware second{adapter().device, std::chrono::seconds{1}};
  EXPECT_EQ(second.connect().error().code, EBUSY);
}

TEST_F(Commands, IcmGrowsWithUseAndNumbersComeBack) {
  const auto grows = [&](unsigned regions, bool keep) {
    uint32_t highest = 0;
    for (unsigned made = 0; made < regions; ++made) {
      rdmadev_mr* region = nullptr;
      check(rdmadev_reg_mr(loop->pd, loop->buffer.data(), 8, 0, &region));
      highest = std::max(highest, hw::key_index(region->key.value) & ~spare_key_index_bits);
      check(keep ? 0 : rdmadev_dereg_mr(region));
    }
    return highest * Mpt::size_bytes / Icm::chunk_size;
  };
  EXPECT_EQ(grows(2000, false), 0U);
  EXPECT_EQ(grows(2000, true), 2U);
}

TEST_F(Commands, KeyIndexesAndQpNumbersDoNotFollowFromEarlierOnes) {
  const auto expect_random = [](uint32_t spare_bits, const auto& make) {
    std::set<uint32_t> steps;
    std::set<uint32_t> spares;
    uint32_t last = 0;
    for (int made = 0; made < 64; ++made) {
      const uint32_t number = make();
      spares.insert(number & spare_bits);
      steps.insert((number & ~spare_bits) - std::exchange(last, number & ~spare_bits));
    }
    EXPECT_GT(steps.size(), 32U);
    EXPECT_GT(spares.size(), 12U);
  };
  expect_random(spare_key_index_bits, [&] {
    rdmadev_mr* region = nullptr;
    check(rdmadev_reg_mr(loop->pd, loop->buffer.data(), 8, 0, &region));
    return hw::key_index(rdmadev_mr_rkey(region));
  });
  expect_random(spare_qp_bits, [&] {
    rdmadev_qp* qp = nullptr;
    check(rdmadev_create_qp(loop->pd, &loop->init, &qp));
    return rdmadev_qp_num(qp);
  });
}

TEST(NumberPool, GivesEachNumberOnceAndThenThoseThatCameBack) {
  NumberPool pool{"things", 10, 1010};
  std::map<uint32_t, Number> taken;
  for (int count = 0; count < 1000; ++count) {
    Number number = must(pool.take());
    const uint32_t value = *number;
    ASSERT_TRUE(taken.emplace(value, std::move(number)).second);
  }
  EXPECT_EQ(taken.begin()->first, 10U);
  EXPECT_EQ(taken.rbegin()->first, 1009U);
  EXPECT_EQ(pool.take().error().code, ENOMEM);
  taken.erase(500);
  EXPECT_EQ(*must(pool.take()), 500U);
}

TEST_F(Commands, FreedTranslationsJoinAgain) {
  std::vector<Translations::Block> blocks(400);
  const uint64_t first = must(adapter().translations.reserve(1024)).offset();
  for (unsigned made = 0; made < 400; ++made) {
    blocks[made] = must(adapter().translations.reserve(1 + made % 20));
  }
  EXPECT_NE(must(adapter().translations.reserve(1024)).offset(), first);
  blocks.clear();
  EXPECT_EQ(must(adapter().translations.reserve(1024)).offset(), first);
  EXPECT_EQ(adapter().translations.reserve(uint64_t{1} << 26).error().code, ENOMEM);
}

}  // namespace
}  // namespace rdmadev::mlx4
