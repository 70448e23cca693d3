// Posts and polls signalled 64-byte WRITEs on the MMIO path, for callgrind to count.
//
// The emulator has no BAR to map, so the doorbell is stored to plain memory. Between the two calls
// that are counted, this program hands it on and runs the emulator: no poll is empty.
#include <gtest/gtest.h>

#include "lib/rdmadev/device.hpp"
#include "test/mlx5/driver/loopback.hpp"
#include "test/support/result.hpp"

namespace rdmadev::mlx5::test {
namespace {

using rdmadev::test::must;

class MappedFunction final : public PciFunction {
 public:
  explicit MappedFunction(std::unique_ptr<PciFunction> card) : card_(std::move(card)) {}

  // Passes on what was stored to the BAR, and lets the card finish.
  void deliver_doorbells() {
    for (size_t word = 0; word < bar_.size(); ++word) {
      if (bar_[word] != 0) {
        card_->write64(0, word * sizeof(uint64_t), std::exchange(bar_[word], 0));
      }
    }
    while (card_->step()) {
    }
  }

  volatile std::byte* bar_mapping(unsigned /*bar*/) const override {
    return reinterpret_cast<std::byte*>(bar_.data());
  }
  uint64_t bar_size(unsigned /*bar*/) const override { return sizeof bar_; }

  const std::string& name() const override { return card_->name(); }
  PciId id() const override { return card_->id(); }
  int numa_node() const override { return card_->numa_node(); }
  uint32_t read32(unsigned bar, uint64_t offset) override { return card_->read32(bar, offset); }
  void write32(unsigned bar, uint64_t offset, uint32_t value) override {
    card_->write32(bar, offset, value);
  }
  void write64(unsigned /*bar*/, uint64_t /*offset*/, uint64_t /*value*/) override {
    ADD_FAILURE() << "a doorbell took the trapped path";
  }
  Result<> reset() override { return card_->reset(); }
  Result<> set_bus_master(bool enabled) override { return card_->set_bus_master(enabled); }
  DmaSpace& dma() override { return card_->dma(); }
  bool step() override { return card_->step(); }

 private:
  std::unique_ptr<PciFunction> card_;
  mutable std::array<uint64_t, 32 * dma_page_size / sizeof(uint64_t)> bar_{};
};

constexpr unsigned writes = 1024;

class Writes : public testing::TestWithParam<uint16_t> {};

TEST_P(Writes, CompleteInOnePoll) {
  const uint16_t burst = GetParam();
  const Pmd& pmd = pmd_table().front();
  DeviceArgs args = must(DeviceArgs::parse("emu_mlx5"));
  auto owned = std::make_unique<MappedFunction>(must(pmd.emulate(args)));
  MappedFunction& function = *owned;
  rdmadev_device device{std::move(owned)};
  must(device.start(pmd, {.ethernet_mtu = 1500, .timeout = std::chrono::minutes{1}}));

  const Loopback loopback{&device};
  const std::vector requests(burst, loopback.write(7));
  std::vector<rdmadev_wc> completions(burst);
  for (unsigned done = 0; done < writes; done += burst) {
    ASSERT_EQ(rdmadev_post_send(loopback.qp, requests.data(), burst), burst);
    function.deliver_doorbells();
    ASSERT_EQ(rdmadev_poll(loopback.cq, completions.data(), burst), burst);
    ASSERT_EQ(completions.back().status, RDMADEV_WC_SUCCESS);
  }
  RecordProperty("writes", writes);
  must(device.close());
}

INSTANTIATE_TEST_SUITE_P(Burst, Writes, testing::Values(1, 32), testing::PrintToStringParamName());

}  // namespace
}  // namespace rdmadev::mlx5::test
