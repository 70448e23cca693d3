#include "apps/common/stream.hpp"

#include <stdexcept>

namespace app {

bool Stream::step_requester() try {
  if (has_failed()) {
    return false;
  }
  const uint32_t ended = reap();
  const uint64_t done = messages() + ended;
  done_.store(done, std::memory_order_relaxed);
  // However soon it is stopped, a stream sends something.
  if (draining_.load(std::memory_order_relaxed) && started_ != 0) {
    drained_ = done == started_;
    return ended != 0;
  }
  const uint32_t room = depth_ - (started_ - done);
  started_ += room != 0 ? start_messages(started_, room) : 0;
  return ended != 0 || room != 0;
} catch (const std::runtime_error& error) {
  note_failure(error.what());
  return false;
}

bool Stream::step_responder() try { return respond(); } catch (const std::runtime_error& error) {
  note_failure(error.what());
  return false;
}

// The first failure is the cause of the others.
void Stream::note_failure(const char* cause) {
  if (!failing_.test_and_set()) {
    failure_ = cause;
    failed_ = true;
  }
}

}  // namespace app
