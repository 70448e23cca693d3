#include "lib/emu/link/memif/queue.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "lib/base/bits.hpp"
#include "lib/emu/link/prefetch.hpp"

namespace rdmadev::emu::memif {
namespace {

// This end's place in one ring.
class RingCursor {
 public:
  RingCursor(const Interface& interface, uint16_t queue, Direction direction)
      : interface_(interface), queue_(queue), direction_(direction) {}

  // Moves to the start of the newest connection's ring, if it is still in an older one's.
  void follow_connection() {
    if (generation_ != interface_.generation()) [[unlikely]] {
      std::tie(memory, generation_) = interface_.memory_and_generation();
      ring = memory ? &memory->rings(direction_)[queue_] : nullptr;
      position = end_seen = 0;
      last_buffer = nullptr;
    }
  }

  // For the descriptors of the next slots, and the start of their buffers. Those mostly follow each
  // other, and guessing so spares the wait for a descriptor before the wait for its buffer.
  void prefetch_slots(size_t count, size_t buffer_size, auto prefetch) const {
    for (size_t ahead = 0; ahead < count; ++ahead) {
      prefetch(&ring->slot(position + ahead), sizeof(Descriptor));
      if (last_buffer != nullptr) {
        prefetch(last_buffer + (ahead + 1) * buffer_size, 2 * cache_line_size);
      }
    }
  }

  std::shared_ptr<const SharedMemory> memory;
  const Ring* ring = nullptr;
  uint16_t position = 0;
  uint16_t end_seen = 0;  // of the free slots, in a ring that this end fills
  const std::byte* last_buffer = nullptr;

 private:
  const Interface& interface_;
  uint16_t queue_;
  Direction direction_;
  uint32_t generation_ = 0;
};

uint16_t load_index(uint16_t& index) {
  return std::atomic_ref{index}.load(std::memory_order_acquire);
}

void store_index(uint16_t& index, uint16_t value) {
  std::atomic_ref{index}.store(value, std::memory_order_release);
}

// Reads each field once, so that the peer cannot change it between its check and its use.
Descriptor snapshot(const volatile Descriptor& slot) {
  return {slot.flags, slot.region, slot.length, slot.offset};
}

// Frames are copied both ways: the peer's buffers may be smaller than claim() promises, and a frame
// must not change while it is being checked.
class alignas(64) QueueLink final : public Link {
 public:
  QueueLink(std::shared_ptr<Interface> interface, uint16_t queue)
      : interface_(std::move(interface)),
        is_server_(interface_->options().is_server),
        buffer_size_(interface_->options().buffer_size),
        out_(*interface_, queue, is_server_ ? to_client : to_server),
        in_(*interface_, queue, is_server_ ? to_server : to_client) {
    for (size_t index = 0; index < link_burst; ++index) {
      drafts_[index] = {&draft_bytes_[index * max_frame_size], 0};
    }
  }

  std::byte* claim() override {
    const bool is_full = committed_ == link_burst || committed_bytes_ >= link_burst_bytes;
    return is_full && flush() ? nullptr : drafts_[committed_].data();
  }

  std::byte* claim_ahead(size_t claimed, size_t /*size*/) override {
    return committed_ + claimed < link_burst ? drafts_[committed_ + claimed].data() : nullptr;
  }

  void commit(size_t size) override {
    std::span<std::byte>& draft = drafts_[committed_++];
    draft = {draft.data(), size};
    committed_bytes_ += size;
  }

  bool flush() override {
    out_.follow_connection();
    // With no peer the frames are lost, as on an unplugged cable.
    const size_t sent = out_.ring != nullptr && committed_ != 0 ? send_drafts() : committed_;
    std::rotate(drafts_.begin(), drafts_.begin() + sent, drafts_.begin() + committed_);
    committed_ -= sent;
    if (committed_ == 0) {
      committed_bytes_ = 0;
    }
    return committed_ != 0;
  }

  std::span<const Frame> receive() override {
    if (in_.ring != nullptr) {
      RingHeader& header = *in_.ring->header;
      if (const uint16_t end = load_index(is_server_ ? header.head : header.tail);
          end != in_.position) {
        if (const auto frames = take_frames(end); !frames.empty()) {
          return frames;
        }
      }
    }
    // Only now, so that the last frames of a peer that has left are delivered.
    in_.follow_connection();
    out_.follow_connection();
    return {};
  }

  bool carrier() override { return interface_->poll(); }
  std::optional<Duration> poll_interval() const override { return std::chrono::microseconds{100}; }

