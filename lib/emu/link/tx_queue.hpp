// The sending side of a link, which holds senders back while it is full, but not for ever.
#pragma once

#include <array>

#include "lib/emu/link/link.hpp"
#include "lib/emu/port.hpp"

namespace rdmadev::emu {

class TxQueue {
 public:
  // With no link, every frame is lost.
  explicit TxQueue(std::unique_ptr<Link> link) : link_(std::move(link)), open_(link_ != nullptr) {}

  Link* link() const { return link_.get(); }
  void set_open(bool open) { open_ = open && link_ != nullptr; }

  // Replaces the link's filters by those that `equip` adds to the bare link.
  template <class Equip>
  void replace_filters(const Equip& equip) {
    if (link_) {
      link_->flush();
      remove_filters(link_);
      link_ = equip(std::move(link_));
      link_->aim(aimed_at_);
    }
  }

  // As in Link.
  std::byte* claim(Destination destination) {
    if (open_) [[likely]] {
      if (destination != aimed_at_) [[unlikely]] {
        link_->aim(aimed_at_ = destination);
      }
      if (std::byte* room = link_->claim()) [[likely]] {
        losing_ = false;
        full_since_ = never;
        return room;
      }
      refused_ = true;
      if (!stalled_) {
        return nullptr;
      }
    }
    losing_ = true;
    return bin_.data();
  }

  std::byte* claim_ahead(size_t claimed, size_t size) {
    return losing_ ? nullptr : link_->claim_ahead(claimed, size);
  }

  void commit(size_t size) {
    if (!losing_) [[likely]] {
      link_->commit(size);
      unflushed_ = true;
    }
  }

  size_t bundle_room() { return losing_ ? 0 : link_->bundle_room(); }
  void commit_bundle(size_t size) {
    link_->commit_bundle(size);
    unflushed_ = true;
  }

  void flush(Time now, bool quietly = false) {
    if (unflushed_ || flushed_quietly_) {
      unflushed_ = quietly ? link_->flush_quietly() : link_->flush();
      flushed_quietly_ = quietly;
    }
    if (refused_ || stalled_) [[unlikely]] {
      if (std::exchange(refused_, false)) {
        full_since_ = std::min(full_since_, now);
      }
      stalled_ = full_since_ != never && now - full_since_ > longest_wait_for_room;
    }
  }

  bool unflushed() const { return unflushed_; }

 private:
  std::unique_ptr<Link> link_;
  Destination aimed_at_;
  bool open_;
  bool losing_ = false;
  bool unflushed_ = false;
  bool flushed_quietly_ = false;
  bool refused_ = false;
  bool stalled_ = false;
  Time full_since_ = never;
  std::array<std::byte, max_frame_size> bin_{};
};

// What the operator has put on a port's links.
struct LinkConditions {
  Faults faults;
  std::shared_ptr<CaptureFile> capture;
  bool unplugged = false;
  bool offloads = true;
};

// An engine's two ways out of the port, and what it has counted there.
struct alignas(64) TxQueues {
  TxQueue external;
  TxQueue loopback;
  LinkConditions conditions;
  PortCounters counters;
};

}  // namespace rdmadev::emu
