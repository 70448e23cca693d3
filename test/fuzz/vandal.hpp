// Changes what an emulated card is about to read, as the fuzzer's input says.
#pragma once

#include "test/fuzz/editor.hpp"
#include "test/sim/virtual_world.hpp"
#include "test/support/meddled_card.hpp"

namespace fuzz {

class Vandal final : public rdmadev::test::Meddler {
 public:
  // It first strikes within that many of the card's accesses.
  void arm(Editor& editor, unsigned most_patience) {
    editor_ = &editor;
    patience_ = editor.take<uint16_t>() % most_patience;
  }

  // The bytes lie a little behind where the card begins to read.
  void before_dma(rdmadev::Iova iova, const rdmadev::emu::DmaWindow& window) override {
    digest_ = digest_ * 31 + rdmadev::to_underlying(iova);
    const uint64_t start = rdmadev::to_underlying(iova) - rdmadev::to_underlying(window.start);
    for (bool again = strikes(); again && window.length != 0; again = editor_->chooses()) {
      const auto place = editor_->take<uint16_t>();
      std::byte& byte =
          window.memory[(start + place % (place >= 0xc000 ? 576 : 96)) % window.length];
      changes_.push_back({&byte, byte, editor_->take<std::byte>()});
      byte = changes_.back().after;
    }
  }

  void before_write(unsigned /*bar*/, uint64_t& offset, uint64_t& value) override {
    digest_ = (digest_ * 31 + offset) * 31 + value;
    if (strikes()) {
      const uint8_t bit = editor_->take();
      (bit >= 192 ? offset : value) ^= uint64_t{1} << (bit >= 192 ? 3 + bit % 9 : bit % 64);
    }
  }

  // The driver is not the target, so it gets its memory back. Time runs fast for a card that has
  // been struck, so that a driver that waits in vain soon gives up.
  void after_call() override {
    for (; !changes_.empty(); changes_.pop_back()) {
      if (const Change& change = changes_.back(); *change.byte == change.after) {
        *change.byte = change.before;
      }
    }
    if (has_struck_) {
      rdmadev::sim::pass_time(std::chrono::milliseconds{2});
    }
  }

  // Of the card's DMA addresses, and the driver's writes to its registers.
  uint64_t digest() const { return digest_; }

 private:
  struct Change {
    std::byte* byte;
    std::byte before;
    std::byte after;
  };

  bool strikes() {
    if (editor_ == nullptr || editor_->is_spent() || patience_-- != 0) {
      return false;
    }
    patience_ = editor_->take() % 64;
    has_struck_ = true;
    return true;
  }

  Editor* editor_ = nullptr;
  unsigned patience_ = 0;
  bool has_struck_ = false;
  uint64_t digest_ = 0;
  std::vector<Change> changes_;
};

}  // namespace fuzz
