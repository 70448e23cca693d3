// A QP, from its responder's creation until both halves are destroyed.
#pragma once

#include "lib/emu/transport.hpp"
#include "pmd/qedr/emu/cq.hpp"
#include "pmd/qedr/emu/keys.hpp"
#include "pmd/qedr/emu/work_queues.hpp"
#include "pmd/qedr/hw/qp.hpp"

namespace rdmadev::qedr::emu {

// The card has no table of GIDs: each QP brings its own. This lends them the port's entries.
class SourceAddresses {
 public:
  using Lease = std::shared_ptr<const uint8_t>;  // the entry's index

  explicit SourceAddresses(generic::Port& port) : port_(port) {}
  Result<Lease> lease(const wire::Gid& gid, const wire::Mac& mac, bool roce_v1);

 private:
  generic::Port& port_;
  std::array<std::weak_ptr<const uint8_t>, generic::Port::address_table_size> leases_;
};

struct QpSurroundings {
  Card& card;
  EventRing& events;
  Keys& keys;
  generic::Transport& transport;
  SourceAddresses addresses;
};

class QueuePair final : private generic::WorkQueues {
 public:
  explicit QueuePair(QpSurroundings& around) : around_(around) {}

  // transitions.cpp
  Result<> create_responder(uint16_t cid, ConstView<hw::CreateResponder> request,
                            std::shared_ptr<Cq> cq, std::shared_ptr<Srq> srq);
  Result<> create_requester(ConstView<hw::CreateRequester> request, std::shared_ptr<Cq> cq);
  Result<> modify_responder(ConstView<hw::ModifyResponder> request);
  Result<> modify_requester(ConstView<hw::ModifyRequester> request);
  Record<hw::QueryQpOutput> query(bool requester) const;
  // The QP stops with the first half that goes.
  void destroy(bool requester);
  bool has(bool requester) const { return (requester ? requester_ : responder_).cq != nullptr; }

  // False for a doorbell of another DPI. One for a half that does not exist is lost.
  bool ring_send(uint32_t dpi, uint16_t producer);
  bool ring_receive(uint32_t dpi, uint16_t producer);

 private:
  struct Half {
    template <class Create>
    static Half from(ConstView<Create> request, std::shared_ptr<Cq> cq) {
      return {std::move(cq), request.get(Create::qp_handle_for_cqe),
              request.get(Create::qp_handle_for_async), request.get(Create::dpi)};
    }

    std::shared_ptr<Cq> cq;
    uint64_t cqe_handle = 0;
    uint64_t async_handle = 0;
    uint32_t dpi = 0;
  };

  bool fetch_send(generic::SendWqe& wqe) override;
  void reload_send(generic::SendWqe& wqe) override;
  generic::Status execute_local(const generic::SendWqe& wqe) override;
  void complete_send(const generic::SendCompletion& completion) override;
  generic::Take take_receive(const generic::Arrival& arrival, generic::ReceiveWqe& wqe) override;
  void complete_receive(const generic::ReceiveCompletion& completion) override;
  void flush_receives() override;
  void raise(generic::QpEvent event) override;

  void push(const Half& half, hw::Cqe cqe, hw::CqeType type, bool solicited);
  [[gnu::cold]] void explain(const char* reason) const;
  [[gnu::cold]] void reject(generic::SendWqe& wqe, const char* reason) const;

  // transitions.cpp
  template <class Request>
  Result<> take_route(ConstView<Request> request, generic::QpAttributes& attributes);
  template <class Create>
  Result<> take_connection(ConstView<Create> request, generic::QpAttributes& attributes);
  template <class Modify>
  Result<> modify(ConstView<Modify> request, generic::QpState state,
                  generic::QpAttributes attributes);

  QpSurroundings& around_;
  uint32_t number_ = 0;
  uint32_t pd_ = 0;
  hw::RoceFlavor flavor_{};
  SourceAddresses::Lease source_;
  Half responder_;
  Half requester_;
  std::optional<ReceiveQueue> receive_queue_;
  std::shared_ptr<Srq> srq_;
  std::optional<SendQueue> send_queue_;
  bool registers_keys_ = false;
  bool broken_ = false;
  std::unique_ptr<generic::Qp> transport_;
};

}  // namespace rdmadev::qedr::emu
