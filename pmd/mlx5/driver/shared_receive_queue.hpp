// Shared receive queues, and the XRC domains that group them.
#pragma once

#include "pmd/mlx5/driver/srq_commands.hpp"
#include "pmd/mlx5/driver/tag_list.hpp"

namespace rdmadev::mlx5 {

class XrcDomain final : public rdmadev_xrcd {
 public:
  static Result<std::unique_ptr<XrcDomain>> create(Adapter& adapter);

  explicit XrcDomain(Adapter& adapter) : rdmadev_xrcd(adapter.device), adapter_(adapter) {}
  Result<std::unique_ptr<Job>> start_destroy() override;

  uint32_t number() const { return number_; }

 private:
  Adapter& adapter_;
  uint32_t number_ = 0;
};

class SharedReceiveQueue final : public rdmadev_srq {
 public:
  static uint64_t buffer_size(const rdmadev_srq_attr& attr);
  static Result<std::unique_ptr<SharedReceiveQueue>> create(Adapter& adapter, rdmadev_pd& pd,
                                                            const rdmadev_srq_attr& attr,
                                                            Placeholders placeholders = {});

  SharedReceiveQueue(Adapter& adapter, const SrqCommands& commands, const rdmadev_srq_attr& wanted)
      : rdmadev_srq(adapter.device), list(wanted), adapter_(adapter), commands_(commands) {}
  Result<std::unique_ptr<Job>> start_destroy() override;
  void on_device_failure() override;
  Result<> arm(uint32_t limit) override;
  Result<rdmadev_srq_info> query() override;

  uint32_t number() const { return number_; }

  ReceiveList<ReceiveFormat> list;
  std::unique_ptr<TagList> tags;
  const rdmadev_pd* pd = nullptr;

 private:
  Result<std::span<const DmaRun>> provide_ring();

  Adapter& adapter_;
  const SrqCommands& commands_;
  std::byte* ring_ = nullptr;
  uint32_t number_ = 0;
  DmaLinePool::Lease record_;
  DmaBuffer own_memory_;
  PinnedRange callers_memory_;
};

inline uint32_t number_of(const rdmadev_srq& srq) {
  return static_cast<const SharedReceiveQueue&>(srq).number();
}

inline uint32_t number_of(const rdmadev_xrcd& xrcd) {
  return static_cast<const XrcDomain&>(xrcd).number();
}

}  // namespace rdmadev::mlx5