 private:
  // Gives how many have gone.
  size_t send_drafts() {
    const Ring& ring = *out_.ring;
    out_.prefetch_slots(committed_, buffer_size_, prefetch_to_write);
    size_t sent = 0;
    const auto put_frames = [&] {
      while (sent < committed_ && put_frame(drafts_[sent], out_.end_seen)) {
        ++sent;
      }
    };
    put_frames();
    // The peer's index is in a cache line that the peer keeps writing, so it is read only at need.
    if (sent < committed_) {
      out_.end_seen =
          is_server_ ? load_index(ring.header->head) : load_index(ring.header->tail) + ring.size;
      put_frames();
    }
    if (sent != 0) {
      store_index(is_server_ ? ring.header->tail : ring.header->head, out_.position);
      if ((load_index(ring.header->flags) & RingHeader::receiver_polls) == 0) [[unlikely]] {
        eventfd_write(ring.interrupt.get(), 1);
      }
      // For an ACK and a reply.
      out_.prefetch_slots(2, buffer_size_, prefetch_to_write);
    }
    return sent;
  }

  // False if the frame must wait for more slots. One that the whole ring cannot hold is dropped.
  bool put_frame(Frame frame, uint16_t end) {
    const Ring& ring = *out_.ring;
    const uint16_t free_slots = std::min<uint16_t>(end - out_.position, ring.size);
    const auto capacity = [&](const Descriptor& slot) {
      return is_server_ ? slot.length : buffer_size_;
    };
    // Filling a slot overwrites its capacity, so first see that all of the frame fits.
    uint16_t needed = 0;
    for (size_t room = 0; room < frame.size(); ++needed) {
      if (needed == free_slots) {
        return free_slots == ring.size;
      }
      room += capacity(snapshot(ring.slot(out_.position + needed)));
    }
    for (; needed != 0; --needed) {
      Descriptor& slot = ring.slot(out_.position++);
      const Descriptor buffer = snapshot(slot);
      const size_t length = std::min<size_t>(frame.size(), capacity(buffer));
      if (std::byte* const bytes = out_.memory->find(buffer.region, buffer.offset, length)) {
        std::memcpy(bytes, frame.data(), length);
        out_.last_buffer = bytes;
      }
      slot.length = length;
      slot.flags = needed > 1 ? Descriptor::frame_continues : 0;
      frame = frame.subspan(length);
    }
    return true;
  }

  std::span<const Frame> take_frames(uint16_t end) {
    in_.prefetch_slots(std::min<size_t>(static_cast<uint16_t>(end - in_.position), link_burst),
                       buffer_size_, prefetch_to_read);
    size_t count = 0;
    std::byte* room = received_bytes_.data();
    for (size_t tries = 0; tries < link_burst && in_.position != end; ++tries) {
      if (const size_t size = take_frame(room, end); size != 0) {
        received_[count++] = {room, size};
        room += align_up(size, 64);
      }
    }
    if (is_server_) {
      store_index(in_.ring->header->tail, in_.position);
    } else {
      store_index(in_.ring->header->head, in_.position + in_.ring->size);
    }
    return {received_.data(), count};
  }

  // Gives its size, or 0 if it is too long, unfinished, or outside the shared memory.
  size_t take_frame(std::byte* room, uint16_t end) {
    size_t size = 0;
    bool is_good = true;
    for (bool continues = true; continues;) {
      if (in_.position == end) {
        return 0;
      }
      Descriptor& slot = in_.ring->slot(in_.position++);
      const Descriptor piece = snapshot(slot);
      const std::byte* const bytes = in_.memory->find(piece.region, piece.offset, piece.length);
      is_good = is_good && bytes != nullptr && piece.length <= max_frame_size - size;
      if (is_good) {
        std::memcpy(room + size, bytes, piece.length);
        size += piece.length;
        in_.last_buffer = bytes;
      }
      continues = (piece.flags & Descriptor::frame_continues) != 0;
      if (continues) {
        slot.flags = 0;  // DPDK 22.11 would leave it set for the slot's next frame
      }
      if (!is_server_) {
        slot.length = buffer_size_;
      }
    }
    return is_good ? size : 0;
  }

  std::shared_ptr<Interface> interface_;
  bool is_server_;
  uint32_t buffer_size_;
  RingCursor out_;
  RingCursor in_;
  size_t committed_ = 0;
  size_t committed_bytes_ = 0;
  std::array<std::span<std::byte>, link_burst> drafts_;
  std::array<Frame, link_burst> received_;
  alignas(64) std::array<std::byte, link_burst * max_frame_size> draft_bytes_;
  alignas(64) std::array<std::byte, link_burst * max_frame_size> received_bytes_;
};

}  // namespace

std::unique_ptr<Link> make_queue_link(std::shared_ptr<Interface> interface, uint16_t queue) {
  return std::make_unique<QueueLink>(std::move(interface), queue);
}

}  // namespace rdmadev::emu::memif
