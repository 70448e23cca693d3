// Creating, changing, reading and destroying QPs, and address handles.
#include <cstring>

#include "test/probes/rig.hpp"

namespace probe {
namespace {

const std::pair<const char*, int> mask_bits[] = {{"CUR_STATE", IBV_QP_CUR_STATE},
                                                 {"SQD_NOTIFY", IBV_QP_EN_SQD_ASYNC_NOTIFY},
                                                 {"ACCESS_FLAGS", IBV_QP_ACCESS_FLAGS},
                                                 {"PKEY_INDEX", IBV_QP_PKEY_INDEX},
                                                 {"PORT", IBV_QP_PORT},
                                                 {"QKEY", IBV_QP_QKEY},
                                                 {"AV", IBV_QP_AV},
                                                 {"PATH_MTU", IBV_QP_PATH_MTU},
                                                 {"TIMEOUT", IBV_QP_TIMEOUT},
                                                 {"RETRY_CNT", IBV_QP_RETRY_CNT},
                                                 {"RNR_RETRY", IBV_QP_RNR_RETRY},
                                                 {"RQ_PSN", IBV_QP_RQ_PSN},
                                                 {"MAX_QP_RD_ATOMIC", IBV_QP_MAX_QP_RD_ATOMIC},
                                                 {"MIN_RNR_TIMER", IBV_QP_MIN_RNR_TIMER},
                                                 {"SQ_PSN", IBV_QP_SQ_PSN},
                                                 {"MAX_DEST_RD_ATOMIC", IBV_QP_MAX_DEST_RD_ATOMIC},
                                                 {"PATH_MIG_STATE", IBV_QP_PATH_MIG_STATE},
                                                 {"CAP", IBV_QP_CAP},
                                                 {"DEST_QPN", IBV_QP_DEST_QPN}};

// Each change of state, with each bit in turn left out of its mask, or added to it.
void try_masks(ibv_qp_type type) {
  Rig rig;
  const bool is_xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
  const Pair xrc = is_xrc ? rig.make_xrc_pair(rig.make_xrcd()) : Pair{};
  ibv_qp* const qp = !is_xrc ? rig.make_qp(type) : type == IBV_QPT_XRC_SEND ? xrc.a : xrc.b;
  const std::pair<ibv_qp_state, ibv_qp_state> changes[] = {
      {IBV_QPS_RESET, IBV_QPS_INIT}, {IBV_QPS_INIT, IBV_QPS_INIT}, {IBV_QPS_INIT, IBV_QPS_RTR},
      {IBV_QPS_RTR, IBV_QPS_RTS},    {IBV_QPS_RTS, IBV_QPS_RTS},   {IBV_QPS_RTS, IBV_QPS_ERR}};
  for (const auto& [from, to] : changes) {
    const int required = from == to ? IBV_QP_STATE : required_mask(type, to);
    bool has_moved = true;
    for (const auto& [name, bit] : mask_bits) {
      if (has_moved) {
        must(move_to(qp, IBV_QPS_RESET));
        rig.bring_to(qp, from, qp);
      }
      ibv_qp_attr attr = rig.attributes;
      attr.cur_qp_state = from;
      attr.qp_state = to;
      const int result = ibv_modify_qp(qp, &attr, required ^ bit);
      answer(name_of(from) + " to " + name_of(to) +
                 ((required & bit) != 0 ? " without " : " with ") + name,
             returned(result));
      has_moved = result == 0 && from != to;
    }
  }
}

std::string list_values(const ibv_qp_attr& attr) {
  std::string text;
  const auto add = [&](const char* name, unsigned value) {
    text += std::string{text.empty() ? "" : " "} + name + "=" + std::to_string(value);
  };
  add("mtu", attr.path_mtu);
  add("rq_psn", attr.rq_psn);
  add("sq_psn", attr.sq_psn);
  add("access", attr.qp_access_flags);
  add("rd_atomic", attr.max_rd_atomic);
  add("dest_rd_atomic", attr.max_dest_rd_atomic);
  add("rnr_timer", attr.min_rnr_timer);
  add("timeout", attr.timeout);
  add("retry", attr.retry_cnt);
  add("rnr_retry", attr.rnr_retry);
  return text;
}

}  // namespace

PROBE(qp, masks_rc) { try_masks(IBV_QPT_RC); }
PROBE(qp, masks_uc) { try_masks(IBV_QPT_UC); }
PROBE(qp, masks_ud) { try_masks(IBV_QPT_UD); }
PROBE(qp, masks_xrc_initiator) { try_masks(IBV_QPT_XRC_SEND); }
PROBE(qp, masks_xrc_target) { try_masks(IBV_QPT_XRC_RECV); }

PROBE(qp, transitions) {
  Rig rig;
  ibv_qp* const qp = rig.make_qp();
  const auto states = {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR};
  for (const ibv_qp_state from : states) {
    for (int number = IBV_QPS_RESET; number <= IBV_QPS_UNKNOWN; ++number) {
      const auto to = static_cast<ibv_qp_state>(number);
      must(move_to(qp, IBV_QPS_RESET));
      rig.bring_to(qp, from, qp);
      ibv_qp_attr attr = rig.attributes;
      attr.qp_state = to;
      const std::string result = returned(
          ibv_modify_qp(qp, &attr, from == to ? IBV_QP_STATE : required_mask(IBV_QPT_RC, to)));
      answer(name_of(from) + " to " + name_of(to), result + ", " + name_of(qp->state));
    }
  }
}

PROBE(qp, attribute_values) {
  Rig rig;
  ibv_qp* const qp = rig.make_qp();
  const auto ask = [&](const char* question, const std::function<void(ibv_qp_attr&)>& change) {
    must(move_to(qp, IBV_QPS_RESET));
    ibv_qp_attr attr = rig.attributes;
    attr.dest_qp_num = qp->qp_num;
    change(attr);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      attr.qp_state = state;
      if (const int error = ibv_modify_qp(qp, &attr, required_mask(IBV_QPT_RC, state))) {
        return answer(question, returned(error) + " on the way to " + name_of(state));
      }
    }
    answer(question, "ok");
  };
  using Attr = ibv_qp_attr&;
  ask("port 0", [](Attr attr) { attr.port_num = 0; });
  ask("port 2", [](Attr attr) { attr.port_num = 2; });
  ask("path on port 0", [](Attr attr) { attr.ah_attr.port_num = 0; });
  ask("P_Key index 5000", [](Attr attr) { attr.pkey_index = 5000; });
  ask("every right", [](Attr attr) { attr.qp_access_flags = all_rights | IBV_ACCESS_MW_BIND; });
  ask("MTU code 0", [](Attr attr) { attr.path_mtu = ibv_mtu{}; });
  ask("MTU code 6", [](Attr attr) { attr.path_mtu = static_cast<ibv_mtu>(6); });
  ask("MTU 4096", [](Attr attr) { attr.path_mtu = IBV_MTU_4096; });
  ask("PSNs of 32 bits", [](Attr attr) { attr.rq_psn = attr.sq_psn = UINT32_MAX; });
  ask("QP number of 25 bits", [](Attr attr) { attr.dest_qp_num |= 1 << 24; });
  ask("timeout 32", [](Attr attr) { attr.timeout = 32; });
  ask("retry count 8", [](Attr attr) { attr.retry_cnt = 8; });
  ask("RNR retry count 8", [](Attr attr) { attr.rnr_retry = 8; });
  ask("RNR timer 32", [](Attr attr) { attr.min_rnr_timer = 32; });
  ask("no READs", [](Attr attr) { attr.max_rd_atomic = attr.max_dest_rd_atomic = 0; });
  ask("most READs", [&](Attr attr) {
    attr.max_rd_atomic = rig.limits.max_qp_init_rd_atom;
    attr.max_dest_rd_atomic = rig.limits.max_qp_rd_atom;
  });
  ask("255 READs out", [](Attr attr) { attr.max_rd_atomic = 255; });
  ask("255 READs in", [](Attr attr) { attr.max_dest_rd_atomic = 255; });
  ask("no global route", [](Attr attr) { attr.ah_attr.is_global = 0; });
  ask("GID index 200", [](Attr attr) {
    attr.ah_attr.is_global = 1;
    attr.ah_attr.grh.sgid_index = 200;
  });
  ask("hop limit 0", [](Attr attr) { attr.ah_attr.grh.hop_limit = 0; });
  ask("SL 15", [](Attr attr) { attr.ah_attr.sl = 15; });
  ask("a static rate", [](Attr attr) { attr.ah_attr.static_rate = IBV_RATE_10_GBPS; });
}

