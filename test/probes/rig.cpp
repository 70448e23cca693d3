#include "test/probes/rig.hpp"

#include <endian.h>
#include <fcntl.h>

#include <array>
#include <map>

namespace probe {

Rig::Rig() {
  for (size_t index = 0; index < 2 * half; ++index) {
    memory[index] = index < half ? index % 251 + 1 : 0;
  }
  must(ibv_query_device(context, &limits));
  pd = must(ibv_alloc_pd(context));
  mr = make_mr(all_rights | IBV_ACCESS_MW_BIND);
  source = element(0, 8);
  attributes = {.path_mtu = IBV_MTU_1024,
                .qkey = qkey,
                .rq_psn = 5,
                .sq_psn = 5,
                .qp_access_flags = remote_rights,
                .ah_attr = own_address(),
                .max_rd_atomic = 4,
                .max_dest_rd_atomic = 4,
                .min_rnr_timer = 1,
                .port_num = 1,
                .timeout = 18,
                .retry_cnt = 7,
                .rnr_retry = 0};
}

Rig::~Rig() {
  ibv_close_device(context);
  std::free(memory);
}

ibv_mr* Rig::make_mr(unsigned rights, ibv_pd* domain) const {
  return must(ibv_reg_mr(domain != nullptr ? domain : pd, memory, 2 * half, rights));
}

ibv_cq* Rig::make_cq(ibv_comp_channel* channel) const {
  return must(ibv_create_cq(context, 255, memory, channel, 0));
}

ibv_srq* Rig::make_srq() const {
  ibv_srq_init_attr attr{.attr = {.max_wr = 8, .max_sge = 1}};
  return must(ibv_create_srq(pd, &attr));
}

ibv_ah_attr Rig::own_address() const {
  ibv_port_attr port{};
  must(ibv_query_port(context, 1, &port));
  return {
      .grh = {.dgid = own_gid(), .sgid_index = static_cast<uint8_t>(gid_index()), .hop_limit = 9},
      .dlid = port.lid,
      .is_global = !is_infiniband(),
      .port_num = 1};
}

ibv_xrcd* Rig::make_xrcd() const {
  needs_xrc(*this);
  ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  return must(ibv_open_xrcd(context, &attr));
}

ibv_srq* Rig::make_xrc_srq(ibv_xrcd* xrcd, ibv_cq* cq) const {
  ibv_srq_init_attr_ex attr{.attr = {4, 1},
                            .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                         IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                            .srq_type = IBV_SRQT_XRC,
                            .pd = pd,
                            .xrcd = xrcd,
                            .cq = cq};
  return must(ibv_create_srq_ex(context, &attr));
}

Pair Rig::make_xrc_pair(ibv_xrcd* xrcd) const {
  ibv_qp_init_attr_ex initiator = init_attr(IBV_QPT_XRC_SEND);
  initiator.recv_cq = nullptr;
  initiator.cap.max_recv_wr = initiator.cap.max_recv_sge = 0;
  return {make_qp(initiator),
          make_qp({.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd})};
}

ibv_qp_init_attr_ex Rig::init_attr(ibv_qp_type type, ibv_cq* cq) const {
  cq = cq != nullptr ? cq : make_cq();
  return {.send_cq = cq,
          .recv_cq = cq,
          .cap = {8, 8, 2, 2, 32},
          .qp_type = type,
          .comp_mask = IBV_QP_INIT_ATTR_PD,
          .pd = pd};
}

ibv_qp* Rig::make_qp(ibv_qp_init_attr_ex attr) const {
  ibv_qp* const qp = ibv_create_qp_ex(context, &attr);
  needs(qp != nullptr || errno != EOPNOTSUPP || attr.qp_type == IBV_QPT_RC, "another type of QP");
  return must(qp);
}

void Rig::bring_to(ibv_qp* qp, ibv_qp_state state, const ibv_qp* peer) {
  attributes.dest_qp_num = peer->qp_num;
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR}) {
    if (next <= state) {
      attributes.qp_state = next;
      must(ibv_modify_qp(qp, &attributes, required_mask(qp->qp_type, next)));
    }
  }
}

Pair Rig::connect(ibv_qp* a, ibv_qp* b) {
  bring_to(a, IBV_QPS_RTS, b);
  bring_to(b, IBV_QPS_RTS, a);
  return {a, b};
}

Pair Rig::connect(ibv_qp_type type) { return connect(make_qp(type), make_qp(type)); }

ibv_send_wr Rig::request(const Pair& pair, ibv_wr_opcode opcode) {
  ibv_send_wr made{.wr_id = 1,
                   .sg_list = &source,
                   .num_sge = 1,
                   .opcode = opcode,
                   .send_flags = IBV_SEND_SIGNALED};
  made.imm_data = htobe32(immediate);
  if (pair.a->qp_type == IBV_QPT_UD) {
    ibv_ah_attr to = own_address();
    made.wr.ud = {must(ibv_create_ah(pd, &to)), pair.b->qp_num, qkey};
  } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    made.wr.atomic = {address(half), opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 3U : 0U, 7, mr->rkey};
  } else {
    made.wr.rdma = {address(half), mr->rkey};
  }
  return made;
}

void Rig::receive(ibv_qp* qp, uint64_t id) const {
  ibv_sge room = element(half, half);
  must(post(qp, ibv_recv_wr{.wr_id = id, .sg_list = &room, .num_sge = 1}));
}

void needs_xrc(const Rig& rig) {
  needs((rig.limits.device_cap_flags & IBV_DEVICE_XRC) != 0, "XRC");
}

