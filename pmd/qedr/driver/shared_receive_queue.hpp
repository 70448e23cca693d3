// A shared receive queue. The firmware takes its WQEs in order, and copies each one's wr_id into
// the completion.
#pragma once

#include "pmd/qedr/driver/adapter.hpp"
#include "pmd/qedr/driver/work_queues.hpp"

namespace rdmadev::qedr {

class SharedReceiveQueue final : public rdmadev_srq {
 public:
  static uint64_t buffer_size(const rdmadev_srq_attr& attr);
  static Result<std::unique_ptr<rdmadev_srq>> create(Adapter& adapter, rdmadev_pd& pd,
                                                     const rdmadev_srq_attr& attr);

  SharedReceiveQueue(Adapter& adapter, Number number)
      : rdmadev_srq(adapter.device), adapter_(adapter), number_(std::move(number)) {}
  Result<> destroy() override { return destroy_by_job(); }
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<> arm(uint32_t limit) override;
  Result<rdmadev_srq_info> query() override;

  uint32_t number() const { return *number_; }
  void on_limit_reached();
  void note_completion() { ++completed_; }

 private:
  static uint16_t post(rdmadev_srq* handle, const rdmadev_recv_wr* requests, uint16_t count);
  static uint16_t post_burst(SharedReceiveQueue& queue, const rdmadev_recv_wr* requests,
                             uint16_t count);
  void publish();
  template <class Layout>
  Record<Layout> naming_it() const;

  ElementRing ring_;
  hw::SrqProducers posted_{};
  uint32_t completed_ = 0;
  DmaLinePool::Lease producers_;
  Adapter& adapter_;
  Number number_;
  QueueMemory memory_;
  uint32_t limit_ = 0;
};

}  // namespace rdmadev::qedr
