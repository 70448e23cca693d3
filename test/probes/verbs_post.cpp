// What the calls that post accept and refuse: ibv_post_send(3), ibv_post_recv(3), ibv_wr_post(3).
#include <endian.h>

#include <array>

#include "test/probes/rig.hpp"

namespace probe {
namespace {

ibv_qp_cap granted(ibv_qp* qp) {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  must(ibv_query_qp(qp, &attr, IBV_QP_CAP, &init));
  return init.cap;
}

void try_foreign_opcodes(ibv_qp_type type, std::initializer_list<ibv_wr_opcode> opcodes) {
  Rig rig;
  for (const ibv_wr_opcode opcode : opcodes) {
    const Pair pair = rig.connect(type);
    const std::string result = run(pair.a, rig.request(pair, opcode));
    answer(name_of(opcode), result + ", " + state_of(pair.a));
  }
}

constexpr uint64_t builder_operations =
    IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
    IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
    IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

ibv_qp* make_extended_qp(const Rig& rig, ibv_qp_type type, uint64_t operations) {
  ibv_qp_init_attr_ex attr = rig.init_attr(type);
  attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attr.send_ops_flags = operations;
  return rig.make_qp(attr);
}

void add_write(const Rig& rig, ibv_qp_ex* qp, uint64_t id) {
  qp->wr_id = id;
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_rdma_write(qp, rig.mr->rkey, rig.address(Rig::half));
  ibv_wr_set_sge(qp, rig.mr->lkey, rig.address(0), 8);
}

}  // namespace

PROBE(post, in_each_state) {
  Rig rig;
  for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_ERR}) {
    ibv_qp* const qp = rig.make_qp();
    rig.bring_to(qp, state, qp);
    answer("send in " + name_of(state), run(qp, rig.request({qp, qp}, IBV_WR_RDMA_WRITE)));
    const int error = post(qp, ibv_recv_wr{.wr_id = 2});
    answer("receive in " + name_of(state),
           state == IBV_QPS_ERR && error == 0 ? describe_next(qp->recv_cq) : returned(error));
  }
}

PROBE(post, opcodes_that_uc_lacks) {
  try_foreign_opcodes(IBV_QPT_UC, {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD});
}

PROBE(post, opcodes_that_ud_lacks) {
  try_foreign_opcodes(IBV_QPT_UD, {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
                                   IBV_WR_SEND_WITH_INV});
}

PROBE(post, odd_requests) {
  Rig rig;
  const auto ask = [&](const char* question, ibv_wr_opcode opcode,
                       const std::function<void(ibv_send_wr&, const ibv_qp_cap&)>& change) {
    const Pair pair = rig.connect();
    rig.source = rig.element(0, 8);
    ibv_send_wr request = rig.request(pair, opcode);
    change(request, granted(pair.a));
    answer(question, run(pair.a, request));
  };
  using Cap = const ibv_qp_cap&;
  std::vector<ibv_sge> many(256, rig.element(0, 1));
  ask("unknown opcode", IBV_WR_SEND,
      [](ibv_send_wr& request, Cap) { request.opcode = static_cast<ibv_wr_opcode>(13); });
  ask("unknown flag", IBV_WR_RDMA_WRITE,
      [](ibv_send_wr& request, Cap) { request.send_flags |= 1 << 9; });
  ask("checksum flag", IBV_WR_RDMA_WRITE,
      [](ibv_send_wr& request, Cap) { request.send_flags |= IBV_SEND_IP_CSUM; });
  ask("fence and solicited", IBV_WR_RDMA_WRITE,
      [](ibv_send_wr& request, Cap) { request.send_flags |= IBV_SEND_FENCE | IBV_SEND_SOLICITED; });
  ask("inline READ", IBV_WR_RDMA_READ,
      [](ibv_send_wr& request, Cap) { request.send_flags |= IBV_SEND_INLINE; });
  ask("atomic with no elements", IBV_WR_ATOMIC_FETCH_AND_ADD,
      [](ibv_send_wr& request, Cap) { request.num_sge = 0; });
  ask("atomic with two elements", IBV_WR_ATOMIC_FETCH_AND_ADD, [&](ibv_send_wr& request, Cap) {
    request.sg_list = many.data();
    request.num_sge = 2;
  });
  for (const uint32_t excess : {0, 1}) {
    ask(excess == 0 ? "most elements" : "too many elements", IBV_WR_RDMA_WRITE,
        [&](ibv_send_wr& request, Cap cap) {
          request.sg_list = many.data();
          request.num_sge = static_cast<int>(cap.max_send_sge + excess);
        });
    ask(excess == 0 ? "most inline data" : "too much inline data", IBV_WR_RDMA_WRITE,
        [&](ibv_send_wr& request, Cap cap) {
          request.send_flags |= IBV_SEND_INLINE;
          rig.source.length = cap.max_inline_data + excess;
        });
  }
}

