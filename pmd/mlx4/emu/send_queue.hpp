// A QP's send queue: fetches WQEs from host memory and decodes them for the transport.
#pragma once

#include "pmd/mlx4/emu/payload.hpp"
#include "pmd/mlx4/emu/receive_queue.hpp"
#include "pmd/mlx4/hw/qp.hpp"

namespace rdmadev::mlx4::emu {

// What a send WQE's cookie holds.
struct SendCookie {
  uint32_t index;
  uint16_t strides;
  hw::WqeOpcode opcode;
  uint8_t unused = 0;
};

class SendQueue {
 public:
  SendQueue(const Card& card, uint32_t qpn, ConstView<hw::QpContext> context, QueueBuffer buffer,
            QueueShape shape);

  // Before RST2INIT: every WQE must be the driver's, and stamped.
  Result<> check_initial_state();
  // Of datagrams: the QP's port, and an index in its MAC table.
  void set_source(const PortControl& port, uint32_t mac_index) {
    port_ = &port;
    source_mac_index_ = mac_index;
  }

  // Whether the next WQE is the card's. If not, the card reads ahead in it.
  bool ready() {
    const std::byte* const control = buffer_.at(shape_.place(fetched_));
    if (control != nullptr && (acquire_word(control) >> 31) == (fetched_ >> shape_.log_size & 1)) {
      return true;
    }
    if (control != nullptr && checks_stamps_) {
      read_ahead(control);
    }
    return false;
  }

  // The next WQE, as it was written to a BlueFlame register. It is used in place of the ring's
  // copy, unless it must be sent again.
  void take_blueflame(std::span<const std::byte> wqe);

  // Only when ready. The inline_data of a local request or a frame is its whole WQE.
  void fetch(generic::SendWqe& wqe);
  void reload(generic::SendWqe& wqe);
  // The driver may reuse what lies before a WQE that has a CQE.
  void report(SendCookie cookie) { reported_ = cookie.index + cookie.strides; }
  uint32_t fetched() const { return fetched_; }

  // A CQE has no room for the reason, so it goes to the debug log.
  [[gnu::cold]] void explain(const char* reason) const;

 private:
  using Block = std::array<std::byte, hw::wqe_block_size>;

  void choose_fetch();
  std::span<const std::byte> take_next(generic::SendWqe& wqe);
  bool decode_plain(uint32_t index, generic::SendWqe& wqe);
  void log_wqe(std::span<const std::byte> bytes) const;
  void fetch_any(generic::SendWqe& wqe);
  void read_ahead(const std::byte* control);
  bool differs_from_read_ahead(std::span<const std::byte> bytes) const;
  std::span<const std::byte> load_wqe(uint32_t index, generic::SendWqe& wqe);
  void decode(uint32_t index, std::span<const std::byte> bytes, generic::SendWqe& wqe) const;
  const char* decode_request(const hw::ControlSegment& control, std::span<const std::byte> bytes,
                             generic::SendWqe& wqe) const;
  const char* decode_address(const hw::DatagramSegment& datagram, generic::SendWqe& wqe) const;
  [[gnu::cold]] void reject(generic::SendWqe& wqe, const char* reason) const;

  const Card& card_;
  QueueBuffer buffer_;
  QueueShape shape_;
  uint32_t qpn_;
  uint32_t pd_;
  hw::QpService service_;
  uint32_t opcodes_;        // a bit for each that the service has
  uint32_t capacity_;       // in strides, less the headroom
  bool has_plain_ = false;  // decode_plain() may take the next WQE
  bool checks_stamps_;
  const PortControl* port_ = nullptr;
  uint32_t source_mac_index_ = 0;
  uint32_t fetched_ = 0;
  uint32_t reported_ = 0;
  // The blocks of the next WQE that had no stamp when they were read ahead, by their offsets.
  reserve::Vector<std::pair<size_t, Block>> read_ahead_;
  reserve::Vector<std::byte> blueflame_;  // the next WQE, if it came that way
};

}  // namespace rdmadev::mlx4::emu
