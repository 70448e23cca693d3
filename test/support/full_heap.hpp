// Makes operator new fail on request. A test program that uses this depends on `full_heap`, which
// replaces operator new and delete.
#pragma once

#include <cstdint>
#include <functional>

namespace rdmadev::test {

// Blocks from operator new that have not been deleted, over all threads.
int64_t live_allocations();

class FullHeap {
 public:
  enum class Duration : uint8_t { once, from_then_on };

  // Fails the nth allocation, counted from 1. Only those inside run() and call() count or fail.
  FullHeap(uint64_t nth, Duration duration) : left_(nth), duration_(duration) {}

  // Runs code of the library. The test's own code, GoogleTest above all, must stay outside.
  template <class Body>
  auto run(const Body& body) {
    const Scope scope{*this};
    return body();
  }

  // The same, for a function that returns a negative errno. If it gives -ENOMEM after a failed
  // allocation, the heap recovers and the function is called again. Returns its last result.
  template <class Body>
  int call(const Body& body) {
    const int status = run(body);
    return should_retry(status) ? body() : status;
  }

  bool has_failed() const { return has_failed_; }
  // Allocations succeed from now on, if one has failed.
  void recover() { recovered_ = has_failed_; }

  // For operator new.
  static bool refuses_allocation();

 private:
  struct Scope {
    explicit Scope(FullHeap& heap);
    Scope(const Scope&) = delete;
    ~Scope();
  };

  bool should_retry(int status);

  uint64_t left_;
  Duration duration_;
  bool has_failed_ = false;
  bool recovered_ = false;
};

// While one exists, every allocation fails on all threads but the one that made it.
class FullForOtherThreads {
 public:
  FullForOtherThreads();
  FullForOtherThreads(const FullForOtherThreads&) = delete;
  ~FullForOtherThreads();

  static bool has_refused();
};

// Runs the scenario for n = 1, 2, ... with each duration, until it makes fewer than n allocations
// or the test has failed. Returns the number of runs in which an allocation failed.
uint64_t fail_each_allocation(const std::function<void(FullHeap&)>& scenario);

}  // namespace rdmadev::test
