// The function's Ethernet vport: its filters and its queues.
#pragma once

#include "pmd/qedr/emu/frame_rings.hpp"
#include "pmd/qedr/hw/ethernet.hpp"

namespace rdmadev::qedr::emu {

class Ethernet {
 public:
  explicit Ethernet(Card& card) : card_(card) {}

  Result<> execute(Ramrod& ramrod);
  bool in_use() const { return vport_.has_value(); }

  // False for another context's doorbell.
  bool ring(uint16_t cid, uint16_t producer);
  bool has_frames() const { return busy_; }
  bool transmit() { return busy_ && transmit_from_each(); }
  void receive(std::span<const std::byte> frame);

 private:
  struct Vport {
    bool accepts(const wire::Mac& destination) const;

    uint32_t mtu;
    uint32_t rx_mode;
    uint32_t placement_offset;
    bool strips_vlan;
    bool receives = false;
    reserve::Set<wire::Mac> macs;
    std::array<uint8_t, 32> multicast_bins{};
  };
  struct ReceiveQueue {
    ReceiveRings rings;
    uint32_t buffer_size;
  };

  Result<> start_vport(const Ramrod& ramrod);
  Result<> update_vport(const Ramrod& ramrod, Vport& vport);
  Result<> update_filters(const Ramrod& ramrod, Vport& vport);
  Result<> start_receive(const Ramrod& ramrod);
  Result<> stop_receive(Ramrod& ramrod);
  Result<> start_transmit(const Ramrod& ramrod);
  bool transmit_from_each();

  Card& card_;
  std::optional<Vport> vport_;
  // By context.
  reserve::Map<uint16_t, ReceiveQueue> receive_queues_;
  reserve::Map<uint16_t, TransmitRing> transmit_queues_;
  bool busy_ = false;
};

}  // namespace rdmadev::qedr::emu
