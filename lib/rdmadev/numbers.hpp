// For a family whose driver, not its firmware, numbers the objects.
#pragma once

#include <cstdlib>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/rdmadev/device.hpp"

namespace rdmadev {

class NumberPool {
 public:
  // Goes back to its pool when it is dropped.
  class Number {
   public:
    Number() = default;
    Number(NumberPool& pool, uint32_t value) : pool_(&pool), value_(value) {}
    Number(Number&& other) noexcept { *this = std::move(other); }
    Number& operator=(Number&& other) noexcept {
      std::swap(pool_, other.pool_);
      std::swap(value_, other.value_);
      return *this;
    }
    ~Number() {
      if (pool_ != nullptr) {
        pool_->returned_.push_back(value_);
      }
    }

    uint32_t operator*() const { return value_; }

   private:
    NumberPool* pool_ = nullptr;
    uint32_t value_ = 0;
  };

  NumberPool() = default;
  NumberPool(std::string_view things, uint32_t first, uint32_t end)
      : things_(things), fresh_(first), end_(end), size_(end - first) {}

  uint32_t size() const { return size_; }

  Result<Number> take() {
    candidates_.reserve(choices);
    while (candidates_.size() < choices && (fresh_ < end_ || !returned_.empty())) {
      if (fresh_ < end_ && returned_.size() < reuse_distance) {
        candidates_.push_back(fresh_++);
      } else {
        candidates_.push_back(returned_.front());
        returned_.pop_front();
      }
    }
    if (candidates_.empty()) {
      return fail(ENOMEM, "all {} of the device's {} are in use: destroy some", size_, things_);
    }
    std::swap(candidates_[arc4random_uniform(candidates_.size())], candidates_.back());
    Number drawn{*this, candidates_.back()};
    candidates_.pop_back();
    return drawn;
  }

 private:
  // A freed number is reused only after this many others, so a late packet or event finds no owner.
  static constexpr size_t reuse_distance = 256;
  // Numbers are drawn at random from this many. More would need more of the card's tables mapped.
  static constexpr size_t choices = 256;

  std::string_view things_;
  uint32_t fresh_ = 0;
  uint32_t end_ = 0;
  uint32_t size_ = 0;
  reserve::Deque<uint32_t> returned_;
  std::vector<uint32_t> candidates_;
};

using Number = NumberPool::Number;

// A protection or XRC domain is only a number, and the firmware knows nothing of it.
template <class Base>
struct Domain final : Base {
  static Result<std::unique_ptr<Domain>> create(Device& device, NumberPool& pool) {
    RDMADEV_TRY(device.check_running());
    return std::make_unique<Domain>(device, RDMADEV_TRY(pool.take()));
  }

  Domain(Device& owner, Number taken) : Base(owner), number(std::move(taken)) {}

  Number number;
};

}  // namespace rdmadev
