// A model of a card, in a file that lasts as long as this object.
#pragma once

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>

#include "lib/base/file_descriptor.hpp"

namespace rdmadev::test {

class ModelFile {
 public:
  explicit ModelFile(std::string_view text) {
    if (write(file_.get(), text.data(), text.size()) != std::ssize(text)) {
      throw std::runtime_error("cannot write a model");
    }
  }

  std::string key() const { return fmt::format("model_file=/proc/self/fd/{}", file_.get()); }

 private:
  FileDescriptor file_{memfd_create("model", MFD_CLOEXEC)};
};

}  // namespace rdmadev::test
