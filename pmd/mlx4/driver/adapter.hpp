// What the objects of one device share.
#pragma once

#include "lib/rdmadev/number_table.hpp"
#include "pmd/mlx4/driver/lifecycle.hpp"
#include "pmd/mlx4/driver/port.hpp"

namespace rdmadev::mlx4 {

class CompletionQueue;
class QueuePair;
class SharedReceiveQueue;

struct Adapter : Lifecycle {
  using Lifecycle::Lifecycle;

  Port port{firmware, caps};
  DmaLinePool doorbell_records{device.memory()};
  NumberTable<CompletionQueue> cqs;
  NumberTable<QueuePair> qps;
  NumberTable<SharedReceiveQueue> srqs;
};

}  // namespace rdmadev::mlx4
