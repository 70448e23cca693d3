// Making and ending connections. As with the kernel's manager, the QP's states are changed here.
#include <endian.h>
#include <fmt/core.h>

#include "lib/compat/cm/id.hpp"

namespace compat::cm {
namespace {

constexpr uint8_t most_retries = 7;

ibv_qp_attr attributes_for(rdma_cm_id* id, ibv_qp_state state, int& mask) {
  rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = state};
  uint32_t native_mask = 0;
  check(rdmadev_cm_init_qp_attr(self(id).native, &attr, &native_mask));
  mask = static_cast<int>(native_mask | (state == IBV_QPS_INIT ? +IBV_QP_PORT : 0U));
  return attributes_of(attr);
}

rdmadev_cm_param native_parameters(const rdma_cm_id* id, const rdma_conn_param* given) {
  require(given != nullptr || id->qp != nullptr || id->qp_type == IBV_QPT_UD, EINVAL,
          "with no QP on the id, the parameters must name one");
  const rdma_conn_param param = given != nullptr
                                    ? *given
                                    : rdma_conn_param{.responder_resources = RDMA_MAX_RESP_RES,
                                                      .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                                      .retry_count = most_retries,
                                                      .rnr_retry_count = most_retries};
  return {.size = sizeof(rdmadev_cm_param),
          .private_data_len = param.private_data != nullptr ? param.private_data_len : 0U,
          .private_data = param.private_data,
          .responder_resources = param.responder_resources,
          .initiator_depth = param.initiator_depth,
          .retry_count = std::min(param.retry_count, most_retries),
          .rnr_retry_count = std::min(param.rnr_retry_count, most_retries),
          .qp_num = id->qp != nullptr ? id->qp->qp_num : param.qp_num,
          .srq = (id->qp != nullptr ? id->qp->srq != nullptr : param.srq != 0) ? 1U : 0U};
}

}  // namespace

void move_qp(rdma_cm_id* id, ibv_qp_state state) {
  if (id->qp == nullptr) {
    return;
  }
  int mask = IBV_QP_STATE;
  ibv_qp_attr attr =
      state == IBV_QPS_ERR ? ibv_qp_attr{.qp_state = state} : attributes_for(id, state, mask);
  check_verb(ibv_modify_qp(id->qp, &attr, mask));
}

void make_qp_ready(rdma_cm_id* id, uint8_t responder_resources, uint8_t initiator_depth) {
  // Once more, since the rights follow from what the two ends have agreed.
  move_qp(id, IBV_QPS_INIT);
  for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
    int mask = 0;
    ibv_qp_attr attr = attributes_for(id, state, mask);
    if (responder_resources != RDMA_MAX_RESP_RES) {
      attr.max_dest_rd_atomic = responder_resources;
    }
    if (initiator_depth != RDMA_MAX_INIT_DEPTH) {
      attr.max_rd_atomic = initiator_depth;
    }
    check_verb(ibv_modify_qp(id->qp, &attr, mask));
  }
}

}  // namespace compat::cm

using namespace compat;
using namespace compat::cm;

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return zero_or_minus_one(
      [&] { *qp_attr = attributes_for(id, qp_attr->qp_state, *qp_attr_mask); });
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  constexpr int longest_backlog = 65536;
  return zero_or_minus_one([&] {
    if (id->route.addr.src_addr.sa_family == AF_UNSPEC) {
      const sockaddr any{.sa_family = AF_INET};
      check(rdmadev_cm_bind(self(id).native, &any));
    }
    check(rdmadev_cm_listen(self(id).native, std::clamp(backlog, 0, longest_backlog)));
    show_addresses(self(id));
    explain(fmt::format("listening on port {}", be16toh(rdma_get_src_port(id))).c_str());
  });
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return conclude(id, errno_of([&] {
                    const rdmadev_cm_param param = native_parameters(id, conn_param);
                    check(rdmadev_cm_connect(self(id).native, &param));
                  }));
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const bool connects = id->qp_type != IBV_QPT_UD;
  const int error = errno_of([&] {
    const rdmadev_cm_param param = native_parameters(id, conn_param);
    if (connects && id->qp != nullptr) {
      make_qp_ready(id, param.responder_resources, param.initiator_depth);
    }
    if (const int result = rdmadev_cm_accept(self(id).native, &param)) {
      errno_of([&] { move_qp(id, IBV_QPS_ERR); });
      check(result);
    }
  });
  return connects || error != 0 ? conclude(id, error) : 0;
}

int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  return zero_or_minus_one([&] {
    check(rdmadev_cm_reject(self(id).native, private_data,
                            private_data != nullptr ? private_data_len : 0));
  });
}

int rdma_establish(rdma_cm_id* id) {
  return zero_or_minus_one([&] {
    require(id->qp == nullptr, EINVAL, "an id with a QP is established as its event is taken");
    check(rdmadev_cm_establish(self(id).native));
  });
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return zero_or_minus_one([&] {
    require(event == IBV_EVENT_COMM_EST, EINVAL, "the only event to pass on is COMM_EST");
    check(rdmadev_cm_establish(self(id).native));
  });
}

int rdma_disconnect(rdma_cm_id* id) {
  return conclude(id, errno_of([&] {
                    move_qp(id, IBV_QPS_ERR);
                    check(rdmadev_cm_disconnect(self(id).native));
                  }));
}
