// BlueFlame and doorbell pages, on an emulated card whose doorbell BAR seems to be mapped.
#include <numeric>
#include <set>

#include "lib/base/endian.hpp"
#include "lib/base/host_page.hpp"
#include "lib/emu/local/local_function.hpp"
#include "lib/rdmadev/device.hpp"
#include "lib/rdmadev/doorbell_pages.hpp"
#include "pmd/mlx4/emu/connectx3.hpp"
#include "pmd/mlx5/emu/connectx.hpp"
#include "test/bus/logged_card.hpp"
#include "test/support/forwarding_function.hpp"
#include "test/support/result.hpp"

namespace rdmadev::test {
namespace {

using testing::HasSubstr;

struct Family {
  std::string_view name;
  decltype(&mlx5::emu::make_connectx) make_model;
  unsigned bar;
  std::vector<uint64_t> first_pages;  // of each run of pages that a driver may store to
  std::vector<uint64_t> registers;    // in such a page
};

void PrintTo(const Family& family, std::ostream* stream) { *stream << family.name; }

// The driver stores to plain memory, and each step passes on what it finds there.
class MappedBar final : public ForwardingFunction {
 public:
  MappedBar(std::shared_ptr<PciFunction> inner, emu::PciModel& model, const Family& family)
      : ForwardingFunction(std::move(inner)), model_(model), family_(family) {}

  volatile std::byte* bar_mapping(unsigned /*bar*/) const override { return memory_.get(); }

  Result<> combine_writes(unsigned /*bar*/, uint64_t from) override {
    EXPECT_EQ(from % host_page().bytes(), 0U) << "mmap() would refuse it";
    combined_from = from;
    return {};
  }

  bool step() override {
    // The rest of the first one's host page may be passed over.
    const uint64_t count = DoorbellPages::most_pages + host_page().bytes() / dma_page_size;
    for (const uint64_t first : family_.first_pages) {
      for (uint64_t page = first; page < first + count; ++page) {
        for (const uint64_t within : family_.registers) {
          pass_on(page * dma_page_size + within);
        }
      }
    }
    return card->step();
  }

  uint64_t combined_from = UINT64_MAX;
  bool combines = true;               // otherwise a burst comes apart, as if it were uncached
  std::optional<size_t> spoilt_byte;  // of each burst
  uint64_t last_page = 0;
  unsigned bursts = 0;

 private:
  static constexpr size_t register_size = 256;

  void pass_on(uint64_t offset) {
    std::byte* const stored = memory_.get() + offset;
    const auto word = load<uint64_t>(stored);
    if (word == 0) {
      return;
    }
    last_page = offset / dma_page_size;
    const bool is_burst = combines && offset >= combined_from &&
                          std::any_of(stored + sizeof word, stored + register_size,
                                      [](std::byte byte) { return byte != std::byte{}; });
    if (offset % sizeof word != 0) {
      card->write32(family_.bar, offset, static_cast<uint32_t>(word));
    } else if (const size_t size = is_burst ? model_.burst_size(family_.bar, offset, word) : 0) {
      if (spoilt_byte) {
        stored[*spoilt_byte] ^= std::byte{0xff};
      }
      model_.bar_write_burst(family_.bar, offset, {stored, size});
      ++bursts;
    } else {
      card->write64(family_.bar, offset, word);
    }
    std::memset(stored, 0, register_size);
  }

  emu::PciModel& model_;
  const Family& family_;
  std::unique_ptr<std::byte, decltype(&std::free)> memory_{
      static_cast<std::byte*>(std::calloc(card->bar_size(family_.bar), 1)), std::free};
};

class BlueFlame : public LoggedCard, public testing::WithParamInterface<Family> {
 protected:
  static constexpr uint32_t max_inline = 300;

  void open(const std::string& keys = "", bool combines = true) {
    DeviceArgs args = must(DeviceArgs::parse(fmt::format("emu,log={}{}", log_path, keys)));
    Settings settings = must(Settings::take(args));
    emu::PciModel* model = nullptr;
    auto card = must(emu::make_local_function(args, [&](emu::PciHost& host) {
      auto made = GetParam().make_model(args, host);
      model = made ? made->get() : nullptr;
      return made;
    }));
    auto function = std::make_unique<MappedBar>(std::move(card), *model, GetParam());
    bar = function.get();
    bar->combines = combines;
    device = new rdmadev_device{std::move(function)};
    must(device->start(*std::ranges::find(pmd_table(), GetParam().name, &Pmd::name),
                       std::move(settings)));
    args.accept();
    loopback = std::make_unique<Loopback>(device);
    check(rdmadev_reg_mr(loopback->pd, memory.data(), memory.size(),
                         RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE, &region));
    qp = connect();
    bar->bursts = 0;
  }

  rdmadev_qp* connect() const {
    rdmadev_qp_init_attr init = loopback->init;
    init.cap = {.max_send_wr = 4, .max_send_sge = 1, .max_inline_data = max_inline};
    rdmadev_qp* made = nullptr;
    check(rdmadev_create_qp(loopback->pd, &init, &made));
    connect_to(made, device, made);
    return made;
  }

