// What the driver does to the card before its first command.
#include "test/mlx4/rig.hpp"
#include "test/support/forwarding_function.hpp"

namespace rdmadev::mlx4 {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

struct Slot {
  bool has_reset = true;
  unsigned busy_reads = 0;  // of the command register, after the chip's reset
  bool comes_back = true;
  std::vector<std::string> steps;  // up to the first command
};

struct Watched final : test::ForwardingFunction {
  Watched(std::shared_ptr<PciFunction> inner, Slot& in)
      : ForwardingFunction(std::move(inner)), slot(in) {}

  void note(const std::string& step) {
    if (slot.steps.empty() || (slot.steps.back() != step && slot.steps.back() != "command")) {
      slot.steps.push_back(step);
    }
  }

  Result<> reset() override {
    return slot.has_reset ? card->reset() : fail(EOPNOTSUPP, "it has no reset");
  }

  Result<> recover_from_chip_reset(Duration silence) override {
    note(fmt::format("wait {} ms", silence / 1ms));
    busy_reads = slot.busy_reads;
    return slot.comes_back ? card->recover_from_chip_reset(silence) : fail(ENODEV, "it is gone");
  }

  uint32_t read32(unsigned bar, uint64_t offset) override {
    if (offset == hw::hcr_control_offset && busy_reads != 0) {
      note(--busy_reads == 0 ? "last busy read" : "busy");
      return Be32{1U << hw::Hcr::go.shift()}.raw();
    }
    if (offset == hw::flash_semaphore_offset) {
      note("flash semaphore");
    }
    return card->read32(bar, offset);
  }

  void write32(unsigned bar, uint64_t offset, uint32_t value) override {
    if (offset == hw::reset_offset || offset == hw::hcr_offset) {
      note(offset == hw::reset_offset ? "reset" : "command");
    }
    card->write32(bar, offset, value);
  }

  Slot& slot;
  unsigned busy_reads = 0;
};

class Reset : public testing::Test {
 protected:
  Result<> start(Duration timeout = 60s) {
    Settings settings = must(Settings::take(args));
    settings.timeout = timeout;
    settings.timeout_is_given = true;
    slot.steps.clear();
    device.emplace(std::make_unique<Watched>(card, slot));
    return device->start(pmd, settings);
  }

  const Pmd& pmd = *std::ranges::find(pmd_table(), "mlx4", &Pmd::name);
  DeviceArgs args = must(DeviceArgs::parse("emu_mlx4"));
  const std::shared_ptr<PciFunction> card = must(pmd.emulate(args));
  Slot slot;
  std::optional<Device> device;
};

TEST_F(Reset, TheChipIsResetEvenIfTheBusHasAReset) {
  must(start());
  EXPECT_THAT(slot.steps, ElementsAre("flash semaphore", "reset", "wait 1000 ms", "command"));
  must(device->close());
}

TEST_F(Reset, ACardLeftRunningStartsAgainOnABusThatHasNone) {
  slot.has_reset = false;
  must(start());
  device->fail({EIO, "abandoned by the test"});
  device.reset();
  must(start());
  must(device->close());
}

TEST_F(Reset, TheFirstCommandWaitsForTheGoBit) {
  slot.busy_reads = 5;
  must(start());
  EXPECT_THAT(slot.steps, ElementsAre("flash semaphore", "reset", "wait 1000 ms", "busy",
                                      "last busy read", "command"));
  must(device->close());
}

TEST_F(Reset, ARegisterThatStaysBusyGetsNoCommand) {
  slot.busy_reads = UINT_MAX;
  EXPECT_THAT(start(20ms).error().message, HasSubstr("command register is still busy"));
  EXPECT_EQ(slot.steps.back(), "busy");
}

TEST_F(Reset, AChipThatDoesNotComeBackGetsNone) {
  slot.comes_back = false;
  EXPECT_EQ(start().error().code, ENODEV);
  EXPECT_EQ(slot.steps.back(), "wait 1000 ms");
}

TEST_F(Reset, ItIsNotResetWhileItsFlashIsBeingWritten) {
  slot.has_reset = false;
  ASSERT_EQ(card->read32(hw::control_bar, hw::flash_semaphore_offset), 0U);
  EXPECT_EQ(start(20ms).error().code, EBUSY);
  EXPECT_THAT(slot.steps, ElementsAre("flash semaphore"));
}

}  // namespace
}  // namespace rdmadev::mlx4
