// What a guest sees of a slot, and what the card in it sees of the guest. No guest runs.
#include <random>

#include "lib/base/endian.hpp"
#include "test/guest/fake_card.hpp"

namespace rdmadev::test {
namespace {

using namespace emu::qemu;

class SlotWithRam : public SlotTest {
 protected:
  static constexpr uint64_t root_table = 0x1000;
  static constexpr uint64_t context = 0x2000 + (device_number << 3) * 16;
  static constexpr uint64_t directories = 0x3000;
  static constexpr uint64_t directory = 0x4000;
  static constexpr uint64_t page_table = 0x5000;
  static constexpr uint64_t iova = 0x40'0000'0000 + (3 << 21);
  static constexpr VtdRegisters translating{.status = 1U << 31, .root_table = root_table};

  SlotWithRam() {
    GuestMemory memory;
    must(memory.add(0, ram_size, ram_file, 0));
    slot->set_memory(std::move(memory));
    poke(root_table, 0x2000 | 1);
    poke(context, directories | 1);
    poke(context + 8, 1);  // three levels
    poke(directories + 0x100 * 8, directory | 3);
    poke(directory + 3 * 8, page_table | 3);
  }

  void poke(uint64_t address, uint64_t value) { store(ram.get() + address, value); }
  emu::DmaWindow translate(uint64_t address) { return slot->translate(Iova{address}); }

  uint32_t find_capability(uint8_t id) {
    uint32_t at = slot->config_read(PCI_CAPABILITY_LIST, 1);
    while (at != 0 && slot->config_read(at, 1) != id) {
      at = slot->config_read(at + 1, 1);
    }
    EXPECT_NE(at, 0U);
    return at;
  }
};

class Combining : public SlotTest {
 protected:
  // The first burst only shows that this driver writes bursts.
  Combining() {
    enable();
    write_words(0, 8);
    EXPECT_EQ(std::exchange(card->registers, {}).size(), 8U);
  }

