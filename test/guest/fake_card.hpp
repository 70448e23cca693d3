// A card that records what reaches it, in a slot with some guest RAM.
#pragma once

#include <linux/pci_regs.h>

#include <map>

#include "lib/emu/qemu/slot.hpp"
#include "test/support/result.hpp"

namespace rdmadev::test {

struct FakeCard final : emu::PciModel {
  static constexpr uint32_t table_offset = 0x1000;
  static constexpr uint32_t pending_offset = 0x1800;
  static constexpr uint32_t burst_offset = 0x800;

  emu::PciDescription description() const override {
    return {.id = {0x1234, 0x5678},
            .subsystem = {0x1111, 0x2222},
            .class_code = 0x020700,
            .bar_sizes = {0x2000, 0, 0x1000},
            .msix_vectors = 40,
            .msix_bar = 0,
            .msix_table_offset = table_offset,
            .msix_pending_offset = pending_offset,
            .vendor_capability_size = 12};
  }
  uint64_t bar_read(unsigned bar, uint64_t offset, unsigned /*size*/) override {
    return registers[{bar, offset}];
  }
  void bar_write(unsigned bar, uint64_t offset, uint64_t value, unsigned /*size*/) override {
    registers[{bar, offset}] = value;
  }
  size_t burst_size(unsigned /*bar*/, uint64_t offset, uint64_t /*first_word*/) override {
    return offset == burst_offset ? 64 : 0;
  }
  void bar_write_burst(unsigned /*bar*/, uint64_t /*offset*/,
                       std::span<const std::byte> burst) override {
    bursts.emplace_back(burst.begin(), burst.end());
  }
  uint32_t vendor_capability_read(unsigned offset) override { return vendor_words[offset]; }
  void vendor_capability_write(unsigned offset, uint32_t value) override {
    vendor_words[offset] = value;
  }
  void reset() override { ++resets; }
  bool step(Time /*now*/) override { return true; }
  Time next_deadline() const override { return never; }
  int wake_descriptor() const override { return -1; }

  std::map<std::pair<unsigned, uint64_t>, uint64_t> registers;
  std::map<unsigned, uint32_t> vendor_words;
  std::vector<std::vector<std::byte>> bursts;
  unsigned resets = 0;
};

class SlotTest : public testing::Test {
 protected:
  static constexpr uint8_t device_number = 5;
  static constexpr uint64_t bar0 = 0xfe00'0000;
  static constexpr uint64_t ram_size = 3 << 20;

  SlotTest() {
    EXPECT_EQ(ftruncate(ram_file.get(), ram_size), 0);
    ram = map_file(ram_file, 0, ram_size);
    slot->config_write(PCI_BASE_ADDRESS_0, bar0, 4);
  }

  void enable(emu::qemu::VtdRegisters iommu = {}) {
    slot->config_write(PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER, 2);
    EXPECT_TRUE(slot->take_iommu_request());
    slot->set_iommu(iommu);
  }

  FileDescriptor ram_file{memfd_create("ram", MFD_CLOEXEC)};
  FileMapping ram;
  FakeCard* card = nullptr;
  std::unique_ptr<emu::qemu::Slot> slot =
      must(emu::qemu::Slot::create(device_number, [this](emu::PciHost&) {
        auto model = std::make_unique<FakeCard>();
        card = model.get();
        return model;
      }));
};

}  // namespace rdmadev::test
