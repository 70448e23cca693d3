// The target's log. Lines that a peer or a failing device can cause come at a bounded rate.
#pragma once

#include <fmt/core.h>

#include <array>
#include <atomic>
#include <functional>
#include <string>

#include "lib/nvmf/protocol.hpp"

namespace nvmf {

using Log = std::function<void(const std::string&)>;

// Each topic has its own allowance, so that a flood of one hides nothing of the others.
enum class Topic : uint8_t { connections, refusals, disks, devices };

// Any thread may write.
class EventLog {
 public:
  static constexpr unsigned lines_per_period = 50;
  static constexpr std::chrono::seconds period{10};

  explicit EventLog(Log sink) : sink_(std::move(sink)) {}

  template <class... Args>
  void write(fmt::format_string<Args...> format, Args&&... args) const {
    try {
      sink_(fmt::format(format, std::forward<Args>(args)...));
    } catch (const std::bad_alloc&) {
      return;  // serving matters more than the line
    }
  }

  template <class... Args>
  void write(Topic topic, fmt::format_string<Args...> format, Args&&... args) {
    if (lines_[static_cast<size_t>(topic)]++ < lines_per_period) {
      write(format, std::forward<Args>(args)...);
    }
  }

  // One thread calls these.
  void advance(Time now) {
    if (now >= period_end_) {
      period_end_ = now + period;
      end_period();
    }
  }

  // Says how many lines were left out, and renews the allowances.
  void end_period() {
    for (size_t topic = 0; topic < lines_.size(); ++topic) {
      if (const uint64_t lines = lines_[topic].exchange(0); lines > lines_per_period) {
        write("left out {} more lines about {}", lines - lines_per_period, topic_names[topic]);
      }
    }
  }

 private:
  static constexpr std::array topic_names{"connections", "refused connections", "failed disks",
                                          "devices"};

  Log sink_;
  std::array<std::atomic<uint64_t>, topic_names.size()> lines_{};
  Time period_end_;
};

}  // namespace nvmf
