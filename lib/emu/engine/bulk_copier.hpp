// Copies long payloads into a link's ring, through the cache or past it, whichever is faster now.
//
// Between cores that share their last cache, ordinary stores are twice as fast as non-temporal
// ones. Between cores that do not, each line must be taken back from the reader first, and going
// through memory is up to three times as fast. No interface tells which is the case: threads move,
// and so do a virtual machine's CPUs. So it times its stream of copies, waits for the reader
// included, and now and then tries the other way.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace rdmadev::emu {

class BulkCopier {
 public:
  // The destination begins on a cache line. May throw a MemoryFault.
  void copy(std::span<std::byte> to, const std::byte* from);
  // Before the reader is told of the copies.
  void finish() {
    if (needs_fence_) {
      fence();
    }
  }

 private:
  static constexpr uint64_t never_timed = UINT64_MAX;

  // How long the last two rounds of one way took, in ticks. The shorter counts, since an interrupt
  // or a pause of the application can only add to a time.
  using Times = std::array<uint64_t, 2>;

  void fence();
  void end_round(uint64_t ticks);

  bool needs_fence_ = false;
  bool streams_ = false;            // in this round
  bool streaming_is_best_ = false;  // a round that goes the other way is a trial
  size_t round_bytes_ = 0;
  uint64_t timed_since_ = 0;
  unsigned rounds_between_trials_ = 2;
  unsigned rounds_since_trial_ = 0;
  Times cached_{never_timed, never_timed};
  Times streamed_{never_timed, never_timed};
};

}  // namespace rdmadev::emu