PROBE(post, full_queues) {
  Rig rig;
  const Pair pair = rig.connect();
  const ibv_qp_cap cap = granted(pair.a);
  const auto fill = [&](const char* queue, uint32_t size, const auto& request) {
    uint32_t posted = 0;
    int error = 0;
    while (posted <= size && (error = post(pair.a, request)) == 0) {
      ++posted;
    }
    answer(std::string{queue} + " when full", returned(error));
    answer_whether(std::string{queue} + " holds what was granted", posted == size);
  };
  ibv_send_wr unsignalled = rig.request(pair, IBV_WR_RDMA_WRITE);
  unsignalled.send_flags = 0;
  fill("the send queue", cap.max_send_wr, unsignalled);
  fill("the receive queue", cap.max_recv_wr, ibv_recv_wr{});
  std::vector<ibv_sge> many(cap.max_recv_sge + 1, rig.source);
  answer("receive with too many elements",
         returned(post(pair.b, ibv_recv_wr{.sg_list = many.data(),
                                           .num_sge = static_cast<int>(many.size())})));
}

PROBE(post, list_with_a_bad_request) {
  Rig rig;
  const Pair pair = rig.connect();
  std::vector<ibv_sge> many(256, rig.source);
  std::array<ibv_send_wr, 3> sends;
  std::array<ibv_recv_wr, 3> receives;
  for (size_t index = 0; index < sends.size(); ++index) {
    const bool is_last = index + 1 == sends.size();
    sends[index] = rig.request(pair, IBV_WR_RDMA_WRITE);
    sends[index].wr_id = index;
    sends[index].next = is_last ? nullptr : &sends[index + 1];
    receives[index] = {10 + index, is_last ? nullptr : &receives[index + 1], many.data(), 1};
  }
  sends[1].sg_list = many.data();
  sends[1].num_sge = receives[1].num_sge = 256;
  ibv_send_wr* bad_send = nullptr;
  ibv_recv_wr* bad_receive = nullptr;
  answer("send", returned(ibv_post_send(pair.a, sends.data(), &bad_send)));
  answer("bad send", bad_send - sends.data());
  answer("first completion", describe_next(pair.a->send_cq));
  answer("receive", returned(ibv_post_recv(pair.a, receives.data(), &bad_receive)));
  answer("bad receive", bad_receive - receives.data());
  must(move_to(pair.a, IBV_QPS_ERR));
  answer("second completion", describe_next(pair.a->send_cq));
  answer("the rest", describe_rest(pair.a->send_cq));
}

PROBE(post, signalling_and_flush_order) {
  Rig rig;
  const Pair pair = rig.connect();
  for (uint64_t id = 1; id <= 5; ++id) {
    ibv_send_wr request = rig.request(pair, IBV_WR_RDMA_WRITE);
    request.wr_id = id;
    request.send_flags = id == 2 ? IBV_SEND_SIGNALED : 0;
    request.wr.rdma.rkey = id == 3 ? unknown_key : rig.mr->rkey;
    must(post(pair.a, request));
  }
  for (const char* question : {"first", "second", "third", "fourth"}) {
    answer(question, describe_next(pair.a->send_cq));
  }
  answer("the rest", describe_rest(pair.a->send_cq));
}

