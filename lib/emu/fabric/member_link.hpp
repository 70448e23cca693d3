// A member's link to its fabric. There is no switch process: the sender finds a frame's receiver in
// the shared state, and writes the frame into the ring that the two have.
#pragma once

#include <bitset>
#include <list>

#include "lib/emu/fabric/connection_watch.hpp"
#include "lib/emu/fabric/pair_ring.hpp"
#include "lib/emu/fabric/subnet_switch.hpp"

namespace rdmadev::emu::fabric {

// What the monitor receives: each frame follows the time at which it was sent.
using MirrorTime = uint64_t;  // nanoseconds of the system clock

class MemberLink final : public Link {
 public:
  // Unless a place is asked for, it takes the first that is neither occupied nor reserved.
  static Result<std::unique_ptr<MemberLink>> join(const std::string& folder, bool is_infiniband,
                                                  std::optional<unsigned> wanted_place);
  ~MemberLink() override;

  unsigned place() const { return stay_.place; }

  void aim(Destination destination) override;
  std::byte* claim() override;
  std::byte* claim_ahead(size_t claimed, size_t size) override {
    return way_->link != nullptr ? way_->link->claim_ahead(claimed, size) : nullptr;
  }
  void commit(size_t size) override;
  void allow_offloads(bool allowed) override { self_.allows_offloads = allowed; }
  size_t bundle_room() override {
    return way_->link != nullptr && self_.allows_offloads ? way_->link->bundle_room() : 0;
  }
  void commit_bundle(size_t size) override;
  bool flush() override;
  bool flush_quietly() override;
  std::span<const Frame> receive() override;
  bool carrier() override { return !self_.is_down; }
  int descriptor() const override;
  bool set_wakeups(bool on) override;
  std::optional<Duration> poll_interval() const override;
  void follow_port(const PortStatus& port) override;

 private:
  class Broadcaster;
  class Mirror;
  class SwitchPort;

  // Another member, to or from which there is a ring.
  struct Peer {
    Stay stay;
    CloseOnFork file;
    ConnectionWatch connections;
    std::unique_ptr<Link> out;  // a RingSender, behind the operator's faults and the mirror
    FileMapping in;
    bool has_failed_to_send = false;

    PairRing& in_ring() const { return *reinterpret_cast<PairRing*>(in.get()); }
    bool has_input() const {
      in_ring().look_for_quiet_input();
      return in_ring().has_input();
    }
  };

  // Where the frames for an address go. With no link, they are discarded.
  struct Way {
    uint64_t address = UINT64_MAX;
    Link* link = nullptr;
    Peer* peer = nullptr;
  };

  MemberLink(Folder folder, unsigned place, CloseOnFork file, bool is_infiniband);

  // Sending.
  void find_way();
  void follow_changes();
  void forget_ways();
  const Way& way_to(uint64_t address);
  std::optional<unsigned> place_of(uint64_t address) const;
  Link* link_to(unsigned place);
  void equip(std::unique_ptr<Link>& link, unsigned to);
  void needs_flush(Link* link);
  void note_sent_cm_message(Frame frame);
  void answer_arp_for_stalled_member(Frame frame);

  // Receiving.
  void take_news();
  void map_ring_from(Peer& peer);
  std::span<const Frame> receive_from_rings();
  std::span<const Frame> receive_others();
  Frame next_broadcast();
  bool has_input() const;

  // Members come and go.
  Peer& peer_at(unsigned place);
  bool has_left(const Peer& peer) const;
  void part_from(Peer& peer);
  void look_around();

  Folder folder_;
  SharedState& shared_;
  Member& self_;
  Stay stay_;
  CloseOnFork file_;
  bool is_infiniband_;
  SubnetSwitch switch_;
  uint32_t epoch_ = 0;
  uint32_t rules_epoch_ = 0;
  Time next_look_{};
  bool next_look_is_due_ = false;

  SendingLimits limits_;
  SendingLimits mirror_limits_;
  std::array<std::unique_ptr<Peer>, place_count> peers_;
  unsigned receiver_count_ = 0;
  std::unique_ptr<Link> broadcaster_;
  std::unique_ptr<Link> switch_port_;
  std::array<Way, 256> ways_;  // by the address's last byte
  Destination aimed_at_;
  const Way* way_ = nullptr;  // null until it has been looked up
  std::byte* claimed_ = nullptr;
  std::vector<Link*> unflushed_;
  std::bitset<most_members> has_unread_arp_;  // a request of ours for one of its addresses

  std::vector<Peer*> senders_;
  size_t next_sender_ = 0;
  unsigned polls_until_quiet_look_ = 0;
  PairRing* lent_ring_ = nullptr;  // whose frames the caller has
  FileMapping retired_ring_;       // that one, if its sender has been replaced meanwhile
  bool has_others_ = false;        // frames that come in no peer's ring
  bool others_go_first_ = false;
  FrameRingOf<32 << 10> from_switch_{};
  std::bitset<place_count> awaited_rings_;
  std::bitset<place_count> unread_broadcasts_;
  std::array<uint64_t, place_count> broadcast_positions_{};
  std::list<ConnectionWatch> departed_;
  std::array<std::byte, max_frame_size> copy_{};
  Frame single_frame_;
};

}  // namespace rdmadev::emu::fabric
