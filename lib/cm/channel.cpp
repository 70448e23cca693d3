#include "lib/cm/channel.hpp"

#include <rte_ring.h>

#include "lib/cm/manager.hpp"

namespace rdmadev::cm {
namespace {

constexpr unsigned ring_size = 1024;
constexpr std::align_val_t ring_alignment{alignof(rte_ring)};

}  // namespace

// On the heap, since the EAL has only so many named rings.
Channel::Channel(Manager& owner)
    : manager(owner),
      ring_(static_cast<rte_ring*>(operator new(rte_ring_get_memsize(ring_size), ring_alignment))) {
  rte_ring_init(ring_.get(), "rdmadev_cm", ring_size, RING_F_SP_ENQ);
}

Channel::~Channel() {
  while (take() || flush()) {
  }
}

void Channel::FreeRing::operator()(rte_ring* ring) const { operator delete(ring, ring_alignment); }

void Channel::post(std::unique_ptr<PostedEvent> posted) {
  PostedEvent* const added = posted.release();
  if (is_overflowing()) {
    std::exchange(overflow_last_, added)->next_in_overflow = added;
  } else if (rte_ring_sp_enqueue(ring_.get(), added) != 0) {
    overflow_first_ = overflow_last_ = added;
    manager.watch_overflow(*this);
  }
  update_descriptor();
}

Result<int> Channel::open_descriptor() {
  const int number = RDMADEV_TRY(descriptor_.open());
  update_descriptor();
  return number;
}

void Channel::update_descriptor() {
  descriptor_.update([this] { return rte_ring_empty(ring_.get()) == 0; });
}

bool Channel::flush() {
  bool moved = false;
  for (; is_overflowing(); moved = true) {
    // A reader may free it as soon as it is in the ring.
    PostedEvent* const next = overflow_first_->next_in_overflow;
    if (rte_ring_sp_enqueue(ring_.get(), overflow_first_) != 0) {
      break;
    }
    overflow_first_ = next;
  }
  update_descriptor();
  return moved;
}

std::optional<rdmadev_cm_event> Channel::take() {
  std::optional<rdmadev_cm_event> oldest = dequeue();
  update_descriptor();
  return oldest;
}

std::optional<rdmadev_cm_event> Channel::dequeue() {
  for (void* next = nullptr; rte_ring_mc_dequeue(ring_.get(), &next) == 0;) {
    const std::unique_ptr<PostedEvent> posted{static_cast<PostedEvent*>(next)};
    // A listener's destruction may race for a request's id. Whoever changes `unseen` first owns it.
    Standing found = Standing::unseen;
    if (posted->id->standing.compare_exchange_strong(found, Standing::known) ||
        found == Standing::known) {
      posted->event.context = posted->id->context;
      return posted->event;
    }
  }
  return std::nullopt;
}

}  // namespace rdmadev::cm
