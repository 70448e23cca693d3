// The driver, not the firmware, numbers this card's objects.
#pragma once

#include <deque>
#include <string_view>
#include <utility>

#include "lib/base/result.hpp"

namespace rdmadev::mlx4 {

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
    if (fresh_ < end_ && returned_.size() < resting) {
      return Number{*this, fresh_++};
    }
    if (returned_.empty()) {
      return fail(ENOMEM, "all {} of the device's {} are in use: destroy some", size_, things_);
    }
    Number oldest{*this, returned_.front()};
    returned_.pop_front();
    return oldest;
  }

 private:
  // So many wait before one is used again, so that a late packet or event finds no new owner.
  static constexpr size_t resting = 256;

  std::string_view things_;
  uint32_t fresh_ = 0;
  uint32_t end_ = 0;
  uint32_t size_ = 0;
  std::deque<uint32_t> returned_;
};

using Number = NumberPool::Number;

}  // namespace rdmadev::mlx4
