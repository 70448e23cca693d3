// Each opcode on each type of QP, done right and with each thing that can be wrong at either end.
// The answer is what both ends then see.
#include <algorithm>
#include <cstring>

#include "test/probes/rig.hpp"

namespace probe {
namespace {

// One request and the receive that waits for it, before they are posted.
struct Transfer {
  Rig& rig;
  Pair pair;
  ibv_send_wr request;
  ibv_sge room;
  bool posts_receive = true;
  // An XRC target's receives wait here, and complete on this CQ.
  ibv_srq* srq = nullptr;
  ibv_cq* srq_cq = nullptr;

  bool is_atomic() const {
    return request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
           request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  }
  uint32_t& rkey() { return is_atomic() ? request.wr.atomic.rkey : request.wr.rdma.rkey; }
  // Both kinds of request keep it at the same place.
  uint64_t& remote_address() { return request.wr.rdma.remote_addr; }
  // libmlx5 has the card put a short message into the CQE, and copies it without any check.
  ibv_sge& spoil_receive() {
    rig.source.length = 100;
    return room;
  }
  ibv_mr* foreign_region() const {
    return rig.make_mr(all_rights, must(ibv_alloc_pd(rig.context)));
  }
};

constexpr unsigned bit(ibv_wr_opcode opcode) { return 1U << opcode; }
constexpr unsigned sends = bit(IBV_WR_SEND) | bit(IBV_WR_SEND_WITH_IMM);
constexpr unsigned writes = bit(IBV_WR_RDMA_WRITE) | bit(IBV_WR_RDMA_WRITE_WITH_IMM);
constexpr unsigned atomics = bit(IBV_WR_ATOMIC_CMP_AND_SWP) | bit(IBV_WR_ATOMIC_FETCH_AND_ADD);
constexpr unsigned fetches = atomics | bit(IBV_WR_RDMA_READ);
constexpr unsigned one_sided = writes | fetches;
constexpr unsigned any_length = sends | writes | bit(IBV_WR_RDMA_READ);
constexpr unsigned every_opcode = sends | one_sided;

struct Variation {
  const char* name;
  unsigned opcodes;
  void (*apply)(Transfer&);
};

constexpr Variation variations[] = {
    {"as it should be", every_opcode, [](Transfer&) {}},
    {"of several packets", any_length, [](Transfer& t) { t.rig.source.length = 5000; }},
    {"of no bytes, with unknown keys", any_length,
     [](Transfer& t) {
       t.rig.source = {0, 0, unknown_key};
       t.room.lkey = unknown_key;
       if (t.pair.a->qp_type == IBV_QPT_UD) {
         t.room.lkey = t.rig.mr->lkey;  // the global header lands there
       } else {
         t.rkey() = unknown_key;
       }
     }},
    {"with no elements", any_length, [](Transfer& t) { t.request.num_sge = 0; }},
    {"inline, with an unknown lkey", sends | writes,
     [](Transfer& t) {
       t.request.send_flags |= IBV_SEND_INLINE;
       t.rig.source.lkey = unknown_key;
     }},
    {"with an unknown lkey", every_opcode, [](Transfer& t) { t.rig.source.lkey = unknown_key; }},
    {"past the local region", every_opcode,
     [](Transfer& t) { t.rig.source.addr = t.rig.address(2 * Rig::half - 4); }},
    {"with another PD's lkey", every_opcode,
     [](Transfer& t) { t.rig.source.lkey = t.foreign_region()->lkey; }},
    {"into a read-only region", fetches,
     [](Transfer& t) { t.rig.source.lkey = t.rig.make_mr(0)->lkey; }},
    {"with an unknown rkey", one_sided, [](Transfer& t) { t.rkey() = unknown_key; }},
    {"with an unknown lkey and rkey", one_sided,
     [](Transfer& t) { t.rkey() = t.rig.source.lkey = unknown_key; }},
    {"with a deregistered rkey", one_sided,
     [](Transfer& t) {
       ibv_mr* const region = t.rig.make_mr(all_rights);
       t.rkey() = region->rkey;
       must(ibv_dereg_mr(region));
     }},
    {"past the remote region", one_sided,
     [](Transfer& t) { t.remote_address() = t.rig.address(2 * Rig::half); }},
    {"with another PD's rkey", one_sided, [](Transfer& t) { t.rkey() = t.foreign_region()->rkey; }},
    {"to a region without the right", one_sided,
     [](Transfer& t) { t.rkey() = t.rig.make_mr(IBV_ACCESS_LOCAL_WRITE)->rkey; }},
    {"to a QP without the right", one_sided,
     [](Transfer& t) {
       ibv_qp_attr attr{.qp_state = IBV_QPS_RTS};
       must(ibv_modify_qp(t.pair.b, &attr, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS));
     }},
    {"at an odd address", atomics, [](Transfer& t) { t.remote_address() += 4; }},
    {"into 16 bytes", atomics, [](Transfer& t) { t.rig.source.length = 16; }},
    {"into 4 bytes", atomics, [](Transfer& t) { t.rig.source.length = 4; }},
    {"with no receive", sends | bit(IBV_WR_RDMA_WRITE_WITH_IMM),
     [](Transfer& t) { t.posts_receive = false; }},
    {"to a short receive", sends | bit(IBV_WR_RDMA_WRITE_WITH_IMM),
     [](Transfer& t) { t.room.length = 4; }},
    {"to a receive with an unknown lkey", sends | bit(IBV_WR_RDMA_WRITE_WITH_IMM),
     [](Transfer& t) { t.spoil_receive().lkey = unknown_key; }},
    {"of 8 bytes, to a receive with an unknown lkey", bit(IBV_WR_SEND),
     [](Transfer& t) { t.room.lkey = unknown_key; }},
    {"to a receive past its region", sends,
     [](Transfer& t) { t.spoil_receive().addr = t.rig.address(2 * Rig::half - 4); }},
    {"to a receive of another PD", sends,
     [](Transfer& t) { t.spoil_receive().lkey = t.foreign_region()->lkey; }},
    {"to a read-only receive", sends,
     [](Transfer& t) { t.spoil_receive().lkey = t.rig.make_mr(0)->lkey; }},
};

constexpr Variation xrc_variations[] = {
    {"to no such SRQ", every_opcode,
     [](Transfer& t) { t.request.qp_type.xrc.remote_srqn ^= 0x5555; }},
    {"to an SRQ of another domain", every_opcode,
     [](Transfer& t) {
       t.srq = t.rig.make_xrc_srq(t.rig.make_xrcd(), t.srq_cq);
       t.request.qp_type.xrc.remote_srqn = number_of(t.srq);
     }},
};

// How many bytes of each half differ from what it held before. A datagram's header is left out.
std::string changes(const Rig& rig, const std::vector<uint8_t>& before, bool datagram) {
  const auto count = [&](size_t from, size_t to) {
    size_t changed = 0;
    for (size_t index = from; index < to; ++index) {
      changed += rig.memory[index] != before[index];
    }
    return std::to_string(changed);
  };
  return count(0, Rig::half) + " local, " +
         count(Rig::half + (datagram ? sizeof(ibv_grh) : 0), 2 * Rig::half) + " remote";
}

std::string describe_receive(const Transfer& transfer) {
  // Nothing flushes an SRQ. A receive that was used has completed before the requester is told.
  if (transfer.srq != nullptr) {
    ibv_wc completion{};
    return ibv_poll_cq(transfer.srq_cq, 1, &completion) == 1 ? describe(completion) : "unused";
  }
  // The flush ends a receive that nothing has used, so that there is no need to wait in vain.
  must(move_to(transfer.pair.b, IBV_QPS_ERR));
  return transfer.posts_receive ? describe_next(transfer.pair.b->recv_cq) : "no receive";
}

// Whether an end of XRC reports its last WQE is up to the card, so that event is left out.
std::string failure_events(ibv_context* context, bool is_due) {
  std::string text;
  const auto take_one = [&] {
    if (!is_readable(context->async_fd)) {
      return false;
    }
    ibv_async_event event{};
    must(ibv_get_async_event(context, &event));
    ibv_ack_async_event(&event);
    if (event.event_type != IBV_EVENT_QP_LAST_WQE_REACHED) {
      text += (text.empty() ? "" : ", ") + std::string{ibv_event_type_str(event.event_type)};
    }
    return true;
  };
  if (is_due) {
    eventually([&] { return take_one() && !text.empty(); });
  }
  while (text.empty() ? take_one() : soon(take_one)) {
  }
  return text.empty() ? "none" : text;
}

void observe(Transfer& transfer, const std::string& name) {
  Rig& rig = transfer.rig;
  const auto [a, b] = transfer.pair;
  const std::vector<uint8_t> before{rig.memory, rig.memory + 2 * Rig::half};
  if (transfer.posts_receive) {
    const ibv_recv_wr receive{.wr_id = 2, .sg_list = &transfer.room, .num_sge = 1};
    must(transfer.srq != nullptr ? post(transfer.srq, receive) : post(b, receive));
  }
  const std::string sent = run(a, transfer.request);
  answer(name + ": requester", sent + ", " + state_of(a));
  const std::string state = state_of(b);
  const std::string received = describe_receive(transfer);
  answer(name + ": responder", received + ", " + state);
  // A responder that fails tells so by a completion, or else by an event.
  const bool event_is_due = state == "ERR" && (received == "#2 FLUSH_ERR" || received == "unused");
  answer(name + ": events", failure_events(rig.context, event_is_due));
  answer(name + ": bytes changed", changes(rig, before, a->qp_type == IBV_QPT_UD));
  std::ranges::copy(before, rig.memory);
}

void try_variations(ibv_qp_type type, ibv_wr_opcode opcode) {
  Rig rig;
  ibv_xrcd* const xrcd = type == IBV_QPT_XRC_SEND ? rig.make_xrcd() : nullptr;
  ibv_cq* const srq_cq = rig.make_cq();
  const Pair pair =
      xrcd != nullptr ? rig.make_xrc_pair(xrcd) : Pair{rig.make_qp(type), rig.make_qp(type)};
  const auto try_one = [&](const Variation& variation) {
    if ((variation.opcodes & bit(opcode)) == 0) {
      return;
    }
    rig.connect(pair.a, pair.b);
    rig.source = rig.element(0, 8);
    Transfer transfer{rig, pair, rig.request(pair, opcode), rig.element(Rig::half, Rig::half)};
    if (xrcd != nullptr) {
      transfer.srq_cq = srq_cq;
      transfer.srq = rig.make_xrc_srq(xrcd, srq_cq);
      transfer.request.qp_type.xrc.remote_srqn = number_of(transfer.srq);
    }
    variation.apply(transfer);
    observe(transfer, variation.name);
    must(move_to(pair.a, IBV_QPS_RESET));
    must(move_to(pair.b, IBV_QPS_RESET));
  };
  std::ranges::for_each(variations, try_one);
  if (xrcd != nullptr) {
    std::ranges::for_each(xrc_variations, try_one);
  }
}

}  // namespace

PROBE(rc, send) { try_variations(IBV_QPT_RC, IBV_WR_SEND); }
PROBE(rc, send_imm) { try_variations(IBV_QPT_RC, IBV_WR_SEND_WITH_IMM); }
PROBE(rc, write) { try_variations(IBV_QPT_RC, IBV_WR_RDMA_WRITE); }
PROBE(rc, write_imm) { try_variations(IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM); }
PROBE(rc, read) { try_variations(IBV_QPT_RC, IBV_WR_RDMA_READ); }
PROBE(rc, cmp_swap) { try_variations(IBV_QPT_RC, IBV_WR_ATOMIC_CMP_AND_SWP); }
PROBE(rc, fetch_add) { try_variations(IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD); }
PROBE(xrc, send) { try_variations(IBV_QPT_XRC_SEND, IBV_WR_SEND); }
PROBE(xrc, send_imm) { try_variations(IBV_QPT_XRC_SEND, IBV_WR_SEND_WITH_IMM); }
PROBE(xrc, write) { try_variations(IBV_QPT_XRC_SEND, IBV_WR_RDMA_WRITE); }
PROBE(xrc, write_imm) { try_variations(IBV_QPT_XRC_SEND, IBV_WR_RDMA_WRITE_WITH_IMM); }
PROBE(xrc, read) { try_variations(IBV_QPT_XRC_SEND, IBV_WR_RDMA_READ); }
PROBE(xrc, cmp_swap) { try_variations(IBV_QPT_XRC_SEND, IBV_WR_ATOMIC_CMP_AND_SWP); }
PROBE(xrc, fetch_add) { try_variations(IBV_QPT_XRC_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD); }
PROBE(uc, send) { try_variations(IBV_QPT_UC, IBV_WR_SEND); }
PROBE(uc, send_imm) { try_variations(IBV_QPT_UC, IBV_WR_SEND_WITH_IMM); }
PROBE(uc, write) { try_variations(IBV_QPT_UC, IBV_WR_RDMA_WRITE); }
PROBE(uc, write_imm) { try_variations(IBV_QPT_UC, IBV_WR_RDMA_WRITE_WITH_IMM); }
PROBE(ud, send) { try_variations(IBV_QPT_UD, IBV_WR_SEND); }
PROBE(ud, send_imm) { try_variations(IBV_QPT_UD, IBV_WR_SEND_WITH_IMM); }

PROBE(rc, atomic_values) {
  Rig rig;
  const Pair pair = rig.connect();
  auto* const words = reinterpret_cast<uint64_t*>(rig.memory);
  uint64_t& remote = words[Rig::half / sizeof(uint64_t)];
  const auto show = [&](const char* question, const ibv_send_wr& request) {
    const std::string result = run(pair.a, request);
    answer(question,
           result + ", got " + std::to_string(words[0]) + ", left " + std::to_string(remote));
  };
  show("equal", rig.request(pair, IBV_WR_ATOMIC_CMP_AND_SWP));
  show("add", rig.request(pair, IBV_WR_ATOMIC_FETCH_AND_ADD));
  show("unequal", rig.request(pair, IBV_WR_ATOMIC_CMP_AND_SWP));
}

PROBE(rc, silent_peer) {
  Rig rig;
  rig.attributes.timeout = 8;
  rig.attributes.retry_cnt = 1;
  for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_ERR}) {
    const Pair pair{rig.make_qp(), rig.make_qp()};
    rig.bring_to(pair.a, IBV_QPS_RTS, pair.b);
    rig.bring_to(pair.b, state, pair.a);
    answer("peer in " + name_of(state), run(pair.a, rig.request(pair, IBV_WR_RDMA_WRITE)));
  }
}

