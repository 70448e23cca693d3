// A queue pair: its two rings, and its context in the firmware.
#pragma once

#include "pmd/mlx5/driver/adapter.hpp"
#include "pmd/mlx5/driver/receive_queue.hpp"
#include "pmd/mlx5/driver/send_queue.hpp"

namespace rdmadev::mlx5 {

// What the context of an XRC QP names in place of the objects that it lacks.
struct Placeholders {
  uint32_t cq;
  uint32_t xrcd;
  uint32_t srq;
};

// A type of QP beside those of special_qp. It posts only UMRs, for keys of any domain.
inline constexpr uint32_t umr_qp = 0x200;

class QueuePair final : public rdmadev_qp {
 public:
  static Result<Started<QueuePair>> start_create(Adapter& adapter, rdmadev_pd& pd,
                                                 const rdmadev_qp_init_attr& init,
                                                 Placeholders placeholders = {});
  // For a QP of the driver's own. It waits for the firmware.
  static Result<std::unique_ptr<QueuePair>> create(Adapter& adapter, rdmadev_pd& pd,
                                                   const rdmadev_qp_init_attr& init);

  explicit QueuePair(Adapter& owner) : rdmadev_qp(owner.device), adapter(owner) {}
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<std::unique_ptr<Job>> start_modify(const rdmadev_qp_attr& next, uint32_t mask) override;
  Result<> query(rdmadev_qp_attr& current) override;
  Result<> enable_counters() override;
  Result<CounterList> read_counters() override { return adapter.counters.read_set(counter_set_); }
  uint32_t send_room() const override { return send.room(); }

  // For a QP of the driver's own, which sends nothing: only one in RTS runs its WQEs.
  // It takes the steps that are left.
  Result<> connect_to_itself();

  SendQueue send;
  ReceiveQueue receive;
  Vector32 number_in_completion{};  // see CompletionHalves
  Adapter& adapter;
  uint32_t special_type = 0;  // of special_qp; init then says UD
  const bool is_on_ethernet = adapter.caps.is_ethernet();

 private:
  Result<> allocate_rings();
  bool takes_payloads_in_cqes() const;
  Result<Command> creation() const;
  void attach(uint32_t qpn);
  void forget_work();
  // The fields that the firmware wants again in every transition.
  void write_identity(View<hw::Qpc> context) const;
  Result<> write_attributes(View<hw::Qpc> context, const rdmadev_qp_attr& next,
                            uint32_t mask) const;

  Placeholders placeholders_{};
  uint32_t counter_set_ = 0;  // its own, or 0
  Uars::Place place_{};
  DmaBuffer rings_;
  DmaLinePool::Lease record_;
};

// It lives in the WQEs that use it, and the firmware knows nothing of it.
class AddressHandle final : public rdmadev_ah {
 public:
  AddressHandle(Device& owner, const hw::AddressVector& path) : rdmadev_ah(owner), vector(path) {}

  const hw::AddressVector vector;
};

}  // namespace rdmadev::mlx5
