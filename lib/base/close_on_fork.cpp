#include "lib/base/close_on_fork.hpp"

#include <pthread.h>

#include <mutex>

namespace rdmadev {
namespace {

// fork() holds it too, so a child never has a descriptor that is not in the list yet.
std::mutex fork_mutex;

std::list<FileDescriptor>& files_to_close() {
  // Never destroyed, so that a device may be closed while the program exits.
  static auto* const files = new std::list<FileDescriptor>;
  return *files;
}

[[gnu::constructor]] void install_fork_handlers() {
  files_to_close();
  pthread_atfork([] { fork_mutex.lock(); }, [] { fork_mutex.unlock(); },
                 [] {
                   for (FileDescriptor& file : files_to_close()) {
                     file = FileDescriptor{};
                   }
                   fork_mutex.unlock();
                 });
}

}  // namespace

CloseOnFork::CloseOnFork(const std::function<int()>& open) {
  std::list<FileDescriptor> added(1);
  const auto entry = added.begin();
  const std::scoped_lock lock{fork_mutex};
  *entry = FileDescriptor{open()};
  files_to_close().splice(files_to_close().end(), added);
  file_ = {&*entry, Close{entry}};
}

void CloseOnFork::Close::operator()(FileDescriptor* /*file*/) const {
  const std::scoped_lock lock{fork_mutex};
  files_to_close().erase(entry);
}

void CloseOnFork::release() {
  const std::scoped_lock lock{fork_mutex};
  if (file_) {
    file_->release();
  }
}

FileMapping CloseOnFork::map(off_t offset, size_t length, void* fixed_address) const {
  const int flags = MAP_SHARED | (fixed_address != nullptr ? MAP_FIXED : 0);
  const std::scoped_lock lock{fork_mutex};
  void* const start = mmap(fixed_address, length, PROT_READ | PROT_WRITE, flags, get(), offset);
  if (start == MAP_FAILED) {
    return {};
  }
  madvise(start, length, MADV_DONTFORK);
  return {static_cast<std::byte*>(start), Unmap{length}};
}

}  // namespace rdmadev
