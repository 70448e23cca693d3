// Shared receive queues, XRC and tag matching.
#include <endian.h>
#include <fcntl.h>
#include <infiniband/tm_types.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test/probes/rig.hpp"

namespace probe {
namespace {

Pair connect_to_srq(Rig& rig, ibv_srq* srq, ibv_cq* cq = nullptr) {
  ibv_qp_init_attr_ex attr = rig.init_attr(IBV_QPT_RC, cq);
  attr.srq = srq;
  return rig.connect(rig.make_qp(), rig.make_qp(attr));
}

ibv_xrcd* open_xrcd(const Rig& rig, int file, int flags) {
  ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags};
  return ibv_open_xrcd(rig.context, &attr);
}

// libmlx5 decodes these completions only for the extended way to poll.
std::string describe_next_tagged(ibv_cq_ex* cq) {
  ibv_poll_cq_attr options{};
  if (!eventually([&] { return ibv_start_poll(cq, &options) == 0; })) {
    return "none";
  }
  ibv_wc completion{.wr_id = cq->wr_id, .status = cq->status, .opcode = ibv_wc_read_opcode(cq)};
  if (completion.opcode != IBV_WC_TM_ADD) {
    completion.byte_len = ibv_wc_read_byte_len(cq);
    completion.wc_flags = ibv_wc_read_wc_flags(cq);
  }
  ibv_end_poll(cq);
  return describe(completion);
}

}  // namespace

PROBE(srq, create) {
  const Rig rig;
  const auto ask = [&](const char* question, ibv_srq_attr wanted) {
    ibv_srq_init_attr init{.attr = wanted};
    ibv_srq* const srq = ibv_create_srq(rig.pd, &init);
    answer(question, srq == nullptr                     ? created(srq)
                     : init.attr.max_wr < wanted.max_wr ? "less than asked"
                                                        : returned(ibv_destroy_srq(srq)));
  };
  const auto most = static_cast<uint32_t>(rig.limits.max_srq_wr);
  const auto most_elements = static_cast<uint32_t>(rig.limits.max_srq_sge);
  ask("no requests", {0, 1});
  ask("no elements", {1, 0});
  ask("most requests", {most, 1});
  ask("too many requests", {2 * most, 1});
  ask("most elements", {1, most_elements});
  ask("1000 elements", {1, 1000});
}

PROBE(srq, post_and_modify) {
  Rig rig;
  ibv_srq_init_attr init{.attr = {5, 1}};
  ibv_srq* const srq = must(ibv_create_srq(rig.pd, &init));
  const Pair pair = connect_to_srq(rig, srq);
  ibv_srq_attr attr{};
  must(ibv_query_srq(srq, &attr));
  answer_whether("the query agrees",
                 attr.max_wr == init.attr.max_wr && attr.max_sge == init.attr.max_sge);
  answer("limit when new", attr.srq_limit);
  ibv_recv_wr own{};
  ibv_recv_wr* bad = nullptr;
  answer("posting to its QP", returned(ibv_post_recv(pair.b, &own, &bad)));
  answer("send when empty", run(pair.a, rig.request(pair, IBV_WR_SEND)));
  std::vector<ibv_sge> many(64, rig.source);
  answer("too many elements",
         returned(post(pair.b, ibv_recv_wr{.sg_list = many.data(), .num_sge = 64})));
  uint32_t posted = 0;
  int error = 0;
  while (posted <= attr.max_wr && (error = post(pair.b, ibv_recv_wr{})) == 0) {
    ++posted;
  }
  answer("when full", returned(error));
  answer_whether("it holds what was granted", posted == attr.max_wr);
  attr.srq_limit = attr.max_wr + 5;
  answer("a limit above its size", returned(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT)));
  answer("an empty mask", returned(ibv_modify_srq(srq, &attr, 0)));
  attr.max_wr = 64;
  answer("resizing", returned(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR)));
  uint32_t number = 0;
  answer("its number", returned(ibv_get_srq_num(srq, &number)));
}

