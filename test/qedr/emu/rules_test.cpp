// The emulator under a driver that breaks its rules. The driver is ours, and is meddled with.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <fstream>

#include "lib/base/file_descriptor.hpp"
#include "lib/emu/dma.hpp"
#include "lib/emu/local/local_function.hpp"
#include "pmd/qedr/driver/queue_pair.hpp"
#include "pmd/qedr/emu/fastlinq.hpp"
#include "pmd/qedr/hw/qp.hpp"
#include "test/support/forwarding_function.hpp"
#include "test/support/loopback.hpp"
#include "test/support/result.hpp"

namespace rdmadev::qedr {
namespace {

using hw::CreateCq;
using hw::CreateRequester;
using hw::CreateResponder;
using hw::RdmaRamrod;
using test::Loopback;
using test::must;
using testing::HasSubstr;

// Lets a test change each ramrod, just before its doorbell.
struct Meddler final : test::ForwardingFunction {
  Meddler(std::unique_ptr<PciFunction> inner, rdmadev::emu::PciHost& host)
      : ForwardingFunction(std::move(inner)), memory(host) {}

  template <class Layout>
  View<Layout> in_memory(uint64_t iova) {
    return View<Layout>{memory.span(Iova{iova}, 1, rdmadev::emu::DmaDirection::write).data()};
  }

  // The offset in the BAR of a register, in a window that the driver leaves alone.
  uint64_t show(uint32_t address) {
    constexpr uint64_t window = hw::bar::pf_window_count - 1;
    card->write32(hw::register_bar, window * hw::PttEntry::size_bytes, address / 4);
    return hw::bar::pf_windows + window * hw::bar::window_size;
  }
  uint32_t get(uint32_t address) { return card->read32(hw::register_bar, show(address)); }
  void set(uint32_t address, uint32_t value) {
    card->write32(hw::register_bar, show(address), value);
  }

  View<hw::SlowPathElement> last_ramrod(uint32_t cid, uint16_t producer) {
    const uint32_t per_page = get(hw::reg::cdu_cid_addr_params) >> 24;
    const uint32_t line =
        hw::reg::pswrq2_ilt_memory + 8 * (get(hw::reg::pswrq2_cduc_first_ilt) + cid / per_page);
    const uint64_t page = (uint64_t{get(line + 4)} << 32 | get(line)) << hw::ring_page_shift;
    const uint64_t queue =
        in_memory<hw::CoreContext>(page + uint64_t{cid % per_page} * hw::connection_context_size)
            .get(hw::CoreContext::spq_base_addr);
    return in_memory<hw::SlowPathElement>(
        queue + (producer - 1U) * hw::SlowPathElement::size_bytes % hw::ring_page_size);
  }

  void write32(unsigned bar, uint64_t offset, uint32_t value) override {
    if (bar == hw::doorbell_bar) {
      slow_path = slow_path.value_or(offset);
      if (offset == slow_path && edit_ramrod) {
        edit_ramrod(last_ramrod(offset / 4, std::bit_cast<hw::ContextDoorbell>(value).producer));
      } else if (offset != slow_path && edit_doorbell) {
        edit_doorbell(offset);
      }
    }
    card->write32(bar, offset, value);
  }

  rdmadev::emu::Dma memory;
  std::optional<uint64_t> slow_path;
  std::function<void(View<hw::SlowPathElement>)> edit_ramrod;
  std::function<void(uint64_t& offset)> edit_doorbell;
};

class Rules : public testing::Test {
 protected:
  void SetUp() override {
    DeviceArgs args = must(DeviceArgs::parse("emu_qedr,timeout_ms=60000,log=" + log_path_));
    const Settings settings = must(Settings::take(args));
    rdmadev::emu::PciHost* slot = nullptr;
    auto function = must(rdmadev::emu::make_local_function(args, [&](rdmadev::emu::PciHost& host) {
      slot = &host;
      return emu::make_fastlinq(args, host);
    }));
    auto owned = std::make_unique<Meddler>(std::move(function), *slot);
    card = owned.get();
    device = std::make_unique<rdmadev_device>(std::move(owned));
    must(device->start(*std::ranges::find(pmd_table(), "qedr", &Pmd::name), settings));
  }
  void TearDown() override {
    card->edit_ramrod = {};
    EXPECT_TRUE(device->close());
  }

  template <class Layout>
  void edit(RdmaRamrod command, const std::function<void(View<Layout>)>& change) {
    card->edit_ramrod = [=, this](View<hw::SlowPathElement> element) {
      using hw::SlowPathElement;
      const bool odd = element.get(SlowPathElement::cid) % 2 != 0;
      if (element.get<hw::Protocol>(SlowPathElement::protocol_id) == hw::Protocol::roce &&
          element.get<RdmaRamrod>(SlowPathElement::cmd_id) == command &&
          (command != RdmaRamrod::create_qp || odd == std::is_same_v<Layout, CreateRequester>)) {
        change(card->in_memory<Layout>(element.get(SlowPathElement::data_ptr)));
      }
    };
  }

