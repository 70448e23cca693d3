// Owners of a file descriptor and of a mapping.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <utility>

namespace rdmadev {

class FileDescriptor {
 public:
  FileDescriptor() = default;
  // A negative number, as a failed call returns, makes an empty owner.
  explicit FileDescriptor(int number) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor() {
    if (number_ >= 0) {
      close(number_);
    }
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

struct Unmap {
  size_t length;
  void operator()(std::byte* start) const { munmap(start, length); }
};
using FileMapping = std::unique_ptr<std::byte, Unmap>;

// Shared and writable. On failure it is null, and errno is set.
inline FileMapping map_file(const FileDescriptor& file, off_t offset, size_t length) {
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), offset);
  return {start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start), Unmap{length}};
}

}  // namespace rdmadev