PROBE(srq, events) {
  Rig rig;
  ibv_srq* const srq = rig.make_srq();
  const Pair pair = connect_to_srq(rig, srq);
  for (uint64_t id = 1; id <= 4; ++id) {
    rig.receive(pair.b, id);
  }
  ibv_srq_attr attr{.srq_limit = 3};
  must(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
  for (const int left : {3, 2, 1}) {
    const std::string when = " with " + std::to_string(left) + " left";
    run(pair.a, rig.request(pair, IBV_WR_SEND));
    answer("receive" + when, describe_next(pair.b->recv_cq));
    answer("events" + when, async_events(rig.context, left == 2 ? 1 : 0));
    must(ibv_query_srq(srq, &attr));
    answer("limit" + when, attr.srq_limit);
  }
  must(move_to(pair.b, IBV_QPS_ERR));
  answer("events after ERR", async_events(rig.context, 1));
  answer("completions after ERR", describe_rest(pair.b->recv_cq));

  const Pair second = connect_to_srq(rig, srq);
  must(move_to(second.b, IBV_QPS_ERR));
  answer_whether("a second QP's event",
                 eventually([&] { return is_readable(rig.context->async_fd); }));
  must(ibv_destroy_qp(second.b));
  answer("after destroying that QP", async_events(rig.context, 0));
}

PROBE(xrc, domains) {
  const Rig rig;
  needs_xrc(rig);
  const int file = memfd_create("xrcd", 0);
  answer("no file", created(open_xrcd(rig, -1, O_CREAT)));
  answer("a closed file", created(open_xrcd(rig, 9999, O_CREAT)));
  answer("without O_CREAT", created(open_xrcd(rig, file, 0)));
  ibv_xrcd* const first = must(open_xrcd(rig, file, O_CREAT | O_EXCL));
  answer("O_EXCL again", created(open_xrcd(rig, file, O_CREAT | O_EXCL)));
  ibv_xrcd* const second = open_xrcd(rig, file, 0);
  answer("opening it again", created(second));
  answer("closing the first", returned(ibv_close_xrcd(first)));
  answer("closing the second", returned(ibv_close_xrcd(must(second))));
  answer("when both are closed", created(open_xrcd(rig, file, 0)));
  ibv_xrcd_init_attr bare{};
  answer_whether("an empty comp_mask", ibv_open_xrcd(rig.context, &bare) != nullptr);
  close(file);
}

PROBE(xrc, target) {
  const Rig rig;
  ibv_xrcd* const xrcd = rig.make_xrcd();
  const Pair pair = rig.make_xrc_pair(xrcd);
  answer("closing the domain in use", returned(ibv_close_xrcd(xrcd)));
  ibv_qp_open_attr again{
      .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
      .qp_num = pair.b->qp_num,
      .xrcd = xrcd,
      .qp_type = IBV_QPT_XRC_RECV};
  answer("ibv_open_qp", created(ibv_open_qp(rig.context, &again)));
}

PROBE(tags, match_and_miss) {
  // libmlx5 connects the QP that carries list operations by its LID.
  needs(is_infiniband(), "InfiniBand");
  Rig rig;
  ibv_device_attr_ex device{};
  must(ibv_query_device_ex(rig.context, nullptr, &device));
  needs(device.tm_caps.max_num_tags != 0, "tag matching");
  ibv_cq_init_attr_ex extended{.cqe = 64,
                               .wc_flags = IBV_WC_EX_WITH_TM_INFO | IBV_WC_EX_WITH_BYTE_LEN};
  ibv_cq_ex* const cq = must(ibv_create_cq_ex(rig.context, &extended));
  ibv_srq_init_attr_ex shared{.attr = {64, 1},
                              .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                           IBV_SRQ_INIT_ATTR_TM | IBV_SRQ_INIT_ATTR_CQ,
                              .srq_type = IBV_SRQT_TM,
                              .pd = rig.pd,
                              .cq = ibv_cq_ex_to_cq(cq),
                              .tm_cap = {4, 4}};
  ibv_srq* const srq = must(ibv_create_srq_ex(rig.context, &shared));
  const Pair pair = connect_to_srq(rig, srq, shared.cq);
  ibv_sge room = rig.element(Rig::half, 64);
  ibv_ops_wr add{.wr_id = 4, .opcode = IBV_WR_TAG_ADD, .flags = IBV_OPS_SIGNALED};
  add.tm.add = {5, &room, 1, 0x77, UINT64_MAX};
  ibv_ops_wr* bad = nullptr;
  must(ibv_post_srq_ops(srq, &add, &bad));
  answer("add", describe_next_tagged(cq));
  rig.receive(pair.b);
  *reinterpret_cast<ibv_tmh*>(rig.memory) = {.opcode = IBV_TMH_EAGER, .tag = htobe64(0x77)};
  rig.source.length = sizeof(ibv_tmh) + 8;
  for (const char* question : {"expected", "unexpected"}) {
    run(pair.a, rig.request(pair, IBV_WR_SEND));
    answer(question, describe_next_tagged(cq));
  }
}

}  // namespace probe
