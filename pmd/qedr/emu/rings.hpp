// Rings in host memory, whose pages a PBL lists.
#pragma once

#include "lib/base/reserve.hpp"
#include "pmd/qedr/emu/card.hpp"

namespace rdmadev::qedr::emu {

// An entry of the PBL stands for 4 KiB of the ring, however large the host's page at that address.
class PagedRing {
 public:
  static Result<PagedRing> create(generic::Dma& dma, uint64_t pbl, uint32_t pages,
                                  DmaDirection direction);

  // In bytes, as are places.
  uint32_t size() const { return size_; }
  // For a step of at most a page.
  uint32_t after(uint32_t place, uint32_t bytes) const {
    return place + bytes < size_ ? place + bytes : place + bytes - size_;
  }

  // Null if the host refuses. The rest of the page follows.
  std::byte* at(uint32_t place) {
    if (place >> hw::ring_page_shift != page_ || epoch_ != dma_->epoch()) [[unlikely]] {
      if (!turn_to(place >> hw::ring_page_shift)) {
        return nullptr;
      }
    }
    return memory_ + place % hw::ring_page_size;
  }

  // Zero if the host refuses.
  template <class Element>
  Element get(uint32_t place) {
    const std::byte* const element = at(place);
    return element == nullptr ? Element{} : load<Element>(element);
  }

 private:
  PagedRing(generic::Dma& dma, uint64_t pbl, uint32_t size, DmaDirection direction)
      : dma_(&dma), pbl_(pbl), size_(size), direction_(direction) {}
  bool turn_to(uint32_t page);

  generic::Dma* dma_;
  uint64_t pbl_;
  uint32_t size_;
  DmaDirection direction_;
  uint32_t page_ = ~0U;
  uint64_t epoch_ = 0;
  std::byte* memory_ = nullptr;
};

// The event ring, or a notification queue. A status block has its producer, and the driver writes
// its consumer into the chip. While it is full, entries wait.
template <class Entry>
class AnnouncedRing {
 public:
  AnnouncedRing(Card& card, PagedRing ring, StatusIndex status, uint32_t consumer_address)
      : card_(card), ring_(ring), status_(status), consumer_address_(consumer_address) {
    card.registers.set<uint16_t>(consumer_address, 0);
  }

  void post(const Entry& entry) {
    waiting_.push_back(entry);
    flush();
  }

  void flush() {
    const auto consumed = card_.registers.get<uint16_t>(consumer_address_);
    const uint32_t room = std::min<uint32_t>(ring_.size() / sizeof(Entry), UINT16_MAX);
    while (!waiting_.empty() && static_cast<uint16_t>(produced_ - consumed) < room) {
      if (std::byte* slot = ring_.at(place_)) {
        store(slot, waiting_.front());
      }
      waiting_.pop_front();
      place_ = ring_.after(place_, sizeof(Entry));
      card_.interrupts.publish(status_, ++produced_);
    }
  }

 private:
  Card& card_;
  PagedRing ring_;
  StatusIndex status_;
  uint32_t consumer_address_;
  uint32_t place_ = 0;
  uint16_t produced_ = 0;
  reserve::Deque<Entry> waiting_;
};

class EventRing : public AnnouncedRing<Record<hw::EventRingEntry>> {
 public:
  using AnnouncedRing::AnnouncedRing;

  void raise(hw::AsyncEvent event, uint64_t subject);
};

}  // namespace rdmadev::qedr::emu
