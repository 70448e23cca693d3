// Joining and leaving, and noticing that others have.
#include "lib/emu/fabric/member_link.hpp"

#include <sys/file.h>

namespace rdmadev::emu::fabric {
namespace {

// A killed member says nothing, so its peers look for it this often.
constexpr std::chrono::milliseconds look_interval{250};

}  // namespace

Result<std::unique_ptr<MemberLink>> MemberLink::join(const std::string& path, bool is_infiniband,
                                                     std::optional<unsigned> wanted) {
  Folder folder = RDMADEV_TRY(Folder::open(path));
  for (unsigned place = wanted.value_or(0); place <= wanted.value_or(most_members - 1); ++place) {
    CloseOnFork file = folder.open_member(place);
    if (!file) {
      return fail(errno, "fabric={}: cannot open end{}: {}", path, place, std::strerror(errno));
    }
    // The flock is for scripts, which can wait on it.
    if ((wanted ? try_to_hold(file.get(), Hold::occupied)
                : hold_if_free(file.get(), Hold::occupied)) &&
        flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
      if (!give_memory(&folder.broadcasts_of(place), sizeof(BroadcastLog))) {
        return fail(ENOSPC, "fabric={}: its file system is full", path);
      }
      return std::unique_ptr<MemberLink>{
          new MemberLink{std::move(folder), place, std::move(file), is_infiniband}};
    }
  }
  return wanted ? fail(EBUSY, "fabric={}: end {} is in use by another device", path, *wanted)
                : fail(EBUSY, "fabric={} has {} members already", path, most_members);
}

MemberLink::MemberLink(Folder folder, unsigned place, CloseOnFork file, bool is_infiniband)
    : folder_(std::move(folder)),
      shared_(folder_.state()),
      self_(folder_.member(place)),
      stay_{place, (self_.generation + 1) | 1},
      file_(std::move(file)),
      is_infiniband_(is_infiniband),
      switch_(folder_, place),
      limits_{.discards = &self_.traffic.discards},
      mirror_limits_{.patience = look_interval} {
  senders_.reserve(place_count);
  unflushed_.reserve(place_count + 2);
  remove_ring_files_of(folder_, place);
  for (unsigned other = 0; other < place_count; ++other) {
    broadcast_positions_[other] = folder_.member(other).broadcast_end;
  }
  self_.is_infiniband = is_infiniband;
  self_.allows_offloads = false;
  self_.process = getpid();
  self_.command = {};
  std::string_view{program_invocation_short_name}.copy(self_.command.data(),
                                                       self_.command.size() - 1);
  self_.addresses = {};
  std::construct_at(&self_.traffic);
  self_.generation = stay_.generation;
  epoch_ = shared_.epoch++;
  if (place == monitor_place) {
    ++shared_.rules_epoch;
    ++shared_.epoch;
  }
}

MemberLink::~MemberLink() {
  self_.generation = stay_.generation + 1;
  ++shared_.epoch;
}

MemberLink::Peer& MemberLink::peer_at(unsigned place) {
  const Stay stay{place, folder_.member(place).generation};
  std::unique_ptr<Peer>& peer = peers_[place];
  // One that has just closed may have left a ring, under the generation that it had.
  const uint32_t open_generation = (stay.generation - 1) | 1;
  if (peer && peer->stay.generation != open_generation) {
    part_from(*peer);
  }
  if (!peer) {
    peer = std::make_unique<Peer>(Peer{
        {place, open_generation}, folder_.open_member(place), ConnectionWatch{is_infiniband_}});
  }
  return *peer;
}

bool MemberLink::has_left(const Peer& peer) const {
  return folder_.member(peer.stay.place).generation != peer.stay.generation ||
         !is_held_by_another(peer.file.get(), Hold::occupied);
}

void MemberLink::part_from(Peer& peer) {
  const unsigned place = peer.stay.place;
  if (!peer.connections.is_done()) {
    departed_.push_back(std::move(peer.connections));
    departed_.back().start_round();
    has_others_ = true;
  }
  if (peer.out) {
    remove_ring_file(folder_, stay_, peer.stay);
    std::erase(unflushed_, peer.out.get());
    receiver_count_ -= place != monitor_place ? 1 : 0;
  }
  std::erase(senders_, &peer);
  if (peer.in && lent_ring_ == &peer.in_ring()) {
    retired_ring_ = std::move(peer.in);
  }
  peers_[place].reset();
  forget_ways();
}

void MemberLink::look_around() {
  departed_.remove_if([](const ConnectionWatch& watch) { return watch.is_done(); });
  for (ConnectionWatch& watch : departed_) {
    watch.start_round();
    has_others_ = true;
  }
  for (const std::unique_ptr<Peer>& peer : peers_) {
    // Its last frames are still delivered.
    if (peer && has_left(*peer) && !self_.has_news && !(peer->in && peer->has_input())) {
      part_from(*peer);
    }
  }
  // A ring that could not be made is tried again.
  forget_ways();
  if (std::byte* const room = is_infiniband_ ? from_switch_.claim() : nullptr) {
    if (const size_t size = switch_.write_trap_if_due(room)) {
      from_switch_.commit(size);
      from_switch_.publish();
      has_others_ = true;
    }
  }
}

void MemberLink::follow_port(const PortStatus& port) {
  self_.traffic.retries.set(port.retries);
  self_.traffic.errors.set(port.errors);
  if (self_.addresses != port.addresses) {
    self_.addresses = port.addresses;
    ++shared_.epoch;
  }
  polls_until_quiet_look_ = 0;
  next_look_is_due_ = Clock::now() >= next_look_;
}

// Its owner asks before each sleep, so a member that is busy costs its peers no system call.
int MemberLink::descriptor() const {
  std::array<char, 256> old_rings;
  std::ignore = read(file_.get(), old_rings.data(), old_rings.size());
  self_.wants_bell = true;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (has_input()) {
    folder_.wake(stay_.place, file_.get());
  }
  return file_.get();
}

bool MemberLink::set_wakeups(bool on) {
  if (!on) {
    self_.wants_bell.store(false, std::memory_order_relaxed);
    return true;
  }
  self_.wants_bell.store(true, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return !has_input();
}

std::optional<Duration> MemberLink::poll_interval() const {
  return next_look_is_due_ ? Duration::zero() : look_interval;
}

[[gnu::noinline]] void MemberLink::take_news() {
  // With a full heap, the rest waits for the next look.
  std::ignore = catch_bad_alloc([&]() -> Result<> {
    if (self_.has_news.exchange(false)) {
      self_.broadcasters.take_each([&](unsigned place) {
        unread_broadcasts_.set(place);
        has_others_ = true;
      });
      self_.new_rings.take_each([&](unsigned place) { awaited_rings_.set(place); });
    }
    for (unsigned place = 0; awaited_rings_.any() && place < place_count; ++place) {
      if (awaited_rings_[place]) {
        map_ring_from(peer_at(place));
      }
    }
    if (std::exchange(next_look_is_due_, false)) {
      next_look_ = Clock::now() + look_interval;
      look_around();
    }
    return {};
  });
}

void MemberLink::map_ring_from(Peer& peer) {
  if (!peer.in) {
    peer.in = map_incoming_ring(folder_, peer.stay, stay_);
    if (peer.in) {
      senders_.push_back(&peer);
    }
  }
  if (peer.in || errno == ENOENT) {
    awaited_rings_.reset(peer.stay.place);
  }
}

}  // namespace rdmadev::emu::fabric

namespace rdmadev::emu {

Result<CableEnd> join_fabric(const std::string& folder, bool is_infiniband,
                             std::optional<unsigned> wanted_end) {
  auto link = RDMADEV_TRY(fabric::MemberLink::join(folder, is_infiniband, wanted_end));
  const unsigned place = link->place();
  return CableEnd{std::move(link), place};
}

}  // namespace rdmadev::emu