PROBE(qp, query) {
  Rig rig;
  ibv_qp_init_attr_ex wanted = rig.init_attr(IBV_QPT_RC);
  wanted.qp_context = &rig;
  wanted.sq_sig_all = 1;
  ibv_qp* const qp = rig.make_qp(wanted);
  answer("state when new", name_of(qp->state) + ", " + state_of(qp));
  rig.attributes.max_rd_atomic = 3;
  rig.attributes.max_dest_rd_atomic = 5;
  rig.attributes.ah_attr.grh.traffic_class = 8;
  rig.bring_to(qp, IBV_QPS_RTS, qp);
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  must(ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
  answer("attributes", list_values(attr));
  answer("current state", name_of(attr.cur_qp_state));
  answer("migration state", attr.path_mig_state);
  answer("port", attr.port_num);
  answer("path's port", attr.ah_attr.port_num);
  answer("global", attr.ah_attr.is_global);
  answer("hop limit", attr.ah_attr.grh.hop_limit);
  answer("traffic class", attr.ah_attr.grh.traffic_class);
  answer_whether("peer", attr.dest_qp_num == qp->qp_num);
  answer_whether("as created", init.qp_context == &rig && init.send_cq == wanted.send_cq &&
                                   init.recv_cq == wanted.recv_cq && init.srq == nullptr &&
                                   init.qp_type == IBV_QPT_RC);
  answer("sq_sig_all", init.sq_sig_all);
  answer_whether("both capacities agree", std::memcmp(&attr.cap, &init.cap, sizeof init.cap) == 0);
  answer("data in order", ibv_query_qp_data_in_order(qp, IBV_WR_RDMA_WRITE, 0));
}

// Programs post more than they asked for without knowing, since a queue's size is rounded up.
PROBE(qp, granted_depths) {
  const Rig rig;
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    for (const ibv_qp_cap asked : {ibv_qp_cap{1, 1, 1, 1, 0}, ibv_qp_cap{10, 10, 1, 1, 0},
                                   ibv_qp_cap{128, 500, 1, 1, 220}, ibv_qp_cap{300, 3, 16, 3, 0}}) {
      ibv_qp_init_attr_ex attr = rig.init_attr(type);
      attr.cap = asked;
      needs(ibv_create_qp_ex(rig.context, &attr) != nullptr, "these capacities");
      const std::string name = name_of(type) + " of " + std::to_string(asked.max_send_wr);
      answer(name + ": sends", attr.cap.max_send_wr);
      answer(name + ": receives", attr.cap.max_recv_wr);
    }
  }
}

