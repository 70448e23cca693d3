// The client's loop in a stream: bursts on each QP in turn, one completion for each burst.
#pragma once

#include "apps/traffic/endpoint.hpp"

namespace traffic {

// Both ends derive this from the workload that they share.
struct Flow {
  explicit Flow(const Workload& workload);

  uint32_t window;  // messages in flight on a lane; a power of two if they are verified
  uint32_t burst;
  uint32_t slots;  // as in Shape
};

class Stream : public Side {
 public:
  void aim(uint64_t iterations) final;
  void step() final;

 protected:
  static constexpr uint32_t max_requests_per_message = 3;

  Stream(const Setting& setting, const Shape& shape);
  Link& link() final { return endpoint_; }

  // Calls add() for each request of these messages.
  virtual void build(uint32_t lane, uint64_t first, uint64_t end) = 0;
  virtual void on_completed(uint32_t /*lane*/, uint64_t /*first*/, uint64_t /*end*/) {}
  virtual void on_receive(const rdmadev_wc& /*completion*/) {}
  // How many of the lane's messages the peer has finished with.
  virtual uint64_t consumed(uint32_t /*lane*/) const { return UINT64_MAX; }

  rdmadev_send_wr& add(const rdmadev_send_wr& request) {
    return requests_[request_count_++] = request;
  }
  rdmadev_sge& sge_of(uint64_t message) { return sges_[message - first_of_burst_]; }
  rdmadev_send_wr& add(rdmadev_wr_opcode opcode, uint32_t lane, uint64_t message) {
    // In place: a copy would wait for the narrow stores that made it.
    return *new (&requests_[request_count_++])
        rdmadev_send_wr(endpoint_.request(opcode, lane, message, sge_of(message)));
  }

  // For a verified run. Before a READ or an atomic, this catches one that fetches nothing.
  void fill_slots(uint32_t lane, uint64_t first, uint64_t end) {
    for (uint64_t message = first; workload_.verify && message < end; ++message) {
      fill(endpoint_.local(lane, message), own_pattern(lane, message));
    }
  }

  const Flow flow_;
  Endpoint endpoint_;

 private:
  struct Lane {
    uint64_t posted = 0;
    uint64_t completed = 0;
    uint64_t finished = 0;
  };

  void settle(uint32_t lane);
  void post_burst(uint32_t lane);
  void complete_burst(uint64_t wr_id);

  std::vector<Lane> lanes_;
  uint32_t next_lane_ = 0;
  uint32_t burst_ = 0;
  uint64_t completed_ = 0;
  std::vector<rdmadev_send_wr> requests_;
  std::vector<rdmadev_sge> sges_;
  size_t request_count_ = 0;
  uint64_t first_of_burst_ = 0;
};

}  // namespace traffic
