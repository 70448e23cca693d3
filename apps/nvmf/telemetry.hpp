// Controllers and namespaces, under /nvmf/ in DPDK's telemetry.
#pragma once

#include "lib/nvmf/subsystem.hpp"

namespace nvmf {

// The commands show a target's subsystems for as long as this exists. There is one at a time.
class Telemetry {
 public:
  explicit Telemetry(Subsystems& subsystems);
  Telemetry(const Telemetry&) = delete;
  ~Telemetry();
};

}  // namespace nvmf
