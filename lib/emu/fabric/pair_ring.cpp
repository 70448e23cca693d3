#include "lib/emu/fabric/pair_ring.hpp"

#include <cstring>

namespace rdmadev::emu::fabric {
namespace {

// The room that is made ready for an ACK and a reply, while the peer works on what was sent.
constexpr size_t next_short_frames = 4 * cache_line_size;

std::string ring_path(const Folder& folder, Stay from, Stay to) {
  return fmt::format("{}/ring-{}.{}-{}.{}", folder.path(), from.place, from.generation, to.place,
                     to.generation);
}

FileMapping map_ring(const std::string& path, int flags) {
  const CloseOnFork file{[&] {
    return open(path.c_str(), flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
  }};
  return file && ftruncate(file.get(), sizeof(PairRing)) == 0 ? file.map(0, sizeof(PairRing))
                                                              : FileMapping{};
}

}  // namespace

std::unique_ptr<RingSender> RingSender::open(const Folder& folder, Stay from, Stay to, int bell,
                                             SendingLimits& limits) {
  std::unique_ptr<RingSender> sender{new RingSender{folder, to, bell, limits}};
  sender->memory_ = map_ring(ring_path(folder, from, to), O_CREAT);
  if (!sender->memory_) {
    return nullptr;
  }
  if (!give_memory(sender->memory_.get(), PairRing::bytes_used_with(first_lap))) {
    remove_ring_file(folder, from, to);
    errno = ENOSPC;
    return nullptr;
  }
  folder.member(to.place).new_rings.add(from.place);
  folder.member(to.place).has_news = true;
  return sender;
}

std::byte* RingSender::claim() {
  std::byte* const room = ring().claim();
  if (room == nullptr) [[unlikely]] {
    return claim_in_full_ring();
  }
  full_since_ = never;
  is_discarding_ = false;
  return room;
}

std::byte* RingSender::claim_in_full_ring() {
  const Time now = Clock::now();
  if (full_since_ == never) {
    full_since_ = now;
    const size_t longer = 4 * lap_;
    if (longer <= PairRing::longest_lap && longer - lap_ <= limits_.spare_bytes &&
        give_memory(memory_.get(), PairRing::bytes_used_with(longer))) {
      limits_.spare_bytes -= longer - lap_;
      lap_ = longer;
    }
  }
  is_discarding_ = now - full_since_ > limits_.patience;
  return is_discarding_ ? limits_.bin.data() : nullptr;
}

void RingSender::commit(size_t size) {
  if (!is_discarding_) [[likely]] {
    ring().commit(size, lap_);
  } else if (limits_.discards != nullptr) {
    limits_.discards->add(1);
  }
}

size_t RingSender::bundle_room() {
  if (is_discarding_ || !folder_.member(to_).allows_offloads) {
    return 0;
  }
  // A bundle is mostly as long as the one before.
  ring().prefetch_room(std::min(last_bundle_size_ + cache_line_size, PairRing::longest_prefetch));
  return ring().bundle_room(lap_);
}

void RingSender::commit_bundle(size_t size) {
  ring().commit_bundle(size, lap_);
  last_bundle_size_ = size;
}

bool RingSender::flush_quietly() {
  ring().publish_quietly();
  ring().prefetch_room(next_short_frames);
  return folder_.is_asleep(to_) && flush();
}

bool RingSender::flush() {
  ring().publish();
  ring().prefetch_room(next_short_frames);
  folder_.wake(to_, bell_);
  return false;
}

FileMapping map_incoming_ring(const Folder& folder, Stay from, Stay to) {
  const std::string path = ring_path(folder, from, to);
  FileMapping memory = map_ring(path, 0);
  if (memory) {
    unlink(path.c_str());
  }
  return memory;
}

void remove_ring_file(const Folder& folder, Stay from, Stay to) {
  unlink(ring_path(folder, from, to).c_str());
}

void remove_ring_files_of(const Folder& folder, unsigned place) {
  const std::string mark = fmt::format("-{}.", place);
  each_entry_of(folder.path(), [&](const char* name, int parent) {
    if (std::string_view{name}.starts_with("ring-") && std::strstr(name, mark.c_str()) != nullptr) {
      unlinkat(parent, name, 0);
    }
  });
}

}  // namespace rdmadev::emu::fabric