// The wait is long enough for --verbose to tell of it.
PROBE(rc, very_late_receive) {
  Rig rig;
  rig.attributes.rnr_retry = 7;
  rig.attributes.min_rnr_timer = 24;  // 41 ms
  const Pair pair = rig.connect();
  must(post(pair.a, rig.request(pair, IBV_WR_SEND)));
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds{3};
  std::string early = "none";
  while (early == "none" && std::chrono::steady_clock::now() < end) {
    early = describe_rest(pair.a->send_cq);
  }
  answer("before the receive", early);
  rig.receive(pair.b);
  answer("after it", describe_next(pair.a->send_cq));
}

// rdma_disconnect() does this just after a program's last SEND.
PROBE(rc, command_after_doorbell) {
  Rig rig;
  const std::pair<const char*, int (*)(ibv_qp*, ibv_mr*)> commands[] = {
      {"ERR", [](ibv_qp* qp, ibv_mr*) { return move_to(qp, IBV_QPS_ERR); }},
      {"RESET", [](ibv_qp* qp, ibv_mr*) { return move_to(qp, IBV_QPS_RESET); }},
      {"destroy", [](ibv_qp* qp, ibv_mr*) { return ibv_destroy_qp(qp); }},
      {"deregister", [](ibv_qp*, ibv_mr* region) { return ibv_dereg_mr(region); }}};
  for (const auto& [name, command] : commands) {
    int arrived = 0;
    for (int round = 0; round < 5; ++round) {
      const Pair pair = rig.connect();
      ibv_mr* const region = rig.make_mr(0);
      rig.source.lkey = region->lkey;
      rig.receive(pair.b);
      run(pair.a, rig.request(pair, IBV_WR_RDMA_WRITE));
      must(post(pair.a, rig.request(pair, IBV_WR_SEND)));
      must(command(pair.a, region));
      must(move_to(pair.b, IBV_QPS_ERR));
      arrived += next_completion(pair.b->recv_cq).value().status == IBV_WC_SUCCESS;
    }
    answer(std::string{"messages that arrived before "} + name, arrived);
  }
}

