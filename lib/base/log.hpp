// Messages go to DPDK's log as lib.rdmadev, so --log-level=lib.rdmadev:debug shows them all.
#pragma once

#include <fmt/core.h>

#include <new>

namespace rdmadev {

enum class LogLevel { error, warning, info, debug };

bool is_logged(LogLevel level);

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[gnu::cold]] void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  write_log(level, format, fmt::make_format_args(args...));
}

// For a message that is costly to make. With a full heap it is left out.
template <class MakeMessage>
void log_if_enabled(LogLevel level, const MakeMessage& make_message) {
  try {
    if (is_logged(level)) {
      log(level, "{}", make_message());
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace rdmadev
