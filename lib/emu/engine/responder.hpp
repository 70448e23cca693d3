// The half of a QP that carries out a peer's requests, and answers them.
#pragma once

#include <memory>

#include "lib/emu/engine/engine.hpp"
#include "lib/emu/engine/history.hpp"

namespace rdmadev::emu {

class Responder {
 public:
  explicit Responder(QueuePair& qp) : qp_(qp) {}

  void start(uint32_t psn) { expected_psn_ = psn & wire::mask24; }
  uint32_t expected_psn() const { return expected_psn_; }
  bool has_work() const { return ack_due_ || reply_cursor_ != replies_.end(); }

  void receive(const wire::Packet& request, wire::Service service);
  bool receive_joined(const wire::Packet& request);
  Turn transmit(unsigned& budget);
  // Completes a receive that is under way as flushed, and sends no more.
  void flush();

 private:
  // How carrying out a packet went.
  enum class Verdict : uint8_t {
    done,
    not_ready,
    invalid_request,
    too_long,
    access_denied,
    invalidation_denied,
    bad_receive_key,
    malformed_receive,
  };

  // The answer to a READ or an atomic, which is kept for a duplicate.
  struct Reply {
    wire::Kind kind;
    bool served;  // has been sent in full once
    uint32_t first_psn;
    uint32_t packets;
    uint32_t msn;
    uint32_t pd;
    // What is left to send. An atomic's result stands in the address.
    Segment source;
    uint32_t next_psn;
    uint32_t packets_left;
    bool opens;  // the next packet is marked as the first
  };

  // The rare paths take their packet by value, so that the common ones can keep it in registers.

  // responder.cpp
  void receive_reliable(const wire::Packet& request);
  void receive_unreliable(const wire::Packet& request);
  void receive_datagram(const wire::Packet& request);
  void acknowledge(const wire::Packet& request);
  void on_gap(uint32_t psn);
  void on_duplicate(wire::Packet request);
  void queue_ack(uint8_t syndrome, uint32_t psn);
  void refuse(Verdict verdict, uint32_t psn);
  void report_failure();
  Turn send_reply(Reply& reply, const Route& route, unsigned& budget);
  Turn send_ack(const Route& route, unsigned& budget);

  // responder_operations.cpp
  Verdict execute(const wire::Packet& request);
  bool is_well_formed(const wire::Packet& request) const;
  Verdict execute_send(const wire::Packet& request);
  Verdict execute_write(const wire::Packet& request);
  Verdict execute_read(const wire::Packet& request);
  Verdict execute_atomic(wire::Packet request);
  bool has_room_for_reply() const;
  void add_reply(wire::Kind kind, const Segment& source, uint32_t packets);
  Verdict take_receive(const wire::Packet& request);
  Verdict start_rendezvous(wire::Packet request);
  bool may_invalidate(uint32_t key) const;
  ReceiveCompletion completion_for(const wire::Packet& request) const;
  void complete_receive(const ReceiveCompletion& completion);
  void fail_receive(Status status);

  QueuePair& qp_;
  uint32_t expected_psn_ = 0;
  uint32_t msn_ = 0;

  // The one ACK or NAK that follows the replies.
  bool ack_due_ = false;
  uint8_t syndrome_ = 0;
  uint32_t ack_psn_ = 0;
  bool nak_was_queued_ = false;  // for expected_psn_: later packets are dropped in silence
  uint32_t last_dropped_psn_ = 0;
  Verdict failure_ = Verdict::done;  // takes effect when its NAK has gone out

  // The message under way.
  wire::Kind message_kind_ = wire::Kind::reserved;
  bool holds_receive_ = false;
  Take taken_ = Take::taken;  // how that went
  uint32_t pd_ = 0;
  uint32_t message_length_ = 0;
  Segment target_{};  // what is left of a WRITE
  uint64_t receive_capacity_ = 0;
  std::unique_ptr<ReceiveWqe> receive_;

  History<Reply> replies_;
  uint64_t reply_cursor_ = 0;  // none before it has anything to send
};

}  // namespace rdmadev::emu
