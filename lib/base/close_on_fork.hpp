// Descriptors and mappings that a forked child does not keep. O_CLOEXEC is not enough for those
// that hold a device or a link: a child that never calls exec would keep it busy after its owner
// has died.
#pragma once

#include <functional>
#include <list>

#include "lib/base/file_descriptor.hpp"

namespace rdmadev {

// Owns a descriptor, which fork() closes in the child. There the owner is empty afterwards.
class CloseOnFork {
 public:
  CloseOnFork() = default;
  // `open` returns a new descriptor, or -1 with errno set, which makes an empty owner. No thread
  // can fork while it runs, so it must not block, and must not make or destroy another CloseOnFork.
  explicit CloseOnFork(const std::function<int()>& open);

  explicit operator bool() const { return get() >= 0; }
  int get() const { return file_ ? file_->get() : -1; }
  // Becomes empty, and leaves the descriptor open.
  void release();

  // A shared, writable mapping that a child does not get. It takes the place of what is at
  // `fixed_address`, if that is given. On failure it is null, and errno is set.
  FileMapping map(off_t offset, size_t length, void* fixed_address = nullptr) const;

 private:
  struct Close {
    void operator()(FileDescriptor* file) const;

    std::list<FileDescriptor>::iterator entry;
  };

  std::unique_ptr<FileDescriptor, Close> file_;
};

}  // namespace rdmadev
