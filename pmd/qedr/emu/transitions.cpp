// The ramrods of a QP's two halves, as transitions of the transport's one QP.
#include "lib/wire/headers.hpp"
#include "pmd/qedr/emu/queue_pair.hpp"

namespace rdmadev::qedr::emu {
namespace {

using generic::QpAttributes;
using generic::QpState;

template <class Address, class Number>
Address address_in(std::span<const std::byte> field) {
  return hw::swap_each<Number>(load<Address>(field.data()));
}

template <class Request>
generic::Rights remote_rights_in(ConstView<Request> request) {
  return request.get(Request::rdma_rd_en) * generic::rights::remote_read |
         request.get(Request::rdma_wr_en) * generic::rights::remote_write |
         request.get(Request::atomic_en) * generic::rights::remote_atomic;
}

// The specification's code 8 is about a millisecond.
uint8_t timeout_code(uint32_t milliseconds) {
  return milliseconds == 0 ? 0 : std::min(8 + log2_floor(milliseconds), 31U);
}

// The firmware keeps its READs and atomics there.
Result<> check_scratch_page(generic::Dma& dma, uint64_t address, uint32_t depth) {
  if (depth > generic::max_reads_in_flight ||
      dma.span(Iova{address}, 1, DmaDirection::write).empty()) {
    return fail(EINVAL, "it has more than 128 READs in flight, or no page for them");
  }
  return {};
}

}  // namespace

// An entry with any_link, and no MACs beside it, takes only packets of a QP's own peer. The port
// passes the rest up, as QP1's must be.
Result<SourceAddresses::Lease> SourceAddresses::lease(const wire::Gid& gid, const wire::Mac& mac,
                                                      bool roce_v1) {
  std::optional<uint8_t> free;
  for (unsigned index = 0; index < leases_.size(); ++index) {
    if (Lease held = leases_[index].lock()) {
      const generic::LocalAddress& address = *port_.address(index);
      if (address.gid == gid && address.mac == mac && address.roce_v1 == roce_v1) {
        return held;
      }
    } else if (!free) {
      free = index;
    }
  }
  if (!free) {
    return fail(ENOSPC, "the emulator has room for {} source addresses", leases_.size());
  }
  port_.set_address(*free, {{.gid = gid, .mac = mac, .roce_v1 = roce_v1, .any_link = true}});
  auto lease = reserve::make_shared<const uint8_t>(*free);
  leases_[*free] = lease;
  return lease;
}

template <class Request>
Result<> QueuePair::take_route(ConstView<Request> request, QpAttributes& attributes) {
  const auto gid_in = [&](ByteField<Request> field) {
    const auto gid = address_in<wire::Gid, uint32_t>(request.at(field));
    return flavor_ == hw::RoceFlavor::rroce_ipv4 ? wire::gid_of(wire::ipv4_of(gid)) : gid;
  };
  generic::Path& path = attributes.path;
  attributes.mtu = request.get(Request::mtu);
  if (!std::has_single_bit(attributes.mtu) || attributes.mtu < 256 ||
      attributes.mtu > wire::max_payload) {
    return fail(EINVAL, "the MTU is not a power of two from 256 to 4096");
  }
  source_ = RDMADEV_TRY(around_.addresses.lease(gid_in(Request::src_gid), path.source_mac,
                                                flavor_ == hw::RoceFlavor::plain_roce));
  path.source_index = *source_;
  path.gid = gid_in(Request::dst_gid);
  path.traffic_class = request.get(Request::traffic_class);
  path.hop_limit = request.get(Request::hop_limit);
  path.flow_label = request.get(Request::flow_label) & 0xfffff;
  return {};
}

template <class Create>
Result<> QueuePair::take_connection(ConstView<Create> request, QpAttributes& attributes) {
  flavor_ = request.template get<hw::RoceFlavor>(Create::roce_flavor);
  if (flavor_ > hw::RoceFlavor::rroce_ipv6 || request.get(Create::xrc_flag) != 0) {
    return fail(EOPNOTSUPP, "the emulator has no such flavor of RoCE, and no XRC");
  }
  attributes.pd = pd_ = request.get(Create::pd);
  attributes.pkey = request.get(Create::p_key);
  attributes.remote_qp = request.get(Create::dst_qp_id) & wire::mask24;
  generic::Path& path = attributes.path;
  path.mac = address_in<wire::Mac, uint16_t>(request.at(Create::remote_mac_addr));
  path.source_mac = address_in<wire::Mac, uint16_t>(request.at(Create::local_mac_addr));
  path.udp_source_port = request.get(Create::udp_src_port);
  const uint16_t tag = request.get(Create::vlan_id);
  path.vlan = tag == 0 ? std::nullopt : std::optional<uint16_t>{tag & wire::vlan_id_mask};
  path.service_level = tag >> wire::vlan_priority_shift;
  return take_route(request, attributes);
}

Result<> QueuePair::create_responder(uint16_t cid, ConstView<hw::CreateResponder> request,
                                     std::shared_ptr<Cq> cq, std::shared_ptr<Srq> srq) {
  using hw::CreateResponder;
  Card& card = around_.card;
  if (card.registers.get(hw::reg::prs_search_roce) == 0 ||
      cid > card.registers.get(hw::reg::prs_roce_dest_qp_max_pf)) {
    return fail(EINVAL, "the parser would not find it: RoCE is off, or its limit of QPs is lower");
  }
  RDMADEV_TRY(check_scratch_page(card.dma, request.get(CreateResponder::irq_pbl_addr),
                                 request.get(CreateResponder::max_ird)));
  if (!srq) {
    receive_queue_.emplace(RDMADEV_TRY(
        PagedRing::create(card.dma, request.get(CreateResponder::rq_pbl_addr),
                          request.get(CreateResponder::rq_num_pages), DmaDirection::read)));
  }
  QpAttributes attributes{.privileged = request.get<bool>(CreateResponder::reserved_key_en),
                          .shared_receive = srq != nullptr,
                          .remote_rights = remote_rights_in(request),
                          .receive_psn = request.get(CreateResponder::initial_psn) & wire::mask24,
                          .min_rnr_timer = request.get<uint8_t>(CreateResponder::min_rnr_nak_timer),
                          .responder_depth = request.get<uint8_t>(CreateResponder::max_ird)};
  RDMADEV_TRY(take_connection(request, attributes));
  number_ = hw::qp_number_base | cid;
  srq_ = std::move(srq);
  responder_ = Half::from(request, std::move(cq));
  transport_ = around_.transport.create_qp(generic::QpType::rc, number_, *this);
  transport_->modify(QpState::init, attributes);
  transport_->modify(QpState::rtr, attributes);
  return {};
}

Result<> QueuePair::create_requester(ConstView<hw::CreateRequester> request,
                                     std::shared_ptr<Cq> cq) {
  using hw::CreateRequester;
  generic::Dma& dma = around_.card.dma;
  if (!transport_ || has(true)) {
    return fail(EINVAL, "the QP has a requester already, or has lost its responder");
  }
  RDMADEV_TRY(check_scratch_page(dma, request.get(CreateRequester::orq_pbl_addr),
                                 request.get(CreateRequester::max_ord)));
  const auto ring = RDMADEV_TRY(PagedRing::create(dma, request.get(CreateRequester::sq_pbl_addr),
                                                  request.get(CreateRequester::sq_num_pages),
                                                  DmaDirection::read));
  QpAttributes attributes = transport_->attributes();
  RDMADEV_TRY(take_connection(request, attributes));
  registers_keys_ = request.get<bool>(CreateRequester::fmr_and_reserved_en);
  attributes.privileged &= registers_keys_;
  attributes.send_psn = request.get(CreateRequester::initial_psn) & wire::mask24;
  attributes.ack_timeout = timeout_code(request.get(CreateRequester::ack_timeout_val));
  attributes.retry_count = request.get(CreateRequester::err_retry_cnt);
  attributes.rnr_retry = request.get(CreateRequester::rnr_nak_cnt);
  attributes.initiator_depth = request.get(CreateRequester::max_ord);
  send_queue_.emplace(ring, request.get<bool>(CreateRequester::signaled_comp));
  requester_ = Half::from(request, std::move(cq));
  // If the responder has failed meanwhile, this changes nothing.
  transport_->modify(QpState::rts, attributes);
  return {};
}

template <class Modify>
Result<> QueuePair::modify(ConstView<Modify> request, QpState state, QpAttributes attributes) {
  if (request.get(Modify::move_to_err_flg) != 0 || transport_->state() == QpState::error) {
    transport_->modify(QpState::error, attributes);
    return {};
  }
  if (attributes.initiator_depth > generic::max_reads_in_flight ||
      attributes.responder_depth > generic::max_reads_in_flight || state == QpState::rtr) {
    return fail(EINVAL, "it has more than 128 READs in flight, or the QP has no requester");
  }
  if (request.get(Modify::p_key_flg) != 0) {
    attributes.pkey = request.get(Modify::p_key);
  }
  if (request.get(Modify::address_vector_flg) != 0) {
    RDMADEV_TRY(take_route(request, attributes));
  }
  transport_->modify(state, attributes);
  return {};
}

Result<> QueuePair::modify_responder(ConstView<hw::ModifyResponder> request) {
  using hw::ModifyResponder;
  if (!transport_) {
    return fail(EINVAL, "the QP's other half is destroyed");
  }
  QpAttributes attributes = transport_->attributes();
  if (request.get<bool>(ModifyResponder::rdma_ops_en_flg)) {
    attributes.remote_rights = remote_rights_in(request);
  }
  if (request.get<bool>(ModifyResponder::max_ird_flg)) {
    attributes.responder_depth = request.get(ModifyResponder::max_ird);
  }
  if (request.get<bool>(ModifyResponder::min_rnr_nak_timer_flg)) {
    attributes.min_rnr_timer = request.get(ModifyResponder::min_rnr_nak_timer);
  }
  return modify(request, transport_->state(), attributes);
}

Result<> QueuePair::modify_requester(ConstView<hw::ModifyRequester> request) {
  using hw::ModifyRequester;
  if (!transport_) {
    return fail(EINVAL, "the QP's other half is destroyed");
  }
  QpAttributes attributes = transport_->attributes();
  const auto take = [&](auto flag, auto field, uint8_t& value) {
    value = request.get(flag) != 0 ? request.get(field) : value;
  };
  take(ModifyRequester::max_ord_flg, ModifyRequester::max_ord, attributes.initiator_depth);
  take(ModifyRequester::rnr_nak_cnt_flg, ModifyRequester::rnr_nak_cnt, attributes.rnr_retry);
  take(ModifyRequester::err_retry_cnt_flg, ModifyRequester::err_retry_cnt, attributes.retry_count);
  if (request.get<bool>(ModifyRequester::ack_timeout_flg)) {
    attributes.ack_timeout = timeout_code(request.get(ModifyRequester::ack_timeout_val));
  }
  attributes.notify_drained = request.get<bool>(ModifyRequester::en_sqd_async_notify);
  return modify(request,
                request.get<bool>(ModifyRequester::move_to_sqd_flg) ? QpState::sqd : QpState::rts,
                attributes);
}

Record<hw::QueryQpOutput> QueuePair::query(bool requester) const {
  using hw::QueryQpOutput;
  Record<QueryQpOutput> output;
  output.view().set(QueryQpOutput::err_flg, !transport_ || transport_->state() == QpState::error);
  if (transport_) {
    const QpAttributes attributes = transport_->attributes();
    output.view()
        .set(QueryQpOutput::psn, requester ? attributes.send_psn : attributes.receive_psn)
        .set(QueryQpOutput::sq_draining_flg, requester && transport_->draining());
  }
  return output;
}

void QueuePair::destroy(bool requester) {
  transport_.reset();
  send_queue_.reset();
  receive_queue_.reset();
  srq_.reset();
  (requester ? requester_ : responder_) = {};
}

}  // namespace rdmadev::qedr::emu
