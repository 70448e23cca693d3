// An emulated card in this process reaches memory by virtual address, and cannot pin it. A memory
// monitor tells it, through this interface, which pages it must no longer touch.
#pragma once

#include <mutex>

#include "lib/emu/engines.hpp"
#include "lib/emu/local/watched_pages.hpp"

namespace rdmadev::emu {

// But for start_watching(), any thread may call these, even from inside malloc().
class UnpinnedCard {
 public:
  using Pause = std::array<std::unique_lock<StepLock>, 1 + Engines::most>;

  // For the memory that is mapped for the card from now on.
  virtual void start_watching() = 0;
  virtual bool watches_any_of(PageRange range) = 0;

  // Keeps the card between two steps. It waits neither for this thread's own step, nor for one
  // whose thread stays blocked. Both happen only inside malloc(), where a step has either called
  // the allocator or is waiting for its lock, and so is not in the middle of an access.
  virtual Pause pause() = 0;
  // The card's next access to the range sees the change.
  virtual void note_change(PageRange range, PageState state) = 0;

  virtual bool is_stepped_by_this_thread() = 0;

 protected:
  ~UnpinnedCard() = default;
};

}  // namespace rdmadev::emu
