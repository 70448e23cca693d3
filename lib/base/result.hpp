// How the control path reports failure.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <new>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <utility>

namespace rdmadev {

// Making or copying one never throws. With a full heap its message is left empty.
struct Error {
  Error() = default;
  Error(int number, std::string_view text = {}) noexcept;  // NOLINT(google-explicit-constructor)
  Error(int number, fmt::string_view format, fmt::format_args args) noexcept;
  Error(const Error& other) noexcept : Error(other.code, other.message) {}
  Error(Error&&) = default;
  Error& operator=(const Error& other) noexcept { return *this = Error{other}; }
  Error& operator=(Error&&) = default;

  const char* text() const {
    return message.empty() ? "the process is out of memory" : message.c_str();
  }

  int code = 0;         // a positive errno
  std::string message;  // the operation, the cause and, where there is one, the remedy
};

template <class T = void>
using Result = tl::expected<T, Error>;

template <class... Args>
[[nodiscard, gnu::cold]] tl::unexpected<Error> fail(int code, fmt::format_string<Args...> format,
                                                    Args&&... args) {
  return tl::unexpected(Error{code, format, fmt::make_format_args(args...)});
}

// Runs a function that returns a Result, and turns std::bad_alloc into ENOMEM.
template <class Body>
auto catch_bad_alloc(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return tl::unexpected(Error{ENOMEM});
  }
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
