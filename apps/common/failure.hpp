// The one way in which a program fails: an exception that holds the sentence for the user.
#pragma once

#include <fmt/core.h>
#include <rdmadev.h>

#include <stdexcept>
#include <utility>

namespace app {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

// For a call of the library's own C++ code, which returns a Result.
auto value_of(auto result) {
  if (!result) {
    fail("{}", result.error().message);
  }
  return std::move(*result);
}

inline void check(int rdmadev_result) {
  if (rdmadev_result < 0) {
    throw std::runtime_error(rdmadev_error());
  }
}

}  // namespace app
