// A descriptor that is readable while events wait, for poll() and epoll.
#pragma once

#include <atomic>
#include <mutex>

#include "lib/base/file_descriptor.hpp"
#include "lib/base/result.hpp"

namespace rdmadev {

// It costs one load until it has been opened. Any thread may use it.
class EventDescriptor {
 public:
  // Gives the same descriptor each time. Call update() afterwards.
  Result<int> open();

  // Call it after each change to the queue. It asks the queue under its own lock, so that an answer
  // cannot overwrite a later one.
  template <class HasEvents>
  void update(const HasEvents& has_events) {
    if (is_open_) {
      const std::lock_guard lock{mutex_};
      set_readable(has_events());
    }
  }

 private:
  void set_readable(bool readable);

  std::atomic<bool> is_open_ = false;
  std::mutex mutex_;
  // A pipe, since an eventfd is always writable, which makes some event loops spin.
  FileDescriptor read_end_;
  FileDescriptor write_end_;
  bool is_readable_ = false;
};

}  // namespace rdmadev
