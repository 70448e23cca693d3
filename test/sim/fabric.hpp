// A fabric of the simulation's own, with the operator's hand on it.
#pragma once

#include <filesystem>

#include "lib/emu/fabric/folder.hpp"
#include "test/sim/virtual_world.hpp"

namespace rdmadev::sim {

class Fabric {
 public:
  explicit Fabric(unsigned members) : cut_until_(members) {}
  Fabric(const Fabric&) = delete;
  ~Fabric() { std::filesystem::remove_all(folder_.path()); }

  const emu::fabric::Folder& folder() const { return folder_; }

  // The keys that make a device that member.
  std::string keys(unsigned place) const {
    return fmt::format("fabric={},end={}", folder_.path(), place);
  }

  void set_faults(const emu::Faults& faults) {
    using emu::fabric::FaultRule;
    folder_.state().rules[0] = {FaultRule::anyone, FaultRule::anyone, faults};
    folder_.state().rule_count = 1;
    ++folder_.state().rules_epoch;
    folder_.announce_change();
  }

  // A quarter of the time there are none.
  void set_any_faults() {
    const auto rate = [] { return std::array{0.0, 0.0, 0.01, 0.05, 0.25}[below(5)]; };
    const emu::Faults faults{
        rate(), rate(), rate(), rate() / 2, below(UINT32_MAX), happens(0.5) ? up_to(300us) : 0s};
    set_faults(happens(0.25) ? emu::Faults{} : faults);
  }

  void cut_off(unsigned place, Time until) {
    cut_until_[place] = until;
    update_partitions();
  }

  // Says whether a frame has been sent or received since the last step.
  bool step() {
    update_partitions();
    uint64_t bytes = 0;
    for (unsigned place = 0; place < cut_until_.size(); ++place) {
      const emu::fabric::Traffic& traffic = folder_.member(place).traffic;
      bytes = bytes * 31 + traffic.sent_bytes.get() * 7 + traffic.received_bytes.get();
    }
    if (std::exchange(last_bytes_, bytes) == bytes) {
      return false;
    }
    digest_ = (digest_ * 31 + Clock::now().time_since_epoch().count()) * 31 + bytes;
    return true;
  }

  // Of how much each member had sent and received at each step.
  uint64_t digest() const { return digest_; }

 private:
  static std::string make_folder() {
    std::string path = "/dev/shm/rdmadev-sim-XXXXXX";
    insist(mkdtemp(path.data()) != nullptr, "cannot make {}", path);
    return path;
  }

  void update_partitions() {
    for (unsigned place = 0; place < cut_until_.size(); ++place) {
      const uint8_t side = Clock::now() < cut_until_[place] ? place + 1 : 0;
      if (folder_.member(place).side != side) {
        folder_.member(place).side = side;
        folder_.announce_change();
      }
    }
  }

  emu::fabric::Folder folder_ = emu::fabric::Folder::open(make_folder()).value();
  std::vector<Time> cut_until_;
  uint64_t last_bytes_ = 0;
  uint64_t digest_ = 0;
};

}  // namespace rdmadev::sim