uint32_t number_of(ibv_srq* srq) {
  uint32_t number = 0;
  must(ibv_get_srq_num(srq, &number));
  return number;
}

int required_mask(ibv_qp_type type, ibv_qp_state state) {
  const bool connected = type != IBV_QPT_UD;
  const bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
  const bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
  switch (state) {
    case IBV_QPS_INIT:
      return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
             (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    case IBV_QPS_RTR:
      return IBV_QP_STATE |
             (connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0) |
             (responds ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    case IBV_QPS_RTS:
      return IBV_QP_STATE | IBV_QP_SQ_PSN | (responds || requests ? IBV_QP_TIMEOUT : 0) |
             (requests ? IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
    default:
      return IBV_QP_STATE;
  }
}

int move_to(ibv_qp* qp, ibv_qp_state state) {
  ibv_qp_attr attr{.qp_state = state};
  return ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

int post(ibv_qp* qp, ibv_send_wr request) {
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp, &request, &bad);
}

int post(ibv_qp* qp, ibv_recv_wr request) {
  ibv_recv_wr* bad = nullptr;
  return qp->srq != nullptr ? post(qp->srq, request) : ibv_post_recv(qp, &request, &bad);
}

int post(ibv_srq* srq, ibv_recv_wr request) {
  ibv_recv_wr* bad = nullptr;
  return ibv_post_srq_recv(srq, &request, &bad);
}

std::optional<ibv_wc> next_completion(ibv_cq* cq) {
  ibv_wc completion{};
  return eventually([&] { return ibv_poll_cq(cq, 1, &completion) == 1; })
             ? std::optional{completion}
             : std::nullopt;
}

std::string name_of(ibv_qp_type type) {
  return type == IBV_QPT_RC ? "RC" : type == IBV_QPT_UC ? "UC" : type == IBV_QPT_UD ? "UD" : "XRC";
}

std::string name_of(ibv_qp_state state) {
  return std::array{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR", "UNKNOWN"}.at(state);
}

std::string name_of(ibv_wr_opcode opcode) {
  return std::array{"WRITE",     "WRITE_IMM", "SEND", "SEND_IMM", "READ", "CMP_SWAP",
                    "FETCH_ADD", "LOCAL_INV", "BIND", "SEND_INV", "TSO"}
      .at(opcode);
}

std::string state_of(ibv_qp* qp) {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  must(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
  return name_of(attr.qp_state);
}

std::string describe(const ibv_wc& completion) {
  using std::to_string;
  static const std::map<int, std::string> failures{{IBV_WC_LOC_LEN_ERR, "LOC_LEN_ERR"},
                                                   {IBV_WC_LOC_QP_OP_ERR, "LOC_QP_OP_ERR"},
                                                   {IBV_WC_LOC_PROT_ERR, "LOC_PROT_ERR"},
                                                   {IBV_WC_WR_FLUSH_ERR, "FLUSH_ERR"},
                                                   {IBV_WC_MW_BIND_ERR, "MW_BIND_ERR"},
                                                   {IBV_WC_LOC_ACCESS_ERR, "LOC_ACCESS_ERR"},
                                                   {IBV_WC_REM_INV_REQ_ERR, "REM_INV_REQ_ERR"},
                                                   {IBV_WC_REM_ACCESS_ERR, "REM_ACCESS_ERR"},
                                                   {IBV_WC_REM_OP_ERR, "REM_OP_ERR"},
                                                   {IBV_WC_RETRY_EXC_ERR, "RETRY_EXC_ERR"},
                                                   {IBV_WC_RNR_RETRY_EXC_ERR, "RNR_RETRY_EXC_ERR"}};
  std::string text = "#" + to_string(completion.wr_id) + " ";
  if (completion.status != IBV_WC_SUCCESS) {
    const auto known = failures.find(completion.status);
    return text +
           (known != failures.end() ? known->second : "status " + to_string(completion.status));
  }
  text += "opcode " + to_string(completion.opcode);
  const bool received = (completion.opcode & IBV_WC_RECV) != 0;
  if (received ||
      (completion.opcode >= IBV_WC_RDMA_READ && completion.opcode <= IBV_WC_FETCH_ADD)) {
    text += " length " + to_string(completion.byte_len);
  }
  if (received) {
    text += " flags " + to_string(completion.wc_flags);
    if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
      text +=
          be32toh(completion.imm_data) == immediate ? " with the immediate" : " wrong immediate";
    }
  }
  return text;
}

std::string describe_next(ibv_cq* cq) {
  const auto completion = next_completion(cq);
  return completion ? describe(*completion) : "none";
}

std::string describe_rest(ibv_cq* cq) {
  std::string text;
  for (ibv_wc completion{}; soon([&] { return ibv_poll_cq(cq, 1, &completion) == 1; });) {
    text += (text.empty() ? "" : ", ") + describe(completion);
  }
  return text.empty() ? "none" : text;
}

std::string run(ibv_qp* qp, const ibv_send_wr& request) {
  const int error = post(qp, request);
  return error != 0 ? "refused with " + returned(error) : describe_next(qp->send_cq);
}

std::string async_events(ibv_context* context, int expected) {
  std::string text;
  const auto waits = [&] { return is_readable(context->async_fd); };
  while (expected-- > 0 ? eventually(waits) : soon(waits)) {
    ibv_async_event event{};
    must(ibv_get_async_event(context, &event));
    text += (text.empty() ? "" : ", ") + std::string{ibv_event_type_str(event.event_type)};
    ibv_ack_async_event(&event);
  }
  return text.empty() ? "none" : text;
}

}  // namespace probe
