// A host at register level for the emulated ConnectX: memory, a command issuer and a bring-up. It
// shares nothing with the driver, has its own clock, and lets a test break any rule.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/emu/pci_model.hpp"
#include "pmd/mlx5/hw/capabilities.hpp"
#include "pmd/mlx5/hw/command.hpp"
#include "pmd/mlx5/hw/eq.hpp"
#include "pmd/mlx5/hw/hca.hpp"
#include "pmd/mlx5/hw/init_segment.hpp"

namespace rdmadev::mlx5::test {

using Bytes = std::vector<std::byte>;

// Zeroed pages at consecutive IOVAs, which last as long as the host.
struct Buffer {
  Iova iova{};
  std::span<std::byte> bytes;

  uint64_t address() const { return static_cast<uint64_t>(iova); }
  // The address of each 4 KiB page.
  std::vector<uint64_t> pages() const;
};

template <class In = hw::MboxIn>
struct Command {
  explicit Command(hw::Opcode opcode, uint16_t op_mod = 0) : bytes(In::size_bytes) {
    View<hw::MboxIn>{bytes.data()}.set(hw::MboxIn::opcode, opcode).set(hw::MboxIn::op_mod, op_mod);
  }

  View<In> view() { return View<In>{bytes.data()}; }
  auto at(auto field) { return view().at(field); }
  Command& set(auto field, auto value) {
    view().set(field, value);
    return *this;
  }
  // Appends big-endian words, such as a page list. Earlier views become invalid.
  Command& append(const std::vector<uint64_t>& words) {
    for (const uint64_t word : words) {
      bytes.resize(bytes.size() + sizeof word);
      store(&bytes[bytes.size() - sizeof word], Be64{word});
    }
    return *this;
  }

  Bytes bytes;
};

struct RawReply {
  hw::DeliveryStatus delivery{};
  hw::CommandStatus status{};
  uint32_t syndrome = 0;
  Bytes bytes;
  // The command's line in the emulator's log, which has the reason for a refusal.
  std::string logged;
};

template <class Out>
struct Reply : RawReply {
  ConstView<Out> view() const { return ConstView<Out>{bytes.data()}; }
  auto get(auto field) const { return view().get(field); }
  auto at(auto field) const { return view().at(field); }
};

testing::AssertionResult succeeded(const RawReply& reply);
testing::AssertionResult refused(const RawReply& reply, hw::CommandStatus status,
                                 std::string_view reason = {});

// A command in its slot, which a test may spoil before it rings.
struct Posted {
  unsigned slot;
  View<hw::CmdQueueEntry> entry;
  std::vector<View<hw::CmdIfBox>> input_blocks;
  std::vector<View<hw::CmdIfBox>> output_blocks;
};

struct TestEq {
  uint32_t number = 0;
  uint32_t uar = 0;
  unsigned log_size = 0;
  Buffer buffer;
  uint32_t consumed = 0;
};

class TestHost final : public rdmadev::emu::PciHost {
 public:
  // Device keys, such as "link=ib,issi=0". Methods throw where a step that must work does not.
  explicit TestHost(const std::string& keys = {});
  ~TestHost() override;

  rdmadev::emu::PciModel& model() { return *model_; }
  // Steps the model, and its peer, until both are idle. Time stands still.
  void settle();
  void pass(Duration time);
  // A host on the same cable, to be stepped with this one.
  TestHost* peer = nullptr;

  Buffer allocate(size_t size);
  void unmap(const Buffer& buffer);

  uint32_t read(Field<hw::InitialSeg> field);
  void write32(uint64_t offset, uint32_t value);
  // Stores eight bytes as they are into a UAR.
  void ring(uint32_t uar, uint32_t offset, const void* bytes);

  // The steps of bring_up(), in order.
  void start_command_queue();
  void enable();
  void give_startup_pages(hw::QueryPagesOpMod kind);
  void init_hca();
  // To a running HCA with a UAR, and an EQ for every event but command completions. From then on,
  // page requests are answered while a command is awaited.
  void bring_up();
  // Brings an Ethernet port up, with RoCE on.
  void enable_port();
  // An IPv4 RoCE address, with the port's own MAC.
  void set_address(uint16_t index, std::array<uint8_t, 4> ip);
  std::array<uint8_t, 6> mac();

  Posted post(unsigned slot, std::span<const std::byte> input, size_t output_size);
  void ring_commands(uint32_t slots);
  // Empty if the device keeps the command for a second of its time.
  std::optional<RawReply> await(const Posted& posted);
  RawReply run_raw(std::span<const std::byte> input, size_t output_size, unsigned slot = 0);

  template <class Out = hw::MboxOut, class In>
  Reply<Out> run(const Command<In>& command, size_t output_tail = 0) {
    return {run_raw(command.bytes, Out::size_bytes + output_tail)};
  }

  // The same, for a command that must succeed.
  template <class Out = hw::MboxOut, class In>
  Reply<Out> must(const Command<In>& command, size_t output_tail = 0) {
    return {checked(run_raw(command.bytes, Out::size_bytes + output_tail))};
  }

  Reply<hw::QueryHcaCapOut> capabilities(hw::CapabilityType type = hw::CapabilityType::general,
                                         hw::CapabilityMode mode = hw::CapabilityMode::current);
  RawReply give_pages(const std::vector<uint64_t>& pages);
  std::vector<uint64_t> take_pages(uint32_t count);
  uint32_t alloc_pd();
  uint32_t alloc_uar();

  TestEq create_eq(uint64_t event_mask, unsigned log_size = 8, unsigned vector = 0);
  // Takes the next event, without telling the device.
  static std::optional<hw::Eqe> poll(TestEq& eq);
  void update(const TestEq& eq, bool arm);
  // What has come on bring_up()'s EQ since the last call, page requests too.
  std::vector<hw::Eqe> events();

  // Every line of the emulator's log so far.
  const std::vector<std::string>& log();

  uint32_t uar = 0;
  std::optional<TestEq> eq;
  std::vector<Buffer> lent;
  std::vector<unsigned> interrupts;

 private:
  struct Region {
    std::unique_ptr<std::byte, void (*)(void*)> memory;
    size_t size;
    bool mapped = true;
  };

  rdmadev::emu::DmaWindow translate(Iova iova) override;
  void interrupt(unsigned vector) override { interrupts.push_back(vector); }

  static RawReply checked(RawReply reply);
  std::vector<View<hw::CmdIfBox>> chain(unsigned slot, bool output, size_t length);
  void serve_events();

  std::map<uint64_t, Region> regions_;
  uint64_t next_iova_ = uint64_t{1} << 40;
  Time now_{std::chrono::seconds{1}};
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> log_file_;
  std::vector<std::string> log_;
  Buffer queue_;
  std::map<std::pair<unsigned, bool>, Buffer> mailboxes_;
  uint8_t token_ = 0;
  std::vector<hw::Eqe> events_;
  bool serving_ = false;
  std::unique_ptr<rdmadev::emu::PciModel> model_;
};

}  // namespace rdmadev::mlx5::test