  std::string refusals() const {
    std::string found;
    std::ifstream file{log_path_};
    for (std::string line; std::getline(file, line);) {
      found += line.starts_with("refused") ? line : "";
    }
    return found;
  }

  // Of the ramrods that make a QP and all that it needs.
  std::string refusal_of_loopback() const {
    EXPECT_THROW(Loopback{device.get()}, test::CallFailed);
    return refusals();
  }

  // Empty if the card has done all it can, and the CQ shows nothing.
  std::optional<int> write_once(Loopback& loop, uint8_t byte) const {
    loop.buffer.front() = byte;
    const rdmadev_send_wr request = loop.write(byte);
    EXPECT_EQ(rdmadev_post_send(loop.qp, &request, 1), 1);
    rdmadev_wc completion{};
    for (unsigned polls = 0; polls < 1000; ++polls) {
      if (rdmadev_poll(loop.cq, &completion, 1) == 1) {
        return completion.status;
      }
    }
    return std::nullopt;
  }

  // How many WRITEs, of at most 1000, deliver their data and complete.
  unsigned good_writes(Loopback& loop) const {
    unsigned count = 0;
    while (count < 1000 && write_once(loop, count + 1) == RDMADEV_WC_SUCCESS &&
           loop.buffer[Loopback::message_size] == loop.buffer.front()) {
      ++count;
    }
    return count;
  }

  // What Linux did on a host with 64 KiB pages, until 2017: one entry for each of those.
  template <class Layout>
  void list_host_pages(View<Layout> request, Field64<Layout> pbl, Field<Layout> pages) {
    constexpr uint32_t per_host_page = (64 << 10) / hw::ring_page_size;
    ASSERT_GT(request.get(pages), 1U);
    request.set(pages, divide_up(request.get(pages), per_host_page));
    for (uint64_t entry = 0; entry < request.get(pages); ++entry) {
      const auto page =
          card->memory.load<uint64_t>(Iova{request.get(pbl) + 8 * entry * per_host_page});
      ASSERT_TRUE(card->memory.store(Iova{request.get(pbl) + 8 * entry}, page.value_or(0)));
    }
  }

  Meddler* card = nullptr;
  std::unique_ptr<rdmadev_device> device;

 private:
  FileDescriptor log_{memfd_create("log", MFD_CLOEXEC)};
  std::string log_path_ = fmt::format("/proc/self/fd/{}", log_.get());
};

TEST_F(Rules, LeftAloneTheDriverKeepsThem) {
  Loopback loop{device.get()};
  EXPECT_EQ(good_writes(loop), 1000U);
  EXPECT_EQ(refusals(), "");
}

TEST_F(Rules, WithHostSizedPagesTheSendQueueWrapsAfter4KiB) {
  edit<CreateRequester>(RdmaRamrod::create_qp, [&](auto request) {
    list_host_pages(request, CreateRequester::sq_pbl_addr, CreateRequester::sq_num_pages);
  });
  Loopback loop{device.get()};
  constexpr uint32_t write_size = 3 * hw::wqe_element_size;
  EXPECT_EQ(good_writes(loop), hw::ring_page_size / write_size);
}

TEST_F(Rules, AndSoDoesTheCompletionQueue) {
  uint64_t first_page = 0;
  edit<CreateCq>(RdmaRamrod::create_cq, [&](auto request) {
    list_host_pages(request, CreateCq::pbl_addr, CreateCq::pbl_num_pages);
    first_page = card->memory.load<uint64_t>(Iova{request.get(CreateCq::pbl_addr)}).value_or(0);
  });
  Loopback loop{device.get()};
  constexpr uint32_t per_page = hw::ring_page_size / sizeof(hw::Cqe);
  EXPECT_EQ(good_writes(loop), per_page);
  EXPECT_EQ(card->memory.load<hw::Cqe>(Iova{first_page}).value_or(hw::Cqe{}).sq_cons(),
            per_page + 1);
}

TEST_F(Rules, ARingsPagesAreAligned) {
  edit<CreateCq>(RdmaRamrod::create_cq, [&](auto request) {
    const Iova entry{request.get(CreateCq::pbl_addr) + 8};
    ASSERT_TRUE(card->memory.store(entry, card->memory.load<uint64_t>(entry).value_or(0) + 64));
  });
  EXPECT_THAT(refusal_of_loopback(), HasSubstr("entry 1 of the PBL"));
}

TEST_F(Rules, ACqsToggleFlipsWithEachUseOfItsContext) {
  edit<CreateCq>(RdmaRamrod::create_cq, [](auto request) {
    request.set(CreateCq::toggle_bit, request.get(CreateCq::toggle_bit) ^ 1);
  });
  EXPECT_THAT(refusal_of_loopback(), HasSubstr("toggle_bit"));
}

TEST_F(Rules, ATaskNeedsItsPageInTheIlt) {
  edit<hw::RegisterTid>(RdmaRamrod::register_mr, [](auto request) {
    request.set(hw::RegisterTid::itid, hw::max_tasks - 1);
  });
  EXPECT_THAT(refusal_of_loopback(), HasSubstr("maps no memory for task"));
}

TEST_F(Rules, TheParserMustKnowOfAQp) {
  edit<CreateResponder>(RdmaRamrod::create_qp,
                        [&](auto) { card->set(hw::reg::prs_search_roce, 0); });
  EXPECT_THAT(refusal_of_loopback(), HasSubstr("the parser would not find it"));
}

TEST_F(Rules, AQpsCqExists) {
  edit<CreateRequester>(RdmaRamrod::create_qp,
                        [](auto request) { request.set(CreateRequester::cq_cid, 0x7777); });
  EXPECT_THAT(refusal_of_loopback(), HasSubstr("no such CQ"));
}

TEST_F(Rules, OnlyTheDmaeWritesTheIlt) {
  const uint32_t before = card->get(hw::reg::pswrq2_ilt_memory);
  card->set(hw::reg::pswrq2_ilt_memory, before + 1);
  EXPECT_EQ(card->get(hw::reg::pswrq2_ilt_memory), before);
  EXPECT_THAT(refusals(), HasSubstr("only the DMAE"));
}

TEST_F(Rules, AQueueHearsOnlyItsOwnDpi) {
  Loopback loop{device.get()};
  card->edit_doorbell = [](uint64_t& offset) { offset += 4096; };
  EXPECT_EQ(write_once(loop, 1), std::nullopt);
  EXPECT_THAT(refusals(), HasSubstr("another DPI's"));
  card->edit_doorbell = {};
}

class BadNews : public Rules {
 protected:
  std::string cause_of_failure() const {
    for (const Time end = Clock::now() + std::chrono::minutes{1};
         !device->has_failed() && Clock::now() < end;) {
      rdmadev_progress(device.get());
    }
    return device->failure().value_or(Error{}).message;
  }

