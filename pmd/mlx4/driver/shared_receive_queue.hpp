// A shared receive queue, basic or XRC.
#pragma once

#include "pmd/mlx4/driver/queue_pair.hpp"

namespace rdmadev::mlx4 {

class SharedReceiveQueue final : public rdmadev_srq {
 public:
  static Result<std::unique_ptr<SharedReceiveQueue>> create(Adapter& adapter, rdmadev_pd& pd,
                                                            const rdmadev_srq_attr& attr);

  SharedReceiveQueue(Adapter& adapter, const rdmadev_srq_attr& wanted)
      : rdmadev_srq(adapter.device), list(wanted), adapter_(adapter) {}
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<> arm(uint32_t limit) override;
  Result<rdmadev_srq_info> query() override;

  uint32_t number() const { return *number_; }

  ReceiveList<ReceiveFormat> list;

 private:
  Result<std::byte*> provide_ring();

  Adapter& adapter_;
  Number number_;
  PinnedRange callers_memory_;
  QueueMemory memory_;
  DmaLinePool::Lease record_;
};

inline uint32_t number_of(const rdmadev_srq& srq) {
  return static_cast<const SharedReceiveQueue&>(srq).number();
}

}  // namespace rdmadev::mlx4
