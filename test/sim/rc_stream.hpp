// The two ends of one RC connection, which check each other.
#pragma once

#include <deque>

#include "test/sim/node.hpp"

namespace rdmadev::sim {

class RcEnd {
 public:
  rdmadev_qp* qp() const { return qp_.get(); }

 protected:
  static constexpr uint32_t depth = 8;
  static constexpr uint32_t slot_size = 6000;
  static constexpr uint32_t window_size = 12000;

  // Its memory has a counter, a window and the slots.
  RcEnd(const Node& node, uint64_t stream);
  std::span<std::byte> window() { return std::span{memory_}.subspan(8, window_size); }
  std::span<std::byte> slot(uint64_t number) {
    return std::span{memory_}.subspan(8 + window_size + number % depth * slot_size, slot_size);
  }
  rdmadev_sge element(std::span<std::byte> bytes) const;
  uint64_t name_of(uint64_t message) const { return stream_ << 20 | message; }
  uint32_t length_of(uint64_t message) const {
    const uint64_t mixed = name_of(message) * 0x9e3779b97f4a7c15;
    return (mixed >> 32) % (mixed >> 63 != 0 ? slot_size : 100);
  }

  uint64_t stream_;
  Bytes memory_;
  v0::Mr region_;
  v0::Cq cq_;
  v0::Qp qp_;
};

class RcReceiver : public RcEnd {
 public:
  struct Offer {
    uint64_t address;
    uint64_t key;
  };

  RcReceiver(const Node& node, uint64_t stream, uint64_t& received)
      : RcEnd(node, stream), received_(received) {}

  Offer offer() const;
  void post_receives();
  void poll();
  bool has_failed() const { return has_failed_; }
  bool is_drained() const { return completed_ == posted_; }

 private:
  uint64_t& received_;  // outlives this end
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
  bool has_failed_ = false;
};

class RcSender : public RcEnd {
 public:
  RcSender(const Node& node, uint64_t stream) : RcEnd(node, stream) {}

  void post_burst(const RcReceiver::Offer& offer);
  // Gives how many requests have succeeded. The function tells how many messages have arrived.
  unsigned poll(const std::function<uint64_t()>& arrived);
  uint64_t posted() const { return posted_; }
  bool has_failed() const { return has_failed_; }
  bool is_drained() const { return pending_.empty(); }

 private:
  struct Request {
    uint64_t id;
    uint8_t opcode;
    bool signalled;
    uint64_t ordinal;  // among the SENDs, or the atomics
    Bytes expected;    // by a READ
  };

  void post(const RcReceiver::Offer& offer, bool signalled);
  void check_result(const Request& request, const std::function<uint64_t()>& arrived);

  Bytes shadow_ = Bytes(window_size);  // the receiver's window, once all that is posted is done
  std::deque<Request> pending_;
  uint64_t posted_ = 0;
  uint64_t sends_ = 0;
  uint64_t additions_ = 0;
  bool has_failed_ = false;
};

}  // namespace rdmadev::sim