PROBE(qp, create) {
  Rig rig;
  const auto ask = [&](const char* question,
                       const std::function<void(ibv_qp_init_attr_ex&)>& change) {
    ibv_qp_init_attr_ex attr = rig.init_attr(IBV_QPT_RC);
    change(attr);
    const ibv_qp_cap asked = attr.cap;
    const ibv_qp* const qp = ibv_create_qp_ex(rig.context, &attr);
    const ibv_qp_cap& cap = attr.cap;
    const bool enough = cap.max_send_wr >= asked.max_send_wr &&
                        cap.max_recv_wr >= asked.max_recv_wr &&
                        cap.max_inline_data >= asked.max_inline_data;
    answer(question, qp == nullptr || enough ? created(qp) : "less than asked");
  };
  using Attr = ibv_qp_init_attr_ex&;
  const ibv_device_attr& most = rig.limits;
  ask("usual", [](Attr) {});
  ask("no send queue", [](Attr attr) { attr.cap.max_send_wr = 0; });
  ask("no receive queue", [](Attr attr) { attr.cap.max_recv_wr = 0; });
  ask("no elements", [](Attr attr) { attr.cap.max_send_sge = attr.cap.max_recv_sge = 0; });
  ask("longest receive queue", [&](Attr attr) { attr.cap.max_recv_wr = most.max_qp_wr; });
  ask("longest send queue", [&](Attr attr) { attr.cap.max_send_wr = most.max_qp_wr; });
  ask("too long a receive queue", [&](Attr attr) { attr.cap.max_recv_wr = most.max_qp_wr + 1; });
  ask("too long a send queue", [&](Attr attr) { attr.cap.max_send_wr = most.max_qp_wr + 1; });
  ask("most elements",
      [&](Attr attr) { attr.cap.max_send_sge = attr.cap.max_recv_sge = most.max_sge; });
  ask("1000 send elements", [](Attr attr) { attr.cap.max_send_sge = 1000; });
  ask("1000 receive elements", [](Attr attr) { attr.cap.max_recv_sge = 1000; });
  ask("220 bytes inline", [](Attr attr) { attr.cap.max_inline_data = 220; });
  ask("1 MiB inline", [](Attr attr) { attr.cap.max_inline_data = 1 << 20; });
  ask("unknown type", [](Attr attr) { attr.qp_type = static_cast<ibv_qp_type>(77); });
  ask("unknown bit in comp_mask", [](Attr attr) { attr.comp_mask |= 1 << 20; });
  ask("unknown flag", [](Attr attr) {
    attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    attr.create_flags = 1 << 20;
  });
  ask("an SRQ, and too many receive elements", [&](Attr attr) {
    attr.srq = rig.make_srq();
    attr.cap.max_recv_sge = 1000;
    attr.cap.max_recv_wr = 0;
  });
}

