#include "lib/emu/card/command_log.hpp"

namespace rdmadev::emu {

Result<CommandLog> CommandLog::open(DeviceArgs& args, const std::optional<std::string>& path) {
  CommandLog opened;
  if (path) {
    opened.file_ = RDMADEV_TRY(OutputFile::open(args, "log", *path));
    opened.bus_counts_ = std::make_unique<BusCounts>();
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

void CommandLog::count_command() {
  if (!bus_counts_) {
    return;
  }
  if (bus_counts_->has_changed.exchange(false)) {
    write_if_enabled([&] {
      std::string line = fmt::format("bus commands={}", bus_counts_->commands);
      const auto* tally = bus_counts_->tallies.data();
      for (const char* name : {"mmio_write", "dma_read", "dma_write"}) {
        line += fmt::format(" {0}s={1} {0}_bytes={2}", name, tally->transactions.load(),
                            tally->bytes.load());
        ++tally;
      }
      return line;
    });
  }
  ++bus_counts_->commands;
}

}  // namespace rdmadev::emu
