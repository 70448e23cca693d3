// Send and receive queues: their WQEs, read from host memory and decoded for the transport.
#pragma once

#include "lib/emu/work.hpp"
#include "pmd/qedr/emu/rings.hpp"
#include "pmd/qedr/hw/wqe.hpp"

namespace rdmadev::qedr::emu {

// What a send WQE's cookie holds.
struct SendCookie {
  uint32_t place;
  uint16_t count;  // of the WQEs up to and with this one
  uint16_t unused = 0;
};

class SendQueue {
 public:
  SendQueue(PagedRing ring, bool signals_all) : ring_(ring), signals_all_(signals_all) {}

  void ring(uint16_t producer) { produced_ = producer; }
  uint16_t produced() const { return produced_; }
  bool ready() const { return fetched_ != produced_; }

  // Only when ready. Each gives the reason why the WQE is malformed, or null. The inline_data of a
  // local request is its whole WQE.
  const char* fetch(generic::SendWqe& wqe);
  const char* reload(generic::SendWqe& wqe);

 private:
  const char* decode(const hw::WqeHeader& header, uint32_t place, generic::SendWqe& wqe);

  PagedRing ring_;
  bool signals_all_;
  uint32_t place_ = 0;
  uint16_t produced_ = 0;
  uint16_t fetched_ = 0;
  uint8_t previous_size_ = 0;
};

class ReceiveQueue {
 public:
  explicit ReceiveQueue(PagedRing ring) : ring_(ring) {}

  void ring(uint16_t producer) { produced_ = producer; }
  // The cookie is the count of WQEs up to and with this one.
  generic::Take take(generic::ReceiveWqe& wqe);
  // Takes all that is posted, and gives the new count if there was any.
  std::optional<uint16_t> take_all();

 private:
  PagedRing ring_;
  uint32_t place_ = 0;
  uint16_t produced_ = 0;
  uint16_t taken_ = 0;
};

class Srq {
 public:
  static Result<std::shared_ptr<Srq>> create(Card& card, ConstView<hw::CreateSrq> request,
                                             EventRing& events);
  Srq(generic::Dma& dma, ConstView<hw::CreateSrq> request, PagedRing ring, EventRing& events);

  uint16_t number() const { return number_; }
  void arm(uint32_t limit) { limit_ = limit; }
  // The cookie is the driver's wr_id.
  generic::Take take(generic::ReceiveWqe& wqe);

 private:
  generic::Dma& dma_;
  PagedRing ring_;
  EventRing& events_;
  Iova producers_;
  uint16_t number_;
  uint32_t pd_;
  uint32_t place_ = 0;
  uint32_t taken_ = 0;
  uint32_t limit_ = 0;
};

}  // namespace rdmadev::qedr::emu
