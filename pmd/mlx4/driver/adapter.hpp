// What the objects of one device share.
#pragma once

#include "lib/rdmadev/number_table.hpp"
#include "pmd/mlx4/driver/lifecycle.hpp"
#include "pmd/mlx4/driver/port.hpp"
#include "pmd/mlx4/driver/uars.hpp"

namespace rdmadev::mlx4 {

class CompletionQueue;
class QueuePair;
class SharedReceiveQueue;

// Without their spare bits the numbers lie close together. Linux's driver, too, leaves them out
// when it looks up the QP of a completion or an event.
class QpsByNumber {
 public:
  QueuePair* find(uint32_t number) const { return table_.find(number & ~spare_qp_bits); }
  void set(uint32_t number, QueuePair* qp) { table_.set(number & ~spare_qp_bits, qp); }

 private:
  NumberTable<QueuePair> table_;
};

struct Adapter : Lifecycle {
  using Lifecycle::Lifecycle;

  Port port{firmware, caps};
  Uars uars{*this};
  DmaLinePool doorbell_records{device.memory()};
  NumberTable<CompletionQueue> cqs;
  QpsByNumber qps;
  NumberTable<SharedReceiveQueue> srqs;
};

}  // namespace rdmadev::mlx4
