// Writes a file that other processes read at any time.
#pragma once

#include <filesystem>
#include <fstream>
#include <string_view>

#include "lib/compat/call.hpp"

namespace compat {

// A reader sees the old text or the new one, and never a part. A newline is added.
inline void replace_file(const std::filesystem::path& file, std::string_view text) {
  const auto draft = file.parent_path() / ("." + file.filename().string());
  std::filesystem::create_directories(file.parent_path());
  if (!(std::ofstream{draft} << text << '\n' << std::flush)) {
    fail(EIO, line_of("cannot write {}: {}", file.c_str(), std::strerror(errno)).data());
  }
  std::filesystem::rename(draft, file);
}

}  // namespace compat
