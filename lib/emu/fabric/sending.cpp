// From a frame's destination to the ring, the broadcast log or the InfiniBand switch.
#include "lib/base/log.hpp"
#include "lib/emu/fabric/member_link.hpp"

namespace rdmadev::emu::fabric {
namespace {

// Datagrams for many members share a queue, so one that does not read may stop it only briefly.
constexpr std::chrono::milliseconds datagram_patience{50};

bool has_address(const Member& member, uint64_t address) {
  constexpr unsigned lmc_mask = 7;
  const PortAddresses& own = member.addresses;
  return member.is_infiniband ? own.lid != 0 && (address ^ own.lid) >> (own.lmc & lmc_mask) == 0
                              : address != 0 && std::ranges::count(own.macs, address) != 0;
}

}  // namespace

class MemberLink::Broadcaster final : public SendingLink {
 public:
  explicit Broadcaster(MemberLink& member)
      : member_(member), log_(member.folder_.broadcasts_of(member.place())) {}

  std::byte* claim() override { return frame_ = log_.claim(member_.self_.broadcast_end); }

  void commit(size_t size) override {
    member_.answer_arp_for_stalled_member(Frame{frame_, size});
    log_.commit(member_.self_.broadcast_end, size);
    has_sent_ = true;
  }

  bool flush() override {
    for (unsigned place = 0; has_sent_ && place < most_members; ++place) {
      Member& other = member_.folder_.member(place);
      if (other.generation % 2 == 1 && place != member_.place()) {
        other.broadcasters.add(member_.place());
        other.has_news = true;
        member_.folder_.wake(place);
      }
    }
    has_sent_ = false;
    return false;
  }

 private:
  MemberLink& member_;
  BroadcastLog& log_;
  std::byte* frame_ = nullptr;
  bool has_sent_ = false;
};

// Sends the monitor a copy of each frame.
class MemberLink::Mirror final : public LinkFilter {
 public:
  Mirror(std::unique_ptr<Link> link, MemberLink& member)
      : LinkFilter(std::move(link)), member_(member) {}

  std::byte* claim() override {
    Link* const monitor = to_monitor();
    copy_ = monitor != nullptr ? monitor->claim() : nullptr;
    return frame_ = monitor != nullptr && copy_ == nullptr ? nullptr : inner().claim();
  }

  void commit(size_t size) override {
    if (copy_ != nullptr) {
      const auto now =
          std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()};
      const size_t kept = std::min(size, max_frame_size - sizeof(MirrorTime));
      store<MirrorTime>(copy_, now.count());
      std::memcpy(copy_ + sizeof(MirrorTime), frame_, kept);
      to_monitor()->commit(sizeof(MirrorTime) + kept);
    }
    inner().commit(size);
  }

  // The filter outlasts the capture.
  size_t bundle_room() override { return to_monitor() == nullptr ? inner().bundle_room() : 0; }
  void commit_bundle(size_t size) override { inner().commit_bundle(size); }

  bool flush() override {
    if (Link* const monitor = to_monitor()) {
      monitor->flush();
    }
    return inner().flush();
  }

 private:
  Link* to_monitor() const {
    const auto& monitor = member_.peers_[monitor_place];
    return monitor ? monitor->out.get() : nullptr;
  }

  MemberLink& member_;
  std::byte* frame_ = nullptr;
  std::byte* copy_ = nullptr;
};

// Takes the packets that the InfiniBand switch must look into. As on a real subnet's management
// lane, one that finds no room is lost.
class MemberLink::SwitchPort final : public SendingLink {
 public:
  explicit SwitchPort(MemberLink& member) : member_(member) {}

  std::byte* claim() override { return draft_.data(); }
  bool flush() override { return false; }

  void commit(size_t size) override {
    const std::span frame = std::span{draft_}.first(size);
    const std::optional<unsigned> place = member_.switch_.handle(frame);
    const auto send_by = [&](auto& link) {
      if (std::byte* const room = link.claim()) {
        std::ranges::copy(frame, room);
        link.commit(size);
      }
    };
    if (place == member_.place()) {
      send_by(member_.from_switch_);
      member_.from_switch_.publish();
      member_.has_others_ = true;
    } else if (Link* const link = place ? member_.link_to(*place) : nullptr) {
      send_by(*link);
      member_.needs_flush(link);
    }
  }

 private:
  MemberLink& member_;
  std::array<std::byte, max_frame_size> draft_{};
};

void MemberLink::aim(Destination destination) {
  aimed_at_ = destination;
  way_ = nullptr;
}

std::byte* MemberLink::claim() {
  if (way_ == nullptr || epoch_ != shared_.epoch.load(std::memory_order_relaxed)) [[unlikely]] {
    find_way();
  }
  return claimed_ = way_->link != nullptr ? way_->link->claim() : limits_.bin.data();
}

void MemberLink::commit(size_t size) {
  self_.traffic.sent_packets.add(1);
  self_.traffic.sent_bytes.add(size);
  if (const Frame frame{claimed_, size}; aimed_at_.is_datagram && looks_like_cm_message(frame))
      [[unlikely]] {
    note_sent_cm_message(frame);
  }
  Link* const link = way_->link;
  if (link == nullptr) [[unlikely]] {
    self_.traffic.discards.add(1);
    return;
  }
  link->commit(size);
  needs_flush(link);
}

void MemberLink::commit_bundle(size_t size) {
  const Frame bundle{{claimed_, size}, true};
  self_.traffic.sent_packets.add(bundle.wire_packets());
  self_.traffic.sent_bytes.add(bundle.wire_bytes());
  way_->link->commit_bundle(size);
  needs_flush(way_->link);
}

