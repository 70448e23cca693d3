// Messages go to DPDK's log as lib.rdmadev, so --log-level=lib.rdmadev:debug shows them all.
#pragma once

#include <fmt/core.h>

namespace rdmadev {

enum class LogLevel { error, warning, info, debug };

// For a message whose arguments are costly.
bool is_logged(LogLevel level);

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[gnu::cold]] void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  write_log(level, format, fmt::make_format_args(args...));
}

}  // namespace rdmadev
