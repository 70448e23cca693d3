// The ring from one member to another. The sender makes its file, and the receiver removes that
// once it has mapped it, so the memory goes when both have let go.
#pragma once

#include "lib/emu/fabric/folder.hpp"
#include "lib/emu/link/frame_ring.hpp"

namespace rdmadev::emu::fabric {

// At its largest a QP's whole window fits, so that two cores need not take turns.
using PairRing = FrameRingOf<2 << 20>;

// Identifies one member: its place, and the generation that tells it from earlier ones there.
struct Stay {
  unsigned place;
  uint32_t generation;
};

class SendingLink : public Link {
 public:
  std::span<const Frame> receive() final { return {}; }
};

// What a member's rings share.
struct SendingLimits {
  size_t spare_bytes = 8 << 20;  // by which they may still grow
  // After a ring has been full for this long, its frames are discarded.
  Duration patience{};
  Counter* discards = nullptr;  // if they are counted
  std::array<std::byte, max_frame_size> bin{};
};

// It starts small, and grows when it runs full.
class RingSender final : public SendingLink {
 public:
  // Null if the file cannot be made, with errno set.
  static std::unique_ptr<RingSender> open(const Folder& folder, Stay from, Stay to, int bell,
                                          SendingLimits& limits);
  ~RingSender() override { limits_.spare_bytes += lap_ - first_lap; }

  std::byte* claim() override;
  std::byte* claim_ahead(size_t claimed, size_t size) override {
    return is_discarding_ ? nullptr : ring().claim_ahead(claimed, size, lap_);
  }
  void commit(size_t size) override;
  size_t bundle_room() override;
  void commit_bundle(size_t size) override;
  bool flush() override;
  bool flush_quietly() override;

 private:
  static constexpr size_t first_lap = 32 << 10;

  RingSender(const Folder& folder, Stay to, int bell, SendingLimits& limits)
      : folder_(folder), to_(to.place), bell_(bell), limits_(limits) {}
  PairRing& ring() const { return *reinterpret_cast<PairRing*>(memory_.get()); }
  std::byte* claim_in_full_ring();

  const Folder& folder_;
  unsigned to_;
  int bell_;
  SendingLimits& limits_;
  FileMapping memory_;
  size_t lap_ = first_lap;
  size_t last_bundle_size_ = 0;
  Time full_since_ = never;
  bool is_discarding_ = false;
};

// Null if the sender has made none.
FileMapping map_incoming_ring(const Folder& folder, Stay from, Stay to);
void remove_ring_file(const Folder& folder, Stay from, Stay to);
// Those that earlier devices at the place have left.
void remove_ring_files_of(const Folder& folder, unsigned place);

}  // namespace rdmadev::emu::fabric
