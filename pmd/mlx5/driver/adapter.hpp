// What the objects of one device share.
#pragma once

#include "lib/rdmadev/number_table.hpp"
#include "pmd/mlx5/driver/counters.hpp"
#include "pmd/mlx5/driver/key_cache.hpp"
#include "pmd/mlx5/driver/lifecycle.hpp"
#include "pmd/mlx5/driver/port.hpp"
#include "pmd/mlx5/driver/uars.hpp"

namespace rdmadev::mlx5 {

class CompletionQueue;
class MemoryRegion;
class MemoryWindow;
class QueuePair;
class SharedReceiveQueue;

struct Adapter {
  Adapter(Device& owner, std::optional<Duration> timeout, Firmware::EventHandler on_event)
      : device(owner), firmware(owner, timeout, std::move(on_event)) {}

  Device& device;
  Firmware firmware;
  Lifecycle lifecycle{device.function(), firmware};
  const Capabilities& caps = lifecycle.capabilities();
  Port port{firmware, caps};
  Counters counters{firmware, caps};
  Uars uars{*this};
  DmaLinePool doorbell_records{device.memory()};
  uint8_t last_key_byte = arc4random();

  NumberTable<CompletionQueue> cqs;
  NumberTable<QueuePair> qps;
  NumberTable<SharedReceiveQueue> srqs;
  // These three go by key index.
  NumberTable<MemoryWindow> windows;
  NumberTable<MemoryRegion> ordinary_regions;
  NumberTable<MemoryRegion> fast_regions;

  UmrQueue umr_queue{*this};
  KeyCache key_cache{*this};
};

}  // namespace rdmadev::mlx5
