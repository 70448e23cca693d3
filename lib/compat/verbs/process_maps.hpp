// Reads the list of mappings in /proc without allocating, for code that runs inside malloc().
#pragma once

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <array>
#include <charconv>
#include <string_view>

#include "lib/base/file_descriptor.hpp"

namespace compat {

class ProcessMaps {
 public:
  struct Area {
    uintptr_t start = 0;
    uintptr_t end = 0;
    bool is_shared = false;
    uint64_t offset = 0;  // in its file
    dev_t device = 0;
    ino_t inode = 0;
  };

  // In the order of addresses. False at the end.
  bool next(Area& area) {
    // A line begins as in "7f5c1a200000-7f5c1a400000 rw-s 00000000 00:01 2051 ".
    std::array<char, 96> line{};
    size_t length = 0;
    for (char letter = 0; read_letter(letter) && letter != '\n';) {
      if (length < line.size()) {
        line[length++] = letter;
      }
    }
    if (length == 0) {
      return false;
    }
    const char* rest = line.begin();
    const auto number = [&](int base) {
      uint64_t value = 0;
      rest = std::from_chars(rest, line.end(), value, base).ptr + 1;
      return value;
    };
    area.start = number(16);
    area.end = number(16);
    area.is_shared = rest[3] == 's';
    rest += sizeof "rw-s";
    area.offset = number(16);
    const uint64_t major = number(16);
    area.device = makedev(major, number(16));
    area.inode = number(10);
    return true;
  }

 private:
  bool read_letter(char& letter) {
    if (unread_.empty()) {
      const ssize_t length = read(file_.get(), buffer_.data(), buffer_.size());
      if (length <= 0) {
        return false;
      }
      unread_ = {buffer_.data(), static_cast<size_t>(length)};
    }
    letter = unread_.front();
    unread_.remove_prefix(1);
    return true;
  }

  rdmadev::FileDescriptor file_{open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC)};
  std::array<char, 1024> buffer_;
  std::string_view unread_;
};

}  // namespace compat
