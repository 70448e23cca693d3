// A reliable QP. The firmware knows it as two connections: a responder from RTR on, and a requester
// from RTS on.
#pragma once

#include "pmd/qedr/driver/adapter.hpp"
#include "pmd/qedr/driver/work_queues.hpp"
#include "pmd/qedr/hw/qp.hpp"

namespace rdmadev::qedr {

class QueuePair final : public rdmadev_qp {
 public:
  static Result<std::unique_ptr<rdmadev_qp>> create(Adapter& adapter, rdmadev_pd& pd,
                                                    const rdmadev_qp_init_attr& attr);

  QueuePair(Adapter& adapter, Number pair);
  Result<std::unique_ptr<Job>> start_destroy() override;
  void on_device_failure() override;
  Result<std::unique_ptr<Job>> start_modify(const rdmadev_qp_attr& next, uint32_t mask) override;
  Result<> query(rdmadev_qp_attr& current) override;
  uint32_t send_room() const override { return send.room(); }
  bool device_flushes_receives() const override { return has_responder_; }

  uint32_t handle() const { return *pair_; }

  SendQueue send;
  ReceiveQueue receive;

 private:
  template <class Layout>
  Record<Layout> describe_path(const rdmadev_qp_attr& next, const rdmadev_cq& cq) const;
  Ramrod create_responder(const rdmadev_qp_attr& next);
  Ramrod create_requester(const rdmadev_qp_attr& next);
  Ramrod modify_responder(const rdmadev_qp_attr& next, uint32_t mask) const;
  Ramrod modify_requester(uint32_t next) const;
  Ramrod destroy_half(uint32_t connection);
  Ramrods to_error() const;
  Ramrods to_reset();
  // Once the firmware has done its part.
  void settle(uint32_t next);
  // The firmware flushes only the queues that it has. For the others, polling does.
  void flush_in_software(bool wanted);

  Adapter& adapter_;
  Number pair_;
  bool has_responder_ = false;
  bool has_requester_ = false;
  // A page each, where the firmware keeps the READs and atomics in flight.
  DmaBuffer read_queues_;
};

}  // namespace rdmadev::qedr
