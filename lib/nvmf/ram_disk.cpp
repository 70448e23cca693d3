#include "lib/nvmf/ram_disk.hpp"

#include <algorithm>

namespace nvmf {
namespace {

uint64_t pages_up_to(uint64_t offset) { return (offset + page_size - 1) / page_size; }

// The part of a range that lies in one page.
struct PagePart {
  uint64_t page;
  size_t offset;
  size_t size;

  PagePart(uint64_t start, size_t length)
      : page(start / page_size),
        offset(start % page_size),
        size(std::min(length, page_size - offset)) {}
};

}  // namespace

// The mapping ends on a page boundary, so a shadow of the last page is whole too.
RamDisk::RamDisk(size_t size)
    : memory_(size),
      state_memory_(pages_up_to(size) * sizeof *states_),
      states_(reinterpret_cast<std::atomic<uint32_t>*>(state_memory_.bytes().data())) {}

void RamDisk::read(uint64_t offset, std::byte* to, size_t length) {
  for (size_t done = 0; done < length;) {
    const PagePart part(offset + done, length - done);
    Stripe& stripe = stripe_of(part.page);
    const std::lock_guard lock{stripe.mutex};
    const auto shadow = stripe.shadows.find(part.page);
    const std::byte* page =
        shadow != stripe.shadows.end() ? shadow->second.data() : home_of(part.page);
    std::memcpy(to + done, page + part.offset, part.size);
    done += part.size;
  }
}

// With no source, it writes zeroes.
bool RamDisk::write(uint64_t offset, const std::byte* from, size_t length) {
  for (size_t done = 0; done < length;) {
    const PagePart part(offset + done, length - done);
    const std::lock_guard lock{stripe_of(part.page).mutex};
    std::byte* const page = begin_change(part.page);
    if (page == nullptr) {
      return false;
    }
    if (from != nullptr) {
      std::memcpy(page + part.offset, from + done, part.size);
    } else {
      std::memset(page + part.offset, 0, part.size);
    }
    if (page == home_of(part.page)) {
      states_[part.page].store(0, std::memory_order_release);
    }
    done += part.size;
  }
  return true;
}

// Gives the page or its shadow, or null if the heap is full. The caller holds the stripe's lock.
std::byte* RamDisk::begin_change(uint64_t page) {
  if (states_[page].fetch_or(changing) == 0) [[likely]] {
    return home_of(page);
  }
  try {
    const auto [shadow, is_new] = stripe_of(page).shadows.try_emplace(page);
    if (is_new) {
      std::memcpy(shadow->second.data(), home_of(page), page_size);
    }
    return shadow->second.data();
  } catch (const std::bad_alloc&) {
    states_[page] &= ~changing;
    return nullptr;
  }
}

bool RamDisk::pin_page(uint64_t page) {
  for (uint32_t state = 0; (state & changing) == 0;) {
    if (states_[page].compare_exchange_weak(state, state + 1)) {
      return true;
    }
  }
  return false;
}

std::byte* RamDisk::pin(uint64_t offset, size_t length) {
  const uint64_t first = offset / page_size;
  for (uint64_t page = first; page < pages_up_to(offset + length); ++page) {
    if (!pin_page(page)) {
      unpin_pages(first, page);
      return nullptr;
    }
  }
  return &memory_.bytes()[offset];
}

void RamDisk::unpin(const std::byte* start, size_t length) {
  const uint64_t offset = start - memory_.bytes().data();
  unpin_pages(offset / page_size, pages_up_to(offset + length));
}

void RamDisk::unpin_pages(uint64_t first, uint64_t end) {
  for (uint64_t page = first; page < end; ++page) {
    if (--states_[page] != changing) [[likely]] {
      continue;
    }
    Stripe& stripe = stripe_of(page);
    const std::lock_guard lock{stripe.mutex};
    // The writer may have failed to make its shadow, and the page be pinned again since.
    if (states_[page] == changing) {
      const auto shadow = stripe.shadows.extract(page);
      std::memcpy(home_of(page), shadow.mapped().data(), page_size);
      states_[page] = 0;
    }
  }
}

}  // namespace nvmf
