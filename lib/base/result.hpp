// How the control path reports failure.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace rdmadev {

struct Error {
  int code;             // a positive errno
  std::string message;  // the operation, the cause and, where there is one, the remedy
};

template <class T = void>
using Result = tl::expected<T, Error>;

template <class... Args>
[[nodiscard, gnu::cold]] tl::unexpected<Error> fail(int code, fmt::format_string<Args...> format,
                                                    Args&&... args) {
  return tl::unexpected(Error{code, fmt::format(format, std::forward<Args>(args)...)});
}

namespace detail {
template <class T>
T unwrap(Result<T>&& result) {
  if constexpr (!std::is_void_v<T>) {
    return std::move(*result);
  }
}
}  // namespace detail

}  // namespace rdmadev

// Yields the value of a Result, or returns its error from the enclosing function.
#define RDMADEV_TRY(...) RDMADEV_TRY_AS(RDMADEV_JOIN(tried_, __COUNTER__), __VA_ARGS__)
#define RDMADEV_TRY_AS(result, ...)                     \
  ({                                                    \
    auto result = (__VA_ARGS__);                        \
    if (!result) {                                      \
      return tl::unexpected(std::move(result.error())); \
    }                                                   \
    ::rdmadev::detail::unwrap(std::move(result));       \
  })
#define RDMADEV_JOIN(a, b) RDMADEV_JOIN_EXPANDED(a, b)
#define RDMADEV_JOIN_EXPANDED(a, b) a##b
