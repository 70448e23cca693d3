// The baselines: frames as long as those of an RDMA WRITE over IPv4, with no protocol. Only the
// Ethernet header is written and read, unless the run is verified.
#include <rte_cycles.h>

#include <cstring>
#include <deque>

#include "apps/perf/bare_port.hpp"
#include "apps/perf/catalog.hpp"
#include "apps/perf/ping_pong.hpp"

namespace perf {
namespace {

constexpr uint16_t burst = 32;
constexpr uint32_t frame_overhead = 14 + 20 + 8 + 12 + 4;  // Ethernet, IPv4, UDP, BTH, ICRC
constexpr uint32_t reth_bytes = 16;
constexpr uint32_t ack_bytes = frame_overhead + 4;
// A port with no back-pressure drops what its receive ring cannot hold.
constexpr uint64_t frames_in_flight = 1024;
constexpr uint64_t frames_per_ack = 128;
// The other experimental EtherType marks the frame after which the sender waits.
constexpr uint16_t last_frame_type = 0x88b6;

using rdmadev::emu::Frame;
using rdmadev::wire::EthernetHeader;

uint16_t type_of(Frame frame) { return rdmadev::load<EthernetHeader>(frame.data()).type.value(); }

// The frames of one message after another.
class Framing {
 public:
  Framing(uint32_t size, uint32_t mtu) : size_(size), mtu_(mtu) {}

  uint64_t per_message() const { return std::max((size_ + mtu_ - 1) / mtu_, 1U); }

  uint16_t next_length() {
    const uint32_t payload = std::min(mtu_, size_ - offset_);
    const uint32_t length =
        frame_overhead + (offset_ == 0 ? reth_bytes : 0) + (payload + 3) / 4 * 4;
    offset_ = offset_ + payload == size_ ? 0 : offset_ + payload;
    return length;
  }

 private:
  const uint32_t size_;
  const uint32_t mtu_;
  uint32_t offset_ = 0;
};

Frame body(Frame frame) { return frame.subspan(sizeof(EthernetHeader)); }

// Adds frames to a Side.
template <class Base>
class Framed : public Base {
 public:
  explicit Framed(const TestSetting& setting)
      : Base(setting),
        port_(dynamic_cast<BarePort&>(setting.adapter)),
        outgoing_(setting.options.size, setting.mtu),
        incoming_(outgoing_),
        per_message_(outgoing_.per_message()) {}

 protected:
  Link& link() final { return port_; }

  // Sends a burst at most, and is true once `total` frames have gone since the start.
  bool send_frames(uint64_t total) {
    for (uint16_t count = 0; count < burst && built_ < total; ++count) {
      std::byte* const room = port_.wire().claim();
      if (room == nullptr) {
        break;
      }
      build(room, built_ + 1 == total);
    }
    return flush() && built_ == total;
  }

  // True once the link holds nothing back.
  bool flush() { return !port_.wire().flush(); }

  template <class Handler>
  void receive(Handler handle) {
    for (const Frame frame : port_.wire().receive()) {
      if (frame.size() >= ack_bytes &&
          (type_of(frame) == port_.header().type.value() || type_of(frame) == last_frame_type)) {
        handle(frame);
      }
    }
  }

  void receive_frames() {
    receive([this](Frame frame) {
      if (this->workload_.verify) {
        verify_frame(frame);
      }
      ++received_;
      sender_waits_ = type_of(frame) == last_frame_type;
    });
  }

  BarePort& port_;
  Framing outgoing_;
  Framing incoming_;
  const uint64_t per_message_;
  uint64_t built_ = 0;
  uint64_t received_ = 0;
  bool sender_waits_ = false;

 private:
  void build(std::byte* room, bool is_last) {
    const std::span frame{room, outgoing_.next_length()};
    EthernetHeader header = port_.header();
    if (is_last) {
      header.type = last_frame_type;
    }
    rdmadev::store(room, header);
    if (this->workload_.verify) {
      this->own_pattern(0, built_).fill(frame.subspan(sizeof header));
    }
    port_.wire().commit(frame.size());
    ++built_;
  }

  void verify_frame(Frame frame) {
    if (frame.size() != incoming_.next_length() ||
        this->peer_pattern(0, received_).first_mismatch(body(frame))) {
      fail("verification failed: frame {} is wrong or was lost", received_);
    }
    this->checked_ = (received_ + 1) / per_message_;
  }
};

class Echo final : public Framed<PingPong> {
 public:
  using Framed::Framed;

 private:
  bool send(uint64_t message) override { return send_frames((message + 1) * per_message_); }

  bool arrived(uint64_t message) override {
    receive_frames();
    return Framed::received_ >= (message + 1) * per_message_;
  }
};

class Flood final : public Framed<Side> {
 public:
  using Framed::Framed;

  void step() override {
    const uint64_t total = goal_ * per_message_;
    const uint64_t before = built_;
    const bool has_room = built_ + burst <= acknowledged_ + frames_in_flight;
    const bool sent_all = send_frames(has_room ? total : built_);
    if (built_ != before &&
        (built_ == total || built_ % frames_per_ack < before % frames_per_ack)) {
      stamps_.push_back({built_, rte_rdtsc()});
    }
    // Looking for acknowledgements costs a cache line from the other core, so do it seldom.
    if (sent_all || built_ >= acknowledged_ + frames_in_flight / 2) {
      receive([this](Frame ack) { take_ack(ack); });
    }
  }

 private:
  struct Stamp {
    uint64_t frames;
    uint64_t sent_at;
  };

  void take_ack(Frame ack) {
    std::memcpy(&acknowledged_, body(ack).data(), sizeof acknowledged_);
    finished_ = acknowledged_ / per_message_;
    for (; !stamps_.empty() && stamps_.front().frames <= acknowledged_; stamps_.pop_front()) {
      times_.add(rte_rdtsc() - stamps_.front().sent_at);
    }
  }

  uint64_t acknowledged_ = 0;
  std::deque<Stamp> stamps_;
};

class Drain final : public Framed<Side> {
 public:
  using Framed::Framed;

  void step() override {
    receive_frames();
    if (received_ >= acknowledged_ + (sender_waits_ ? 1 : frames_per_ack)) {
      acknowledge();
    }
    if (flush()) {
      finished_ = acknowledged_ / per_message_;
    }
  }

 private:
  void acknowledge() {
    if (std::byte* const ack = port_.wire().claim()) {
      rdmadev::store(ack, port_.header());
      rdmadev::store(ack + sizeof(EthernetHeader), received_);
      port_.wire().commit(ack_bytes);
      acknowledged_ = received_;
    }
  }

  uint64_t acknowledged_ = 0;
};

}  // namespace

std::unique_ptr<Side> wire_latency(const TestSetting& setting) {
  return std::make_unique<Echo>(setting);
}

std::unique_ptr<Side> wire_bandwidth(const TestSetting& setting) {
  return side_for_role<Flood, Drain>(setting);
}

}  // namespace perf
