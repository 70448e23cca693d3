// What the scheduler says of one of this process's threads.
#pragma once

#include <fcntl.h>

#include <array>
#include <cstdio>
#include <string_view>

#include "lib/base/file_descriptor.hpp"

namespace rdmadev {

// The letters of proc_pid_stat(5).
enum class ThreadState : char {
  unknown = 0,
  runnable = 'R',  // it has a CPU or waits for one
  sleeping = 'S',  // it waits for something other than a CPU or a page
};

// This does not allocate.
inline ThreadState state_of_thread(pid_t thread) noexcept {
  std::array<char, 64> path{};
  std::array<char, 64> start{};
  std::snprintf(path.data(), path.size(), "/proc/self/task/%d/stat", thread);
  const FileDescriptor file{open(path.data(), O_RDONLY | O_CLOEXEC)};
  if (read(file.get(), start.data(), start.size() - 3) <= 0) {
    return ThreadState::unknown;
  }
  // The state follows the thread's name, which is in parentheses.
  const size_t end_of_name = std::string_view{start.data()}.rfind(')');
  return end_of_name == std::string_view::npos ? ThreadState::unknown
                                               : ThreadState{start[end_of_name + 2]};
}

}  // namespace rdmadev
