// A step that a DPDK service lcore repeats.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "lib/base/result.hpp"

namespace rdmadev {

class Service {
 public:
  // Runs the step, which says whether it found work, on the least used service lcore. Null if the
  // EAL has none.
  static Result<std::unique_ptr<Service>> start(std::function<bool()> step);

  explicit Service(std::function<bool()> step) : step_(std::move(step)) {}
  Service(const Service&) = delete;
  // Returns once the step has stopped running.
  ~Service();

 private:
  static constexpr uint32_t unregistered = UINT32_MAX;

  bool run();

  std::function<bool()> step_;
  // Orders the steps against the owner's thread, in a way that ThreadSanitizer can follow.
  std::atomic<uint64_t> steps_ = 0;
  uint32_t id_ = unregistered;
  uint32_t lcore_ = 0;
};

}  // namespace rdmadev
