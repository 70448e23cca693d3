#include "pmd/mlx5/emu/verbs/verbs.hpp"

namespace rdmadev::mlx5::emu {

// The GUID seeds the numbering, so that two cards differ and a run can be repeated.
Verbs::Verbs(Hca& hca, generic::Port& port)
    : mkeys_(hca, port.guid()),
      umr_(hca, mkeys_),
      cqs_(hca),
      srqs_(hca, cqs_, port.guid() + 1),
      transports_(port.engines().count),
      qps_({hca, srqs_, umr_}, cqs_, transports_, port.guid() + 2) {
  mkeys_.payload_counts = hca.log().bus_counts();
  for (unsigned engine = 0; engine < engines(); ++engine) {
    transports_[engine] = generic::make_transport(port, mkeys_, engine);
  }
}

Time Verbs::next_deadline() const {
  Time first = cqs_.next_deadline();
  for (const auto& transport : transports_) {
    first = std::min(first, transport->next_deadline());
  }
  return first;
}

void Verbs::advertise(Capabilities& capabilities) {
  using Cap = hw::CmdHcaCap;
  const auto general = capabilities.general.view();
  for (const auto feature :
       {Cap::rc, Cap::uc, Cap::ud, Cap::xrc, Cap::atomic, Cap::imaicl, Cap::cq_resize,
        Cap::cq_moderation, Cap::sctr_data_cqe, Cap::umr_ptr_rlky,
        Cap::umr_extended_translation_offset, Cap::tag_matching, Cap::rndv_offload_rc,
        Cap::relaxed_ordering_write, Cap::relaxed_ordering_read}) {
    general.set(feature, 1);
  }
  general.set(Cap::log_max_qp, log_max_qps)
      .set(Cap::log_max_qp_sz, 15)
      .set(Cap::max_wqe_sz_sq, 1024)
      .set(Cap::max_wqe_sz_rq, 512)
      .set(Cap::log_max_msg, 30)
      .set(Cap::log_max_ra_req_qp, 4)
      .set(Cap::log_max_ra_res_qp, 4)
      .set(Cap::log_max_cq, 17)
      .set(Cap::log_max_cq_sz, 22)
      .set(Cap::cqe_version, 1)
      .set(Cap::log_max_srq, log_max_srqs)
      .set(Cap::log_max_rmp, log_max_srqs)
      .set(Cap::log_max_xrq, log_max_srqs)
      .set(Cap::log_max_srq_sz, 15)
      .set(Cap::log_max_xrcd, 16)
      .set(Cap::log_tag_matching_list_sz, 7)
      .set(Cap::log_max_mkey, log_max_mkeys)
      .set(Cap::log_max_mrw_sz, 64)
      .set(Cap::log_max_klm_list_size, 16)
      .set(Cap::max_indirection, max_key_indirection)
      .set(Cap::umr_fence, hw::UmrFence::small);
  capabilities.atomic.view()
      .set(hw::AtomicCaps::supported_atomic_req_8B_endianness_mode_1, 1)
      .set(hw::AtomicCaps::atomic_operations, hw::atomic_ops_cmp_swap | hw::atomic_ops_fetch_add)
      .set(hw::AtomicCaps::atomic_size_qp, hw::atomic_size_qp_8bytes);
}

void Verbs::ring_send(uint32_t uar, uint64_t value) {
  const auto words = std::bit_cast<std::array<Be32, 2>>(value);
  if (QueuePair* qp = qps_.find(hw::ControlSegment{words[0], words[1]}.qpn())) {
    qp->ring(uar);
  }
}

void Verbs::ring_cq(uint32_t uar, uint64_t value) {
  const auto doorbell = std::bit_cast<hw::CqArmDoorbell>(value);
  if (Cq* cq = cqs_.table().find(doorbell.cqn & 0xffffff)) {
    cq->arm(uar, doorbell.arm);
  }
}

}  // namespace rdmadev::mlx5::emu
