// Both sides of one stream in this process, from a device to another or to itself. It runs until it
// is drained. Each side may be stepped by an lcore of its own, while the main lcore watches.
#pragma once

#include <atomic>
#include <string>

#include "apps/common/connection.hpp"
#include "apps/traffic/bandwidth.hpp"

namespace traffic {

// Either device has at most this many RMPP streams.
constexpr uint32_t max_streams = 64;

struct PairSettings {
  std::string mode = "write";  // or read, send, atomic, reg or rmpp
  uint32_t size = 4096;
  uint32_t depth = 64;
  uint32_t burst = 16;  // messages in one post, at most
  app::Tuning tuning;

  uint32_t message_size() const { return mode == "atomic" ? sizeof(uint64_t) : size; }
};

class LocalPair {
 public:
  // Streams between the same devices have different numbers.
  LocalPair(const app::Device& from, const app::Device& to, const PairSettings& settings,
            uint32_t number = 0);

  // One step of each side, which says whether it got on.
  bool step_requester();
  bool step_responder();

  // Any thread may call these.
  void drain() { is_draining_.store(true, std::memory_order_relaxed); }
  bool has_drained() const { return has_failed() || responder_is_done_; }
  bool has_failed() const { return has_failed_; }
  const std::string& failure() const { return failure_; }
  uint64_t messages() const { return messages_.load(std::memory_order_relaxed); }

  // Once it has drained, and neither side is being stepped.
  bool data_is_right() const;
  // Afterwards. Unlike the destructor, it reports a failure.
  void close() {
    requester_->destroy_queues();
    responder_->destroy_queues();
  }

 private:
  bool step(Side& side);

  const bool adds_;
  const Workload workload_;
  std::unique_ptr<Side> requester_;
  std::unique_ptr<Side> responder_;

  std::atomic<bool> is_draining_ = false;
  std::atomic<bool> requester_is_done_ = false;
  std::atomic<bool> responder_is_done_ = false;
  std::atomic_flag is_failing_;
  std::atomic<bool> has_failed_ = false;
  std::string failure_;
  alignas(64) std::atomic<uint64_t> messages_ = 0;
};

}  // namespace traffic
