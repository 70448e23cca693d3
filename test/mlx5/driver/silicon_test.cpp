// The driver's bring-up against the replies that a real ConnectX-4 gave to Linux.
#include <map>

#include "lib/emu/local/local_function.hpp"
#include "pmd/mlx5/driver/lifecycle.hpp"
#include "test/mlx5/firmware/boot_trace.hpp"
#include "test/support/result.hpp"

namespace rdmadev::mlx5::test {
namespace {

using hw::Opcode;
using rdmadev::test::must;
using Entry = hw::CmdQueueEntry;
using Cap = hw::CmdHcaCap;
using Bytes = std::vector<std::byte>;

struct Exchange {
  Bytes input;
  const TracedCommand* recorded;
};

// Answers each command with the card's reply to its like, from the same side of INIT_HCA.
class RecordedCard final : public rdmadev::emu::PciModel {
 public:
  RecordedCard(rdmadev::emu::PciHost& host, const std::vector<TracedCommand>& trace,
               std::vector<Exchange>& exchanges)
      : host_(host), trace_(trace), exchanges_(exchanges) {}

  rdmadev::emu::PciDescription description() const override {
    return {.id = {0x15b3, 0x1015}, .bar_sizes = {32 << 20}};
  }

  // The trace has no registers: these hold what Linux requires of any card.
  uint64_t bar_read(unsigned /*bar*/, uint64_t offset, unsigned /*size*/) override {
    return Be32{offset == 0x4 ? 5U << 16 : offset == 0x14 ? 0x56U : 0}.raw();
  }

  void bar_write(unsigned /*bar*/, uint64_t offset, uint64_t value, unsigned /*size*/) override {
    const uint32_t word = Be32::from_raw(value);
    if (offset == 0x10 || offset == 0x14) {
      queue_ = queue_ << 32 | word;
    } else if (offset == 0x18) {
      answer(View<Entry>{memory_at(queue_ + std::countr_zero(word) * Entry::size_bytes)});
    }
  }

  void reset() override {}
  bool step(Time /*now*/) override { return false; }
  Time next_deadline() const override { return never; }
  int wake_descriptor() const override { return -1; }

 private:
  std::byte* memory_at(uint64_t iova) {
    const rdmadev::emu::DmaWindow window = host_.translate(Iova{iova});
    return window.memory + (iova - to_underlying(window.start));
  }

  // The bytes of a message, in order.
  std::vector<std::byte*> places(std::span<std::byte> part, uint64_t next, size_t length) {
    std::vector<std::byte*> all;
    while (true) {
      for (std::byte& byte : part.first(std::min(part.size(), length - all.size()))) {
        all.push_back(&byte);
      }
      if (all.size() == length) {
        return all;
      }
      const View<hw::CmdIfBox> block{memory_at(next)};
      part = block.at(hw::CmdIfBox::mailbox_data);
      next = block.get(hw::CmdIfBox::next_pointer);
    }
  }

  const TracedCommand* find(ConstView<hw::MboxIn> header) const {
    const TracedCommand* best = nullptr;
    bool traced_after_init = false;
    for (const TracedCommand& command : trace_) {
      const bool alike = command.opcode == header.get<Opcode>(hw::MboxIn::opcode) &&
                         command.op_mod == header.get(hw::MboxIn::op_mod);
      if (alike && (best == nullptr || (initialised_ && traced_after_init))) {
        best = &command;
        if (traced_after_init) {
          break;
        }
      }
      traced_after_init |= command.opcode == Opcode::init_hca;
    }
    return best;
  }

  void answer(View<Entry> entry) {
    Bytes input;
    for (const std::byte* byte :
         places(entry.at(Entry::command_input_inline_data), entry.get(Entry::input_mailbox_pointer),
                entry.get(Entry::input_length))) {
      input.push_back(*byte);
    }
    const TracedCommand* recorded = find(ConstView<hw::MboxIn>{input.data()});
    initialised_ |= recorded != nullptr && recorded->opcode == Opcode::init_hca;
    const Bytes refusal = {std::byte{to_underlying(hw::CommandStatus::bad_operation)}};
    const Bytes& reply = recorded != nullptr ? recorded->output : refusal;
    const auto output =
        places(entry.at(Entry::command_output_inline_data),
               entry.get(Entry::output_mailbox_pointer), entry.get(Entry::output_length));
    for (size_t index = 0; index < std::min(output.size(), reply.size()); ++index) {
      *output[index] = reply[index];
    }
    exchanges_.push_back({std::move(input), recorded});
    entry.set(Entry::ownership, false);
  }

