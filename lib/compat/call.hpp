// The boundary between a program and these libraries. Inside, a failure is an exception.
#pragma once

#include <fmt/format.h>
#include <pthread.h>
#include <rdmadev.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>
#include <system_error>

#include "lib/base/uncancellable.hpp"
#include "lib/compat/hidden_accesses.hpp"
#include "lib/compat/origin.hpp"
#include "lib/compat/session.hpp"

namespace compat {

// A fixed buffer, so that a failure can be explained when the heap is full.
using Line = std::array<char, 400>;

template <class... Values>
Line line_of(fmt::format_string<Values...> format, Values&&... values) {
  Line line{};
  fmt::format_to_n(line.data(), line.size() - 1, format, std::forward<Values>(values)...);
  return line;
}

inline bool is_verbose() {
  static const bool verbose = std::getenv(environment::verbose) != nullptr;
  return verbose;
}

// Prints a line under --verbose.
template <class... Values>
void narrate(fmt::format_string<Values...> format, Values&&... values) {
  if (is_verbose()) {
    explain(line_of(format, std::forward<Values>(values)...).data());
  }
}

// Names a public function, and the object that it was given, for --verbose.
struct Call {
  // In the way of "ibv_modify_qp on QP 0x12: TEXT".
  [[gnu::cold]] void say(const char* text) const {
    if (kind == nullptr) {
      narrate("{}: {}", function, text);
    } else {
      narrate("{} on {} {:#x}: {}", function, kind, number, text);
    }
  }

  const char* function;
  const char* kind = nullptr;
  uint32_t number = 0;
};

struct Failure {
  int code;  // a positive errno
  Line reason{};
};

[[noreturn]] inline void fail(int code, const char* reason) {
  throw Failure{code, line_of("{}", reason)};
}

inline void require(bool condition, int code, const char* reason) {
  if (!condition) {
    fail(code, reason);
  }
}

inline void require_own(const Origin& origin) {
  require(!origin.is_inherited(), ENODEV,
          "the handle belongs to the parent process: open the device anew after fork()");
}

inline void check(int rdmadev_result) {
  if (rdmadev_result < 0) {
    fail(-rdmadev_result, rdmadev_error());
  }
}

// A thread that was cancelled in a call would leave the device half changed. So it can be cancelled
// only where it waits for an event, which is outside the scope of one of these.
using rdmadev::Uncancellable;

// Each of the next four runs the body of a public function, and reports in one of the manners that
// the real libraries have. All set errno. The call's name defaults to the calling function's.
template <class Body>
int errno_of(const Body& body, const Call& call = {__builtin_FUNCTION()}) {
  const Uncancellable scope;
  const HiddenAccesses hidden;
  const DeviceScope selection;
  const auto failed = [&](int code, const char* reason) {
    if (*reason != '\0') {
      call.say(reason);
    }
    return errno = code;
  };
  try {
    body();
    return 0;
  } catch (const Failure& failure) {
    return failed(failure.code, failure.reason.data());
  } catch (const std::system_error& error) {
    return failed(error.code().value(), error.what());
  } catch (const std::bad_alloc&) {
    return failed(ENOMEM, "the process is out of memory");
  }
}

template <class Body>
int zero_or_minus_one(const Body& body, const Call& call = {__builtin_FUNCTION()}) {
  return errno_of(body, call) == 0 ? 0 : -1;
}

template <class Body>
auto result_or_null(const Body& body, const Call& call = {__builtin_FUNCTION()}) {
  decltype(body()) result{};
  errno_of([&] { result = body(); }, call);
  return result;
}

// For destroying. A child that tidies up what it has inherited succeeds, and changes nothing.
template <class Body>
int errno_of_cleanup(const Origin& origin, const Body& body,
                     const Call& call = {__builtin_FUNCTION()}) {
  return origin.is_inherited() ? 0 : errno_of(body, call);
}

}  // namespace compat
