// The heap stays AddressSanitizer's, so it checks each access as usual. Its hooks say which blocks
// are made, and hold back the freeing of those in the snapshot.
#include "test/fuzz/snapshot.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/bits.hpp"
#include "lib/base/file_descriptor.hpp"
#include "lib/base/host_page.hpp"
#include "test/fuzz/editor.hpp"

// Declared here, since the linter has no sanitizer's headers.
extern "C" {
int __sanitizer_get_ownership(const volatile void* block);
size_t __sanitizer_get_allocated_size(const volatile void* block);
void __asan_poison_memory_region(const volatile void* start, size_t size);
void __asan_unpoison_memory_region(const volatile void* start, size_t size);
void* __real_mmap64(void* address, size_t size, int protection, int flags, int file, off_t offset);
int __real_munmap(void* address, size_t size);
}

namespace fuzz::snapshot {
namespace {

using rdmadev::FileDescriptor;

struct SavedBlock {
  void* address;
  std::vector<std::byte> bytes;
  bool is_freed = false;
};

thread_local bool is_recording = false;
std::vector<void*> new_blocks;         // some have been freed again
std::vector<SavedBlock> saved_blocks;  // by address

// Anonymous mappings are cut from this range, one after the other.
constexpr size_t arena_size = size_t{1} << 30;
std::byte* arena = nullptr;
size_t arena_used = 0;
size_t arena_saved = 0;

void record(const std::function<void()>& action) {
  is_recording = true;
  action();
  is_recording = false;
}

int lowest_free_descriptor() { return FileDescriptor{dup(STDERR_FILENO)}.get(); }

void save_blocks() {
  std::ranges::sort(new_blocks);
  new_blocks.erase(std::ranges::unique(new_blocks).begin(), new_blocks.end());
  std::erase_if(new_blocks, [](void* block) { return __sanitizer_get_ownership(block) == 0; });
  for (void* block : std::exchange(new_blocks, {})) {
    const auto* const bytes = static_cast<std::byte*>(block);
    saved_blocks.push_back({block, {bytes, bytes + __sanitizer_get_allocated_size(block)}});
  }
}

// A private mapping of a file goes back to the file's contents when its pages are dropped.
void save_arena() {
  arena_saved = arena_used;
  const FileDescriptor file{memfd_create("snapshot", MFD_CLOEXEC)};
  insist(std::cmp_equal(write(file.get(), arena, arena_saved), arena_saved) &&
             mmap(arena, arena_saved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file.get(),
                  0) == arena,
         "cannot save the mappings");
}

}  // namespace

void take(const std::function<void()>& build) {
  arena = static_cast<std::byte*>(mmap(nullptr, arena_size, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  insist(arena != MAP_FAILED, "cannot map the arena");
  record(build);
  save_blocks();
  save_arena();
}

void run_and_roll_back(const std::function<void()>& use) {
  const int descriptor = lowest_free_descriptor();
  record(use);
  insist(lowest_free_descriptor() == descriptor, "a file was opened or closed, which stays so");
  for (void* block : new_blocks) {
    if (__sanitizer_get_ownership(block) != 0) {
      std::free(block);
    }
  }
  new_blocks.clear();
  for (SavedBlock& block : saved_blocks) {
    if (std::exchange(block.is_freed, false)) {
      __asan_unpoison_memory_region(block.address, block.bytes.size());
    }
    std::memcpy(block.address, block.bytes.data(), block.bytes.size());
  }
  madvise(arena, std::exchange(arena_used, arena_saved), MADV_DONTNEED);
}

extern "C" {

// A roll-back gives blocks to free(), whatever made them.
const char* __asan_default_options() { return "alloc_dealloc_mismatch=0"; }

void __sanitizer_malloc_hook(const volatile void* block, size_t /*size*/) {
  if (is_recording) {
    is_recording = false;  // the list itself may grow
    new_blocks.push_back(const_cast<void*>(block));
    is_recording = true;
  }
}

int __sanitizer_ignore_free_hook(const volatile void* block) {
  if (!is_recording) {
    return 0;
  }
  const auto saved =
      std::ranges::lower_bound(saved_blocks, const_cast<void*>(block), {}, &SavedBlock::address);
  if (saved == saved_blocks.end() || saved->address != block) {
    return 0;
  }
  insist(!std::exchange(saved->is_freed, true), "a block was freed twice");
  __asan_poison_memory_region(block, saved->bytes.size());
  return 1;
}

// The linker sends the library's calls to these two.
void* __wrap_mmap64(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  if (!is_recording || (flags & MAP_ANONYMOUS) == 0) {
    return __real_mmap64(address, size, protection, flags, file, offset);
  }
  if (size > arena_size - arena_used) {
    errno = ENOMEM;
    return MAP_FAILED;
  }
  return arena + std::exchange(arena_used,
                               arena_used + rdmadev::align_up(size, rdmadev::host_page().bytes()));
}

int __wrap_munmap(void* address, size_t size) {
  const bool is_in_arena = arena != nullptr && address >= arena && address < arena + arena_size;
  return is_in_arena ? 0 : __real_munmap(address, size);
}
}

}  // namespace fuzz::snapshot
