#include "lib/emu/card/command_log.hpp"

#include <cstring>

#include "lib/base/log.hpp"

namespace rdmadev::emu {

Result<CommandLog> CommandLog::open(const std::optional<std::string>& path) {
  CommandLog opened;
  if (!path) {
    return opened;
  }
  opened.file_.reset(std::fopen(path->c_str(), "we"));
  if (!opened.file_) {
    const int code = errno;
    return fail(code, "cannot write log={}: {}", *path, std::strerror(code));
  }
  return opened;
}

void CommandLog::write(std::string_view line) {
  if (!file_) {
    return;
  }
  // Flushed at once, because the last line before a crash is the one that matters.
  if (std::fprintf(file_.get(), "%.*s\n", static_cast<int>(line.size()), line.data()) < 0 ||
      std::fflush(file_.get()) != 0) {
    log(LogLevel::error, "emulated HCA: the command log ends here: {}", std::strerror(errno));
    file_.reset();
  }
}

}  // namespace rdmadev::emu
