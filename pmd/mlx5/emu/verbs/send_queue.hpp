// A QP's send queue: fetches WQEs from host memory and decodes them for the transport.
#pragma once

#include "pmd/mlx5/emu/verbs/common.hpp"
#include "pmd/mlx5/emu/verbs/wqe_reader.hpp"

namespace rdmadev::mlx5::emu {

// What a send WQE's cookie holds.
struct SendCookie {
  uint16_t index;
  hw::WqeOpcode opcode;
  bool forces_event;
  // It failed a check that depends on what came before it, and fails again when it is reloaded.
  generic::Status fault;

  static SendCookie from(uint64_t cookie) {
    return {static_cast<uint16_t>(cookie), static_cast<hw::WqeOpcode>(cookie >> 16 & 0xff),
            (cookie >> 24 & 1) != 0, static_cast<generic::Status>(cookie >> 32 & 0xff)};
  }
  uint64_t packed() const {
    return index | uint64_t{to_underlying(opcode)} << 16 | uint64_t{forces_event} << 24 |
           uint64_t{to_underlying(fault)} << 32;
  }
};

class SendQueue {
 public:
  struct Parts {
    QueueMemory memory;
    uint64_t offset;  // of the first basic block in that memory
    uint32_t log_size;
    DoorbellRecord producer;
    Use<Uar> uar;
  };

  enum class Poll : uint8_t { empty, ready, broken };

  SendQueue(Hca& hca, uint32_t qpn, hw::ServiceType service, Parts parts);

  // False for a doorbell on another UAR than the QP's.
  bool ring(uint32_t uar) {
    const bool own = uar == parts_.uar->number();
    rung_ |= own;
    return own;
  }

  // Whether the WQE with this index is the next, and no older one is left to fetch.
  bool awaits(uint32_t uar, uint16_t index) const {
    return uar == parts_.uar->number() && !rung_ && fetched_ == posted_ && index == fetched_;
  }
  // That WQE, as it was written to a BlueFlame register. Neither the ring nor the doorbell record
  // is read for it, unless it must be sent again.
  void take_blueflame(std::span<const std::byte> wqe);

  Poll poll() { return fetched_ != posted_ ? Poll::ready : read_record(); }
  // Only when ready. A local request's inline_data is its whole WQE.
  void fetch(generic::SendWqe& wqe);
  void reload(generic::SendWqe& wqe);
  void rewind();

  uint16_t fetched() const { return fetched_; }
  uint16_t posted() const { return posted_; }

 private:
  Poll read_record();
  std::span<const std::byte> take_next(generic::SendWqe& wqe);
  std::span<const std::byte> take_from_blueflame(generic::SendWqe& wqe);
  void log_wqe(std::span<const std::byte> bytes) const;
  const std::byte* block(uint32_t index);
  std::span<const std::byte> load_wqe(uint16_t index, generic::SendWqe& wqe);
  std::span<const std::byte> join_blocks(uint16_t index, size_t size, generic::SendWqe& wqe);
  void decode(uint16_t index, std::span<const std::byte> bytes, generic::SendWqe& wqe) const;
  void decode_as(hw::ServiceType service, hw::WqeOpcode opcode, uint16_t index,
                 const hw::ControlSegment& control, std::span<const std::byte> bytes,
                 WqeReader reader, generic::SendWqe& wqe) const;
  void decode_request(hw::ServiceType service, hw::WqeOpcode opcode, WqeReader& reader,
                      generic::SendWqe& wqe) const;
  void decode_address(const hw::AddressVector& av, generic::SendWqe& wqe) const;
  void decode_payload(WqeReader& reader, generic::SendWqe& wqe) const;
  void check_fence(const hw::ControlSegment& control, generic::SendWqe& wqe);
  [[gnu::cold]] void reject(generic::SendWqe& wqe, const char* reason) const;
  [[gnu::cold]] void reject_for_good(generic::SendWqe& wqe, generic::Status status,
                                     const char* reason) const;

  Parts parts_;
  CommandLog& log_;
  const generic::Dma& dma_;
  uint32_t qpn_;
  hw::ServiceType service_;
  bool ethernet_;
  uint16_t fetched_ = 0;
  uint16_t posted_ = 0;  // as last read from the doorbell record
  bool rung_ = false;
  reserve::Vector<std::byte> blueflame_;     // the next WQE, if it came that way
  reserve::Vector<uint32_t> unfenced_keys_;  // indexes of keys that UMRs may still be changing
};

}  // namespace rdmadev::mlx5::emu
