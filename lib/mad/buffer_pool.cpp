#include "lib/mad/buffer_pool.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "lib/base/endian.hpp"
#include "lib/mem/dma_chunk.hpp"

namespace rdmadev::mad {
namespace {

// A slab is aligned to its size, and begins with a pointer to its Slab, so a buffer can find it.
constexpr size_t slab_size = hugepage_size;
// The head is not registered, so the card cannot overwrite that pointer. No host page is larger.
constexpr size_t slab_head_size = 64 << 10;
constexpr size_t reclaims_per_step = 2048;

}  // namespace

struct BufferPool::Slab {
  std::span<std::byte> buffers() const {
    return {memory.get() + slab_head_size, slab_size - slab_head_size};
  }

  std::unique_ptr<std::byte, void (*)(void*)> memory{nullptr, std::free};
  uint32_t key;
  size_t capacity;
  std::vector<uint32_t> free;  // offsets
  std::list<Slab>::iterator place;
};

BufferPool::BufferPool(MadChannel& channel, Counters& counters)
    : channel_(channel), counters_(counters), buffer_size_(channel.geometry().buffer_size) {}

BufferPool::~BufferPool() = default;

BufferPool::Slab& BufferPool::slab_of(const std::byte* buffer) {
  return *static_cast<Slab*>(load<void*>(buffer - reinterpret_cast<uintptr_t>(buffer) % slab_size));
}

MadBuffer BufferPool::describe(std::byte* buffer) { return {buffer, slab_of(buffer).key}; }

Result<std::list<BufferPool::Slab>> BufferPool::allocate_slab() const {
  std::list<Slab> fresh(1);
  Slab& slab = fresh.front();
  const bool needs_hugepages = channel_.geometry().needs_hugepages;
  if (needs_hugepages) {
    slab.memory = {map_hugepage_chunk(slab_size, -1).release(),
                   [](void* start) { munmap(start, slab_size); }};
  } else {
    slab.memory.reset(static_cast<std::byte*>(std::aligned_alloc(slab_size, slab_size)));
  }
  if (!slab.memory) {
    return fail(ENOMEM, "the process has no {} for more MAD buffers",
                needs_hugepages ? "hugepage of 2 MiB" : "memory");
  }
  madvise(slab.memory.get(), slab_size, MADV_HUGEPAGE);
  store<void*>(slab.memory.get(), &slab);
  slab.capacity = (slab_size - slab_head_size) / buffer_size_;
  slab.free.reserve(slab.capacity);
  for (size_t index = slab.capacity; index-- > 0;) {
    slab.free.push_back(slab_head_size + index * buffer_size_);
  }
  slab.place = fresh.begin();
  return fresh;
}

void BufferPool::add(std::list<Slab> fresh, uint32_t key) {
  fresh.front().key = key;
  available_.splice(available_.end(), fresh);
  counters_.buffer_bytes += slab_size;
}

Result<> BufferPool::grow() {
  std::list<Slab> fresh = RDMADEV_TRY(allocate_slab());
  const uint32_t key = RDMADEV_TRY(channel_.attach(fresh.front().buffers()));
  add(std::move(fresh), key);
  return {};
}

Result<bool> BufferPool::grow_without_waiting() {
  if (arriving_.empty()) {
    if (available_.empty()) {
      reclaim(sent_);
    }
    if (!available_.empty()) {
      return true;
    }
    arriving_ = RDMADEV_TRY(catch_bad_alloc([&] { return allocate_slab(); }));
  }
  const auto key = channel_.try_attach(arriving_.front().buffers());
  if (!key) {
    return false;
  }
  std::list<Slab> fresh = std::exchange(arriving_, {});
  const uint32_t value = RDMADEV_TRY(*key);
  add(std::move(fresh), value);
  return true;
}

Result<size_t> BufferPool::take(std::span<MadBuffer> buffers) {
  // Reuse the buffers of finished transfers before growing.
  if (available_.empty()) {
    reclaim(sent_);
  }
  if (available_.empty()) {
    RDMADEV_TRY(catch_bad_alloc([&] { return grow(); }));
  }
  Slab& slab = available_.front();
  const size_t count = std::min(buffers.size(), slab.free.size());
  for (MadBuffer& buffer : buffers.first(count)) {
    buffer = {slab.memory.get() + slab.free.back(), slab.key};
    slab.free.pop_back();
  }
  if (slab.free.empty()) {
    full_.splice(full_.end(), available_, slab.place);
    busy_ = true;
  }
  return count;
}

void BufferPool::give(std::byte* buffer) {
  Slab& slab = slab_of(buffer);
  if (slab.free.empty()) {
    available_.splice(available_.begin(), full_, slab.place);
  }
  slab.free.push_back(buffer - slab.memory.get());
  if (slab.free.size() == slab.capacity) {
    available_.splice(available_.end(), available_, slab.place);
  }
}

void BufferPool::retire(reserve::Deque<std::byte*> buffers, uint64_t sent) {
  retired_.emplace_back(sent, std::move(buffers));
}

bool BufferPool::reclaim(uint64_t sent) {
  sent_ = sent;
  size_t count = 0;
  while (count < reclaims_per_step && !retired_.empty() && retired_.front().first <= sent) {
    // From the back, so that they are taken again in the order of their addresses.
    reserve::Deque<std::byte*>& buffers = retired_.front().second;
    for (; count < reclaims_per_step && !buffers.empty(); ++count, buffers.pop_back()) {
      if (buffers.back() != nullptr) {
        give(buffers.back());
      }
    }
    if (buffers.empty()) {
      retired_.pop_front();
    }
  }
  busy_ = busy_ || count != 0;
  return count != 0;
}

void BufferPool::trim() {
  if (leaving_.empty()) {
    if (available_.size() < 2 || available_.back().free.size() != available_.back().capacity) {
      return;
    }
    leaving_.splice(leaving_.end(), available_, available_.back().place);
  }
  const std::optional<Result<>> detached = channel_.try_detach(leaving_.front().key);
  if (detached && *detached) {
    leaving_.clear();
    counters_.buffer_bytes -= slab_size;
  } else if (detached) {
    // Deregistration failed, so the slab can never be freed.
    full_.splice(full_.end(), leaving_);
  }
}

}  // namespace rdmadev::mad
