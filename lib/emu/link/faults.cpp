// Loses, repeats, delays and damages the frames that a link sends, the same way for the same seed.
#include <algorithm>
#include <array>
#include <deque>
#include <random>
#include <vector>

#include "lib/emu/link/link.hpp"

namespace rdmadev::emu {
namespace {

class FaultyLink final : public LinkFilter {
 public:
  FaultyLink(std::unique_ptr<Link> link, const Faults& faults)
      : LinkFilter(std::move(link)), faults_(faults), random_(faults.seed) {}

  std::byte* claim() override { return drain() ? draft_.data() : nullptr; }

  void commit(size_t size) override {
    age_delayed_frames();
    if (happens(faults_.drop)) {
      return;
    }
    for (int copies = happens(faults_.duplicate) ? 2 : 1; copies > 0; --copies) {
      Bytes frame(draft_.begin(), draft_.begin() + size);
      if (happens(faults_.corrupt)) {
        const uint64_t bit = random_() % (size * 8);
        frame[bit / 8] ^= std::byte{1} << bit % 8;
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
    const bool drained = drain();
    return inner().flush() || !drained || !delayed_.empty();
  }

 private:
  using Bytes = std::vector<std::byte>;

  static constexpr uint64_t max_overtakers = 4;

  struct Delayed {
    Bytes frame;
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

  bool drain() {
    for (; !ready_.empty(); ready_.pop_front()) {
      std::byte* room = inner().claim();
      if (room == nullptr) {
        return false;
      }
      std::ranges::copy(ready_.front(), room);
      inner().commit(ready_.front().size());
    }
    return true;
  }

  Faults faults_;
  std::mt19937_64 random_;
  std::deque<Bytes> ready_;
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