  // As the management firmware does it.
  void announce(hw::MfwMessage message) const {
    const uint32_t sections = card->get(hw::reg::misc_shared_mem_addr) | hw::mcp_base;
    const auto section = static_cast<uint16_t>(
        card->get(sections + 4 * (1 + to_underlying(hw::PublicSection::mfw_mb))));
    const uint32_t word = hw::reg::mcp_scratch + 4 * (section + 1 + to_underlying(message) / 4);
    card->set(word, card->get(word) + (0x1000000 >> 8 * (to_underlying(message) % 4)));
  }
};

TEST_F(BadNews, OfAFailedAssertionStopsTheDevice) {
  card->set(hw::reg::misc_aeu_general_attn_32, 1);
  EXPECT_THAT(cause_of_failure(), HasSubstr("assertion"));
}

TEST_F(BadNews, OfACriticalErrorDoesToo) {
  announce(hw::MfwMessage::critical_error_occurred);
  EXPECT_THAT(cause_of_failure(), HasSubstr("critical error"));
}

TEST_F(BadNews, AndOfTheFan) {
  announce(hw::MfwMessage::failure_detected);
  EXPECT_THAT(cause_of_failure(), HasSubstr("fan"));
}

class MalformedWqe : public Rules,
                     public testing::WithParamInterface<std::pair<size_t, const char*>> {};

TEST_P(MalformedWqe, FailsInItsTurn) {
  Loopback loop{device.get()};
  ASSERT_EQ(write_once(loop, 1), RDMADEV_WC_SUCCESS);
  std::byte* const wqe = static_cast<QueuePair&>(*loop.qp).send.cursor.ring.next;
  card->edit_doorbell = [&](uint64_t&) { wqe[GetParam().first] ^= std::byte{0x40}; };
  EXPECT_EQ(write_once(loop, 2), RDMADEV_WC_LOC_QP_OP_ERR);
  card->edit_doorbell = {};
  EXPECT_THAT(refusals(), HasSubstr(GetParam().second));
  EXPECT_EQ(loop.buffer[Loopback::message_size], 1);
}

INSTANTIATE_TEST_SUITE_P(
    , MalformedWqe,
    testing::Values(std::pair{offsetof(hw::WqeHeader, length),
                              "length is not that of its segments"},
                    std::pair{offsetof(hw::WqeHeader, req_type), "no such request"},
                    std::pair{offsetof(hw::WqeHeader, wqe_size), "size does not suit its type"},
                    std::pair{offsetof(hw::WqeHeader, prev_wqe_size), "prev_wqe_size"}));

}  // namespace
}  // namespace rdmadev::qedr