PROBE(post, signal_all) {
  Rig rig;
  ibv_qp_init_attr_ex attr = rig.init_attr(IBV_QPT_RC);
  attr.sq_sig_all = 1;
  const Pair pair = rig.connect(rig.make_qp(attr), rig.make_qp());
  ibv_send_wr request = rig.request(pair, IBV_WR_RDMA_WRITE);
  request.send_flags = 0;
  answer("unsignalled", run(pair.a, request));
}

PROBE(post, gather_and_scatter) {
  Rig rig;
  const Pair pair = rig.connect();
  std::array from{rig.element(10, 3), rig.element(0, 2)};
  std::array to{rig.element(Rig::half + 4, 1), rig.element(Rig::half, 4)};
  must(post(pair.b, ibv_recv_wr{.sg_list = to.data(), .num_sge = 2}));
  ibv_send_wr request = rig.request(pair, IBV_WR_SEND);
  request.sg_list = from.data();
  request.num_sge = 2;
  answer("send", run(pair.a, request));
  answer("receive", describe_next(pair.b->recv_cq));
  answer("bytes", *reinterpret_cast<int64_t*>(rig.memory + Rig::half));
}

PROBE(builder, each_operation) {
  Rig rig;
  answer_whether("a classic QP has no builder", ibv_qp_to_qp_ex(rig.make_qp()) == nullptr);
  const Pair pair =
      rig.connect(make_extended_qp(rig, IBV_QPT_RC, builder_operations), rig.make_qp());
  ibv_qp_ex* const qp = ibv_qp_to_qp_ex(pair.a);
  const uint32_t key = rig.mr->rkey;
  const uint64_t to = rig.address(Rig::half);
  const auto ask = [&](const std::string& name, bool is_received, const auto& build) {
    if (is_received) {
      rig.receive(pair.b);
    }
    ibv_wr_start(qp);
    qp->wr_id = 1;
    qp->wr_flags = IBV_SEND_SIGNALED;
    build();
    ibv_wr_set_sge(qp, rig.mr->lkey, rig.address(0), 8);
    must(ibv_wr_complete(qp));
    answer(name, describe_next(pair.a->send_cq));
    if (is_received) {
      answer(name + " arrives", describe_next(pair.b->recv_cq));
    }
  };
  ask("send", true, [&] { ibv_wr_send(qp); });
  ask("send_imm", true, [&] { ibv_wr_send_imm(qp, htobe32(immediate)); });
  ask("write", false, [&] { ibv_wr_rdma_write(qp, key, to); });
  ask("write_imm", true, [&] { ibv_wr_rdma_write_imm(qp, key, to, htobe32(immediate)); });
  ask("read", false, [&] { ibv_wr_rdma_read(qp, key, to); });
  ask("cmp_swp", false, [&] { ibv_wr_atomic_cmp_swp(qp, key, to, 0, 1); });
  ask("fetch_add", false, [&] { ibv_wr_atomic_fetch_add(qp, key, to, 1); });
}

