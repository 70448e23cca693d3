// Keeps these libraries out of the sight of a program's ThreadSanitizer.
#pragma once

// The sanitizer's runtime defines them. In any other program they are null.
extern "C" {
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
}

namespace compat {

// The sanitizer intercepts our calls of memcpy() and free(), but cannot see the atomics that order
// them, and so would report races that do not exist: above all for an emulated card's DMA. Within
// this scope it ignores the thread's reads and writes, as it never sees a card's or the kernel's.
class HiddenAccesses {
 public:
  HiddenAccesses() { annotate(AnnotateIgnoreWritesBegin); }
  HiddenAccesses(const HiddenAccesses&) = delete;
  ~HiddenAccesses() { annotate(AnnotateIgnoreWritesEnd); }

  static bool has_sanitizer() { return AnnotateIgnoreWritesBegin != nullptr; }

 private:
  // When the libraries are themselves built with the sanitizer, it must see everything.
  static void annotate([[maybe_unused]] void (*annotation)(const char*, int)) {
#ifndef __SANITIZE_THREAD__
    if (annotation != nullptr) [[unlikely]] {
      annotation(__FILE__, __LINE__);
    }
#endif
  }
};

}  // namespace compat
