// The mode in which each message is an RMPP transfer.
#include "apps/testpmd/rmpp_stream.hpp"

#include <rte_random.h>

#include <algorithm>

#include "apps/common/failure.hpp"
#include "apps/common/pattern.hpp"
#include "apps/testpmd/mad_agent.hpp"

namespace testpmd {
namespace {

// Each stream has a method of its own, among those that a class may define.
constexpr uint8_t first_stream_method = 0x20;
// The library copies each transfer, at both ends.
constexpr uint32_t rmpp_bytes_in_flight = 4 << 20;

class RmppStream final : public Stream {
 public:
  RmppStream(const app::Device& from, const app::Device& to, const Traffic& traffic, uint8_t method)
      : Stream(std::clamp(rmpp_bytes_in_flight / (traffic.size + 1), 1U, traffic.depth)),
        method_(method),
        peer_{.path = to.path()},
        retries_(traffic.tuning.retries),
        data_(traffic.size),
        sender_(from.handle(), test_class),
        receiver_(to.handle(), test_class, {method}) {
    app::Pattern(rte_rand(), 0, 0).fill(data_);
  }

  bool data_is_right() const override { return all_matched_; }

 private:
  uint32_t start_messages(uint64_t first, uint32_t /*count*/) override {
    sender_.send({.flags = RDMADEV_MAD_SEND_RMPP, .to = peer_, .retries = retries_},
                 {.method = method_, .transaction = first}, data_);
    return 1;
  }

  uint32_t reap() override {
    const std::optional<MadAgent::Event> event = sender_.poll();
    if (event && !event->failure.empty()) {
      app::fail("An RMPP transfer failed: {}.", event->failure);
    }
    return event && event->ends_send;
  }

  bool respond() override {
    const std::optional<MadAgent::Event> event = receiver_.poll();
    if (event) {
      all_matched_ = all_matched_ && data_of(event->message.get()) == data_;
      ++received_;
    }
    return event.has_value();
  }

  uint64_t received() const override { return received_; }

  const uint8_t method_;
  const rdmadev_mad_address peer_;
  const uint32_t retries_;
  std::vector<std::byte> data_;
  MadAgent sender_;
  MadAgent receiver_;
  bool all_matched_ = true;
  std::atomic<uint64_t> received_ = 0;
};

}  // namespace

std::unique_ptr<Stream> make_rmpp_stream(const app::Device& from, const app::Device& to,
                                         const Traffic& traffic, uint32_t number) {
  return std::make_unique<RmppStream>(from, to, traffic, first_stream_method + number);
}

}  // namespace testpmd
