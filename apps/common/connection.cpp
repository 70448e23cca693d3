// The attributes that each service needs on the way to RTS.
#include "apps/common/connection.hpp"

#include <algorithm>
#include <initializer_list>

#include "apps/common/failure.hpp"

namespace app {
namespace {

struct Transition {
  rdmadev_qp_state state;
  uint32_t mask;
};

constexpr uint32_t route =
    RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QPN | RDMADEV_QP_RQ_PSN;
constexpr uint32_t responder = RDMADEV_QP_MAX_DEST_RD_ATOMIC | RDMADEV_QP_MIN_RNR_TIMER;
constexpr uint32_t requester = RDMADEV_QP_SQ_PSN | RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT |
                               RDMADEV_QP_RNR_RETRY | RDMADEV_QP_MAX_QP_RD_ATOMIC;

}  // namespace

void connect_qp(rdmadev_qp* qp, rdmadev_qp_type type, rdmadev_qp_attr wanted) {
  const auto pass = [&](std::initializer_list<Transition> transitions) {
    for (const Transition& transition : transitions) {
      wanted.qp_state = transition.state;
      check(rdmadev_modify_qp(qp, &wanted, RDMADEV_QP_STATE | transition.mask));
    }
  };
  constexpr Transition init = {RDMADEV_QPS_INIT, RDMADEV_QP_ACCESS_FLAGS};
  switch (type) {
    case RDMADEV_QPT_UD:
      return pass({{RDMADEV_QPS_INIT, RDMADEV_QP_QKEY},
                   {RDMADEV_QPS_RTR, 0},
                   {RDMADEV_QPS_RTS, RDMADEV_QP_SQ_PSN}});
    case RDMADEV_QPT_UC:
      return pass({init, {RDMADEV_QPS_RTR, route}, {RDMADEV_QPS_RTS, RDMADEV_QP_SQ_PSN}});
    case RDMADEV_QPT_XRC_SEND:
      return pass({init, {RDMADEV_QPS_RTR, route}, {RDMADEV_QPS_RTS, requester}});
    case RDMADEV_QPT_XRC_RECV:
      return pass({init, {RDMADEV_QPS_RTR, route | responder}});
    default:
      return pass({init, {RDMADEV_QPS_RTR, route | responder}, {RDMADEV_QPS_RTS, requester}});
  }
}

uint32_t path_mtu(const Device& one, const Device& other, uint32_t wanted) {
  const uint32_t largest = std::min(one.port().active_mtu, other.port().active_mtu);
  if (wanted > largest) {
    fail("the ports carry a path MTU of at most {} bytes, not {}", largest, wanted);
  }
  return wanted != 0 ? wanted : largest;
}

uint32_t connect_ends(const QpEnd& one, const QpEnd& other, const Tuning& tuning) {
  constexpr uint8_t rnr_640_us = 12;
  const uint32_t mtu = path_mtu(one.device, other.device, tuning.mtu);
  const auto reads = static_cast<uint8_t>(
      std::min({one.device.info().max_qp_init_rd_atom, one.device.info().max_qp_rd_atom,
                other.device.info().max_qp_init_rd_atom, other.device.info().max_qp_rd_atom, 16U}));
  const uint32_t psn = rdmadev_random_psn();
  const auto connect = [&](const QpEnd& from, const QpEnd& to) {
    const bool has_atomics = (from.device.info().capabilities & RDMADEV_CAP_ATOMIC) != 0;
    uint32_t rights = RDMADEV_ACCESS_REMOTE_WRITE;
    if (from.type != RDMADEV_QPT_UC) {
      rights |= RDMADEV_ACCESS_REMOTE_READ | (has_atomics ? RDMADEV_ACCESS_REMOTE_ATOMIC : 0);
    }
    connect_qp(from.qp, from.type,
               {.size = sizeof(rdmadev_qp_attr),
                .qp_access_flags = rights,
                .qkey = datagram_qkey,
                .path_mtu = mtu,
                .dest_qp_num = rdmadev_qp_num(to.qp),
                .rq_psn = psn,
                .sq_psn = psn,
                .path = to.device.path(),
                .max_rd_atomic = reads,
                .max_dest_rd_atomic = reads,
                .min_rnr_timer = rnr_640_us,
                .timeout = tuning.timeout,
                .retry_cnt = tuning.retries,
                .rnr_retry = tuning.rnr_retries});
  };
  connect(one, other);
  if (one.qp != other.qp) {
    connect(other, one);
  }
  return mtu;
}

}  // namespace app