void MemberLink::needs_flush(Link* link) {
  if (unflushed_.empty() ||
      (unflushed_.back() != link && std::ranges::count(unflushed_, link) == 0)) {
    unflushed_.push_back(link);
  }
}

bool MemberLink::flush() {
  std::erase_if(unflushed_, [](Link* link) { return !link->flush(); });
  return !unflushed_.empty();
}

// The links stay in the list, for the next flush().
bool MemberLink::flush_quietly() {
  return std::ranges::count_if(unflushed_, &Link::flush_quietly) != 0;
}

void MemberLink::note_sent_cm_message(Frame frame) {
  if (way_->peer != nullptr) {
    way_->peer->connections.note_sent(frame);
  }
  for (ConnectionWatch& watch : departed_) {
    watch.note_answer(frame);
  }
}

void MemberLink::find_way() {
  static constexpr Way nowhere;
  const Way* found = &nowhere;
  std::ignore = catch_bad_alloc([&]() -> Result<> {
    if (const uint32_t epoch = shared_.epoch; epoch != epoch_) {
      follow_changes();
      epoch_ = epoch;
    }
    found = &way_to(aimed_at_.address);
    return {};
  });
  way_ = found;
  limits_.patience =
      aimed_at_.is_datagram && receiver_count_ > 1 ? datagram_patience : longest_wait_for_room;
}

void MemberLink::forget_ways() {
  ways_.fill({});
  way_ = nullptr;
}

void MemberLink::follow_changes() {
  forget_ways();
  const uint32_t rules_epoch = shared_.rules_epoch;
  if (broadcaster_ && rules_epoch == rules_epoch_) {
    return;
  }
  flush();
  unflushed_.clear();
  if (folder_.is_occupied(monitor_place)) {
    link_to(monitor_place);
  }
  if (!switch_port_) {
    switch_port_ = std::make_unique<SwitchPort>(*this);
  }
  if (!broadcaster_) {
    broadcaster_ = std::make_unique<Broadcaster>(*this);
  }
  equip(broadcaster_, FaultRule::anyone);
  for (const std::unique_ptr<Peer>& peer : std::span{peers_}.first(most_members)) {
    if (peer && peer->out) {
      equip(peer->out, peer->stay.place);
    }
  }
  rules_epoch_ = rules_epoch;
}

// The mirror sits nearer the ring, so a capture shows what the faults did.
void MemberLink::equip(std::unique_ptr<Link>& link, unsigned to) {
  remove_filters(link);
  if (peers_[monitor_place]) {
    link = std::make_unique<Mirror>(std::move(link), *this);
  }
  Faults faults;
  const size_t rule_count = std::min<size_t>(shared_.rule_count, shared_.rules.size());
  for (const FaultRule& rule : std::span{shared_.rules}.first(rule_count)) {
    faults = rule.matches(stay_.place, to) ? rule.faults : faults;
  }
  if (faults.any()) {
    faults.seed ^= uint64_t{stay_.place} << 56 | uint64_t{to} << 48;
    faults.has_ethernet_check = !is_infiniband_;
    link = add_faults(std::move(link), faults);
  }
}

const MemberLink::Way& MemberLink::way_to(uint64_t address) {
  if (const Way& known = ways_[address % ways_.size()]; known.address == address) {
    return known;
  }
  Way way{address};
  if (self_.is_down) {
    way.link = nullptr;
  } else if (is_infiniband_ && switch_.takes(address)) {
    way.link = switch_port_.get();
  } else if (const std::optional<unsigned> place = place_of(address)) {
    way.link = link_to(*place);
    way.peer = peers_[*place].get();
  } else if (!is_infiniband_) {
    // As an Ethernet switch floods what it cannot place.
    way.link = broadcaster_.get();
  }
  return ways_[address % ways_.size()] = way;
}

// Members that have gone keep their addresses here, so that frames for them are not flooded.
std::optional<unsigned> MemberLink::place_of(uint64_t address) const {
  std::optional<unsigned> found = is_infiniband_ ? switch_.route(address) : std::nullopt;
  if (found) {
    return found;
  }
  for (unsigned place = 0; place < most_members; ++place) {
    const Member& member = folder_.member(place);
    if (member.is_infiniband == is_infiniband_ && has_address(member, address) &&
        (!found || folder_.is_occupied(place))) {
      found = place;
    }
  }
  return found;
}

// Null if the member is absent or out of reach.
Link* MemberLink::link_to(unsigned place) {
  const bool is_monitor = place == monitor_place;
  const uint32_t generation = folder_.member(place).generation;
  if (place == stay_.place || generation % 2 == 0 ||
      !(is_monitor || shared_.joins(stay_.place, place))) {
    return nullptr;
  }
  if (const Peer* known = peers_[place].get();
      known != nullptr && known->stay.generation == generation && known->out) {
    return known->out.get();
  }
  if (!folder_.is_occupied(place)) {
    return nullptr;
  }
  Peer& peer = peer_at(place);
  std::unique_ptr<Link> link = RingSender::open(folder_, stay_, peer.stay, peer.file.get(),
                                                is_monitor ? mirror_limits_ : limits_);
  if (!link) {
    if (!std::exchange(peer.has_failed_to_send, true)) {
      log(LogLevel::error, "fabric={}: cannot make a ring to member {}: {}", folder_.path(),
          place + 1, std::strerror(errno));
    }
    return nullptr;
  }
  peer.out = std::move(link);
  if (!is_monitor) {
    ++receiver_count_;
    equip(peer.out, place);
  }
  return peer.out.get();
}

}  // namespace rdmadev::emu::fabric
