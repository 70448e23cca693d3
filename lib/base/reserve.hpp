// Memory for work that must go on when the heap is full: sending a command, undoing half a
// creation, freeing an object. Like a mempool in Linux, it takes from the heap, and from a fixed
// reserve if that fails.
//
// Whatever a caller can ask for without limit starts with an ordinary allocation, or checks
// is_low(). So with a full heap such calls fail with ENOMEM, and do not use the reserve up.
#pragma once

#include <cstddef>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

namespace rdmadev::reserve {

// A block of over 64 KiB comes only from the heap. It throws std::bad_alloc if there is none.
void* allocate(size_t size);
void deallocate(void* block, size_t size) noexcept;
// Whether so much is in use that no new work should start.
bool is_low();

template <class T>
struct Allocator {
  using value_type = T;

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>& /*other*/) {}  // NOLINT(google-explicit-constructor)
  bool operator==(const Allocator&) const = default;

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer
  T* allocate(size_t count) {
    static_assert(alignof(T) <= alignof(std::max_align_t));
    return static_cast<T*>(reserve::allocate(count * sizeof(T)));
  }
  void deallocate(T* block, size_t count) { reserve::deallocate(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
};

// `new` uses the reserve for a class that derives from this.
struct Allocated {
  // NOLINTNEXTLINE(misc-new-delete-overloads,cert-dcl54-cpp): the sized delete is its match
  static void* operator new(size_t size) { return allocate(size); }
  static void operator delete(void* block, size_t size) { deallocate(block, size); }
};

template <class T, class... Args>
std::shared_ptr<T> make_shared(Args&&... args) {
  return std::allocate_shared<T>(Allocator<T>{}, std::forward<Args>(args)...);
}

template <class T>
using Vector = std::vector<T, Allocator<T>>;
template <class T>
using Deque = std::deque<T, Allocator<T>>;
template <class T>
using List = std::list<T, Allocator<T>>;
template <class Key>
using Set = std::set<Key, std::less<Key>, Allocator<Key>>;
template <class Key, class T>
using Map = std::map<Key, T, std::less<Key>, Allocator<std::pair<const Key, T>>>;
template <class Key, class T>
using UnorderedMap = std::unordered_map<Key, T, std::hash<Key>, std::equal_to<Key>,
                                        Allocator<std::pair<const Key, T>>>;
template <class Key, class T>
using Multimap = std::multimap<Key, T, std::less<Key>, Allocator<std::pair<const Key, T>>>;

}  // namespace rdmadev::reserve
