// The boundary between a program and these libraries. Inside, a failure is an exception.
#pragma once

#include <pthread.h>
#include <rdmadev.h>

#include <cerrno>
#include <cstring>
#include <new>
#include <system_error>

#include "lib/compat/session.hpp"

namespace compat {

struct Failure {
  int code;  // a positive errno
};

[[noreturn]] inline void fail(int code, const char* reason) {
  explain(reason);
  throw Failure{code};
}

inline void require(bool condition, int code, const char* reason) {
  if (!condition) {
    fail(code, reason);
  }
}

inline void check(int rdmadev_result) {
  if (rdmadev_result < 0) {
    fail(-rdmadev_result, rdmadev_error());
  }
}

// A thread that was cancelled in a call would leave the device half changed. So it can be cancelled
// only where it waits for an event, which is outside the scope of one of these.
class Uncancellable {
 public:
  Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  Uncancellable(const Uncancellable&) = delete;
  ~Uncancellable() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

// Each of the next three runs the body of a public function, and reports in one of the manners that
// the real libraries have. All set errno.
template <class Body>
int errno_of(const Body& body) {
  const Uncancellable scope;
  int code = 0;
  try {
    require(!in_forked_child, ENODEV, "the device belongs to the process that opened it");
    body();
    return 0;
  } catch (const Failure& failure) {
    code = failure.code;
  } catch (const std::system_error& error) {
    code = error.code().value();
  } catch (const std::bad_alloc&) {
    code = ENOMEM;
  }
  return errno = code;
}

template <class Body>
int zero_or_minus_one(const Body& body) {
  return errno_of(body) == 0 ? 0 : -1;
}

template <class Body>
auto result_or_null(const Body& body) {
  decltype(body()) result{};
  errno_of([&] { result = body(); });
  return result;
}

// For destroying. A child that tidies up what it has inherited succeeds, and changes nothing.
template <class Body>
int errno_of_cleanup(const Body& body) {
  return in_forked_child ? 0 : errno_of(body);
}

}  // namespace compat
