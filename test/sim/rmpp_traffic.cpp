// RMPP transfers from one node to another, a few at a time.
#include <set>

#include "test/sim/node.hpp"

namespace rdmadev::sim {
namespace {

class RmppTraffic final : public Workload {
 public:
  RmppTraffic(const Node& from, const Node& to, uint8_t mgmt_class)
      : from_(from), to_(to), class_(mgmt_class), header_(rdmadev_mad_header_size(mgmt_class)) {
    name = fmt::format("RMPP from {} to {}", from.spec, to.spec);
  }

  void step() override {
    receive();
    for (rdmadev_mad_event event; rdmadev_mad_poll(sender_.get(), &event, 1) == 1;) {
      insist(event.type == RDMADEV_MAD_EVENT_DONE && under_way_.erase(event.wr_id) == 1,
             "transfer {} ended twice, or was never begun", event.wr_id);
      receive();
      insist(event.status != 0 || transfer(event.wr_id).arrived_in != 0,
             "transfer {} succeeded, and has not arrived", event.wr_id);
      ++(event.status == 0 ? successes : failures);
    }
    if (under_way_.size() < 3 && Clock::now() >= next_send_) {
      send();
      next_send_ = Clock::now() + up_to(40ms);
    }
  }

  void attach(const Node& node) override {
    if (&node == &from_ || &node == &to_) {
      (&node == &to_ ? receiver_ : sender_) =
          mad_register(node.device.get(), {.flags = RDMADEV_MAD_AGENT_RMPP,
                                           .method_mask = {&node == &to_ ? 1U << method : 0},
                                           .oui = oui,
                                           .mgmt_class = class_,
                                           .class_version = 1});
    }
  }

  void detach(const Node& node) override {
    if (&node == &to_) {
      receive();
      receiver_.reset();
      ++receiver_life_;
    } else if (&node == &from_) {
      sender_.reset();
      under_way_.clear();
    }
  }

 private:
  static constexpr uint8_t method = 3;  // Send
  static constexpr uint8_t oui = 0x42;
  static constexpr size_t number_offset = 12;  // the low half of the transaction ID

  struct Transfer {
    size_t size;
    unsigned arrived_in = 0;  // which life of the receiver
  };

  Transfer& transfer(uint64_t number) { return latest_[number % latest_.size()]; }

  void send() {
    const uint32_t number = sent_++;
    transfer(number) = {below(happens(0.3) ? 20'000 : 700)};
    Bytes message(header_ + transfer(number).size);
    message[0] = message[2] = std::byte{1};
    message[1] = std::byte{class_};
    message[3] = std::byte{method};
    message[header_ - 1] = std::byte{oui};
    std::memcpy(&message[number_offset], &number, sizeof number);
    fill(std::span{message}.subspan(header_), number);
    const iovec piece{message.data(), message.size()};
    rdmadev_mad_send_attr attr{.size = sizeof attr,
                               .flags = RDMADEV_MAD_SEND_RMPP,
                               .wr_id = number,
                               .iov = &piece,
                               .iov_count = 1,
                               .retries = 3};
    check(rdmadev_query_gid(to_.device.get(), 0, &attr.to.path.dgid));
    check(rdmadev_mad_send(sender_.get(), &attr));
    under_way_.insert(number);
  }

  void receive() {
    for (rdmadev_mad_event event; rdmadev_mad_poll(receiver_.get(), &event, 1) == 1;) {
      Bytes message(rdmadev_mad_length(event.message));
      rdmadev_mad_read(event.message, 0, message.data(), message.size());
      rdmadev_mad_free(event.message);
      const auto number = nvmf::load<uint32_t>(&message[number_offset]);
      const std::span data = std::span{message}.subspan(header_);
      insist(number < sent_ && data.size() == transfer(number).size && holds(data, number),
             "transfer {} is not what was sent", number);
      insist(std::exchange(transfer(number).arrived_in, receiver_life_) != receiver_life_,
             "transfer {} arrived twice", number);
    }
  }

  const Node& from_;
  const Node& to_;
  uint8_t class_;
  size_t header_;
  v0::MadAgent sender_;
  v0::MadAgent receiver_;
  unsigned receiver_life_ = 1;
  uint32_t sent_ = 0;
  std::array<Transfer, 4096> latest_;
  std::set<uint64_t> under_way_;
  Time next_send_;
};

}  // namespace

std::unique_ptr<Workload> make_rmpp_traffic(const Node& from, const Node& to, uint8_t mgmt_class) {
  return std::make_unique<RmppTraffic>(from, to, mgmt_class);
}

}  // namespace rdmadev::sim
