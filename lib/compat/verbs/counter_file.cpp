#include "lib/compat/verbs/counter_file.hpp"

#include <rdmadev_counters.h>
#include <unistd.h>

#include <chrono>
#include <vector>

#include "lib/compat/verbs/replace_file.hpp"

namespace compat {
namespace {

// Lines of "NAME VALUE".
std::string text_of_counters() {
  constexpr size_t usual_most = 256;
  std::vector<rdmadev_counter> counters;
  for (uint32_t count = usual_most; count != counters.size();) {
    counters.resize(count);
    check(rdmadev_port_counters(device(), counters.data(), &count));
    counters.resize(std::min<size_t>(count, counters.size()));
  }
  std::string text;
  for (const rdmadev_counter& counter : counters) {
    text += fmt::format("{}{} {}", text.empty() ? "" : "\n", counter.name, counter.value);
  }
  return text;
}

}  // namespace

void refresh_counter_file() {
  using Clock = std::chrono::steady_clock;
  struct NextWrite : Clock::time_point {};
  // A copy, since daemons overwrite their environment.
  static const Line folder = [] {
    const char* const given = std::getenv(environment::counters);
    return line_of("{}", given != nullptr ? given : "");
  }();
  if (folder.front() == '\0') {
    return;
  }
  Clock::time_point& next = per_device<NextWrite>();
  if ((Clock::now() < next && !is_exiting()) || device_has_failed()) {
    return;
  }
  next = Clock::now() + std::chrono::seconds{1};
  const auto write = [] {
    const std::string name =
        is_further_member() ? fmt::format("{}.{}", device_name(), getpid()) : device_name();
    replace_file(std::filesystem::path{folder.data()} / name, text_of_counters());
  };
  // A full disk is no reason to stop the device.
  errno_of(write, {"--counters"});
}

}  // namespace compat
