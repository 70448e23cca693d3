// The light-L2 connection that carries QP1. Software builds its headers.
#pragma once

#include "lib/wire/parse.hpp"
#include "pmd/qedr/emu/frame_rings.hpp"

namespace rdmadev::qedr::emu {

class LightL2 {
 public:
  explicit LightL2(Card& card) : card_(card) {}

  Result<> execute(const Ramrod& ramrod);
  bool in_use() const { return receive_ || transmit_; }

  // False for another context's doorbell.
  bool ring(uint16_t cid, uint16_t producer);
  bool has_frames() const { return transmit_ && transmit_->has_frames(); }
  bool transmit() { return has_frames() && transmit_->transmit(); }
  // A RoCE packet that no QP has taken.
  void receive(const wire::Packet& packet);

 private:
  Result<> start_receive(const Ramrod& ramrod);
  Result<> start_transmit(const Ramrod& ramrod);
  bool passes_filter(const wire::Mac& mac) const;

  Card& card_;
  std::optional<ReceiveRings> receive_;
  std::optional<TransmitRing> transmit_;
  uint16_t transmit_cid_ = 0;
};

}  // namespace rdmadev::qedr::emu
