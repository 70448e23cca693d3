// Making and ending connections. As with the kernel's manager, the QP's states are changed here.
#include "lib/compat/cm/id.hpp"

namespace compat::cm {
namespace {

constexpr uint8_t most_retries = 7;

bool has_connection(const Id& id) { return id.stage >= Stage::requested; }

// As Linux's rdma_init_qp_attr(), which has only what INIT needs until there is a connection.
ibv_qp_attr attributes_for(rdma_cm_id* handle, ibv_qp_state state, int& mask) {
  const LockedId id{handle};
  require(id->is_on_device, EINVAL, "the id needs an address of the device");
  require(state <= IBV_QPS_ERR, EINVAL, "there is no such state");
  const bool is_early = !has_connection(*id) || id->qp_type == IBV_QPT_UD;
  rdmadev_qp_attr native{.size = sizeof native, .qp_state = is_early ? IBV_QPS_INIT : state};
  uint32_t native_mask = 0;
  check(rdmadev_cm_init_qp_attr(id->native, &native, &native_mask));
  ibv_qp_attr attr = attributes_of(native);
  mask = static_cast<int>(native_mask);
  mask = native.qp_state == IBV_QPS_INIT ? mask | IBV_QP_PORT : mask & ~IBV_QP_ACCESS_FLAGS;
  attr.qp_state = state;
  attr.qp_access_flags = is_early ? 0 : attr.qp_access_flags;
  if (attr.ah_attr.grh.hop_limit == 0 && !is_infiniband()) {
    attr.ah_attr.grh.hop_limit = usual_hop_limit;
  }
  // 655 ms, the longest. Programs with few RNR retries count on it.
  attr.min_rnr_timer = 0;
  attr.timeout = id->ack_timeout.value_or(attr.timeout);
  return attr;
}

void make_qp_ready(rdma_cm_id* id, uint8_t responder_resources, uint8_t initiator_depth) {
  // INIT once more, since the rights follow from what the two ends have agreed.
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    // A call that ran out of memory may have left it in RTR.
    if (id->qp == nullptr || (id->qp->state == IBV_QPS_RTR && state != IBV_QPS_RTS)) {
      continue;
    }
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

rdmadev_cm_param native_parameters(const rdma_cm_id* id, const rdma_conn_param* given) {
  require(given != nullptr || id->qp != nullptr || id->qp_type == IBV_QPT_UD, EINVAL,
          "with no QP on the id, the parameters must name one");
  rdma_conn_param param = given != nullptr
                              ? *given
                              : rdma_conn_param{.responder_resources = RDMA_MAX_RESP_RES,
                                                .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                                .retry_count = most_retries,
                                                .rnr_retry_count = most_retries};
  if (id->qp_type == IBV_QPT_UD) {
    param.responder_resources = param.initiator_depth = 0;
  }
  const auto fits = [](uint8_t depth, uint32_t most) {
    return depth == RDMADEV_CM_MAX_DEPTH || depth <= most;
  };
  require(fits(param.responder_resources, device_info().max_qp_rd_atom) &&
              fits(param.initiator_depth, device_info().max_qp_init_rd_atom),
          EINVAL, "responder_resources or initiator_depth is more than the device can have");
  return {.size = sizeof(rdmadev_cm_param),
          .private_data_len = param.private_data != nullptr ? param.private_data_len : 0U,
          .private_data = param.private_data,
          .responder_resources = param.responder_resources,
          .initiator_depth = param.initiator_depth,
          .retry_count = std::min(param.retry_count, most_retries),
          .rnr_retry_count = std::min(param.rnr_retry_count, most_retries),
          .qp_num = id->qp != nullptr ? id->qp->qp_num : param.qp_num & qp_number_mask,
          .srq = (id->qp != nullptr ? id->qp->srq != nullptr : param.srq != 0) ? 1U : 0U};
}

// Only a client sets these. Its server follows the request, whatever its listener was given.
void propose_terms(const Id& client) {
  // CMA_CM_RESPONSE_TIMEOUT: 4.3 s.
  constexpr uint32_t response_timeout = 20;
  // A round trip, and never less than the 268 ms that a ConnectX may take to acknowledge.
  constexpr uint32_t shortest_ack_timeout = 16;
  const uint32_t ack_timeout = std::max(client.path.packet_life_time + 1U, shortest_ack_timeout);
  check(rdmadev_cm_set_option(client.native, RDMADEV_CM_OPT_RESPONSE_TIMEOUT, response_timeout));
  check(rdmadev_cm_set_option(client.native, RDMADEV_CM_OPT_ACK_TIMEOUT, ack_timeout));
}

// Gives the native result. As in Linux, a reply that cannot be sent becomes a reject.
int send_reply(rdma_cm_id* handle, const rdmadev_cm_param& param, Line& reason) {
  const LockedId id{handle};
  const int result = rdmadev_cm_accept(id->native, &param);
  if (result == 0) {
    id->stage = Stage::accepted;
  } else {
    reason = line_of("{}", rdmadev_error());
    rdmadev_cm_reject(id->native, nullptr, 0);
  }
  return result;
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

void finish_connecting(rdma_cm_id* id) {
  make_qp_ready(id, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH);
  {
    const LockedId client{id};
    require(client->stage == Stage::responded, EINVAL, "the id has not had CONNECT_RESPONSE");
    check(rdmadev_cm_establish(client->native));
    client->stage = Stage::connected;
  }
  step_now();
}

}  // namespace compat::cm

using namespace compat;
using namespace compat::cm;

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return zero_or_minus_one_on(
      id, [&] { *qp_attr = attributes_for(id, qp_attr->qp_state, *qp_attr_mask); });
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const auto connect = [&] {
    const rdmadev_cm_param param = native_parameters(id, conn_param);
    const LockedId client{id};
    require(client->stage == Stage::route_resolved, EINVAL,
            "it needs an id that has had ROUTE_RESOLVED, and has not connected since");
    propose_terms(*client);
    check(rdmadev_cm_connect(client->native, &param));
    client->stage = Stage::connecting;
  };
  return conclude(id, errno_on(id, connect));
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const bool connects = id->qp_type != IBV_QPT_UD;
  const int error = errno_on(id, [&] {
    const rdmadev_cm_param param = native_parameters(id, conn_param);
    require(LockedId { id } -> stage == Stage::requested, EINVAL, "no request waits on the id");
    if (connects) {
      make_qp_ready(id, param.responder_resources, param.initiator_depth);
    }
    Line reason{};
    if (const int result = send_reply(id, param, reason)) {
      move_qp(id, IBV_QPS_ERR);
      fail(-result, reason.data());
    }
  });
  if (connects || error != 0) {
    return conclude(id, error);
  }
  step_now();
  return 0;
}

int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  return zero_or_minus_one_on(id, [&] {
    check(rdmadev_cm_reject(
        LockedId { id } -> native, private_data, private_data != nullptr ? private_data_len : 0));
    step_now();
  });
}

int rdma_establish(rdma_cm_id* id) {
  return zero_or_minus_one_on(id, [&] {
    require(id->qp == nullptr, EINVAL, "an id with a QP is established as its event is taken");
    finish_connecting(id);
  });
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return zero_or_minus_one_on(id, [&] {
    const LockedId locked{id};
    require(event == IBV_EVENT_COMM_EST, EINVAL, "the only event to pass on is COMM_EST");
    require(locked->stage == Stage::accepted || locked->stage == Stage::connected, EINVAL,
            "the id has not accepted");
    check(rdmadev_cm_establish(locked->native));
  });
}

// Linux does nothing, and succeeds, for a listener and while a connection is being made.
int rdma_disconnect(rdma_cm_id* id) {
  const auto disconnect = [&] {
    require(id->verbs != nullptr, EINVAL, "the id has no address of the device");
    move_qp(id, IBV_QPS_ERR);
    const LockedId locked{id};
    require(has_connection(*locked) || locked->stage == Stage::listening, EINVAL,
            "the id has not connected");
    const int result = rdmadev_cm_disconnect(locked->native);
    check(result == -ENOTCONN ? 0 : result);
  };
  return conclude(id, errno_on(id, disconnect));
}
