// Puts off the cancellation of this thread.
#pragma once

#include <pthread.h>

namespace rdmadev {

// For a scope that makes system calls, and must not be left half done.
class Uncancellable {
 public:
  Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  Uncancellable(const Uncancellable&) = delete;
  ~Uncancellable() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

}  // namespace rdmadev
