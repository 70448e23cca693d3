// The file to which the log= key sends decoded commands and WQEs, one a line.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "lib/base/layout.hpp"
#include "lib/emu/bus_counts.hpp"
#include "lib/emu/output_file.hpp"

namespace rdmadev::emu {

// A command's name, or its number if it has none.
std::string name_or_number(auto opcode) {
  const std::string_view name = name_of(opcode);
  return name.empty() ? fmt::format("{:#x}", to_underlying(opcode)) : std::string{name};
}

class CommandLog {
 public:
  // A log that drops everything.
  CommandLog() = default;
  // With no path, such a log.
  static Result<CommandLog> open(DeviceArgs& args, const std::optional<std::string>& path);

  // Check this before spending time on a line.
  bool enabled() const { return file_ != nullptr; }
  void write(std::string_view line);
  // For a line that is costly to make. With a full heap it is left out.
  template <class MakeLine>
  void write_if_enabled(const MakeLine& make_line) {
    try {
      if (enabled()) {
        write(make_line());
      }
    } catch (const std::bad_alloc&) {
      detail_.clear();
    }
  }

  // Null unless the log is enabled.
  BusCounts* bus_counts() const { return bus_counts_.get(); }
  // Call it before a command runs. If there were bus transactions since the last command, it writes
  // a line with the totals so far.
  void count_command();

  // Lets a handler add to its command's line what only it can decode.
  template <class Layout, class Byte>
  void add_detail(View<Layout, Byte> view) {
    if (enabled()) {
      detail_ += describe(view);
    }
  }
  std::string take_detail() { return std::exchange(detail_, {}); }

 private:
  std::string detail_;
  std::shared_ptr<OutputFile> file_;
  std::unique_ptr<BusCounts> bus_counts_;
};

}  // namespace rdmadev::emu
