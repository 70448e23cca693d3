#include "lib/cm/channel.hpp"

#include <rte_ring.h>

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
  while (take()) {
  }
}

void Channel::FreeRing::operator()(rte_ring* ring) const { operator delete(ring, ring_alignment); }

void Channel::post(const rdmadev_cm_event& event, std::shared_ptr<IdState> id) {
  overflow_.push_back(std::make_unique<Posted>(event, std::move(id)));
  flush();
}

bool Channel::flush() {
  const size_t waiting = overflow_.size();
  while (!overflow_.empty() && rte_ring_sp_enqueue(ring_.get(), overflow_.front().get()) == 0) {
    std::ignore = overflow_.front().release();
    overflow_.pop_front();
  }
  return overflow_.size() != waiting;
}

std::optional<rdmadev_cm_event> Channel::take() {
  for (void* next = nullptr; rte_ring_mc_dequeue(ring_.get(), &next) == 0;) {
    const std::unique_ptr<Posted> posted{static_cast<Posted*>(next)};
    // This decides whether a request goes to the caller, or with a listener that is being
    // destroyed.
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
