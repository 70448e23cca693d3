// A file in memory, for a parser that takes a path.
#pragma once

#include <fmt/format.h>

#include "lib/base/file_descriptor.hpp"
#include "test/fuzz/editor.hpp"

namespace fuzz {

class TextFile {
 public:
  explicit TextFile(std::string_view text) {
    insist(write(file_.get(), text.data(), text.size()) == std::ssize(text), "cannot write a file");
  }

  std::string path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

 private:
  rdmadev::FileDescriptor file_{memfd_create("text", MFD_CLOEXEC)};
};

}  // namespace fuzz
