// What it takes to use the memif driver of DPDK 22.11 safely.
#pragma once

#include <rte_alarm.h>

#include <charconv>
#include <chrono>
#include <future>
#include <string>

#include "lib/emu/link/link.hpp"

namespace rdmadev::emu::memif {

inline bool is_named(const std::string& devargs) { return devargs.starts_with("net_memif"); }

// It overruns its ring, and runs frames together, when one needs several buffers.
inline std::string with_whole_frames(const std::string& devargs) {
  return devargs.find("bsize=") != std::string::npos
             ? devargs
             : fmt::format("{},bsize={}", devargs, max_frame_size);
}

inline uint32_t buffer_size(std::string_view arguments) {
  constexpr std::string_view key = "bsize=";
  uint32_t size = 2048;
  if (const size_t at = arguments.find(key); at != std::string_view::npos) {
    std::from_chars(&arguments[at] + key.size(), arguments.end(), size);
  }
  return size;
}

class InterruptThreadHold {
 public:
  InterruptThreadHold() {
    // A thread that does not come is being held by somebody else.
    held_ = rte_eal_alarm_set(1, &hold, this) == 0 &&
            arrived_.get_future().wait_for(std::chrono::seconds{3}) == std::future_status::ready;
  }

  ~InterruptThreadHold() {
    released_.set_value();
    rte_eal_alarm_cancel(&hold, this);
  }

  bool held() const { return held_; }

 private:
  static void hold(void* argument) {
    auto& self = *static_cast<InterruptThreadHold*>(argument);
    self.arrived_.set_value();
    self.release_.wait();
  }

  std::promise<void> arrived_;
  std::promise<void> released_;
  std::future<void> release_ = released_.get_future();
  bool held_;
};

// When its peer goes, it frees the port's rings from the EAL's interrupt thread, with no lock
// against a close, and two ends often close together. Afterwards that thread walks memif's handles
// once more, which must be over before the EAL can unmap them: two more visits show that it is.
template <class Close>
void close_safely(const Close& close) {
  std::optional<InterruptThreadHold> hold{std::in_place};
  close();
  for (int visit = 0; visit < 2 && hold->held(); ++visit) {
    hold.emplace();
  }
}

}  // namespace rdmadev::emu::memif
