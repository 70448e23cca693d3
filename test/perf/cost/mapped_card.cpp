#include "test/perf/cost/mapped_card.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "lib/rdmadev/device.hpp"
#include "test/perf/cost/scenario.hpp"
#include "test/support/forwarding_function.hpp"

namespace cost {
namespace {

using namespace rdmadev;

class MappedFunction final : public test::ForwardingFunction {
 public:
  using ForwardingFunction::ForwardingFunction;

  // Looking through the whole BAR is slow under callgrind, so that is the last resort. A family's
  // doorbells lie either in a few pages, or at the same place in many.
  void run() {
    // A SEND that the card saw before its receive's doorbell would wait for an RNR retry.
    const std::lock_guard lock{stepping_};
    // The first runs look everywhere, and so learn both halves of a register that alternates.
    const bool found = ++runs_ > 4 && pass_on_where_expected();
    for (size_t index = 0; !found && index < bar_.size(); ++index) {
      if (pass_on(bar_[index])) {
        pages_in_use_.insert(index / words_in_page);
        places_in_use_.insert(index % words_in_page);
      }
    }
    while (card->step()) {
    }
  }

  // The drop-in has a thread of its own. It must not run the card in the middle of run().
  bool step() override {
    const std::lock_guard lock{stepping_};
    return card->step();
  }

  // Doorbells that carry commands must arrive at once, and those are set up first.
  volatile std::byte* bar_mapping(unsigned bar) const override {
    return started || bar == 0 ? reinterpret_cast<std::byte*>(bar_.data()) : nullptr;
  }

  // Polling reads the card's health now and then. The answer is the card's work, not the driver's.
  uint32_t read32(unsigned bar, uint64_t offset) override {
    CALLGRIND_TOGGLE_COLLECT;
    std::unique_lock lock{stepping_};
    const uint32_t value = card->read32(bar, offset);
    lock.unlock();
    CALLGRIND_TOGGLE_COLLECT;
    return value;
  }

  bool started = false;

 private:
  static constexpr size_t words_in_page = dma_page_size / sizeof(uint64_t);
  static constexpr std::array<uint64_t, words_in_page> empty_page{};

  bool pass_on_where_expected() {
    bool found = false;
    for (const size_t page : pages_in_use_) {
      found |= pass_on_page(page);
    }
    for (const size_t place : places_in_use_) {
      for (size_t index = place; index < bar_.size(); index += words_in_page) {
        found |= pass_on(bar_[index]);
      }
    }
    return found;
  }

  // Says whether the page held a doorbell.
  bool pass_on_page(size_t page) {
    const std::span words = std::span{bar_}.subspan(page * words_in_page, words_in_page);
    if (std::memcmp(words.data(), empty_page.data(), words.size_bytes()) == 0) {
      return false;
    }
    std::ranges::for_each(words, [&](uint64_t& word) { pass_on(word); });
    return true;
  }

  // Says whether the word held a doorbell.
  bool pass_on(uint64_t& word) {
    if (word == 0) {
      return false;
    }
    const uint64_t offset = (&word - bar_.data()) * sizeof word;
    const uint64_t value = std::exchange(word, 0);
    const auto [low, high] = std::bit_cast<std::array<uint32_t, 2>>(value);
    if (low != 0 && high != 0) {
      card->write64(doorbell_bar_, offset, value);
    } else {
      card->write32(doorbell_bar_, offset + (low != 0 ? 0 : sizeof low), low | high);
    }
    return true;
  }

  unsigned doorbell_bar_ = card->bar_size(2) != 0 ? 2 : 0;
  mutable std::vector<uint64_t> bar_ = std::vector<uint64_t>(1024 * words_in_page);
  std::set<size_t> pages_in_use_;
  std::set<size_t> places_in_use_;  // within a page
  uint64_t runs_ = 0;
  std::mutex stepping_;
};

template <class T>
T must(Result<T> result) {
  require(result.has_value(), result ? "" : result.error().message);
  if constexpr (!std::is_void_v<T>) {
    return *std::move(result);
  }
}

MappedFunction* function = nullptr;

}  // namespace

rdmadev_device* open_mapped_card(std::string_view family) {
  const auto pmd = std::ranges::find(pmd_table(), family, &Pmd::name);
  require(pmd != pmd_table().end(), "find that family");
  DeviceArgs args = must(DeviceArgs::parse(fmt::format("emu_{}", family)));
  auto owned = std::make_unique<MappedFunction>(must(pmd->emulate(args)));
  function = owned.get();
  auto* const device = new rdmadev_device{std::move(owned)};
  must(device->start(*pmd, {.ethernet_mtu = 1500, .timeout = std::chrono::minutes{1}}));
  function->started = true;
  return device;
}

void run_mapped_card() { function->run(); }

}  // namespace cost