  rdmadev::emu::PciHost& host_;
  const std::vector<TracedCommand>& trace_;
  std::vector<Exchange>& exchanges_;
  uint64_t queue_ = 0;
  bool initialised_ = false;
};

class Silicon : public testing::Test {
 protected:
  void SetUp() override {
    if (!trace) {
      GTEST_SKIP() << "../shared is absent";
    }
    DeviceArgs args = must(DeviceArgs::parse("recorded"));
    device.emplace(must(rdmadev::emu::make_local_function(args, [&](rdmadev::emu::PciHost& host) {
      return std::make_unique<RecordedCard>(host, *trace, exchanges);
    })));
    must(device->function().set_bus_master(true));
    firmware.emplace(*device, std::chrono::minutes{1}, [](const hw::Eqe&) {});
    lifecycle.emplace(device->function(), *firmware);
    must(lifecycle->bring_up());
  }

  std::optional<std::vector<TracedCommand>> trace = read_boot_trace();
  std::vector<Exchange> exchanges;
  std::optional<Device> device;
  std::optional<Firmware> firmware;
  std::optional<Lifecycle> lifecycle;
};

TEST_F(Silicon, BringUpSendsWhatLinuxSent) {
  std::vector<uint32_t> pages_given;
  for (const auto& [input, recorded] : exchanges) {
    switch (recorded->opcode) {
      case Opcode::manage_pages:
        pages_given.push_back(
            ConstView<hw::ManagePagesIn>{input.data()}.get(hw::ManagePagesIn::input_num_entries));
        break;
      case Opcode::set_hca_cap: {
        const auto caps_in = [](const Bytes& command) {
          return ConstView<hw::SetHcaCapIn>{command.data()}.at(hw::SetHcaCapIn::cmd_hca_cap);
        };
        // The Linux of that trace asked for 2^17 QPs. Today's asks for 2^18, as we do.
        Record<Cap> theirs{caps_in(recorded->input)};
        theirs.view().set(Cap::log_max_qp, 18);
        EXPECT_EQ(describe(caps_in(input)), describe(theirs.view()));
        break;
      }
      case Opcode::create_eq:  // Linux's first queue is another size, for other events
        break;
      default:
        EXPECT_TRUE(std::equal(input.begin(), input.begin() + hw::MboxIn::size_bytes,
                               recorded->input.begin()))
            << name_of(recorded->opcode);
    }
  }
  EXPECT_EQ(pages_given, (std::vector<uint32_t>{6, 12868}));
  EXPECT_EQ(exchanges.back().recorded->opcode, Opcode::create_eq);
}

TEST_F(Silicon, CapabilitiesAreThoseOfAConnectX4) {
  const Capabilities& caps = lifecycle->capabilities();
  rdmadev_info info{};
  caps.describe(info);
  EXPECT_EQ(caps.issi(), 1);
  EXPECT_TRUE(caps.is_ethernet());
  EXPECT_EQ(caps[hw::RoceCap::roce_version], 7);
  EXPECT_EQ(info.capabilities, RDMADEV_CAP_UC | RDMADEV_CAP_UD | RDMADEV_CAP_XRC | RDMADEV_CAP_SRQ |
                                   RDMADEV_CAP_FAST_REG | RDMADEV_CAP_RESIZE_CQ);
  EXPECT_EQ(info.max_msg_sz, 1 << 30);
  EXPECT_EQ(info.max_qp, 1 << 17);
  EXPECT_EQ(info.max_qp_wr, 32768);
  EXPECT_EQ(info.max_sge, 30);
  EXPECT_EQ(info.max_inline_data, 940);
  EXPECT_EQ(info.max_qp_rd_atom, 16);
  EXPECT_EQ(info.max_qp_init_rd_atom, 16);
  EXPECT_EQ(info.max_cq, 1 << 24);
  EXPECT_EQ(info.max_cqe, (1 << 22) - 1);
  EXPECT_EQ(info.max_mr, 1 << 24);
  EXPECT_EQ(info.max_fast_reg_pages, 65536);
  EXPECT_EQ(info.max_srq_wr, 32767);
  EXPECT_EQ(info.max_srq_sge, 31);
  EXPECT_EQ(lifecycle->uar(), 16);
  EXPECT_EQ(firmware->event_queue(), 16);
}

}  // namespace
}  // namespace rdmadev::mlx5::test
