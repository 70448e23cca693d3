#include "lib/rdmadev/event_descriptor.hpp"

#include <fcntl.h>

#include <array>

namespace rdmadev {

Result<int> EventDescriptor::open() {
  const std::lock_guard lock{mutex_};
  if (!is_open_) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
      return fail(errno, "no descriptor can be opened: {}", strerrordesc_np(errno));
    }
    read_end_ = FileDescriptor{ends[0]};
    write_end_ = FileDescriptor{ends[1]};
    is_open_ = true;
  }
  return read_end_.get();
}

// The pipe holds one byte or none.
void EventDescriptor::set_readable(bool readable) {
  char byte = 0;
  if (readable && !is_readable_) {
    is_readable_ = write(write_end_.get(), &byte, 1) == 1;
  } else if (!readable && is_readable_) {
    is_readable_ = read(read_end_.get(), &byte, 1) != 1 && errno != EAGAIN;
  }
}

}  // namespace rdmadev
