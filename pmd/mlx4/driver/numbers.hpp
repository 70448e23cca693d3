// The driver, not the firmware, numbers this card's objects.
#pragma once

#include <cstdlib>
#include <deque>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/base/result.hpp"
#include "pmd/mlx4/hw/qp.hpp"

namespace rdmadev::mlx4 {

// The card finds an entry by the low bits of a QP's number or a key's index, and then compares all
// of them. So the bits above the largest table are one more thing that a peer must guess.
inline constexpr unsigned log_max_qps = 18;
inline constexpr unsigned log_max_keys = 19;
inline constexpr uint32_t spare_qp_bits = hw::qpn_xrc_target - (1U << log_max_qps);
inline constexpr uint32_t spare_key_index_bits = (1U << 24) - (1U << log_max_keys);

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
    while (candidates_.size() < choices && (fresh_ < end_ || !returned_.empty())) {
      if (fresh_ < end_ && returned_.size() < resting) {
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
  // So many wait before one is used again, so that a late packet or event finds no new owner.
  static constexpr size_t resting = 256;
  // A number is drawn from so many. A wider choice would need more of the card's tables mapped.
  static constexpr size_t choices = 256;

  std::string_view things_;
  uint32_t fresh_ = 0;
  uint32_t end_ = 0;
  uint32_t size_ = 0;
  std::deque<uint32_t> returned_;
  std::vector<uint32_t> candidates_;
};

using Number = NumberPool::Number;

}  // namespace rdmadev::mlx4
