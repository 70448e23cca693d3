#include "lib/cm/qp_states.hpp"

#include <thread>

#include "lib/rdmadev/api.hpp"

namespace rdmadev::cm {
namespace {

uint32_t usual_access(const Terms& terms, const rdmadev_info& device) {
  const uint32_t atomic =
      (device.capabilities & RDMADEV_CAP_ATOMIC) != 0 ? RDMADEV_ACCESS_REMOTE_ATOMIC : 0;
  return RDMADEV_ACCESS_REMOTE_WRITE |
         (terms.local.responder_resources != 0 ? RDMADEV_ACCESS_REMOTE_READ | atomic : 0);
}

uint32_t mask_for(rdmadev_qp_state state, bool datagram) {
  if (state == RDMADEV_QPS_INIT) {
    return RDMADEV_QP_PKEY_INDEX | (datagram ? RDMADEV_QP_QKEY : RDMADEV_QP_ACCESS_FLAGS);
  }
  if (datagram) {
    return state == RDMADEV_QPS_RTS ? RDMADEV_QP_SQ_PSN : 0;
  }
  return state == RDMADEV_QPS_RTR
             ? RDMADEV_QP_ACCESS_FLAGS | RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU |
                   RDMADEV_QP_DEST_QPN | RDMADEV_QP_RQ_PSN | RDMADEV_QP_MAX_DEST_RD_ATOMIC |
                   RDMADEV_QP_MIN_RNR_TIMER
             : RDMADEV_QP_SQ_PSN | RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT |
                   RDMADEV_QP_RNR_RETRY | RDMADEV_QP_MAX_QP_RD_ATOMIC;
}

}  // namespace

Transition transition_to(rdmadev_qp_state state, const Terms& terms, const rdmadev_info& device,
                         uint8_t min_rnr_timer) {
  // A QP may have reached INIT before the path, and so its partition, was known.
  const bool late_pkey = state == RDMADEV_QPS_RTR && terms.route.peer.pkey_index != 0;
  return {
      {.size = sizeof(rdmadev_qp_attr),
       .qp_state = state,
       .qp_access_flags = usual_access(terms, device),
       .qkey = RDMADEV_CM_UDP_QKEY,
       .path_mtu = terms.route.mtu,
       .dest_qp_num = terms.remote.qpn,
       .rq_psn = terms.local.psn,
       .sq_psn = terms.remote.psn,
       .path = terms.route.peer.path,
       .pkey_index = terms.route.peer.pkey_index,
       .max_rd_atomic = terms.local.initiator_depth,
       .max_dest_rd_atomic = terms.local.responder_resources,
       .min_rnr_timer = min_rnr_timer,
       .timeout = terms.ack_timeout,
       .retry_cnt = terms.retry_count,
       .rnr_retry = terms.remote.rnr_retry_count},
      RDMADEV_QP_STATE | mask_for(state, terms.datagram) | (late_pkey ? RDMADEV_QP_PKEY_INDEX : 0)};
}

AttachedQp::AttachedQp(rdmadev_qp& qp)
    : number(qp.number), srq(qp.init.srq != nullptr), device_(qp.device) {
  const auto lock = device_.lock();
  if (!qp.anchor) {
    qp.anchor = std::make_shared<rdmadev_qp*>(&qp);
  }
  qp_ = qp.anchor;
}

rdmadev_qp* AttachedQp::find() const {
  const std::shared_ptr<rdmadev_qp*> anchor = qp_.lock();
  return anchor ? *anchor : nullptr;
}

bool AttachedQp::is_in_rtr() const {
  const auto lock = device_.lock();
  const rdmadev_qp* const qp = find();
  return qp != nullptr && qp->state == RDMADEV_QPS_RTR;
}

std::optional<Result<>> AttachedQp::try_modify(const Transition& transition) {
  return device_.try_step(change_, [&]() -> Result<rdmadev_op*> {
    rdmadev_qp* const qp = find();
    if (qp == nullptr) {
      return fail(ENOENT, "the attached QP has been destroyed");
    }
    // A change that is under way comes first, and keeps its result for whoever started it.
    if (rdmadev_op* const earlier = qp->change != nullptr ? qp->change : qp->background_change) {
      device_.advance(*earlier);
      return nullptr;
    }
    return begin_background_modify(*qp, transition.attr, transition.mask);
  });
}

Result<> AttachedQp::modify(const Transition& transition) {
  for (;; std::this_thread::yield()) {
    if (std::optional<Result<>> result = try_modify(transition)) {
      return *std::move(result);
    }
  }
}

}  // namespace rdmadev::cm
