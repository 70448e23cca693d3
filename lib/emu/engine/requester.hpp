// The half of a QP that sends requests and sees them through to completion.
#pragma once

#include <memory>

#include "lib/emu/engine/engine.hpp"
#include "lib/emu/engine/history.hpp"
#include "lib/emu/engine/protection.hpp"
#include "lib/emu/engine/rendezvous.hpp"
#include "lib/emu/engine/retry_timer.hpp"

namespace rdmadev::emu {

// PSNs count on in 64 bits here, and wrap only on the wire.
class Requester {
 public:
  explicit Requester(QueuePair& qp) : qp_(qp) {}

  void start(uint32_t psn);
  uint32_t next_psn() const { return free_psn_ & wire::mask24; }

  void ring() { rung_ = true; }
  void add_rendezvous(const ReceiveWqe& receive, const ReceiveCompletion& completion);
  bool has_work() const { return rung_ || cursor_ != requests_.end() || rendezvous_ != nullptr; }
  bool drained() const { return requests_.begin() == started_; }

  Turn transmit(unsigned& budget);
  void receive(const wire::Packet& response);
  bool receive_joined(const wire::Packet& response);
  // Says whether there is something to send again.
  bool on_timer();
  // Completes all that was posted as flushed.
  void flush();

 private:
  // Limits on unacknowledged packets. The window halves on loss, since go-back-N resends all of it.
  static constexpr uint32_t max_window = 256;
  static constexpr uint32_t min_window = 16;

  static constexpr bool is_atomic(SendOpcode opcode) {
    return opcode >= SendOpcode::compare_swap && opcode <= SendOpcode::masked_fetch_add;
  }
  static constexpr bool awaits_data(SendOpcode opcode) {
    return opcode == SendOpcode::read || is_atomic(opcode);
  }

  // What is kept of a WQE until it completes.
  struct Request {
    uint64_t cookie;
    uint64_t first_psn;
    uint32_t packets;
    uint32_t length;
    SendOpcode opcode;
    Fence fence;
    Origin origin;
    Status error;  // found here, and reported when all before it have completed
    bool signalled;

    uint64_t end_psn() const { return first_psn + packets; }
    bool is_atomic() const { return Requester::is_atomic(opcode); }
    bool awaits_data() const { return Requester::awaits_data(opcode); }
  };

  // Properties of the request at the cursor. advance_new() passes constants for the commonest
  // requests, so that the compiler specialises the send code and removes most branches.
  struct Facts {
    wire::Service service;
    SendOpcode opcode;
    // It has just been fetched and is still loaded, has no fence, and fits one packet.
    bool is_new_and_short;
  };

  // A turn in progress.
  struct Pass {
    Engine& engine;
    unsigned budget;
    Turn turn = Turn::idle;
  };

  // requester.cpp
  bool fetch();
  void note_fetched(Origin origin, uint32_t pd);
  const LoadedWqe& load(uint64_t serial);
  void reload(uint64_t serial, LoadedWqe& loaded);
  bool advance_new(Pass& pass);
  bool advance_any(Pass& pass);
  bool advance(Facts facts, Pass& pass);
  bool may_start(Facts facts, const Request& request) const;
  void start_request(Facts facts, Request& request, const LoadedWqe& loaded);
  Status validate(Facts facts, const Request& request, const LoadedWqe& loaded) const;
  Status send_packet(Facts facts, const Request& request, const LoadedWqe& loaded, Pass& pass);
  bool finish_with_payload(PacketWriter& writer, const PacketWriter::Draft& packet,
                           const Route& route, const LoadedWqe& loaded, uint32_t offset);
  void retire_unanswered();
  void follow_front();
  void complete_front(Status status);
  void fail_front(Status status);

  // requester_responses.cpp
  uint64_t psn_of(const wire::Packet& response) const;
  uint64_t data_is_awaited_from(uint64_t psn) const;
  bool acknowledge_before(uint64_t psn);
  void on_nak(uint8_t syndrome);
  void on_data(const wire::Packet& response);
  Status place_data(const Request& request, const wire::Packet& response);
  void note_progress(uint64_t psn);
  void recover_from_loss();
  bool spend_retry();
  void go_back();

  QueuePair& qp_;
  History<Request> requests_;
  uint64_t cursor_ = 0;     // the request to send from
  uint64_t started_ = 0;    // the first that has never been begun
  uint64_t acked_psn_ = 0;  // the first that is not acknowledged
  uint64_t send_psn_ = 0;
  uint64_t sent_psn_ = 0;  // the first that has never been sent
  uint64_t free_psn_ = 0;  // the first that no request holds
  uint32_t window_ = max_window;
  uint32_t awaiting_data_ = 0;
  uint8_t retries_ = 0;  // both since the last progress
  uint8_t rnr_retries_ = 0;
  bool rung_ = false;
  bool recovering_ = false;  // has gone back for a reported loss, with no progress since
  RetryTimer timer_;
  std::unique_ptr<RendezvousQueue> rendezvous_;  // only while it has work
};

}  // namespace rdmadev::emu
