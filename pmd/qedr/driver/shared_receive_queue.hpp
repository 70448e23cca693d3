// A shared receive queue.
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
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<> arm(uint32_t limit) override;
  Result<rdmadev_srq_info> query() override;

  uint32_t number() const { return *number_; }
  void on_limit_reached();

  SharedRing list;

 private:
  template <class Layout>
  Record<Layout> naming_it() const;

  Adapter& adapter_;
  Number number_;
  QueueMemory memory_;
  uint32_t limit_ = 0;
};

}  // namespace rdmadev::qedr
