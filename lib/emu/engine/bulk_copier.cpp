#include "lib/emu/engine/bulk_copier.hpp"

#include <rte_cycles.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "lib/base/endian.hpp"
#include "lib/emu/memory_fault.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace rdmadev::emu {

[[RDMADEV_MAY_FAULT]] void copy_bulk(std::byte* to, const std::byte* from, size_t size,
                                     [[maybe_unused]] bool past_cache) {
  size_t done = 0;
#ifdef __x86_64__
  if (past_cache) {
    for (constexpr size_t line = 64; done + line <= size; done += line) {
#pragma GCC unroll 4
      for (size_t part = 0; part < line; part += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + done + part),
                         load<__m128i>(from + done + part));
      }
    }
  }
#endif
  std::memcpy(to + done, from + done, size - done);
}

[[gnu::noinline]] void BulkCopier::copy(std::span<std::byte> to, const std::byte* from) {
  // A round's first part is not timed, since the reader is still working through the last round.
  constexpr size_t untimed_bytes = 1 << 20;
  constexpr size_t timed_bytes = 2 << 20;
  copy_bulk(to.data(), from, to.size(), streams_);
  needs_fence_ = needs_fence_ || streams_;
  const bool was_timed = round_bytes_ >= untimed_bytes;
  round_bytes_ += to.size();
  if (!was_timed) {
    timed_since_ = rte_rdtsc();
  } else if (round_bytes_ >= untimed_bytes + timed_bytes) {
    end_round(rte_rdtsc() - timed_since_);
  }
}

// Non-temporal stores are not ordered before the one that publishes them.
void BulkCopier::fence() {
#ifdef __x86_64__
  _mm_sfence();
#endif
  needs_fence_ = false;
}

void BulkCopier::end_round(uint64_t ticks) {
  constexpr unsigned most_rounds_between_trials = 64;
  Times& times = streams_ ? streamed_ : cached_;
  times = {times.back(), ticks};
  // Streaming loads the memory bus that others share, so it must win clearly.
  const bool streaming_wins = std::ranges::min(streamed_) < std::ranges::min(cached_) / 5 * 4;
  if (std::exchange(streaming_is_best_, streaming_wins) != streaming_wins) {
    rounds_between_trials_ = 2;
    rounds_since_trial_ = 0;
  }
  const bool is_trial = rounds_since_trial_++ == rounds_between_trials_;
  if (is_trial) {
    rounds_between_trials_ = std::min(4 * rounds_between_trials_, most_rounds_between_trials);
    rounds_since_trial_ = 0;
  }
  streams_ = streaming_is_best_ != is_trial;
  round_bytes_ = 0;
}

}  // namespace rdmadev::emu
