// Set-up fails by exception. A command fails by its status.
#pragma once

#include <fmt/core.h>

#include <stdexcept>

namespace nvmf {

template <class... Args>
[[noreturn, gnu::cold]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace nvmf
