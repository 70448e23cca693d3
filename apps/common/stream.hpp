// One flow of messages from a device to another, or to itself. Each of its two loops may run on an
// lcore of its own, and the main lcore watches.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "apps/common/connection.hpp"

namespace app {

struct Traffic {
  std::string mode = "write";
  uint32_t size = 4096;
  uint32_t depth = 64;
  uint32_t burst = 16;  // messages in one post, at most
  Tuning tuning;

  uint32_t message_size() const { return mode == "atomic" ? sizeof(uint64_t) : size; }
};

class Stream {
 public:
  virtual ~Stream() = default;

  // One step of each loop, which says whether it found work.
  bool step_requester();
  bool step_responder();

  // Any thread may call these.
  void drain() { draining_.store(true, std::memory_order_relaxed); }
  bool has_drained() const { return has_failed() || (drained_ && received() == messages()); }
  bool has_failed() const { return failed_; }
  const std::string& failure() const { return failure_; }
  uint64_t messages() const { return done_.load(std::memory_order_relaxed); }

  // Once both loops have stopped.
  virtual bool data_is_right() const = 0;

 protected:
  explicit Stream(uint32_t depth) : depth_(depth) {}

  // These throw a failure, which ends the stream.
  // Starts some of the `count` messages from number `first` on, and returns how many.
  virtual uint32_t start_messages(uint64_t first, uint32_t count) = 0;
  // Returns how many more have ended.
  virtual uint32_t reap() = 0;
  virtual bool respond() = 0;
  // Any thread may call it.
  virtual uint64_t received() const { return messages(); }

 private:
  void note_failure(const char* cause);

  const uint32_t depth_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> drained_ = false;
  std::atomic_flag failing_;
  std::atomic<bool> failed_ = false;
  std::string failure_;
  alignas(64) uint64_t started_ = 0;
  std::atomic<uint64_t> done_ = 0;
};

std::unique_ptr<Stream> make_verbs_stream(const Device& from, const Device& to,
                                          const Traffic& traffic);

}  // namespace app
