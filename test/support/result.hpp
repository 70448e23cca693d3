// GoogleTest assertions on Result<T>.
#pragma once

#include <gtest/gtest.h>

#include <stdexcept>
#include <string_view>

#include "lib/base/result.hpp"

namespace rdmadev::test {

// The value, or an exception that fails the test with the error's message.
template <class T>
T must(Result<T> result) {
  if (!result) {
    throw std::runtime_error(result.error().message);
  }
  if constexpr (!std::is_void_v<T>) {
    return std::move(*result);
  }
}

template <class T>
testing::AssertionResult fails_with(const Result<T>& result, int code, std::string_view text = {}) {
  if (result) {
    return testing::AssertionFailure() << "it succeeded";
  }
  if (result.error().code != code || result.error().message.find(text) == std::string::npos) {
    return testing::AssertionFailure()
           << "errno " << result.error().code << ": " << result.error().message;
  }
  return testing::AssertionSuccess();
}

}  // namespace rdmadev::test
