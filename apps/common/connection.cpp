// The attributes that each service needs on the way to RTS.
#include "apps/common/connection.hpp"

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
    case RDMADEV_QPT_XRC_SEND:
      return pass({init, {RDMADEV_QPS_RTR, route}, {RDMADEV_QPS_RTS, requester}});
    case RDMADEV_QPT_XRC_RECV:
      return pass({init, {RDMADEV_QPS_RTR, route | responder}});
    default:
      return pass({init, {RDMADEV_QPS_RTR, route | responder}, {RDMADEV_QPS_RTS, requester}});
  }
}

}  // namespace app
