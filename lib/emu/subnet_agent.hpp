// An InfiniBand port's subnet and performance management agents, which a card keeps in firmware.
#pragma once

#include <functional>
#include <string>

#include "lib/emu/performance_agent.hpp"
#include "lib/wire/mad.hpp"
#include "lib/wire/mad_attributes.hpp"

namespace rdmadev::emu {

enum class SubnetEvent : uint8_t { active, initialized, lid, pkeys, gid, sm, client_reregister };

// A port that has a LID at power-on starts active, as if a subnet manager had configured it. One
// with lid=0 starts in INIT.
class SubnetAgent {
 public:
  static constexpr size_t pkey_table_size = Port::Subnet::pkey_table_size;
  static constexpr size_t guid_table_size = 8;
  // The capabilities that software announces: SM, CM, SNMP, device management and vendor classes.
  static constexpr uint32_t settable_capabilities = 1 << 1 | 1 << 16 | 1 << 17 | 1 << 19 | 1 << 20;

  enum class ExtendedSpeed : uint8_t { fdr = 1, edr = 2 };

  SubnetAgent(Port& port, uint16_t device_id, std::string description,
              ExtendedSpeed speed = ExtendedSpeed::fdr);

  static Record<wire::PortInfo> port_info_at_power_on(ExtendedSpeed speed);
  // Writes the NodeInfo of a channel adapter with one port.
  static View<wire::NodeInfo> describe_node(std::span<std::byte> data, uint64_t guid);

  // For a card with several ports. It takes effect at the next reset().
  void share_node(uint64_t node_guid, uint32_t port_number, uint32_t port_count) {
    node_guid_ = node_guid;
    port_number_ = port_number;
    port_count_ = port_count;
  }

  // After Port::reset(). The handler stays.
  void reset();
  // What a subnet manager's Set has changed. The family reports the link itself.
  void on_event(std::function<void(SubnetEvent)> handler) { handler_ = std::move(handler); }
  // The family calls this when the link has changed. A managed port is back in INIT after it.
  void link_changed();

  // MAD_IFC: writes the response over the request. False if the M_Key forbids any.
  bool answer(std::span<std::byte, wire::mad_size> mad, bool check_m_key);

  Record<wire::PortInfo> port_info() const;
  bool active() const;
  uint16_t pkey(size_t index) const { return port_.subnet.pkeys.at(index); }
  std::span<std::byte, 64> description() { return description_; }
  void set_capabilities(uint32_t mask);
  uint32_t capabilities() const;

 private:
  using Data = std::span<std::byte>;
  // Each returns the MAD's status.
  uint16_t answer_subnet(wire::SubnetAttribute attribute, uint32_t modifier, bool set, Data data);
  uint16_t set_port_info(ConstView<wire::PortInfo> wanted);
  uint16_t access_pkeys(uint32_t block, bool set, Data data);
  uint16_t access_guids(uint32_t block, bool set, Data data);
  void publish_gids();
  void enter(uint32_t state);
  bool admits_stranger(bool set);
  void raise_if(bool happened, SubnetEvent event) const;

  Port& port_;
  uint64_t node_guid_ = port_.guid();
  uint32_t port_number_ = 1;
  uint32_t port_count_ = 1;
  uint16_t device_id_;
  ExtendedSpeed speed_;
  std::string first_description_;
  bool managed_ = false;
  Record<wire::PortInfo> info_;
  std::array<std::byte, 64> description_{};
  std::array<uint64_t, guid_table_size> guids_{};
  PerformanceAgent performance_{};
  std::function<void(SubnetEvent)> handler_;
};

}  // namespace rdmadev::emu
