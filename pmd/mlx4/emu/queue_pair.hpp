// A QP as the transport sees it: a source of WQEs, and a writer of CQEs and events.
#pragma once

#include "lib/emu/card/offloads.hpp"
#include "lib/emu/engine/protection.hpp"
#include "pmd/mlx4/emu/send_queue.hpp"

namespace rdmadev::mlx4::emu {

// Frames whose headers software has built, on their way to the link.
struct FrameBacklog {
  static constexpr size_t limit = 64;

  struct Entry {
    generic::offloads::Frame frame;
    bool transport_packet;
    bool loop_back;
    generic::Port* port;
  };

  reserve::Deque<Entry> entries;
  reserve::Vector<uint32_t> waiting_qps;
};

// It exists from RST2INIT to 2RST.
class QueuePair final : private generic::WorkQueues {
 public:
  // Each is there only if the QP needs it.
  struct Parts {
    std::optional<SendQueue> send_queue;
    std::optional<ReceiveQueue> receive_queue;
    std::shared_ptr<Srq> srq;
    std::shared_ptr<Cq> send_cq;
    std::shared_ptr<Cq> receive_cq;
  };

  QueuePair(const Card& card, const Srqs& srqs, FrameBacklog& backlog, uint32_t number,
            generic::QpType type, IcmContext<hw::QpContext> home, ConstView<hw::QpContext> context,
            Parts parts);

  // Moves the QP to this port. False if that has such a QP already.
  bool join(PortControl& port);
  uint32_t number() const { return number_; }
  bool is_ethernet() const { return ethernet_; }

  // False for a doorbell on another UAR than the QP's.
  bool ring(uint32_t uar) {
    if (uar == uar_) [[likely]] {
      transport_->ring_send();
    }
    return uar == uar_;
  }
  // Whether the WQE with this index is the next to fetch.
  bool awaits(uint32_t uar, uint16_t index) const {
    return uar == uar_ && parts_.send_queue &&
           static_cast<uint16_t>(parts_.send_queue->fetched()) == index;
  }
  void take_blueflame(std::span<const std::byte> wqe) {
    parts_.send_queue->take_blueflame(wqe);
    transport_->ring_send();
  }
  // With no doorbell. True if a WQE was waiting.
  bool look_for_work();

  // transitions.cpp
  Result<> start();
  Result<> modify(Command& command);
  Result<Record<hw::QpContext>> query() const;

  // frames.cpp. An RSS QP gives the number of the QP that is to get the frame.
  std::optional<uint32_t> spread(const generic::offloads::FrameHeaders& headers,
                                 uint32_t& hash) const;
  bool receive_frame(std::span<const std::byte> frame,
                     const generic::offloads::FrameHeaders& headers, uint32_t hash);

 private:
  bool fetch_send(generic::SendWqe& wqe) override;
  void reload_send(generic::SendWqe& wqe) override { parts_.send_queue->reload(wqe); }
  generic::Status execute_local(const generic::SendWqe& wqe) override;
  void complete_send(const generic::SendCompletion& completion) override;
  generic::Take take_receive(const generic::Arrival& arrival, generic::ReceiveWqe& wqe) override;
  void complete_receive(const generic::ReceiveCompletion& completion) override;
  void flush_receives() override;
  std::optional<uint32_t> xrc_srq_pd(uint32_t srq) override;
  void raise(generic::QpEvent event) override;

  Verdict change_key(hw::WqeOpcode opcode, generic::WqeReader reader);
  Srq* xrc_srq(uint32_t number) const;
  void describe_source(const generic::ReceiveCompletion& completion, hw::Cqe& cqe) const;
  void push(Cq& cq, const hw::Cqe& cqe, bool solicited);
  void push_error(Cq& cq, const hw::Cqe& cqe, generic::Status status);

  // transitions.cpp
  hw::QpState state() const;
  Result<> follow_schedule(ConstView<hw::QpContext> context);
  Result<generic::Path> path_of(ConstView<hw::QpContext> context) const;
  Result<generic::QpAttributes> attributes_of(ConstView<hw::QpContext> context,
                                              generic::QpState state) const;
  Result<> enter(generic::QpState state, const Record<hw::QpContext>& context, bool notify_drained);

  // frames.cpp
  generic::Protection protection(uint32_t pd) const;
  Verdict send_frame(std::span<const std::byte> wqe);
  Verdict finish_packet(const hw::MlxSegment& control, FrameBacklog::Entry& entry) const;
  void finish_ethernet(const hw::ControlSegment& control, FrameBacklog::Entry& entry) const;

  const Card& card_;
  const Srqs& srqs_;
  FrameBacklog& backlog_;
  uint32_t number_;
  generic::QpType type_;
  IcmContext<hw::QpContext> home_;
  Record<hw::QpContext> context_;  // the card's cache of it
  Parts parts_;
  uint32_t uar_;
  bool builds_headers_;
  bool ethernet_;
  bool broken_ = false;
  PortControl* port_ = nullptr;
  std::unique_ptr<generic::Qp> transport_;
};

}  // namespace rdmadev::mlx4::emu
