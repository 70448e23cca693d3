// The port's counters, and the sets in which its QPs count.
#pragma once

#include "pmd/mlx5/driver/port_registers.hpp"
#include "pmd/mlx5/hw/counters.hpp"

namespace rdmadev::mlx5 {

class Counters {
 public:
  Counters(Firmware& firmware, const Capabilities& caps) : firmware_(firmware), caps_(caps) {}

  Result<> start(const PortFeatures& features);
  Result<> stop();

  // For QPs with no set of their own. 0 on a card that has no sets.
  uint32_t shared_set() const { return shared_set_; }
  Result<uint32_t> add_set();
  // What it counted stays in the port's sums.
  std::unique_ptr<Job> start_remove_set(uint32_t set);
  Result<> remove_set(uint32_t set) { return firmware_.wait(*start_remove_set(set)); }

  Result<CounterList> read_port();
  Result<CounterList> read_set(uint32_t set);
  Result<> describe_pauses(rdmadev_ethernet_info& info);

 private:
  // In the order of fields_.
  using Values = reserve::Vector<uint64_t>;

  std::unique_ptr<Job> start_refresh(Values& values, uint32_t set);
  Result<> refresh(uint32_t set, Values& values);
  CounterList named(const Values& values) const;
  Result<> read_pauses(uint8_t priorities, rdmadev_ethernet_info& counts);
  Result<CounterList> read_wire();

  Firmware& firmware_;
  const Capabilities& caps_;
  std::vector<std::pair<std::string_view, Field<hw::QueryQCounterOut>>> fields_;
  reserve::Map<uint32_t, Values> sets_;
  uint32_t shared_set_ = 0;
  Values removed_;
  bool counts_icrc_errors_ = false;
  bool counts_pauses_ = false;
  uint8_t lossless_priorities_ = 0;  // a bit for each
  CounterList wire_at_start_;        // these outlive a function's reset
};

}  // namespace rdmadev::mlx5
