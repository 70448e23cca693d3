// Completion queues, and the queues that say which armed ones have got an entry.
#pragma once

#include "pmd/qedr/emu/rings.hpp"
#include "pmd/qedr/hw/doorbell.hpp"
#include "pmd/qedr/hw/wqe.hpp"

namespace rdmadev::qedr::emu {

using NotificationQueues = reserve::Map<uint32_t, AnnouncedRing<uint64_t>>;

Result<NotificationQueues> make_notification_queues(const Ramrod& func_init);

class Cq {
 public:
  static Result<std::shared_ptr<Cq>> create(const Ramrod& ramrod, EventRing& events,
                                            NotificationQueues& queues);
  Cq(ConstView<hw::CreateCq> request, PagedRing ring, EventRing& events,
     AnnouncedRing<uint64_t>* notifications);

  // False if it has overflowed, or cannot be written.
  bool push(hw::Cqe cqe, bool solicited) {
    std::byte* const slot = ring_.at(place_);
    if (produced_ - consumed_ > max_cqes_ || slot == nullptr || broken_) [[unlikely]] {
      overflow();
      return false;
    }
    constexpr size_t last_word = offsetof(hw::Cqe, flags);
    cqe.flags |= toggle_;
    const auto bytes = std::bit_cast<std::array<std::byte, sizeof cqe>>(cqe);
    std::memcpy(slot, bytes.data(), last_word);
    // The host may read the entry, and the data that it announces, once it sees the toggle.
    __atomic_store_n(reinterpret_cast<uint16_t*>(slot + last_word),
                     load<uint16_t>(&bytes[last_word]), __ATOMIC_RELEASE);
    place_ = ring_.after(place_, sizeof cqe);
    toggle_ ^= place_ == 0 ? hw::cqe_flag::toggle : 0;
    ++produced_;
    solicited_ = solicited ? produced_ : solicited_;
    if (armed_ != 0) {
      notify_if_due();
    }
    return true;
  }

  // False for a doorbell of another DPI, or one that arms a CQ with no notification queue.
  bool ring(uint32_t dpi, hw::CqDoorbell doorbell);
  uint16_t notified() const { return notified_; }

 private:
  void notify_if_due();
  [[gnu::cold]] void overflow();

  PagedRing ring_;
  EventRing& events_;
  AnnouncedRing<uint64_t>* notifications_;
  uint64_t handle_;
  uint32_t dpi_;
  uint32_t max_cqes_;
  uint32_t place_ = 0;
  uint32_t produced_ = 0;
  uint32_t consumed_ = 0;
  uint32_t solicited_ = 0;  // the count that the last such entry made
  uint32_t announced_ = 0;  // produced_ at the last notification
  uint16_t notified_ = 0;
  uint8_t toggle_ = hw::cqe_flag::toggle;
  uint8_t armed_ = 0;
  bool broken_ = false;
};

}  // namespace rdmadev::qedr::emu
