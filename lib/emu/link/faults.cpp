// Loses, repeats, delays and damages the frames that a link sends, the same way for the same seed.
#include <algorithm>
#include <array>
#include <deque>
#include <random>
#include <vector>

#include "lib/emu/link/link.hpp"
#include "lib/wire/parse.hpp"

namespace rdmadev::emu {
namespace {

class FaultyLink final : public LinkFilter {
 public:
  FaultyLink(std::unique_ptr<Link> link, const Faults& faults)
      : LinkFilter(std::move(link)), faults_(faults), random_(faults.seed) {}

  void aim(Destination destination) override { aimed_at_ = destination; }

  std::byte* claim() override {
    drain();
    return is_full(aimed_at_) || ready_.size() >= most_waiting ? nullptr : draft_.data();
  }

  void commit(size_t size) override {
    age_delayed_frames();
    if (happens(faults_.drop)) {
      return;
    }
    for (int copies = happens(faults_.duplicate) ? 2 : 1; copies > 0; --copies) {
      Waiting frame{{draft_.begin(), draft_.begin() + size}, aimed_at_, now() + faults_.delay};
      if (happens(faults_.corrupt)) {
        if (wire::Packet packet;
            faults_.has_ethernet_check &&
            wire::parse_ethernet(frame.bytes, packet) != wire::Parsed::packet) {
          continue;
        }
        const uint64_t bit = random_() % (size * 8);
        frame.bytes[bit / 8] ^= std::byte{1} << bit % 8;
      }
      if (happens(faults_.reorder)) {
        delayed_.push_back({std::move(frame), 2 + random_() % max_overtakers});
      } else {
        ready_.push_back(std::move(frame));
      }
    }
  }

  bool flush() override {
    age_delayed_frames();
    drain();
    return inner().flush() || !ready_.empty() || !delayed_.empty();
  }

 private:
  static constexpr uint64_t max_overtakers = 4;
  static constexpr size_t most_waiting = 4096;

  struct Waiting {
    std::vector<std::byte> bytes;
    Destination destination;
    Time due;
  };

  struct Delayed {
    Waiting frame;
    uint64_t turns;  // later frames and flushes
  };

  // The standard's distributions differ between libraries, and its engines do not.
  bool happens(double probability) {
    return static_cast<double>(random_() >> 11) * 0x1p-53 < probability;
  }

  void age_delayed_frames() {
    for (Delayed& delayed : delayed_) {
      if (--delayed.turns == 0) {
        ready_.push_back(std::move(delayed.frame));
      }
    }
    std::erase_if(delayed_, [](const Delayed& delayed) { return delayed.turns == 0; });
  }

  Time now() const { return faults_.delay == Duration{} ? Time{} : Clock::now(); }
  bool is_full(Destination destination) const {
    return std::ranges::count(full_, destination) != 0;
  }

  // A destination that has no room holds back only its own frames.
  void drain() {
    full_.clear();
    const Time time = now();
    for (auto frame = ready_.begin(); frame != ready_.end() && frame->due <= time;) {
      if (is_full(frame->destination)) {
        ++frame;
        continue;
      }
      inner().aim(frame->destination);
      if (std::byte* const room = inner().claim()) {
        std::ranges::copy(frame->bytes, room);
        inner().commit(frame->bytes.size());
        frame = ready_.erase(frame);
      } else {
        full_.push_back(frame->destination);
      }
    }
  }

  Faults faults_;
  std::mt19937_64 random_;
  Destination aimed_at_;
  std::deque<Waiting> ready_;
  std::vector<Destination> full_;
  std::vector<Delayed> delayed_;
  std::array<std::byte, max_frame_size> draft_;
};

class UnpluggedLink final : public LinkFilter {
 public:
  using LinkFilter::LinkFilter;

  std::byte* claim() override { return bin_.data(); }
  void commit(size_t /*size*/) override {}
  bool flush() override { return false; }
  std::span<const Frame> receive() override { return inner().receive().first(0); }
  bool carrier() override { return false; }

 private:
  std::array<std::byte, max_frame_size> bin_;
};

}  // namespace

std::unique_ptr<Link> unplug(std::unique_ptr<Link> link) {
  return std::make_unique<UnpluggedLink>(std::move(link));
}

std::unique_ptr<Link> add_faults(std::unique_ptr<Link> link, const Faults& faults) {
  return std::make_unique<FaultyLink>(std::move(link), faults);
}

}  // namespace rdmadev::emu
