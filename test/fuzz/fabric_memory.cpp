// A fabric's shared memory: its members' entries, its rules, rings and broadcast logs. The input
// writes over them between the members' steps, as a program with a wild pointer would. That may
// cost frames, but no member may crash, or stay busy for ever.
#include <deque>
#include <map>

#include "lib/emu/fabric/pair_ring.hpp"
#include "test/fuzz/exchange.hpp"
#include "test/sim/fabric.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;
using namespace rdmadev::emu::fabric;
using namespace std::chrono_literals;
using emu::test::FakeCard;

constexpr unsigned member_count = 3;

template <class T>
std::span<std::byte> memory_of(T& object) {
  return {reinterpret_cast<std::byte*>(&object), sizeof object};
}

class DamagedFabric {
 public:
  explicit DamagedFabric(Editor& editor) : editor_(editor), link_(editor.chooses() ? "ib" : "eth") {
    for (unsigned place = 0; place < member_count; ++place) {
      join(place);
    }
  }

  // The last member only broadcasts, so it can be replaced at any time.
  void act() {
    const uint8_t choice = editor_.take() % 16;
    if (choice == 0 && exchanges_.size() < 8) {
      const unsigned from = editor_.take() % 2;
      exchanges_.emplace_back(editor_, *cards_[from], *cards_[1 - from]);
    } else if (choice == 1) {
      const emu::test::Bytes frame(60 + editor_.take() * 32, std::byte{0xff});
      std::ignore = editor_.pick(cards_)->port->send_raw(frame, false);
    } else if (choice == 2) {
      join(member_count - 1);
    } else if (choice == 3) {
      fabric_.set_faults({.duplicate = editor_.take() % 2 * 0.5});
    } else if (choice == 4) {
      sim::pass_time(editor_.take() * 2ms);
    } else if (choice < 10) {
      damage();
    } else {
      step(*editor_.pick(cards_));
    }
  }

  void finish() {
    step_until_idle();
    for (const Exchange& exchange : exchanges_) {
      exchange.finish();
    }
  }

 private:
  void join(unsigned place) {
    cards_[place].reset();
    cards_[place].emplace(place + 1, fmt::format("{},link={}", fabric_.keys(place), link_));
  }

  // A ring's file lasts only until its receiver has seen it.
  bool step(FakeCard& card) {
    const bool worked = card.transport->step(Clock::now());
    each_entry_of(fabric_.folder().path(), [&](const char* name, int parent) {
      if (std::string_view{name}.starts_with("ring-") && !rings_.contains(name)) {
        rings_[name] = map_file(FileDescriptor{openat(parent, name, O_RDWR)}, 0, sizeof(PairRing));
      }
    });
    return worked;
  }

  void step_until_idle() {
    // Enough to read the shortest records from two laps of a ring.
    constexpr size_t most_rounds = 2 * PairRing::longest_lap / 64 / emu::link_burst + 1000;
    bool worked = true;
    for (size_t round = 0; worked; ++round) {
      insist(round < most_rounds, "a member stays busy for ever");
      worked = false;
      for (auto& card : cards_) {
        worked = card->transport->step(Clock::now()) || worked;
      }
    }
  }

  void damage() {
    const Folder& folder = fabric_.folder();
    const unsigned place = editor_.chooses() ? monitor_place : editor_.take() % member_count;
    std::vector parts{memory_of(folder.state()), memory_of(folder.member(place)),
                      memory_of(folder.state().infiniband), memory_of(folder.broadcasts_of(place))};
    for (const auto& [name, ring] : rings_) {
      parts.emplace_back(ring.get(), sizeof(PairRing));
    }
    // Indexes and records begin on cache lines.
    const std::span part = editor_.pick(parts);
    const std::span line = part.subspan(editor_.take() * size_t{64} % part.size());
    const size_t at = editor_.take() % 64;
    const auto value = editor_.number();
    const size_t size = size_t{1} << editor_.take() % 4;
    std::memcpy(&line[align_down(at, size)], &value, size);
    folder.state().version = format_version;  // or else nobody could join any more
  }

  Editor& editor_;
  const char* link_;
  sim::Fabric fabric_{member_count};
  std::array<std::optional<FakeCard>, member_count> cards_;
  std::deque<Exchange> exchanges_;
  std::map<std::string, FileMapping> rings_;
};

}  // namespace

void fabric_memory(Editor& editor) {
  sim::begin_world(1);
  DamagedFabric fabric{editor};
  while (!editor.is_spent()) {
    fabric.act();
  }
  fabric.finish();
}

}  // namespace fuzz
