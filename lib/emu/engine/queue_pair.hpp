// A QP's state, and what its requester and its responder share.
#pragma once

#include "lib/emu/engine/engine.hpp"
#include "lib/emu/engine/pacer.hpp"
#include "lib/emu/engine/protection.hpp"
#include "lib/emu/engine/requester.hpp"
#include "lib/emu/engine/responder.hpp"

namespace rdmadev::emu {

constexpr bool is_reliable(wire::Service service) {
  return service == wire::Service::rc || service == wire::Service::xrc;
}

class QueuePair final : public Qp, public reserve::Allocated {
 public:
  QueuePair(Engine& engine, QpType type, uint32_t number, WorkQueues& queues);
  ~QueuePair() override;

  QpState state() const override { return state_; }
  bool draining() const override { return draining_; }
  QpAttributes attributes() const override;
  bool modify(QpState state, const QpAttributes& attributes) override;
  void ring_send() override;
  void fail() override;
  void count_in(QpCounters* counters) override {
    counters_ = counters != nullptr ? counters : &engine_.counters();
  }

  // For the engine.
  Membership& membership() { return membership_; }
  bool is_from_peer(const wire::Packet& packet) {
    return !is_datagram() && route().tx_queue != nullptr && route_.envelope.is_answered_by(packet);
  }
  bool is_receiving() const {
    return state_ >= QpState::rtr && state_ != QpState::error && !failing_;
  }
  bool accepts(const wire::Packet& packet) const {
    return is_receiving() && wire::service_of(packet.opcode()) == service_ &&
           type_ != QpType::local &&
           (type_ != QpType::xrc_initiator || packet.traits.is_response());
  }
  // The service is the QP's own, which the caller may know as a constant.
  void receive(const wire::Packet& packet, wire::Service service) {
    if (packet.traits.is_response()) {
      requester_->receive(packet);
    } else {
      if (state_ == QpState::rtr && !established_) [[unlikely]] {
        establish();
      }
      responder_->receive(packet, service);
    }
  }
  // Receives several packets joined into one. False if they are out of sequence or one would be
  // refused: the caller then delivers them one by one.
  bool receive_joined(const wire::Packet& packet) {
    if (packet.traits.is_response()) {
      return requester_->receive_joined(packet);
    }
    return (state_ != QpState::rtr || established_) && responder_->receive_joined(packet);
  }
  void finish_burst();
  Turn transmit(unsigned& budget) {
    return pacer_ == nullptr ? transmit_freely(budget) : transmit_paced(budget);
  }
  void on_timer();
  // For a marked packet and for a CNP, each from its peer.
  void report_congestion();
  void slow_down();

  // For the requester and the responder.
  Engine& engine() const { return engine_; }
  WorkQueues& queues() const { return queues_; }
  QpCounters& counters() const final { return *counters_; }
  Requester& requester() { return *requester_; }
  QpType type() const { return type_; }
  uint32_t number() const { return number_; }
  const QpAttributes& settings() const { return settings_; }
  wire::Service service() const { return service_; }
  bool is_datagram() const { return service_ == wire::Service::ud; }
  bool is_reliable() const { return emu::is_reliable(service_); }
  uint32_t longest_short_message() const { return std::min(settings_.mtu, settings_.max_message); }

  uint32_t packets_for(uint32_t length) const {
    return length == 0 ? 1 : ((length - 1) >> mtu_shift_) + 1;
  }
  Protection protection(uint32_t pd) const {
    return {engine_.keys(), pd, number_, settings_.privileged, &engine_.key_cache()};
  }
  const Route& route() {
    if (route_epoch_ != engine_.address_epoch()) [[unlikely]] {
      find_route();
    }
    return route_;
  }
  // Datagrams mostly go where the last one went.
  const Route& route_to(const Path& path) {
    if (path != routed_path_) {
      routed_path_ = path;
      find_route();
    }
    return route();
  }
  wire::BthFields bth(wire::Operation operation, uint64_t psn) const {
    return {wire::opcode_of(service_, operation), settings_.pkey, settings_.remote_qp,
            static_cast<uint32_t>(psn)};
  }

  void wake_by(Time time) {
    if (time < membership_.wake_time) {
      engine_.wake_by(*this, time);
    }
  }
  void enter_error();
  void enter_send_error();

 private:
  void take(const QpAttributes& attributes);
  Turn transmit_freely(unsigned& budget);
  Turn transmit_paced(unsigned& budget);
  void find_route();
  void establish();
  void check_drained();
  void poll_late_receives();

  Engine& engine_;
  WorkQueues& queues_;
  QpCounters* counters_ = &engine_.counters();
  uint32_t number_;
  uint32_t route_epoch_ = 0;
  QpType type_;
  wire::Service service_;
  QpState state_ = QpState::reset;
  uint8_t mtu_shift_ = 10;
  bool failing_ = false;
  bool established_ = false;
  bool draining_ = false;
  std::unique_ptr<Pacer> pacer_;  // only while it is slowed
  Membership membership_;
  Route route_;
  QpAttributes settings_;
  // Always there, and made anew by a reset.
  std::optional<Requester> requester_;
  std::optional<Responder> responder_;
  Path routed_path_;
  Duration receive_poll_interval_{};
  Time next_cnp_;
};

}  // namespace rdmadev::emu
