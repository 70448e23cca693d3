// What exists from INIT_HCA until TEARDOWN_HCA or a reset, and what RDMA and Ethernet queues are
// built on. They are made after it and destroyed before it, so nothing needs a reset().
#pragma once

#include "pmd/mlx5/emu/capabilities.hpp"
#include "pmd/mlx5/emu/command_table.hpp"
#include "pmd/mlx5/emu/event_queue.hpp"
#include "pmd/mlx5/emu/options.hpp"
#include "pmd/mlx5/emu/queue_counter.hpp"
#include "pmd/mlx5/emu/umem.hpp"
#include "pmd/mlx5/emu/vport.hpp"

namespace rdmadev::mlx5::emu {

struct ProtectionDomain : Object {
  using Object::Object;
};

// The parts of the card that outlive an Hca.
struct Card {
  PciHost& host;
  rdmadev::emu::Dma& dma;
  FirmwarePages& pages;
  CommandLog& log;
  Vport& vport;
};

class Hca {
 public:
  Hca(Card card, const Capabilities& capabilities, uint16_t issi);

  PciHost& host() const { return card_.host; }
  rdmadev::emu::Dma& dma() const { return card_.dma; }
  FirmwarePages& pages() const { return card_.pages; }
  CommandLog& log() const { return card_.log; }
  const rdmadev::emu::Engines& engines() const { return card_.vport.port().engines(); }
  Vport& vport() const { return card_.vport; }

  // The current values, which are fixed from INIT_HCA on.
  const Capabilities& capabilities() const { return capabilities_; }
  uint32_t capability(Field<hw::CmdHcaCap> field) const {
    return capabilities_.general.view().get(field);
  }
  uint16_t issi() const { return issi_; }

  CommandTable& commands() { return commands_; }
  const ObjectTable<ProtectionDomain>& pds() const { return pds_; }
  const ObjectTable<QueueCounter>& counter_sets() const { return counter_sets_; }
  const UarTable& uars() const { return uars_; }
  const ObjectTable<EventQueue>& eqs() const { return eqs_; }

  // Goes to the EQ that subscribes to its type, if there is one.
  void post_event(const hw::Eqe& event);
  bool subscribed(hw::EventType type) const { return subscriber(type) != nullptr; }

  unsigned uar_shift() const;
  void ring_eq(uint32_t uar, uint32_t value, bool arm);

 private:
  Outcome<> create_eq(const Call<hw::CreateEqIn, hw::CreateEqOut>& call);
  Outcome<> destroy_eq(const Call<hw::DestroyEqIn>& call);
  Outcome<> query_eq(const Call<hw::QueryEqIn, hw::QueryEqOut>& call);
  EventQueue* subscriber(hw::EventType type) const;

  Card card_;
  Capabilities capabilities_;
  uint16_t issi_;
  CommandTable commands_;
  ObjectTable<ProtectionDomain> pds_;
  ObjectTable<QueueCounter> counter_sets_;
  ObjectTable<UserMemory> umems_;
  UarTable uars_;
  ObjectTable<EventQueue> eqs_;
  std::array<EventQueue*, 64> subscribers_{};
};

}  // namespace rdmadev::mlx5::emu
