// What all members of a fabric map: the file "switch" in its folder. A new file's zeros are its
// first state. Nobody takes a lock on it, since any member may be stopped or killed at any moment.
#pragma once

#include <array>
#include <atomic>

#include "lib/emu/fabric/member_file.hpp"
#include "lib/emu/link/link.hpp"
#include "lib/emu/performance_agent.hpp"

namespace rdmadev::emu::fabric {

// Raise it with any change to this file, to the rings or to the folder's names.
inline constexpr uint32_t format_version = 4;

// A capture joins as one more member, to which the others send copies.
inline constexpr unsigned monitor_place = most_members;
inline constexpr unsigned place_count = most_members + 1;

// A set of places, to which any member adds and from which one takes.
class PlaceSet {
 public:
  void add(unsigned place) { words_[place / 64] |= uint64_t{1} << place % 64; }
  bool contains(unsigned place) const { return (words_[place / 64] >> place % 64 & 1) != 0; }

  template <class Visit>
  void take_each(const Visit& visit) {
    for (unsigned word = 0; word < words_.size(); ++word) {
      for (uint64_t bits = words_[word].exchange(0); bits != 0; bits &= bits - 1) {
        if (const unsigned place = word * 64 + std::countr_zero(bits); place < place_count) {
          visit(place);
        }
      }
    }
  }

 private:
  std::array<std::atomic<uint64_t>, (place_count + 63) / 64> words_;
};

// Like std::atomic<bool>, but whatever byte another process has left there is a valid value.
class Flag {
 public:
  bool load(std::memory_order order = std::memory_order_seq_cst) const {
    return value_.load(order) != 0;
  }
  void store(bool value, std::memory_order order = std::memory_order_seq_cst) {
    value_.store(static_cast<uint8_t>(value), order);
  }
  bool exchange(bool value) { return value_.exchange(static_cast<uint8_t>(value)) != 0; }

  operator bool() const { return load(); }
  Flag& operator=(bool value) {
    store(value);
    return *this;
  }

 private:
  std::atomic<uint8_t> value_;
};

// Only its member writes it.
class Counter {
 public:
  uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  void add(uint64_t amount) { set(get() + amount); }

 private:
  std::atomic<uint64_t> value_;
};

struct Traffic {
  Counter sent_packets, sent_bytes, received_packets, received_bytes;
  Counter discards;  // packets for a member that was absent, out of reach or not reading
  Counter retries, errors;
};

struct Member {
  // Each device that takes the place has a new, odd one. It is even once that has closed.
  std::atomic<uint32_t> generation;
  Flag is_infiniband;
  Flag allows_offloads;
  pid_t process;
  std::array<char, 16> command;
  PortAddresses addresses;

  // The operator's. Frames pass between members that are on the same side, and not down.
  Flag is_down;
  std::atomic<uint8_t> side;
  std::atomic<uint32_t> link_drops;

  alignas(64) Traffic traffic;
  std::atomic<uint64_t> broadcast_end;

  // Other members write these.
  alignas(64) Flag wants_bell;
  alignas(64) Flag has_news;
  PlaceSet new_rings;
  PlaceSet broadcasters;
};

// For frames between two places, either way. Of several that match, the last holds.
struct FaultRule {
  static constexpr uint8_t anyone = UINT8_MAX;

  uint8_t first;
  uint8_t second;
  Faults faults;

  bool matches(unsigned from, unsigned to) const {
    const auto is = [](uint8_t named, unsigned place) { return named == anyone || named == place; };
    return (is(first, from) && is(second, to)) || (is(first, to) && is(second, from));
  }
};

// What a subnet manager has set, and the links as it last saw them. Flags are bytes, as in Flag.
struct InfinibandSwitch {
  using Attribute = std::array<std::byte, 64>;
  static constexpr size_t lid_count = 0xc000;

  struct Port {
    uint8_t has_info;
    uint64_t link;  // which member, and which time up; 0 while it is down
    Attribute info;
    PerformanceAgent performance;
  };

  uint8_t has_port_state_change;
  uint32_t link_changes;
  uint8_t life_time;
  uint16_t highest_lid;
  Attribute pkeys;
  std::array<Port, 1 + most_members> ports;
  std::array<uint8_t, lid_count> port_of_lid;  // inverted, so that zero is "no port"
};

struct SharedState {
  std::atomic<uint32_t> version;
  // A member looks its destinations up again when this changes.
  std::atomic<uint32_t> epoch;
  std::atomic<uint32_t> rules_epoch;
  std::atomic<uint32_t> rule_count;
  std::array<FaultRule, 256> rules;
  std::array<Member, place_count> members;
  InfinibandSwitch infiniband;

  bool joins(unsigned one, unsigned other) const {
    const Member& a = members[one];
    const Member& b = members[other];
    return !a.is_down && !b.is_down && a.side == b.side && a.is_infiniband == b.is_infiniband;
  }
};

}  // namespace rdmadev::emu::fabric
