// The rings of frames that light L2 and Ethernet have in common.
#pragma once

#include "lib/emu/card/offloads.hpp"
#include "pmd/qedr/emu/rings.hpp"
#include "pmd/qedr/hw/light_l2.hpp"

namespace rdmadev::qedr::emu {

namespace offloads = generic::offloads;

class TransmitRing {
 public:
  static constexpr uint32_t descriptor_size = 16;
  using Descriptor = std::array<std::byte, descriptor_size>;

  struct Outgoing {
    reserve::Vector<offloads::Frame> frames;
    bool is_roce = false;
    bool loops_back = false;
  };
  // What differs between the two kinds. `finish` gets the bytes that the descriptors point to.
  struct Kind {
    uint32_t (*descriptor_count)(const Descriptor& first);
    Result<Outgoing> (*finish)(std::span<const Descriptor> descriptors, offloads::Frame bytes);
  };

  template <class Start>
  static Result<TransmitRing> create(Card& card, ConstView<Start> request, Kind kind) {
    return TransmitRing{
        card,
        RDMADEV_TRY(PagedRing::create(card.dma, request.get(Start::pbl_base_addr),
                                      request.get(Start::pbl_size), DmaDirection::read)),
        RDMADEV_TRY(StatusIndex::of(request.get(Start::sb_id), request.get(Start::sb_index))),
        kind};
  }

  void ring(uint16_t producer) { produced_ = producer; }
  bool has_frames() const { return consumed_ != produced_; }
  // Sends one frame, or all parts of a large one, as far as the link takes them.
  bool transmit();

 private:
  TransmitRing(Card& card, PagedRing ring, StatusIndex status, Kind kind)
      : card_(card), ring_(ring), status_(status), kind_(kind) {}
  Result<Outgoing> fetch();

  Card& card_;
  PagedRing ring_;
  StatusIndex status_;
  Kind kind_;
  uint32_t place_ = 0;
  uint16_t produced_ = 0;
  uint16_t fetched_ = 0;
  uint16_t consumed_ = 0;
  Outgoing outgoing_;
};

// Buffers, in pages that each end with the next one's address, and 32-byte completions.
class ReceiveRings {
 public:
  template <class Start>
  static Result<ReceiveRings> create(Card& card, ConstView<Start> request, uint32_t descriptor_size,
                                     uint32_t producers_address) {
    return ReceiveRings{
        card,
        RDMADEV_TRY(PagedRing::create(card.dma, request.get(Start::cqe_pbl_addr),
                                      request.get(Start::num_of_pbl_pages), DmaDirection::write)),
        RDMADEV_TRY(StatusIndex::of(request.get(Start::sb_id), request.get(Start::sb_index))),
        request.get(Start::bd_base),
        descriptor_size,
        producers_address};
  }

  // Whether a completion and so many buffers are posted.
  bool has_room(uint32_t buffers) const;
  // Only if there is room. A descriptor of 8 bytes has no length.
  Record<hw::Ll2RxBd> take_buffer();
  void complete(std::span<const std::byte, 32> cqe);

 private:
  ReceiveRings(Card& card, PagedRing completions, StatusIndex status, uint64_t first_page,
               uint32_t descriptor_size, uint32_t producers_address)
      : card_(card),
        completions_(completions),
        status_(status),
        page_(first_page),
        descriptor_size_(descriptor_size),
        producers_address_(producers_address) {}

  // The count of descriptors after any link that it has come to.
  uint16_t past_link(uint16_t count) const;

  Card& card_;
  PagedRing completions_;
  StatusIndex status_;
  uint64_t page_;
  uint32_t descriptor_size_;
  uint32_t producers_address_;
  uint32_t place_ = 0;
  uint16_t taken_ = 0;
  uint16_t completed_ = 0;
};

}  // namespace rdmadev::qedr::emu