PROBE(qp, completions_after_reset_and_destroy) {
  Rig rig;
  for (const bool destroys : {false, true}) {
    ibv_cq* const cq = rig.make_cq();
    const Pair pair = rig.connect(rig.make_qp(rig.init_attr(IBV_QPT_RC, cq)),
                                  rig.make_qp(rig.init_attr(IBV_QPT_RC, cq)));
    rig.receive(pair.a, 1);
    rig.receive(pair.b, 2);
    must(move_to(pair.a, IBV_QPS_ERR));
    must(move_to(pair.b, IBV_QPS_ERR));
    must(destroys ? ibv_destroy_qp(pair.a) : move_to(pair.a, IBV_QPS_RESET));
    const std::string first = describe_next(cq);
    answer(destroys ? "destroy" : "reset", first + ", " + describe_rest(cq));
  }
}

PROBE(qp, first_packet_in_rtr) {
  Rig rig;
  const Pair pair{rig.make_qp(), rig.make_qp()};
  rig.bring_to(pair.a, IBV_QPS_RTS, pair.b);
  rig.bring_to(pair.b, IBV_QPS_RTR, pair.a);
  answer("write", run(pair.a, rig.request(pair, IBV_WR_RDMA_WRITE)));
  answer("events", async_events(rig.context, 1));
}

PROBE(ah, create) {
  Rig rig;
  rig.make_qp(IBV_QPT_UD);
  const auto ask = [&](const char* question, void (*change)(ibv_ah_attr&)) {
    ibv_ah_attr attr = rig.own_address();
    change(attr);
    ibv_ah* const ah = ibv_create_ah(rig.pd, &attr);
    answer(question, ah == nullptr ? created(ah) : returned(ibv_destroy_ah(ah)));
  };
  ask("usual", [](ibv_ah_attr&) {});
  ask("no global route", [](ibv_ah_attr& attr) { attr.is_global = 0; });
  ask("SL 15", [](ibv_ah_attr& attr) { attr.sl = 15; });
  ask("flow label of 32 bits", [](ibv_ah_attr& attr) { attr.grh.flow_label = UINT32_MAX; });
  // For these libmlx5 leaves errno as it was.
  for (const uint8_t port : {0, 2}) {
    ibv_ah_attr attr = rig.own_address();
    attr.port_num = port;
    answer_whether("port " + std::to_string(port), ibv_create_ah(rig.pd, &attr) != nullptr);
  }
}

}  // namespace probe
