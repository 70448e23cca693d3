#include "lib/emu/card/command_log.hpp"

namespace rdmadev::emu {

Result<CommandLog> CommandLog::open(DeviceArgs& args, const std::optional<std::string>& path) {
  CommandLog opened;
  if (path) {
    opened.file_ = RDMADEV_TRY(OutputFile::open(args, "log", *path));
  }
  return opened;
}

void CommandLog::write(std::string_view line) {
  if (file_) {
    file_->write({line, "\n"});
    // The last line before a crash is the one that matters.
    file_->flush();
  }
}

}  // namespace rdmadev::emu