PROBE(ud, addressing) {
  Rig rig;
  const auto send = [&](const char* question, const std::function<void(ibv_send_wr&)>& change) {
    const Pair pair = rig.connect(IBV_QPT_UD);
    Transfer transfer{rig, pair, rig.request(pair, IBV_WR_SEND), rig.element(Rig::half, Rig::half)};
    change(transfer.request);
    observe(transfer, question);
  };
  send("wrong Q_Key", [](ibv_send_wr& request) { ++request.wr.ud.remote_qkey; });
  send("the QP's own Q_Key", [](ibv_send_wr& request) { request.wr.ud.remote_qkey = 1U << 31; });
  send("no such QP", [](ibv_send_wr& request) { request.wr.ud.remote_qpn = 0xfffff0; });
  send("QP number with a high byte",
       [](ibv_send_wr& request) { request.wr.ud.remote_qpn |= 1 << 24; });
  send("another PD's AH", [&](ibv_send_wr& request) {
    ibv_ah_attr address = rig.own_address();
    request.wr.ud.ah = must(ibv_create_ah(must(ibv_alloc_pd(rig.context)), &address));
  });
}

PROBE(ud, reply) {
  Rig rig;
  const Pair pair = rig.connect(IBV_QPT_UD);
  rig.receive(pair.b);
  run(pair.a, rig.request(pair, IBV_WR_SEND));
  ibv_wc completion = next_completion(pair.b->recv_cq).value();
  answer_whether("it names both QPs",
                 completion.src_qp == pair.a->qp_num && completion.qp_num == pair.b->qp_num);
  answer("P_Key index", completion.pkey_index);
  answer("SL", completion.sl);
  answer("SLID", completion.slid);
  auto* const header = reinterpret_cast<ibv_grh*>(rig.memory + Rig::half);
  ibv_ah_attr back{};
  answer("ibv_init_ah_from_wc",
         returned(ibv_init_ah_from_wc(rig.context, 1, &completion, header, &back)));
  answer("global", back.is_global);
  answer("hop limit", back.grh.hop_limit);
  ibv_send_wr reply = rig.request({pair.b, pair.a}, IBV_WR_SEND);
  reply.wr.ud.ah = must(ibv_create_ah_from_wc(rig.pd, &completion, header, 1));
  rig.receive(pair.a);
  answer("reply", run(pair.b, reply));
  answer("its arrival", describe_next(pair.a->recv_cq));
}

PROBE(ud, recovery_from_a_send_error) {
  Rig rig;
  const Pair pair = rig.connect(IBV_QPT_UD);
  rig.source.lkey = unknown_key;
  run(pair.a, rig.request(pair, IBV_WR_SEND));
  rig.source.lkey = rig.mr->lkey;
  answer("next send", run(pair.a, rig.request(pair, IBV_WR_SEND)));
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQE};
  answer("to RTS", returned(ibv_modify_qp(pair.a, &attr, IBV_QP_STATE | IBV_QP_CUR_STATE)));
  answer("send after that", run(pair.a, rig.request(pair, IBV_WR_SEND)));
}

}  // namespace probe
