// The queues and message buffers of one side. A lane is one QP's share of the traffic.
#pragma once

#include <unordered_map>

#include "apps/traffic/buffer.hpp"
#include "apps/traffic/connector.hpp"
#include "apps/traffic/sleeper.hpp"

namespace traffic {

// What a side needs. Depths and slots are for each lane.
struct Shape {
  uint32_t send_depth = 0;
  uint32_t receive_depth = 0;
  uint32_t slots = 0;          // a power of two; with 0, all messages use one buffer
  bool local_slots = false;    // what this side's requests name
  bool exposed_slots = false;  // what the peer's requests reach, and where receives land
  bool empty_receives = false;
  bool credits = false;  // a QP of its own tells the client what the server has consumed
  bool memory_ops = false;
  bool windows = false;
  uint32_t tags = 0;
};

struct Received {
  uint32_t lane;
  std::span<std::byte> payload;
};

class Endpoint final : public Link, private Connector::Owner {
 public:
  Endpoint(const Setting& setting, const Shape& shape);

  Address address() const override;
  void connect(const Address& peer) override;
  uint32_t shake_hands() override;
  void destroy_queues() override;
  bool sends_inline() const override { return inline_flag_ != 0; }
  std::span<std::byte> first_buffer() const override {
    return shape_.local_slots ? local(0, 0) : exposed(0, 0);
  }

  const app::Device& device() const { return device_; }
  rdmadev_srq* srq() const { return srq_.get(); }
  const Buffer& local_region() const { return local_; }
  const Buffer& exposed_region() const { return exposed_; }

  std::span<std::byte> local(uint32_t lane, uint64_t message) const {
    return {local_.start + slot_offset(lane, message), workload_.size};
  }
  std::span<std::byte> exposed(uint32_t lane, uint64_t message) const {
    return {exposed_.start + slot_offset(lane, message), workload_.size};
  }

  // An unsignalled request that carries nothing.
  rdmadev_send_wr empty_request(rdmadev_wr_opcode opcode, uint32_t lane) const {
    rdmadev_send_wr request{.opcode = static_cast<uint8_t>(opcode),
                            .remote_srqn = peer_.srq_number};
    if (ah_ != nullptr) {
      request.wr.ud = {ah_.get(), peer_.receive_qpns[lane], qkey_};
    } else {
      request.wr.rdma = {peer_.slots, peer_.slots_key};
    }
    return request;
  }

  // One between the message's local slot and the peer's exposed one. It points to `sge`.
  rdmadev_send_wr request(rdmadev_wr_opcode opcode, uint32_t lane, uint64_t message,
                          rdmadev_sge& sge) const {
    rdmadev_send_wr request = empty_request(opcode, lane);
    const size_t offset = slot_offset(lane, message);
    sge = {reinterpret_cast<uint64_t>(local_.start + offset), workload_.size, local_.lkey};
    request.sg_list = &sge;
    request.num_sge = workload_.size != 0 ? 1 : 0;
    request.send_flags = opcode <= RDMADEV_WR_SEND_WITH_IMM ? inline_flag_ : 0;
    if (ah_ == nullptr) {
      request.wr.rdma.remote_addr += offset;
    }
    return request;
  }

  void post(uint32_t lane, std::span<const rdmadev_send_wr> requests);
  // False if the send queue is full.
  bool try_post(uint32_t lane, const rdmadev_send_wr& request);

  // Valid until the next call. A completion with an error fails the run. With `events` it
  // sleeps once it has long found nothing, unless no completion is due.
  std::span<const rdmadev_wc> poll(bool completion_is_due = true);

  // Fails the run if the message has the wrong length.
  Received received(const rdmadev_wc& completion) const;
  // With `immediate`, fails the run unless it has that message's.
  void check_immediate(const rdmadev_wc& completion, uint64_t message) const;
  // Posts a completed receive again, by the next flush_receives() at the latest.
  void repost(uint64_t wr_id);
  void flush_receives();

  bool has_credits() const { return shape_.credits; }
  // The server sends its count for each lane; one such request at a time.
  void send_credits(std::span<const uint64_t> consumed);
  uint64_t credit(uint32_t lane) const {
    return __atomic_load_n(reinterpret_cast<uint64_t*>(credits_.start) + lane, __ATOMIC_ACQUIRE);
  }

 private:
  struct Lane {
    rdmadev_qp* sender;
    rdmadev_qp* receiver;
  };
  static constexpr size_t batch = 64;

  size_t slot_offset(uint32_t lane, uint64_t message) const {
    return headroom_ + lane * lane_stride_ + (message & slot_mask_) * slot_stride_;
  }
  void allocate_slots();
  void create_srq();
  rdmadev_qp* create_qp(rdmadev_qp_type type, rdmadev_qp_cap cap, rdmadev_srq* srq);
  uint32_t inline_limit() const;
  void create_lanes();
  rdmadev_qp_attr attributes_for(const Address& peer) const;
  void connect_directly();
  void post_receives(uint32_t lane);

  // The connections are numbered: the lanes, the idle QPs, then the one for credits.
  uint32_t connections() const { return lanes_.size() + idle_qps_.size() + shape_.credits; }
  Connector::Queue queue_for(uint32_t number) override;
  void prepare(uint32_t number) override;
  void established(uint32_t number, const rdmadev_path& path) override;

  const app::Device& device_;
  const Workload& workload_;
  const Shape shape_;
  const uint32_t mtu_;
  const uint32_t psn_ = rdmadev_random_psn();
  const uint32_t qkey_;
  const bool is_client_;
  rdmadev_qp_type type_ = RDMADEV_QPT_RC;
  uint8_t inline_flag_ = 0;
  uint32_t receive_prefix_ = 0;
  uint32_t receive_length_ = 0;

  size_t headroom_ = 0;  // before each slot, for a datagram's or a tag's header
  size_t slot_stride_ = 0;
  size_t lane_stride_ = 0;
  uint64_t slot_mask_ = 0;
  Buffer local_, exposed_, credits_;

  // Each is destroyed before those above it, which it may use.
  std::optional<Sleeper> sleeper_;
  rdmadev::Cq cq_;
  rdmadev::Xrcd xrcd_;
  rdmadev::Srq srq_;
  rdmadev::Ah ah_;
  std::vector<rdmadev::Qp> qps_;
  std::optional<Connector> connector_;

  rdmadev_qp* credit_qp_ = nullptr;
  std::vector<Lane> lanes_;
  std::vector<rdmadev_qp*> idle_qps_;
  std::unordered_map<uint32_t, uint32_t> lane_of_qpn_;
  Address peer_;
  uint32_t empty_polls_ = 0;  // since the last post or completion

  std::array<rdmadev_wc, batch> completions_{};
  std::array<rdmadev_recv_wr, batch> receives_{};
  std::array<rdmadev_sge, batch> receive_sges_{};
  uint16_t receive_count_ = 0;
};

// How many messages its lane has carried with this one.
inline uint32_t immediate_of(uint64_t message) { return message + 1; }

inline bool is_receive(const rdmadev_wc& completion) {
  return completion.opcode == RDMADEV_WC_RECV || completion.opcode == RDMADEV_WC_RECV_RDMA_WITH_IMM;
}

}  // namespace traffic
