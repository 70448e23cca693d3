// Links inside this process: a port's loopback, and a cable between two ports.
#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "lib/emu/link/frame_ring.hpp"

namespace rdmadev::emu {
namespace {

using namespace std::chrono_literals;

class LoopbackLink final : public Link {
 public:
  std::byte* claim() override { return ring_.claim(); }
  void commit(size_t size) override { ring_.commit(size); }
  void allow_offloads(bool allowed) override { has_offloads_ = allowed; }
  size_t bundle_room() override { return has_offloads_ ? ring_.bundle_room() : 0; }
  void commit_bundle(size_t size) override { ring_.commit_bundle(size); }
  bool flush() override {
    ring_.publish();
    return false;
  }
  std::span<const Frame> receive() override { return ring_.receive(); }
  std::optional<Duration> poll_interval() const override {
    return ring_.has_input() ? std::optional{Duration::zero()} : std::nullopt;
  }

 private:
  bool has_offloads_ = false;
  FrameRing ring_;
};

struct Cable {
  std::array<FrameRing, 2> towards;
  std::array<std::atomic<bool>, 2> plugged{};
  std::array<std::atomic<bool>, 2> signal{};
  std::array<std::atomic<bool>, 2> allows_offloads{};
};

class CableLink final : public Link {
 public:
  CableLink(std::shared_ptr<Cable> cable, unsigned side)
      : cable_(std::move(cable)),
        side_(side),
        in_(cable_->towards[side]),
        out_(cable_->towards[side ^ 1]) {
    in_.discard();
    cable_->plugged[side_] = cable_->signal[side_] = true;
  }
  ~CableLink() override {
    cable_->plugged[side_] = cable_->signal[side_] = cable_->allows_offloads[side_] = false;
  }

  std::byte* claim() override { return out_.claim(); }
  void commit(size_t size) override {
    if (carrier()) {
      out_.commit(size);
    }
  }
  void allow_offloads(bool allowed) override { cable_->allows_offloads[side_] = allowed; }
  size_t bundle_room() override {
    return cable_->allows_offloads[0] && cable_->allows_offloads[1] ? out_.bundle_room() : 0;
  }
  void commit_bundle(size_t size) override {
    if (carrier()) {
      out_.commit_bundle(size);
    }
  }
  bool flush() override {
    out_.publish();
    return false;
  }
  std::span<const Frame> receive() override { return in_.receive(); }
  bool carrier() override { return cable_->signal[side_ ^ 1]; }
  void set_signal(bool on) override { cable_->signal[side_] = on; }
  std::optional<Duration> poll_interval() const override { return in_.has_input() ? 0ms : 1ms; }

 private:
  std::shared_ptr<Cable> cable_;
  unsigned side_;
  FrameRing& in_;
  FrameRing& out_;
};

}  // namespace

std::unique_ptr<Link> make_loopback_link() {
  return std::make_unique_for_overwrite<LoopbackLink>();
}

Result<CableEnd> plug_cable(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Cable>> cables;
  const std::lock_guard lock{mutex};

  std::erase_if(cables, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Cable> cable = cables[name].lock();
  if (!cable) {
    cable = std::make_unique_for_overwrite<Cable>();
    cables[name] = cable;
  }
  const unsigned side = cable->plugged[0] ? 1 : 0;
  if (cable->plugged[side]) {
    return fail(EBUSY, "cable={} already joins two devices: choose another name", name);
  }
  return CableEnd{std::make_unique<CableLink>(std::move(cable), side), side};
}

}  // namespace rdmadev::emu
