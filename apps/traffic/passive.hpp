// The server of a test in which the device does all of the server's work.
#pragma once

#include "apps/traffic/endpoint.hpp"

namespace traffic {

class Passive final : public Side {
 public:
  Passive(const Setting& setting, uint32_t slots = 0)
      : Side(setting), endpoint_(setting, {.slots = slots, .exposed_slots = true}) {}

  // Gives a slot the pattern of the first message that uses it, for the client to READ.
  void fill_slot(uint32_t lane, uint32_t slot) {
    fill(endpoint_.exposed(lane, slot), own_pattern(lane, slot));
  }

  void aim(uint64_t) override {}
  void step() override { endpoint_.poll(); }

 private:
  Link& link() override { return endpoint_; }

  Endpoint endpoint_;
};

}  // namespace traffic