  // Each word holds its own number.
  void write_words(uint64_t first, uint64_t end) {
    for (uint64_t word = first; word < end; ++word) {
      slot->memory_write(bar0 + FakeCard::burst_offset + word * sizeof word, word, sizeof word);
    }
  }
};

TEST_F(Combining, StoresArriveAsOneBurst) {
  write_words(0, 3);
  slot->step(Time{});
  write_words(3, 8);
  ASSERT_EQ(card->bursts.size(), 1U);
  EXPECT_EQ((load<std::array<uint64_t, 8>>(card->bursts[0].data())),
            (std::array<uint64_t, 8>{0, 1, 2, 3, 4, 5, 6, 7}));
  EXPECT_TRUE(card->registers.empty());
}

TEST_F(Combining, ALoneStoreIsHeldOnlyOnce) {
  write_words(0, 1);
  slot->step(Time{});
  EXPECT_TRUE(card->registers.empty());
  slot->step(slot->next_deadline());
  EXPECT_EQ(std::exchange(card->registers, {}).size(), 1U);
  write_words(0, 1);
  EXPECT_EQ(card->registers.size(), 1U);
  EXPECT_EQ(slot->next_deadline(), never);
}

TEST_F(Combining, AReadDoesNotPassWhatIsHeld) {
  write_words(0, 2);
  EXPECT_EQ(slot->memory_read(bar0 + FakeCard::burst_offset + 8, 8), 1U);
  write_words(2, 8);
  EXPECT_EQ(card->registers.size(), 8U);
  EXPECT_TRUE(card->bursts.empty());
}

TEST_F(SlotWithRam, HeaderDescribesTheCard) {
  slot->config_write(PCI_VENDOR_ID, 0, 4);
  EXPECT_EQ(slot->config_read(PCI_VENDOR_ID, 4), 0x5678'1234U);
  EXPECT_EQ(slot->config_read(PCI_CLASS_DEVICE, 2), 0x0207U);
  EXPECT_EQ(slot->config_read(PCI_SUBSYSTEM_ID, 2), 0x2222U);
  for (const auto& [bar, mask] : {std::pair{0, 0xffff'e000U}, {1, 0}, {2, 0xffff'f000U}}) {
    slot->config_write(PCI_BASE_ADDRESS_0 + 4 * bar, ~0U, 4);
    EXPECT_EQ(slot->config_read(PCI_BASE_ADDRESS_0 + 4 * bar, 4), mask);
  }
  const uint32_t vendor = find_capability(PCI_CAP_ID_VNDR);
  slot->config_write(vendor + 8, 0xaabb'ccdd, 4);
  slot->config_write(vendor + 12, 1, 4);
  EXPECT_EQ(card->vendor_words, (std::map<unsigned, uint32_t>{{8, 0xaabb'ccdd}}));
  EXPECT_EQ(slot->config_read(vendor + 10, 1), 0xbbU);
}

TEST_F(SlotWithRam, BarsNeedMemoryDecoding) {
  slot->config_write(PCI_BASE_ADDRESS_2, 0xfd00'0000, 4);
  slot->memory_write(bar0 + 8, 1, 8);
  EXPECT_EQ(slot->memory_read(bar0 + 8, 8), ~uint64_t{0});
  enable();
  slot->memory_write(bar0 + 0x2000, 1, 4);
  slot->memory_write(0xfd00'0ff8, 0x1122'3344'5566'7788, 8);
  EXPECT_EQ(card->registers, (decltype(card->registers){{{2, 0xff8}, 0x1122'3344'5566'7788}}));
}

TEST_F(SlotWithRam, CardPausesUntilTheIommuIsKnown) {
  slot->config_write(PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER, 2);
  slot->memory_write(bar0, 1, 4);
  EXPECT_EQ(slot->memory_read(bar0, 4), 1U) << "a read must not pass a write";
  slot->memory_write(bar0, 2, 4);
  EXPECT_TRUE(slot->take_iommu_request());
  EXPECT_FALSE(slot->take_iommu_request());
  EXPECT_FALSE(slot->step({}));
  EXPECT_EQ(card->bar_read(0, 0, 4), 1U);
  slot->set_iommu({});
  EXPECT_EQ(card->bar_read(0, 0, 4), 2U);
  EXPECT_TRUE(slot->step({}));
}

TEST_F(SlotWithRam, FunctionLevelResetStopsDma) {
  EXPECT_EQ(translate(0x7000).length, 0U);
  enable();
  EXPECT_EQ(translate(0x7000).length, ram_size);
  EXPECT_EQ(translate(ram_size).length, 0U);
  const uint32_t control = find_capability(PCI_CAP_ID_AF) + PCI_AF_CTRL;
  slot->config_write(control, PCI_AF_CTRL_FLR, 1);
  EXPECT_EQ(card->resets, 1U);
  EXPECT_EQ(slot->config_read(control, 1), 0U);
  EXPECT_EQ(translate(0x7000).length, 0U);
}

TEST_F(SlotWithRam, InterruptWaitsForBothMasks) {
  enable();
  const uint32_t flags = find_capability(PCI_CAP_ID_MSIX) + PCI_MSIX_FLAGS;
  const uint64_t entry = bar0 + FakeCard::table_offset + 35 * PCI_MSIX_ENTRY_SIZE;
  const auto pending = [&] { return slot->memory_read(bar0 + FakeCard::pending_offset, 8); };
  EXPECT_EQ(slot->config_read(flags, 2), 39U);
  slot->memory_write(entry, 0xfee0'1000, 8);
  slot->memory_write(entry + PCI_MSIX_ENTRY_DATA, 0x31, 4);
  slot->interrupt(35);
  EXPECT_EQ(pending(), 0U) << "MSI-X is off";

  slot->config_write(flags, PCI_MSIX_FLAGS_ENABLE, 2);
  slot->interrupt(35);
  slot->interrupt(40);
  EXPECT_TRUE(slot->take_interrupts().empty());
  slot->config_write(flags, PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL, 2);
  slot->memory_write(entry + PCI_MSIX_ENTRY_VECTOR_CTRL, 0, 4);
  EXPECT_TRUE(slot->take_interrupts().empty());
  EXPECT_EQ(pending(), uint64_t{1} << 35);

  slot->config_write(flags, PCI_MSIX_FLAGS_ENABLE, 2);
  EXPECT_EQ(slot->take_interrupts(), (std::vector<MsiMessage>{{0xfee0'1000, 0x31}}));
  EXPECT_EQ(pending(), 0U);
  EXPECT_TRUE(card->registers.empty());
}

TEST_F(SlotWithRam, DmaFollowsTheIommusTables) {
  enable(translating);
  poke(page_table + 8, 0x9000 | 3);
  poke(page_table + 16, 0x9000 | 1);
  poke(0x9000, 77);

  const emu::DmaWindow page = translate(iova + 0x1234);
  EXPECT_EQ(page.start, Iova{iova + 0x1000});
  ASSERT_EQ(page.length, 0x1000U);
  EXPECT_EQ(load<uint64_t>(page.memory), 77U);
  EXPECT_TRUE(page.writable);
  EXPECT_EQ(translate(iova + 0x2000).memory, page.memory);
  EXPECT_FALSE(translate(iova + 0x2000).writable);
  EXPECT_EQ(translate(iova).length, 0U);
  EXPECT_EQ(translate(0x9000).length, 0U);
  EXPECT_EQ(translate((uint64_t{1} << 39) + iova + 0x1000).length, 0U);

  poke(directory + 3 * 8, page_table | 1);
  EXPECT_FALSE(translate(iova + 0x1000).writable) << "each level can withhold a right";

  const uint64_t epoch = slot->dma_epoch();
  slot->step({});
  EXPECT_NE(slot->dma_epoch(), epoch);
}

TEST_F(SlotWithRam, LargePageEndsWithRam) {
  enable(translating);
  poke(directory + 3 * 8, 2 << 20 | 0x80 | 3);
  EXPECT_EQ(translate(iova + 0x5000).start, Iova{iova});
  EXPECT_EQ(translate(iova + 0x5000).length, 1U << 20);
  EXPECT_EQ(translate(iova + (1 << 20)).length, 0U);
}

TEST_F(SlotWithRam, ContextChoosesDepthOrPassThrough) {
  enable(translating);
  poke(page_table, 0x9000 | 3);
  poke(0x6000 + 8, directories | 3);
  poke(context, 0x6000 | 1);
  poke(context + 8, 2);
  EXPECT_EQ(translate((uint64_t{1} << 39) + iova).length, 0x1000U);
  poke(context, 2 << 2 | 1);
  EXPECT_EQ(translate(0x9000).length, ram_size);
  poke(context, 2 << 2);
  EXPECT_EQ(translate(0x9000).length, 0U);
}

TEST_F(SlotWithRam, RandomTablesNeverLeadOutOfRam) {
  enable();
  const std::byte* const start = translate(0).memory;
  slot->set_iommu(translating);
  std::mt19937_64 random{1};
  for (uint64_t address = directories; address < ram_size; address += 8) {
    poke(address, random() % (4 << 20));
  }
  unsigned reached = 0;
  for (int i = 0; i < 100'000; ++i) {
    poke(context + 8, random());
    const uint64_t address = random() >> random() % 40;
    if (const emu::DmaWindow window = translate(address); window.length != 0) {
      ++reached;
      ASSERT_LT(address - static_cast<uint64_t>(window.start), window.length);
      ASSERT_TRUE(window.memory >= start && window.memory + window.length <= start + ram_size);
    }
  }
  EXPECT_GT(reached, 100U);
}

TEST_F(SlotWithRam, AccessesOfOddShapesAreIgnored) {
  enable();
  for (const auto& [offset, size] : {std::pair{256U, 4U}, {254, 4}, {0, 0}, {0, 8}, {~0U, 1}}) {
    slot->config_write(offset, 0, size);
    EXPECT_EQ(slot->config_read(offset, size), ~0U);
  }
  for (const auto& [offset, size] : {std::pair{2U, 4U}, {0, 3}, {0, 0}, {0, 16}, {0x1ffc, 8}}) {
    slot->memory_write(bar0 + offset, 1, size);
    EXPECT_EQ(slot->memory_read(bar0 + offset, size), ~uint64_t{0});
  }
  EXPECT_TRUE(card->registers.empty());
}

}  // namespace
}  // namespace rdmadev::test
