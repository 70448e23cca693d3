// A dispatcher with no device: the test is its channel, its peer and its clock.
#pragma once

#include "lib/mad/dispatcher.hpp"
#include "test/mad/messages.hpp"
#include "test/support/result.hpp"

namespace rdmadev::test {

using namespace std::chrono_literals;

inline constexpr uint16_t peer_lid = 7;

struct Wire {
  std::deque<std::pair<Bytes, uint16_t>> in;  // with the source's LID
  std::vector<Bytes> out;
  bool maps_memory = true;
};

class FakeChannel final : public MadChannel {
 public:
  explicit FakeChannel(Wire& wire) : wire_(wire) {}

  Geometry geometry() const override { return {RDMADEV_MAD_SIZE, 0, depth}; }
  Result<uint32_t> attach(std::span<std::byte> /*memory*/) override {
    return wire_.maps_memory ? Result<uint32_t>{1} : fail(ENOMEM, "the mapping failed");
  }
  std::optional<Result<>> try_detach(uint32_t /*key*/) override { return Result<>{}; }
  size_t buffers_wanted() const override { return depth - buffers_.size(); }
  void supply(std::span<const MadBuffer> buffers) override {
    buffers_.insert(buffers_.end(), buffers.begin(), buffers.end());
  }

  size_t receive(std::span<IncomingMad> mads) override {
    size_t count = 0;
    for (; count < mads.size() && !wire_.in.empty() && !buffers_.empty(); ++count) {
      auto& [bytes, lid] = wire_.in.front();
      bytes.resize(RDMADEV_MAD_SIZE);
      std::memcpy(buffers_.back().data, bytes.data(), bytes.size());
      mads[count] = {buffers_.back().data, true, false, {.path = {.dlid = lid}, .qp_num = 1}};
      buffers_.pop_back();
      wire_.in.pop_front();
    }
    return count;
  }

  Result<size_t> send(const rdmadev_mad_address& /*to*/,
                      std::span<const OutgoingMad> mads) override {
    for (const auto& [header, payload] : mads) {
      Bytes& bytes = wire_.out.emplace_back(RDMADEV_MAD_SIZE);
      std::memcpy(bytes.data(), header.data(), header.size());
      if (payload.data != nullptr) {
        std::memcpy(&bytes[header.size()], payload.data, bytes.size() - header.size());
      }
    }
    sent_ += mads.size();
    return mads.size();
  }
  uint64_t reap_sent() override { return sent_; }

  Result<> start_relay(MadBytes& /*mad*/, const rdmadev_mad_address& /*source*/) override {
    return fail(EOPNOTSUPP, "there is no firmware");
  }
  std::optional<Result<>> poll_relay() override { return std::nullopt; }

 private:
  static constexpr uint32_t depth = 64;

  Wire& wire_;
  std::vector<MadBuffer> buffers_;
  uint64_t sent_ = 0;
};

class Bench {
 public:
  Bench() { EXPECT_TRUE(dispatcher.fill_receive_queue()); }

  struct Heard {
    mad::AgentId agent;
    uint64_t wr_id;
    int code;
    unsigned rmpp_status;
    Bytes bytes;
  };

  Result<mad::AgentId> try_add(const rdmadev_mad_agent_attr& attr) {
    return dispatcher.add_agent(attr, [this](const mad::Event& event, Time) {
      heard.push_back({event.agent, event.wr_id, event.ending.code,
                       to_underlying(event.ending.rmpp_status),
                       event.message ? bytes_of(event.message.get()) : Bytes{}});
      return true;
    });
  }
  mad::AgentId add(const rdmadev_mad_agent_attr& attr) { return must(try_add(attr)); }

  // Each of these returns what the dispatcher sends next.
  std::vector<Bytes> send(const Bytes& bytes, const mad::Ticket& ticket, bool by_rmpp = false) {
    mad::Outgoing outgoing{.to = {.path = {.dlid = peer_lid}}, .ticket = ticket};
    std::memcpy(outgoing.mad.data(), bytes.data(), std::min(bytes.size(), outgoing.mad.size()));
    if (by_rmpp) {
      outgoing.rmpp = cut(bytes);
    }
    must(dispatcher.send(std::move(outgoing), now));
    return pass(0s);
  }
  std::vector<Bytes> take(const Bytes& mad, uint16_t lid = peer_lid) {
    wire.in.emplace_back(mad, lid);
    return pass(0s);
  }
  std::vector<Bytes> pass(Duration time) {
    for (now += time; dispatcher.step(now);) {
    }
    return std::exchange(wire.out, {});
  }

  Wire wire;
  Time now;
  std::vector<Heard> heard;
  mad::Dispatcher dispatcher{std::make_unique<FakeChannel>(wire), nullptr, 100};

 private:
  std::unique_ptr<mad::RmppSender> cut(const Bytes& bytes) {
    const size_t header = rdmadev_mad_header_size(bytes[1]);
    auto segments = std::make_unique<mad::Segments>(dispatcher.pool());
    size_t offset = header;
    do {
      MadBuffer buffer;
      must(dispatcher.pool().take({&buffer, 1}));
      segments->buffers.push_back(buffer.data);
      const size_t count = std::min(RDMADEV_MAD_SIZE - header, bytes.size() - offset);
      std::memcpy(buffer.data, bytes.data() + offset, count);
      offset += count;
    } while (offset < bytes.size());
    return std::make_unique<mad::RmppSender>(std::move(segments), bytes.size() - header, bytes[1]);
  }
};

inline Bytes only(const std::vector<Bytes>& mads) {
  if (mads.size() != 1) {
    throw std::runtime_error(std::to_string(mads.size()) + " MADs were sent, not one");
  }
  return mads.front();
}

}  // namespace rdmadev::test
