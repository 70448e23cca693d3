// The queues that an id may own, and the helpers that make a whole endpoint in one call.
#include <rdma/rdma_verbs.h>

#include "lib/compat/cm/id.hpp"

namespace compat::cm {
namespace {

constexpr int resolve_timeout_ms = 2000;

// For a queue that the program has given no CQ. rdma_get_send_comp() expects the id as its context.
ibv_cq* own_cq(rdma_cm_id* id, ibv_comp_channel*& channel, ibv_cq*& cq, uint32_t entries) {
  channel = made_by_verb(ibv_create_comp_channel(id->verbs));
  return cq = made_by_verb(
             ibv_create_cq(id->verbs, static_cast<int>(std::max(entries, 1U)), id, channel, 0));
}

void destroy_queues(rdma_cm_id* id) {
  const auto destroy = [](auto*& object, auto* destroyer) {
    if (object != nullptr) {
      destroyer(std::exchange(object, nullptr));
    }
  };
  destroy(id->qp, ibv_destroy_qp);
  destroy(id->send_cq, ibv_destroy_cq);
  destroy(id->recv_cq, ibv_destroy_cq);
  destroy(id->send_cq_channel, ibv_destroy_comp_channel);
  destroy(id->recv_cq_channel, ibv_destroy_comp_channel);
}

void make_qp(rdma_cm_id* id, ibv_qp_init_attr_ex& attr) {
  if ((attr.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || attr.pd == nullptr) {
    attr.comp_mask |= IBV_QP_INIT_ATTR_PD;
    attr.pd = id->pd;
  }
  require(attr.pd->context == id->verbs, EINVAL, "the PD must be of the id's context, id->verbs");
  attr.srq = attr.srq != nullptr ? attr.srq : id->srq;
  if (attr.send_cq == nullptr) {
    attr.send_cq = own_cq(id, id->send_cq_channel, id->send_cq, attr.cap.max_send_wr);
  }
  if (attr.recv_cq == nullptr) {
    attr.recv_cq = own_cq(id, id->recv_cq_channel, id->recv_cq, attr.cap.max_recv_wr);
  }
  id->qp = made_by_verb(ibv_create_qp_ex(id->verbs, &attr));
  move_qp(id, IBV_QPS_INIT);
  if (id->qp_type == IBV_QPT_UD) {
    ibv_qp_attr next{.qp_state = IBV_QPS_RTR};
    check_verb(ibv_modify_qp(id->qp, &next, IBV_QP_STATE));
    next.qp_state = IBV_QPS_RTS;
    check_verb(ibv_modify_qp(id->qp, &next, IBV_QP_STATE | IBV_QP_SQ_PSN));
  }
  id->pd = attr.pd;
}

int prepare_endpoint(rdma_cm_id* id, const rdma_addrinfo& info, ibv_pd* pd,
                     ibv_qp_init_attr* attr) {
  if (attr != nullptr) {
    attr->qp_type = id->qp_type;
  }
  if ((info.ai_flags & RAI_PASSIVE) != 0) {
    id->pd = pd;
    self(id).qp_for_requests = attr != nullptr ? std::optional{*attr} : std::nullopt;
    return rdma_bind_addr(id, info.ai_src_addr);
  }
  if (rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, resolve_timeout_ms) != 0 ||
      rdma_resolve_route(id, resolve_timeout_ms) != 0) {
    return -1;
  }
  return attr != nullptr ? rdma_create_qp(id, pd, attr) : 0;
}

// Keeps errno.
int abandon_endpoint(rdma_cm_id* id) {
  const int error = errno;
  rdma_destroy_ep(id);
  errno = error;
  return -1;
}

}  // namespace
}  // namespace compat::cm

using namespace compat;
using namespace compat::cm;

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
  return zero_or_minus_one_on(id, [&] {
    require(id->verbs != nullptr && id->qp == nullptr, EINVAL,
            "the id needs an address of the device, and may have one QP");
    try {
      make_qp(id, *qp_init_attr);
    } catch (const Failure&) {
      // The id's own CQs are about to go.
      qp_init_attr->send_cq =
          qp_init_attr->send_cq == id->send_cq ? nullptr : qp_init_attr->send_cq;
      qp_init_attr->recv_cq =
          qp_init_attr->recv_cq == id->recv_cq ? nullptr : qp_init_attr->recv_cq;
      destroy_queues(id);
      throw;
    }
  });
}

// Each extended structure begins with the classic one.
int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  constexpr size_t classic_size = offsetof(ibv_qp_init_attr_ex, comp_mask);
  ibv_qp_init_attr_ex attr{.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
  std::memcpy(&attr, qp_init_attr, classic_size);
  if (rdma_create_qp_ex(id, &attr) != 0) {
    return -1;
  }
  std::memcpy(qp_init_attr, &attr, classic_size);
  return 0;
}

void rdma_destroy_qp(rdma_cm_id* id) { destroy_queues(id); }

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
  return zero_or_minus_one_on(id, [&] {
    require((attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0, EINVAL, "comp_mask must have TYPE");
    require(id->verbs != nullptr && id->srq == nullptr, EINVAL,
            "the id needs an address of the device, and may have one SRQ");
    if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || attr->pd == nullptr) {
      attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
      attr->pd = id->pd;
    }
    id->srq = made_by_verb(ibv_create_srq_ex(id->verbs, attr));
  });
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
  ibv_srq_init_attr_ex extended{attr->srq_context, attr->attr,
                                IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD, IBV_SRQT_BASIC, pd};
  const int result = rdma_create_srq_ex(id, &extended);
  attr->attr = extended.attr;
  return result;
}

void rdma_destroy_srq(rdma_cm_id* id) { ibv_destroy_srq(std::exchange(id->srq, nullptr)); }

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd,
                   ibv_qp_init_attr* qp_init_attr) {
  rdma_cm_id* made = nullptr;
  if (rdma_create_id(nullptr, &made, nullptr, static_cast<rdma_port_space>(res->ai_port_space)) !=
      0) {
    return -1;
  }
  if (res->ai_qp_type != 0 && res->ai_qp_type != static_cast<int>(made->qp_type)) {
    errno_of([] { fail(EOPNOTSUPP, "RDMA_PS_TCP takes an RC QP, and RDMA_PS_UDP a UD QP"); });
    return abandon_endpoint(made);
  }
  if (prepare_endpoint(made, *res, pd, qp_init_attr) != 0) {
    return abandon_endpoint(made);
  }
  *id = made;
  return 0;
}

void rdma_destroy_ep(rdma_cm_id* id) {
  destroy_queues(id);
  if (id->srq != nullptr) {
    rdma_destroy_srq(id);
  }
  rdma_destroy_id(id);
}

int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
  if (!self(listen).own_channel) {
    return zero_or_minus_one_on(listen, [] { fail(EINVAL, "the listener must have no channel"); });
  }
  release_last_event(listen);
  rdma_cm_event* request = nullptr;
  if (rdma_get_cm_event(listen->channel, &request) != 0) {
    return -1;
  }
  if (request->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
    listen->event = request;
    return zero_or_minus_one_on(listen, [] { fail(EINVAL, "the device has gone"); });
  }
  request->id->event = request;
  std::optional<ibv_qp_init_attr> attr = self(listen).qp_for_requests;
  errno = -request->status;
  if (request->status != 0 || (attr && rdma_create_qp(request->id, listen->pd, &*attr) != 0)) {
    return abandon_endpoint(request->id);
  }
  *id = request->id;
  return 0;
}
