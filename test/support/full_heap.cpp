#include "test/support/full_heap.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

namespace rdmadev::test {
namespace {

std::atomic<int64_t> live_blocks = 0;
thread_local FullHeap* active_heap = nullptr;
std::atomic<bool> full_for_others = false;
std::atomic<bool> refused_another = false;
thread_local bool is_spared = false;

void* allocate(size_t size, size_t alignment = alignof(std::max_align_t)) noexcept {
  if (full_for_others && !is_spared) {
    refused_another = true;
    return nullptr;
  }
  void* block = nullptr;
  if (FullHeap::refuses_allocation() ||
      posix_memalign(&block, std::max(alignment, sizeof block), size) != 0) {
    return nullptr;
  }
  ++live_blocks;
  return block;
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc{}; }

void release(void* block) noexcept {
  live_blocks -= block != nullptr ? 1 : 0;
  std::free(block);
}

}  // namespace

int64_t live_allocations() { return live_blocks; }

FullHeap::Scope::Scope(FullHeap& heap) { active_heap = &heap; }
FullHeap::Scope::~Scope() { active_heap = nullptr; }

bool FullHeap::refuses_allocation() {
  FullHeap* const heap = active_heap;
  if (heap == nullptr || heap->recovered_) {
    return false;
  }
  if (heap->has_failed_) {
    return heap->duration_ == Duration::from_then_on;
  }
  heap->has_failed_ = --heap->left_ == 0;
  return heap->has_failed_;
}

bool FullHeap::should_retry(int status) {
  if (status != -ENOMEM || !has_failed_ || recovered_) {
    return false;
  }
  recover();
  return true;
}

FullForOtherThreads::FullForOtherThreads() {
  is_spared = true;
  refused_another = false;
  full_for_others = true;
}

FullForOtherThreads::~FullForOtherThreads() {
  full_for_others = false;
  is_spared = false;
}

bool FullForOtherThreads::has_refused() { return refused_another; }

uint64_t fail_each_allocation(const std::function<void(FullHeap&)>& scenario) {
  using enum FullHeap::Duration;
  uint64_t runs = 0;
  for (const FullHeap::Duration duration : {once, from_then_on}) {
    for (uint64_t nth = 1; !testing::Test::HasFailure(); ++nth, ++runs) {
      SCOPED_TRACE(testing::Message{} << "allocation " << nth << " fails"
                                      << (duration == once ? "" : ", and all later ones"));
      FullHeap heap{nth, duration};
      scenario(heap);
      if (!heap.has_failed()) {
        break;
      }
    }
  }
  return runs;
}

}  // namespace rdmadev::test

// The sanitizers define every form, so none may be left to call another.
using rdmadev::test::allocate;
using rdmadev::test::or_throw;
using rdmadev::test::release;
using std::align_val_t;
using std::nothrow_t;

// NOLINTBEGIN(readability-named-parameter,readability-inconsistent-declaration-parameter-name)
void* operator new(size_t size) { return or_throw(allocate(size)); }
void* operator new[](size_t size) { return or_throw(allocate(size)); }
void* operator new(size_t size, align_val_t to) { return or_throw(allocate(size, size_t(to))); }
void* operator new[](size_t size, align_val_t to) { return or_throw(allocate(size, size_t(to))); }
void* operator new(size_t size, const nothrow_t&) noexcept { return allocate(size); }
void* operator new[](size_t size, const nothrow_t&) noexcept { return allocate(size); }

void operator delete(void* block) noexcept { release(block); }
void operator delete[](void* block) noexcept { release(block); }
void operator delete(void* block, size_t) noexcept { release(block); }
void operator delete[](void* block, size_t) noexcept { release(block); }
void operator delete(void* block, align_val_t) noexcept { release(block); }
void operator delete[](void* block, align_val_t) noexcept { release(block); }
void operator delete(void* block, size_t, align_val_t) noexcept { release(block); }
void operator delete[](void* block, size_t, align_val_t) noexcept { release(block); }
// NOLINTEND(readability-named-parameter,readability-inconsistent-declaration-parameter-name)
