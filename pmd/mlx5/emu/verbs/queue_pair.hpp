// A QP as the transport sees it: a source of WQEs, and a writer of CQEs and events.
#pragma once

#include "lib/emu/transport.hpp"
#include "pmd/mlx5/emu/verbs/send_queue.hpp"
#include "pmd/mlx5/emu/verbs/srq.hpp"
#include "pmd/mlx5/emu/verbs/umr.hpp"

namespace rdmadev::mlx5::emu {

// What a receive's cookie holds.
struct ReceiveCookie {
  uint16_t index;         // of a WQE, or of a tag's entry
  hw::CqeTagOp tag_op{};  // how it is to complete, on a tag-matching queue
  uint32_t srq = 0;

  static ReceiveCookie from(uint64_t cookie) {
    return {static_cast<uint16_t>(cookie), static_cast<hw::CqeTagOp>(cookie >> 16 & 0xff),
            static_cast<uint32_t>(cookie >> 32)};
  }
  uint64_t packed() const {
    return index | uint64_t{to_underlying(tag_op)} << 16 | uint64_t{srq} << 32;
  }
};

class QueuePair final : public ScatteredObject, private generic::WorkQueues {
 public:
  // What all QPs share.
  struct Surroundings {
    Hca& hca;
    const Srqs& srqs;
    UmrExecutor& umr;
  };

  // Each is there only if the QP needs it.
  struct Parts {
    Use<ProtectionDomain> pd;
    std::optional<SendQueue::Parts> send_queue;
    Use<Cq> send_cq;
    std::optional<ReceiveQueue> receive_queue;
    Use<Srq> srq;
    Use<Cq> receive_cq;
    Use<XrcDomain> xrcd;  // of an XRC target
  };

  QueuePair(uint32_t slot, uint32_t prefix, Surroundings surroundings, ConstView<hw::Qpc> context,
            Parts parts);

  // False if the transport has such a QP already.
  bool join(generic::Transport& transport, generic::QpType type);

  void ring(uint32_t uar) {
    if (send_queue_ && send_queue_->ring(uar)) {
      transport_->ring_send();
    }
  }

  bool awaits(uint32_t uar, uint16_t index) const {
    return send_queue_ && send_queue_->awaits(uar, index);
  }
  void take_blueflame(std::span<const std::byte> wqe) {
    send_queue_->take_blueflame(wqe);
    transport_->ring_send();
  }

  hw::QpState state() const;
  ConstView<hw::Qpc> context() const { return context_.view(); }
  bool move_to(generic::QpState state, ConstView<hw::Qpc> context,
               const generic::QpAttributes& attributes);
  // Null for no set.
  void count_in(const QueueCounter* set);
  bool move_to_error();
  void reset();
  void query(View<hw::Qpc> context) const;

 private:
  bool fetch_send(generic::SendWqe& wqe) override;
  void reload_send(generic::SendWqe& wqe) override;
  generic::Status execute_local(const generic::SendWqe& wqe) override;
  void complete_send(const generic::SendCompletion& completion) override;
  generic::Take take_receive(const generic::Arrival& arrival, generic::ReceiveWqe& wqe) override;
  void complete_receive(const generic::ReceiveCompletion& completion) override;
  void flush_receives() override;
  std::optional<uint32_t> xrc_srq_pd(uint32_t srq) override;
  void raise(generic::QpEvent event) override;

  Srq* xrc_srq(uint32_t number) const;
  generic::Take take_shared(Srq& srq, const generic::Arrival& arrival, generic::ReceiveWqe& wqe);
  bool owns_completions(const Srq* srq) const;
  Cq& receive_cq(const Srq* srq) const;
  uint32_t inline_limit(const Srq* srq) const;
  hw::Cqe receive_cqe(const Srq* srq, hw::CqeOpcode opcode) const;
  void name_receive_queue(const Srq* srq, hw::Cqe& cqe) const;
  void describe_message(const generic::ReceiveCompletion& completion, hw::Cqe& cqe) const;
  void log_receive(const generic::ReceiveWqe& wqe);
  void fail_receive(Srq* srq, ReceiveCookie cookie, generic::Status status);
  // With the arguments of Cq::push().
  template <class... Entry>
  void push(Cq& cq, const Entry&... entry);
  void push_whole(Cq& cq, const hw::Cqe& cqe, bool solicited);
  void push_error(Cq& cq, hw::Cqe cqe, hw::CqeOpcode opcode, generic::Status status);
  void break_down();

  // In tag_matching.cpp.
  generic::Status execute_tag_operation(std::span<const std::byte> wqe);
  generic::Take take_tagged(Srq& srq, const generic::Arrival& arrival, generic::ReceiveWqe& wqe);
  generic::Take take_match(Srq& srq, uint16_t index, const generic::Arrival& arrival,
                           generic::ReceiveWqe& wqe);
  bool start_rendezvous(const Srq& srq, const generic::Arrival& arrival,
                        generic::ReceiveWqe& wqe) const;
  static bool is_match(hw::CqeTagOp op);
  void push_match(Srq& srq, hw::Cqe cqe, uint16_t index, hw::CqeTagOp op, bool solicited);

  Surroundings surroundings_;
  Parts parts_;
  std::optional<SendQueue> send_queue_;
  hw::ServiceType service_;
  UmrPoster umr_poster_;
  bool user_indexes_;  // CQE version 1
  uint32_t user_index_;
  uint32_t scatter_limit_;
  bool broken_ = false;
  Record<hw::Qpc> created_;
  Record<hw::Qpc> context_;
  std::shared_ptr<RdmaCounts> counts_;
  std::unique_ptr<generic::Qp> transport_;
};

}  // namespace rdmadev::mlx5::emu