  // Posts so many inline WRITEs at once, and says whether the last one's bytes have arrived.
  bool write_inline(rdmadev_qp* on, uint32_t length, uint16_t count = 1) {
    std::vector<uint8_t> payload(length);
    std::iota(payload.begin(), payload.end(), ++first_byte_);
    const rdmadev_sge element{reinterpret_cast<uintptr_t>(payload.data()), length};
    std::vector<rdmadev_send_wr> requests(
        count,
        {.sg_list = &element,
         .num_sge = 1,
         .opcode = RDMADEV_WR_RDMA_WRITE,
         .send_flags = RDMADEV_SEND_INLINE,
         .wr = {.rdma = {reinterpret_cast<uintptr_t>(memory.data()), rdmadev_mr_rkey(region)}}});
    requests.back().send_flags |= RDMADEV_SEND_SIGNALED;
    check(rdmadev_post_send(on, requests.data(), count) - count);
    rdmadev_wc completion{};
    for (unsigned steps = 0; rdmadev_poll(loopback->cq, &completion, 1) == 0; ++steps) {
      if (steps == 10'000) {
        return false;
      }
      bar->step();
    }
    return completion.status == RDMADEV_WC_SUCCESS &&
           std::equal(payload.begin(), payload.end(), memory.begin());
  }

  void expect_doorbells(const std::string& reason) {
    EXPECT_EQ(device->info().max_blueflame, 0U);
    EXPECT_THAT(device->info().no_blueflame, HasSubstr(reason));
    EXPECT_GE(bar->combined_from, bar->bar_size(GetParam().bar));
    EXPECT_TRUE(write_inline(qp, 8));
    EXPECT_EQ(bar->bursts, 0U);
  }

  MappedBar* bar = nullptr;
  std::unique_ptr<Loopback> loopback;
  std::vector<uint8_t> memory = std::vector<uint8_t>(max_inline);
  rdmadev_mr* region = nullptr;
  rdmadev_qp* qp = nullptr;

 private:
  uint8_t first_byte_ = 0;
};

TEST_P(BlueFlame, ALoneInlineRequestNeedsNoDmaRead) {
  open();
  EXPECT_EQ(device->info().max_blueflame, 256U);
  EXPECT_STREQ(device->info().no_blueflame, "");
  const uint64_t reads = total("dma_reads", qp);
  const uint64_t bytes = total("mmio_write_bytes", qp);
  EXPECT_TRUE(write_inline(qp, 8));
  EXPECT_EQ(total("dma_reads", qp), reads);
  EXPECT_EQ(total("mmio_write_bytes", qp), bytes + 64);
}

// The ring is short, so WQEs of every size meet its end.
TEST_P(BlueFlame, EverySizeArrivesAloneAndInBatches) {
  open();
  // Of 256 bytes, the headers take 32, and mlx4 needs an inline header in each block.
  const uint32_t most_that_fit = GetParam().name == "mlx5" ? 220 : 208;
  for (uint32_t length = 1; length <= max_inline; ++length) {
    ASSERT_TRUE(write_inline(qp, length)) << length;
    ASSERT_EQ(std::exchange(bar->bursts, 0), length <= most_that_fit ? 1U : 0U) << length;
    ASSERT_TRUE(write_inline(qp, length, 2 + length % 2)) << length;
    ASSERT_EQ(bar->bursts, 0U) << length;
  }
}

TEST_P(BlueFlame, TheCardActsOnTheCopyThatItWasGiven) {
  open();
  bar->spoilt_byte = 36;  // the first of the payload
  EXPECT_FALSE(write_inline(qp, 8));
  EXPECT_EQ(memory[0], uint8_t{1} ^ 0xff);
  EXPECT_EQ(memory[1], 2);
}

TEST_P(BlueFlame, AMappingThatDoesNotCombineIsFoundOut) {
  open("", false);
  expect_doorbells("did not arrive combined");
}

TEST_P(BlueFlame, ACardMayLackIt) {
  open(",bf=0");
  expect_doorbells("the card has none");
}

TEST_P(BlueFlame, AKeyTurnsItOff) {
  open(",blueflame=0");
  expect_doorbells("blueflame=0");
}

TEST_P(BlueFlame, AFailedProofLeavesTheDeviceWhole) {
  open(",fail=rtr2rts_qp");
  expect_doorbells("RTR2RTS_QP failed");
}

TEST_P(BlueFlame, EachQpHasItsOwnPageWhileThereAreEnough) {
  open();
  std::set<uint64_t> pages;
  std::vector<rdmadev_qp*> owners{qp};
  // The loopback's QP has a page too.
  while (owners.size() < DoorbellPages::most_pages - 1) {
    owners.push_back(connect());
  }
  rdmadev_qp* const sharer = connect();
  for (rdmadev_qp* owner : owners) {
    ASSERT_TRUE(write_inline(owner, 8));
    pages.insert(bar->last_page);
  }
  EXPECT_EQ(pages.size(), owners.size());
  EXPECT_EQ(std::exchange(bar->bursts, 0), owners.size());

  EXPECT_TRUE(write_inline(sharer, 8));
  EXPECT_EQ(bar->bursts, 0U);
  check(rdmadev_destroy_qp(owners[100]));
  EXPECT_TRUE(write_inline(connect(), 8));
  EXPECT_EQ(bar->bursts, 1U);
}

INSTANTIATE_TEST_SUITE_P(
    Families, BlueFlame,
    testing::Values(
        Family{
            "mlx5", mlx5::emu::make_connectx, 0, {16}, {0x800, 0x900, 0xa00, 0xb00, 0xc00, 0xd00}},
        Family{"mlx4", mlx4::emu::make_connectx3, 2, {128, 1024 + 128}, {0, 0x100, 0x14}}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace rdmadev::test
