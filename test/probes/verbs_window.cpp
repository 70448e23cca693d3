// Memory windows of both types, and invalidation.
#include "test/probes/rig.hpp"

namespace probe {
namespace {

// Windows are bound on b, over the start of the memory's second half, and used from a.
struct WindowRig : Rig {
  WindowRig() { needs((limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW) != 0, "windows"); }

  ibv_mw* make_window(ibv_mw_type type) const { return must(ibv_alloc_mw(pd, type)); }
  ibv_mw_bind_info usual_range() const { return {mr, address(half), 64, remote_rights}; }

  static std::string bind_by_request(ibv_qp* qp, ibv_mw* window, uint32_t key,
                                     const ibv_mw_bind_info& range) {
    ibv_send_wr bind{.wr_id = 3, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
    bind.bind_mw = {window, key, range};
    return run(qp, bind);
  }

  // In the way that suits the window. Its rkey is then the new one.
  static std::string bind(ibv_qp* qp, ibv_mw* window, const ibv_mw_bind_info& range) {
    if (window->type == IBV_MW_TYPE_2) {
      const uint32_t key = ibv_inc_rkey(window->rkey);
      std::string result = bind_by_request(qp, window, key, range);
      window->rkey = key;
      return result;
    }
    ibv_mw_bind request{3, IBV_SEND_SIGNALED, range};
    const int error = ibv_bind_mw(qp, window, &request);
    return error != 0 ? "refused with " + returned(error) : describe_next(qp->send_cq);
  }

  std::string write(const Pair& pair, uint32_t key, int64_t offset = 0) {
    ibv_send_wr message = request(pair, IBV_WR_RDMA_WRITE);
    message.wr.rdma = {address(half) + offset, key};
    return run(pair.a, message);
  }

  std::string invalidate(const Pair& pair, ibv_wr_opcode opcode, uint32_t key) {
    ibv_send_wr message = request(pair, opcode);
    message.num_sge = 0;
    message.invalidate_rkey = key;
    return run(pair.a, message);
  }
};

void try_binds(ibv_mw_type type) {
  WindowRig rig;
  const auto ask = [&](const std::string& name,
                       const std::function<void(ibv_mw_bind_info&)>& change, int64_t offset = 0) {
    const Pair pair = rig.connect();
    ibv_mw* const window = rig.make_window(type);
    ibv_mw_bind_info range = rig.usual_range();
    change(range);
    const std::string result = rig.bind(pair.b, window, range);
    answer(name, result);
    answer(name + ": write",
           result == "#3 opcode 5" ? rig.write(pair, window->rkey, offset) : "not bound");
  };
  using Range = ibv_mw_bind_info&;
  ask("usual", [](Range) {});
  ask("used past its end", [](Range) {}, 60);
  ask("read-only", [](Range range) { range.mw_access_flags = IBV_ACCESS_REMOTE_READ; });
  ask("of no bytes", [](Range range) { range.length = 0; });
  ask(
      "zero based", [](Range range) { range.mw_access_flags |= IBV_ACCESS_ZERO_BASED; },
      -static_cast<int64_t>(rig.address(Rig::half)));
  ask("past its region", [](Range range) { range.length = 2 * Rig::half; });
  ask("region without remote rights",
      [&](Range range) { range.mr = rig.make_mr(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND); });
  ask("region without MW_BIND", [&](Range range) { range.mr = rig.make_mr(all_rights); });
  ask("read-only region", [&](Range range) { range.mr = rig.make_mr(IBV_ACCESS_MW_BIND); });
  ask("another PD's region", [&](Range range) {
    range.mr = rig.make_mr(all_rights | IBV_ACCESS_MW_BIND, must(ibv_alloc_pd(rig.context)));
  });
}

}  // namespace

PROBE(mw, binds_of_type_1) { try_binds(IBV_MW_TYPE_1); }
PROBE(mw, binds_of_type_2) { try_binds(IBV_MW_TYPE_2); }

PROBE(mw, life) {
  WindowRig rig;
  answer("type 3", created(ibv_alloc_mw(rig.pd, static_cast<ibv_mw_type>(3))));
  ibv_pd* const pd = must(ibv_alloc_pd(rig.context));
  ibv_mw* const foreign = must(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
  answer("freeing its PD", returned(ibv_dealloc_pd(pd)));
  answer("write before any bind", rig.write(rig.connect(), rig.make_window(IBV_MW_TYPE_1)->rkey));
  answer("bind on another PD's QP", rig.bind(rig.connect().b, foreign, rig.usual_range()));

  const Pair pair = rig.connect();
  ibv_mw* const window = rig.make_window(IBV_MW_TYPE_1);
  ibv_mw_bind unsignalled{.bind_info = rig.usual_range()};
  must(ibv_bind_mw(pair.b, window, &unsignalled));
  const uint32_t key = window->rkey;
  state_of(pair.b);
  answer("write after an unsignalled bind", rig.write(pair, key));
  answer("freeing it then", returned(ibv_dealloc_mw(window)));
  answer("write after that", rig.write(pair, key));

  ibv_mw_bind_info range = rig.usual_range();
  range.mr = rig.make_mr(all_rights | IBV_ACCESS_MW_BIND);
  rig.bind(rig.connect().b, rig.make_window(IBV_MW_TYPE_1), range);
  answer("deregistering under a window", returned(ibv_dereg_mr(range.mr)));
}

PROBE(mw, keys_of_type_1) {
  WindowRig rig;
  const Pair pair = rig.connect();
  ibv_mw* const window = rig.make_window(IBV_MW_TYPE_1);
  const uint32_t unbound = window->rkey;
  rig.bind(pair.b, window, rig.usual_range());
  const uint32_t first = window->rkey;
  answer_whether("the key is the next one", first == ibv_inc_rkey(unbound));
  answer("through another QP", rig.write(rig.connect(), first));
  answer("bind again", rig.bind(pair.b, window, rig.usual_range()));
  answer("the old key", rig.write(rig.connect(), first));
  answer("the new key", rig.write(pair, window->rkey));
  answer("unbind", rig.bind(pair.b, window, {rig.mr}));
  answer("after that", rig.write(pair, window->rkey));
}

PROBE(mw, keys_of_type_2) {
  WindowRig rig;
  const auto bound = [&](const Pair& pair) {
    ibv_mw* const window = rig.make_window(IBV_MW_TYPE_2);
    rig.bind(pair.b, window, rig.usual_range());
    return window;
  };
  Pair pair = rig.connect();
  ibv_mw* window = rig.make_window(IBV_MW_TYPE_2);
  answer("bind with only a low byte", rig.bind_by_request(pair.b, window, 0x42, rig.usual_range()));
  answer("write with it", rig.write(pair, (window->rkey & ~0xffU) | 0x42));

  answer("through another QP", rig.write(rig.connect(), bound(rig.connect())->rkey));
  pair = rig.connect();
  answer("bind while bound", rig.bind(pair.b, bound(pair), rig.usual_range()));

  pair = rig.connect();
  window = bound(pair);
  answer("local invalidate", rig.invalidate({pair.b, pair.a}, IBV_WR_LOCAL_INV, window->rkey));
  answer("bind after that", rig.bind(pair.b, window, rig.usual_range()));
  rig.receive(pair.b);
  answer("remote invalidate", rig.invalidate(pair, IBV_WR_SEND_WITH_INV, window->rkey));
  const ibv_wc completion = next_completion(pair.b->recv_cq).value();
  answer("its receive", describe(completion));
  answer_whether("that names the key", completion.invalidated_rkey == window->rkey);
  answer("write after that", rig.write(pair, window->rkey));
}

PROBE(mw, bad_invalidations) {
  WindowRig rig;
  for (const ibv_wr_opcode opcode : {IBV_WR_LOCAL_INV, IBV_WR_SEND_WITH_INV}) {
    const auto ask = [&](const char* what, uint32_t key) {
      const Pair pair = rig.connect();
      rig.receive(pair.b);
      answer(name_of(opcode) + " of " + what, rig.invalidate(pair, opcode, key));
    };
    ask("an unknown key", unknown_key);
    ask("a region", rig.make_mr(all_rights)->rkey);
  }
}

// Far enough for the send queue to wrap, and for binds to lie across its end.
PROBE(mw, many_binds) {
  WindowRig rig;
  const Pair pair = rig.connect();
  ibv_mw* const window = rig.make_window(IBV_MW_TYPE_1);
  int good = 0;
  while (good < 100 && rig.bind(pair.b, window, rig.usual_range()) == "#3 opcode 5" &&
         rig.write({pair.b, pair.a}, window->rkey) == "#1 opcode 1") {
    ++good;
  }
  answer("rounds", good);
}

}  // namespace probe