PROBE(builder, all_or_nothing) {
  Rig rig;
  const auto ask = [&](const std::string& name, const std::function<void(ibv_qp_ex*)>& add_second) {
    const Pair pair =
        rig.connect(make_extended_qp(rig, IBV_QPT_RC, builder_operations), rig.make_qp());
    ibv_qp_ex* const qp = ibv_qp_to_qp_ex(pair.a);
    ibv_wr_start(qp);
    add_write(rig, qp, 1);
    qp->wr_id = 2;
    add_second(qp);
    answer(name, returned(ibv_wr_complete(qp)));
    ibv_wr_start(qp);
    add_write(rig, qp, 3);
    must(ibv_wr_complete(qp));
    answer(name + ": first completion", describe_next(pair.a->send_cq));
  };
  const uint64_t to = rig.address(Rig::half);
  ask("too many elements", [&](ibv_qp_ex* qp) {
    const std::vector<ibv_sge> many(256, rig.source);
    ibv_wr_rdma_write(qp, rig.mr->rkey, to);
    ibv_wr_set_sge_list(qp, many.size(), many.data());
  });
  ask("too much inline data", [&](ibv_qp_ex* qp) {
    ibv_wr_rdma_write(qp, rig.mr->rkey, to);
    ibv_wr_set_inline_data(qp, rig.memory, 4096);
  });
  ask("more than the queue holds", [&](ibv_qp_ex* qp) {
    for (int count = 0; count < 500; ++count) {
      add_write(rig, qp, 2);
    }
  });
  ask("an atomic into 16 bytes", [&](ibv_qp_ex* qp) {
    ibv_wr_atomic_fetch_add(qp, rig.mr->rkey, to, 1);
    ibv_wr_set_sge(qp, rig.mr->lkey, rig.address(0), 16);
  });
  ask("an element of 3 GiB", [&](ibv_qp_ex* qp) {
    ibv_wr_rdma_write(qp, rig.mr->rkey, to);
    ibv_wr_set_sge(qp, rig.mr->lkey, rig.address(0), 3U << 30);
  });
}

PROBE(builder, abort_and_states) {
  Rig rig;
  const Pair pair{make_extended_qp(rig, IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE), rig.make_qp()};
  ibv_qp_ex* const qp = ibv_qp_to_qp_ex(pair.a);
  ibv_wr_start(qp);
  add_write(rig, qp, 1);
  answer("in RESET", returned(ibv_wr_complete(qp)));
  rig.connect(pair.a, pair.b);
  ibv_wr_start(qp);
  answer("empty", returned(ibv_wr_complete(qp)));
  ibv_wr_start(qp);
  add_write(rig, qp, 2);
  ibv_wr_abort(qp);
  ibv_wr_start(qp);
  qp->wr_id = 3;
  ibv_wr_rdma_write(qp, rig.mr->rkey, rig.address(Rig::half));
  std::array<uint8_t, 2> bytes{1, 2};
  const std::array<ibv_data_buf, 2> pieces{{{&bytes[1], 1}, {bytes.data(), 1}}};
  ibv_wr_set_inline_data_list(qp, pieces.size(), pieces.data());
  bytes = {};
  answer("inline", returned(ibv_wr_complete(qp)));
  answer("first completion", describe_next(pair.a->send_cq));
  answer("bytes", *reinterpret_cast<uint16_t*>(rig.memory + Rig::half));
  ibv_wr_start(qp);
  qp->wr_id = 4;
  ibv_wr_rdma_read(qp, rig.mr->rkey, rig.address(Rig::half));
  ibv_wr_set_sge(qp, rig.mr->lkey, rig.address(0), 8);
  answer("an operation that was not asked for", returned(ibv_wr_complete(qp)));
}

PROBE(builder, datagram) {
  Rig rig;
  const Pair pair =
      rig.connect(make_extended_qp(rig, IBV_QPT_UD, IBV_QP_EX_WITH_SEND), rig.make_qp(IBV_QPT_UD));
  ibv_qp_ex* const qp = ibv_qp_to_qp_ex(pair.a);
  ibv_ah_attr address = rig.own_address();
  ibv_ah* const ah = must(ibv_create_ah(rig.pd, &address));
  rig.receive(pair.b);
  ibv_wr_start(qp);
  qp->wr_id = 1;
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_send(qp);
  ibv_wr_set_ud_addr(qp, ah, pair.b->qp_num, qkey);
  ibv_wr_set_sge(qp, rig.mr->lkey, rig.address(0), 8);
  must(ibv_wr_complete(qp));
  answer("send", describe_next(pair.a->send_cq));
  answer("receive", describe_next(pair.b->recv_cq));
  ibv_qp_init_attr_ex attr = rig.init_attr(IBV_QPT_UD);
  attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ;
  answer("asking for READs", created(ibv_create_qp_ex(rig.context, &attr)));
}

}  // namespace probe
