// Devices, contexts, the handles of their objects, and the calls that need no device.
#include <array>
#include <cstring>

#include "test/probes/rig.hpp"

namespace probe {
namespace {

// Makes a call while the object's handle names nothing.
template <class Object, class Call>
void with_garbled_handle(const char* question, Object* object, const Call& call) {
  object->handle ^= 0x55555555;
  answer(question, call());
  object->handle ^= 0x55555555;
}

}  // namespace

PROBE(device, list_and_open) {
  int count = 0;
  ibv_device** const list = must(ibv_get_device_list(&count));
  answer_whether("the list ends with null", count > 0 && list[count] == nullptr);
  ibv_free_device_list(list);
  const Rig rig;
  ibv_device* const device = rig.context->device;
  answer("node type", device->node_type);
  answer("transport", device->transport_type);
  answer_whether("it has an index", ibv_get_device_index(device) >= 0);
  answer_whether("the GUIDs agree", ibv_get_device_guid(device) == rig.limits.node_guid);
  answer("ports", rig.limits.phys_port_cnt);
  ibv_device_attr_ex extended{};
  must(ibv_query_device_ex(rig.context, nullptr, &extended));
  answer_whether("both queries agree", extended.orig_attr.max_qp == rig.limits.max_qp &&
                                           extended.orig_attr.max_sge == rig.limits.max_sge);
  const ibv_query_device_ex_input input{.comp_mask = 1};
  answer("unknown bit in comp_mask", returned(ibv_query_device_ex(rig.context, &input, &extended)));
  answer("fork status", ibv_is_fork_initialized());
  answer("ibv_fork_init", returned(ibv_fork_init()));
}

PROBE(device, port_queries) {
  const Rig rig;
  ibv_port_attr port{};
  answer("port 0", returned(ibv_query_port(rig.context, 0, &port)));
  answer("port 2", returned(ibv_query_port(rig.context, 2, &port)));
  must(ibv_query_port(rig.context, 1, &port));
  answer("state", port.state);
  answer("physical state", port.phys_state);
  answer("link layer", port.link_layer);
  ibv_gid gid{};
  ibv_gid_entry entry{};
  answer("GID of port 2", ibv_query_gid(rig.context, 2, 0, &gid));
  answer("GID past the table", ibv_query_gid(rig.context, 1, port.gid_tbl_len, &gid));
  answer("GID entry past the table",
         returned(ibv_query_gid_ex(rig.context, 1, port.gid_tbl_len, &entry, 0)));
  answer("GID entry with flags", returned(ibv_query_gid_ex(rig.context, 1, 0, &entry, 1)));
  std::array<ibv_gid_entry, 32> table{};
  answer_whether("GID table", ibv_query_gid_table(rig.context, table.data(), table.size(), 0) > 0);
  answer("GID table with flags", ibv_query_gid_table(rig.context, table.data(), table.size(), 1));
  answer("GID table with no room", ibv_query_gid_table(rig.context, table.data(), 0, 0));
  __be16 pkey = 0;
  must(ibv_query_pkey(rig.context, 1, 0, &pkey));
  answer("first P_Key", pkey);
  answer("its index", ibv_get_pkey_index(rig.context, 1, pkey));
  answer("index of an unknown P_Key", ibv_get_pkey_index(rig.context, 1, 0x3412));
  answer("P_Key past the table", ibv_query_pkey(rig.context, 1, port.pkey_tbl_len, &pkey));
}

PROBE(device, garbled_handles) {
  Rig rig;
  ibv_pd* const pd = must(ibv_alloc_pd(rig.context));
  ibv_cq* const cq = rig.make_cq();
  ibv_srq* const srq = rig.make_srq();
  ibv_qp* const qp = rig.make_qp();
  answer_whether("handles differ", pd->handle != rig.pd->handle && pd->handle != cq->handle);
  ibv_qp_init_attr_ex queues = rig.init_attr(IBV_QPT_RC, cq);
  queues.pd = pd;
  queues.srq = srq;
  const auto create_qp = [&] { return created(ibv_create_qp_ex(rig.context, &queues)); };
  ibv_srq_init_attr shared{.attr = {1, 1}};
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  with_garbled_handle("free PD", pd, [&] { return returned(ibv_dealloc_pd(pd)); });
  with_garbled_handle("region in PD", pd,
                      [&] { return created(ibv_reg_mr(pd, rig.memory, 8, 0)); });
  with_garbled_handle("SRQ in PD", pd, [&] { return created(ibv_create_srq(pd, &shared)); });
  with_garbled_handle("QP in PD", pd, create_qp);
  with_garbled_handle("QP on CQ", cq, create_qp);
  with_garbled_handle("QP on SRQ", srq, create_qp);
  with_garbled_handle("destroy CQ", cq, [&] { return returned(ibv_destroy_cq(cq)); });
  with_garbled_handle("query SRQ", srq, [&] { return returned(ibv_query_srq(srq, &shared.attr)); });
  with_garbled_handle("modify SRQ", srq,
                      [&] { return returned(ibv_modify_srq(srq, &shared.attr, IBV_SRQ_LIMIT)); });
  with_garbled_handle("destroy SRQ", srq, [&] { return returned(ibv_destroy_srq(srq)); });
  with_garbled_handle("query QP", qp, [&] { return returned(ibv_query_qp(qp, &attr, 0, &init)); });
  with_garbled_handle("modify QP", qp, [&] { return returned(move_to(qp, IBV_QPS_RESET)); });
  with_garbled_handle("destroy QP", qp, [&] { return returned(ibv_destroy_qp(qp)); });
  with_garbled_handle("deregister", rig.mr, [&] { return returned(ibv_dereg_mr(rig.mr)); });
}

PROBE(device, two_contexts) {
  Rig first;
  Rig second;
  const Pair pair = first.connect(first.make_qp(), second.make_qp());
  ibv_send_wr request = first.request(pair, IBV_WR_RDMA_WRITE);
  request.wr.rdma = {second.address(Rig::half), second.mr->rkey};
  answer("write between them", run(pair.a, request));
  request.wr.rdma.rkey = unknown_key;
  run(pair.a, request);
  answer("the responder's events", async_events(second.context, 1));
  answer("the requester's events", async_events(first.context, 0));
  // Linux looks the handle up in the first context, so it must be one that is not in use there.
  ibv_cq* foreign = nullptr;
  for (int count = 0; count < 8; ++count) {
    foreign = second.make_cq();
  }
  ibv_qp_init_attr_ex attr = first.init_attr(IBV_QPT_RC, foreign);
  answer("QP on the other's CQ", created(ibv_create_qp_ex(first.context, &attr)));
}

// What docs/compat.md says that the libraries refuse.
PROBE(device, optional_features) {
  Rig rig;
  ibv_alloc_dm_attr memory{.length = 64};
  answer("device memory", created(ibv_alloc_dm(rig.context, &memory)));
  answer("null region", created(ibv_alloc_null_mr(rig.pd)));
  answer("advice",
         returned(ibv_advise_mr(rig.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &rig.source, 1)));
  ibv_counters_init_attr counters{};
  answer("counters", created(ibv_create_counters(rig.context, &counters)));
  ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
  answer("clock", returned(ibv_query_rt_values_ex(rig.context, &values)));
  ibv_ece ece{};
  answer("ECE", returned(ibv_query_ece(rig.make_qp(), &ece)));
  answer("importing a PD", created(ibv_import_pd(rig.context, rig.pd->handle)));
  ibv_qp_rate_limit_attr limit{.rate_limit = 1000};
  answer("rate limit", returned(ibv_modify_qp_rate_limit(rig.connect().a, &limit)));
  answer("dma-buf", created(ibv_reg_dmabuf_mr(rig.pd, 0, 4096, 0, -1, 0)));
  ibv_wq_init_attr queue{.max_wr = 8, .max_sge = 1, .pd = rig.pd, .cq = rig.make_cq()};
  answer("work queue", created(ibv_create_wq(rig.context, &queue)));
  const ibv_gid group{.raw = {0xff, 0x0e}};
  answer("multicast on RC", returned(ibv_attach_mcast(rig.make_qp(), &group, 0xc001)));
}

PROBE(names, of_numbers) {
  for (int number = -1; number <= 25; ++number) {
    const std::string text = std::to_string(number);
    answer("status " + text, ibv_wc_status_str(static_cast<ibv_wc_status>(number)));
    answer("event " + text, ibv_event_type_str(static_cast<ibv_event_type>(number)));
    answer("port state " + text, ibv_port_state_str(static_cast<ibv_port_state>(number)));
    answer("node type " + text, ibv_node_type_str(static_cast<ibv_node_type>(number)));
    const auto rate = static_cast<ibv_rate>(number);
    answer("rate " + text, std::to_string(ibv_rate_to_mult(rate)) + ", " +
                               std::to_string(ibv_rate_to_mbps(rate)) + ", " +
                               std::to_string(mbps_to_ibv_rate(ibv_rate_to_mbps(rate))) + ", " +
                               std::to_string(mult_to_ibv_rate(ibv_rate_to_mult(rate))));
  }
}

}  // namespace probe
