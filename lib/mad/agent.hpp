// The object behind a public agent: its events wait in a ring, for whichever lcore polls it.
#pragma once

#include <rte_ring.h>

#include "lib/mad/dispatcher.hpp"
#include "lib/mad/manager.hpp"
#include "lib/rdmadev/device.hpp"

struct rdmadev_mad_agent {
  static constexpr unsigned capacity = 4096;

  rdmadev_mad_agent(rdmadev::mad::Manager& owner, uint32_t agent_flags);
  rdmadev_mad_agent(const rdmadev_mad_agent&) = delete;
  // These two need the management lock.
  ~rdmadev_mad_agent();
  bool push(rdmadev::mad::Event& event);

  rdmadev::Management& management() const { return manager.device().management(); }

  rdmadev::mad::Manager& manager;
  const uint32_t flags;
  rdmadev::mad::AgentId id = rdmadev::mad::no_agent;
  uint32_t sa_queries = 0;
  rte_ring ring;
  std::array<rdmadev_mad_event, capacity> slots;  // a ring's elements follow its header
};
