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

inline void check(int rdmadev_result) {
  if (rdmadev_result < 0) {
    throw std::runtime_error(rdmadev_error());
  }
}

}  // namespace app
