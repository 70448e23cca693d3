// What the RDMA objects of one device share.
#pragma once

#include "lib/rdmadev/numbers.hpp"
#include "pmd/qedr/driver/port.hpp"

namespace rdmadev::qedr {

class CompletionQueue;
class QueuePair;
class SharedReceiveQueue;

// Finds an object by the handle that the firmware gives back, which is its place here. One thread
// at a time changes it, while any may read it.
template <class T, size_t size>
class HandleTable {
 public:
  T* find(uint64_t handle) const {
    return handle < size ? objects_[handle].load(std::memory_order_acquire) : nullptr;
  }
  void set(uint32_t handle, T* object) { objects_[handle] = object; }

 private:
  std::array<std::atomic<T*>, size> objects_{};
};

struct Adapter : Lifecycle {
  // So that the notification queue has room for them all.
  static constexpr uint32_t cq_count = 16383;
  static constexpr uint32_t qp_count = connection::roce_count / 2;

  using Lifecycle::Lifecycle;

  // After bring_up().
  Result<> start_rdma();
  Result<> stop_rdma();

  // Any thread may call the first.
  bool has_notification() const {
    return status_blocks.notifications().read() != notified_.load(std::memory_order_relaxed);
  }
  void take_notifications();

  Port port{*this};
  NumberPool pd_numbers{"protection domains", 0, 1U << 16};
  // A CQ and a QP may have one connection, since they use different parts of its context.
  NumberPool cq_numbers{"CQs", 0, cq_count};
  NumberPool qp_pairs{"QPs", 0, qp_count};
  NumberPool srq_numbers{"shared receive queues", Contexts::first_srq,
                         Contexts::first_srq + Contexts::srq_count};
  NumberPool tasks;
  DmaLinePool lines{device.memory()};
  HandleTable<CompletionQueue, cq_count> cqs;
  HandleTable<QueuePair, qp_count> qps;
  HandleTable<SharedReceiveQueue, Contexts::first_srq + Contexts::srq_count> srqs;
  // The firmware tells a connection's new CQ from its last one by this.
  std::bitset<cq_count> cq_toggles;
  // Halves of QPs that have been destroyed, and that the firmware has not yet let go of.
  std::bitset<connection::roce_count> retiring;

 private:
  QueueMemory notifications_;
  std::atomic<uint16_t> notified_ = 0;
  bool rdma_started_ = false;
};

inline uint32_t number_of(const rdmadev_pd& pd) {
  return *static_cast<const Domain<rdmadev_pd>&>(pd).number;
}

}  // namespace rdmadev::qedr
