// How long the firmware may take. The defaults are those of Linux (mlx5/core/lib/tout.c), and newer
// firmware states its own. The key timeout_ms= overrides both.
#pragma once

#include <array>
#include <optional>

#include "lib/base/clock.hpp"
#include "pmd/mlx5/driver/registers.hpp"
#include "pmd/mlx5/hw/access_register.hpp"

namespace rdmadev::mlx5 {

class Timeouts {
 public:
  explicit Timeouts(std::optional<Duration> from_key) : from_key_(from_key) {}

  // From a reset until the firmware takes its command queue, and from then until it takes commands.
  Duration boot() const { return from_key_.value_or(std::chrono::minutes{2}); }
  Duration command_queue() const { return from_key_.value_or(command_queue_); }
  Duration command() const { return from_key_.value_or(command_); }
  // While the firmware returns none of the pages that it is asked for.
  Duration reclaim_pages() const { return from_key_.value_or(reclaim_pages_); }
  // Between two looks at the health counter. It is no limit on a wait, so the key leaves it alone.
  Duration health_poll() const { return health_poll_; }

  // If so, the DTOR register has more of them.
  bool are_stated_by_card() const { return are_stated_by_card_; }

  void read_from(const Registers& registers) {
    const uint32_t queue_limit = registers.read(hw::InitialSeg::cmd_q_init_to);
    are_stated_by_card_ = queue_limit != 0;
    if (are_stated_by_card_) {
      adopt(queue_limit, command_queue_);
      adopt(registers.read(hw::InitialSeg::cmd_exec_to), command_);
    }
  }

  void read_from(ConstView<hw::DtorReg> dtor) {
    adopt(dtor.get(hw::DtorReg::health_poll_to), health_poll_);
    adopt(dtor.get(hw::DtorReg::reclaim_pages_to), reclaim_pages_);
  }

 private:
  // A stated time of zero leaves the default.
  static void adopt(uint32_t stated, Duration& limit) {
    using hw::DefaultTimeout;
    using namespace std::chrono_literals;
    constexpr std::array<Duration, 4> units{1ms, 1s, 1min, 1h};
    if (const uint32_t count = stated & DefaultTimeout::to_value.max(); count != 0) {
      limit = count * units[(stated >> DefaultTimeout::to_multiplier.shift()) % units.size()];
    }
  }

  std::optional<Duration> from_key_;
  bool are_stated_by_card_ = false;
  Duration command_queue_ = std::chrono::seconds{2};
  Duration command_ = std::chrono::minutes{1};
  Duration reclaim_pages_ = std::chrono::seconds{5};
  Duration health_poll_ = std::chrono::seconds{2};
};

}  // namespace rdmadev::mlx5
