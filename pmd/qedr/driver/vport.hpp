// The function's virtual Ethernet port, with one queue each way for ARP and neighbour discovery.
// Linux has it running whenever RoCE does, and so does this driver.
#pragma once

#include "pmd/qedr/driver/packet_rings.hpp"
#include "pmd/qedr/driver/port.hpp"

namespace rdmadev::qedr {

class Vport {
 public:
  Vport(Lifecycle& card, const Port& port)
      : card_(card), port_(port), sends_(card.doorbells, connection::ethernet_send) {}

  Result<> start();
  // Undoes as much as start() did.
  Result<> stop();
  // The vport drops what it receives while there is no such queue.
  Result<std::unique_ptr<FrameQueue>> open_frames();

 private:
  class Frames;

  Ramrod vport_start() const;
  Ramrod receive_start() const;
  Ramrod send_start() const;
  Ramrod add_filter(hw::FilterType type) const;
  Ramrod set_active(bool active) const;
  Ramrod set_listening(bool listening) const;
  // If `doing` succeeds, stop() will post `undoing`.
  Result<> step(Ramrod doing, Ramrod undoing);

  Lifecycle& card_;
  const Port& port_;
  PacketReceiveRing receives_;
  PacketSendRing sends_;
  Ramrods undo_;
};

}  // namespace rdmadev::qedr
