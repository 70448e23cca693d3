// Chains of jobs.
//
// The first job's command may be with the firmware already, so an exception must not free it. These
// functions are therefore noexcept, and use the emergency memory of lib/base/reserve.hpp.
#pragma once

#include "lib/rdmadev/pmd.hpp"

namespace rdmadev {

// When the first job has ended, `next` takes its result, and starts the second or gives an error.
template <class Next>
std::unique_ptr<Job> followed_by(std::unique_ptr<Job> first, Next next) noexcept {
  class TwoJobs final : public Job {
   public:
    TwoJobs(std::unique_ptr<Job> started, Next start_second)
        : current_(std::move(started)), start_second_(std::move(start_second)) {}

    std::optional<Result<>> poll() override {
      std::optional<Result<>> result = current_->poll();
      if (!result || std::exchange(is_at_second_, true)) {
        return result;
      }
      current_ = RDMADEV_TRY(catch_bad_alloc(
          [&]() -> Result<std::unique_ptr<Job>> { return start_second_(*std::move(result)); }));
      return current_->poll();
    }

   private:
    std::unique_ptr<Job> current_;
    Next start_second_;
    bool is_at_second_ = false;
  };
  return std::make_unique<TwoJobs>(std::move(first), std::move(next));
}

// If the first job succeeds, `start` starts the second.
template <class Start>
std::unique_ptr<Job> and_then(std::unique_ptr<Job> first, Start start) noexcept {
  return followed_by(std::move(first), [start](Result<> result) -> Result<std::unique_ptr<Job>> {
    RDMADEV_TRY(std::move(result));
    return start();
  });
}

// Calls `action` if the job succeeds.
template <class Action>
std::unique_ptr<Job> on_success(std::unique_ptr<Job> job, Action action) noexcept {
  return and_then(std::move(job), [action] {
    action();
    return finished_job();
  });
}

// A job that ends when `is_done` says so.
template <class Condition>
class JobUntil final : public Job {
 public:
  explicit JobUntil(Condition is_done) : is_done_(std::move(is_done)) {}
  std::optional<Result<>> poll() override {
    return is_done_() ? std::optional{Result<>{}} : std::nullopt;
  }

 private:
  Condition is_done_;
};

template <class Condition>
std::unique_ptr<Job> job_until(Condition is_done) {
  return std::make_unique<JobUntil<Condition>>(std::move(is_done));
}

}  // namespace rdmadev
