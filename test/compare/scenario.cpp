// The verbs whose commands and WQEs are compared with Linux's. Each step opens with a query of one
// QP, which marks its place in the device's log, and prints its name.
#include <endian.h>
#include <rdmadev_mad.h>

#include <cstdio>
#include <fstream>
#include <iostream>

#include "test/conformance/fixture.hpp"

namespace conformance {
namespace {

class Scenario : public Verbs {
 protected:
  void SetUp() override {
    Verbs::SetUp();
    marker_ = connect().a;  // a QP in RESET is not worth a command to every driver
  }

  void step(const char* name) const {
    marker_.query();
    std::printf("step %s\n", name);
  }

  static void print_address() {
    std::printf("own lid %x\nown gid ", target.port.lid);
    for (const uint8_t byte : target.path.dgid.raw) {
      std::printf("%02x", byte);
    }
    std::printf("\n");
  }

  Plan plan(rdmadev_qp_type type) const {
    return {.type = type, .pd = pd, .cq = cq, .mtu = 1024, .psn = 0x123456, .rnr_timer = 12};
  }

  void expect(const Qp& qp, const Request& request) { EXPECT_EQ(qp.run(request), success); }

  // Both ends complete on the one CQ.
  void deliver(const Qp& qp, const Request& request) {
    qp.post(request.unsignalled());
    EXPECT_EQ(next(cq).status, success);
  }

  rdmadev_sge from(uint32_t length) const { return memory->sge(0, length); }
  rdmadev_sge to() const { return memory->sge(page, page); }

  void make_resources(uint32_t more_access) {
    step("alloc-pd");
    pd = make_pd();
    step("reg-mr");
    memory = &buffer(2 * page, local_write | all_remote() | more_access);
    std::printf("memory %lx %zx\n", memory->address(), memory->size());
    print_address();
    step("reg-mr-local");
    rdmadev_mr* local = make_mr(memory->at(100), 50, 0);
    if (more_access != 0) {  // libqedr cannot
      step("rereg-mr");
      ok(rdmadev_rereg_mr(local, pd, memory->at(200), 5000, local_write));
    }
    step("dereg-mr");
    ok(destroy(local));
    step("reg-mr-relaxed");
    make_mr(memory->at(), page, local_write | RDMADEV_ACCESS_RELAXED_ORDERING);
    step("create-cq");
    cq = make_cq(100);
  }

  void use_rc() {
    step("rc-connect");
    const auto [a, b] = connect(plan(RDMADEV_QPT_RC));
    step("rc-send");
    for (const Request& request :
         {send({from(100)}), send({}), send({from(10), from(2000)}).immediate(0x01020304),
          send({from(60)}).with(RDMADEV_SEND_INLINE | RDMADEV_SEND_SOLICITED)}) {
      b.receive({memory->sge(page, 50), memory->sge(page + 50, 3000)});
      deliver(a, request);
    }
    step("rc-write");
    expect(a, write({from(3000)}, memory->remote(page)));
    expect(a, write({from(8)}, memory->remote(page)).with(RDMADEV_SEND_INLINE));
    b.receive({});
    deliver(a, write({from(9)}, memory->remote(page)).immediate(7));
    step("rc-read");
    expect(a, read({to()}, memory->remote()));
    expect(a, write({from(8)}, memory->remote(page)).with(RDMADEV_SEND_FENCE));
    step("rc-atomics");
    expect(a, fetch_add(memory->sge(page, 8), memory->remote(page + 8), 0x0102));
    expect(a, compare_swap(memory->sge(page, 8), memory->remote(page + 8), 3, 4));
    step("rc-modify");
    ok(b.try_move(RDMADEV_QPS_RTS, {.qp_access_flags = remote_read, .min_rnr_timer = 9},
                  RDMADEV_QP_ACCESS_FLAGS | RDMADEV_QP_MIN_RNR_TIMER));
    step("rc-end");
    a.move(RDMADEV_QPS_ERR);
    a.move(RDMADEV_QPS_RESET);
    ok(destroy(a.qp));
    ok(destroy(b.qp));
  }

  void use_unreliable_services() {
    step("uc-connect");
    const Pair uc = connect(plan(RDMADEV_QPT_UC));
    step("uc-send");
    uc.b.receive({to()});
    deliver(uc.a, write({from(2000)}, memory->remote(page)).immediate(1));
    step("ud-connect");
    const Pair ud = connect(plan(RDMADEV_QPT_UD));
    step("ud-send");
    ud.b.receive({to()});
    deliver(ud.a, send({from(100)}).to(make_ah(), ud.b.number(), test_qkey));
  }

  void use_windows() {
    step("window-connect");
    Plan binder = plan(RDMADEV_QPT_RC);
    binder.flags = RDMADEV_QP_CREATE_MEMORY_OPS;
    const auto [a, b] = connect(binder);
    step("window-alloc");
    rdmadev_mw* first = make_mw(RDMADEV_MW_TYPE_1);
    rdmadev_mw* second = make_mw(RDMADEV_MW_TYPE_2);
    step("window-1-bind");
    rdmadev_bind bind = {first, memory->mr, memory->address(page), 100, remote_write};
    for (const rdmadev_bind& request : {bind, rdmadev_bind{.mw = first}}) {
      ok(rdmadev_bind_mw(b.qp, &request, 0, RDMADEV_SEND_SIGNALED));
      EXPECT_EQ(next(cq).status, success);
    }
    step("window-2-bind");
    bind.mw = second;
    const uint32_t key = rdmadev_inc_rkey(rdmadev_mw_rkey(second));
    expect(b, bind_window(bind, key));
    expect(a, write({from(100)}, {bind.addr, key}));
    step("window-2-invalidate");
    expect(b, invalidate(key));
    step("window-2-send-invalidate");
    expect(b, bind_window(bind, rdmadev_inc_rkey(key)));
    b.receive({to()});
    deliver(a, send({from(8)}).invalidating(rdmadev_inc_rkey(key)));
    step("window-dealloc");
    ok(destroy(second));
  }

  void use_srq() {
    step("srq-create");
    rdmadev_srq* srq = make_srq({.max_wr = 100, .max_sge = 2});
    step("srq-connect");
    Plan receiver = plan(RDMADEV_QPT_RC);
    receiver.srq = srq;
    const auto [a, b] = connect(plan(RDMADEV_QPT_RC), receiver);
    step("srq-send");
    post_receive(srq, {to()});
    deliver(a, send({from(100)}));
    step("srq-limit");
    ok(rdmadev_modify_srq(srq, 10));
    ok(destroy(b.qp));
    step("srq-destroy");
    ok(destroy(srq));
  }

  void use_xrc() {
    step("xrc-create");
    Plan receiver = plan(RDMADEV_QPT_XRC_RECV);
    receiver.xrcd = make_xrcd();
    rdmadev_srq* srq = make_srq({.srq_type = RDMADEV_SRQT_XRC,
                                 .max_wr = 100,
                                 .max_sge = 2,
                                 .cq = cq,
                                 .xrcd = receiver.xrcd});
    step("xrc-connect");
    const auto [a, b] = connect(plan(RDMADEV_QPT_XRC_SEND), receiver);
    step("xrc-send");
    rdmadev_srq_info info{.size = sizeof info};
    ok(rdmadev_query_srq(srq, &info));
    post_receive(srq, {to()});
    deliver(a, send({from(100)}).to_srq(info.srq_num));
    expect(a, write({from(8)}, memory->remote(page)).to_srq(info.srq_num));
    step("xrc-limit");
    ok(rdmadev_modify_srq(srq, 10));
    step("xrc-destroy");
    ok(destroy(srq));
  }

  void use_tags() {
    step("tag-create");
    Plan receiver = plan(RDMADEV_QPT_RC);
    receiver.cap = {};
    receiver.srq = make_srq({.srq_type = RDMADEV_SRQT_TM,
                             .max_wr = 100,
                             .max_sge = 1,
                             .cq = cq,
                             .max_tags = 20,
                             .max_ops = 16});
    step("tag-connect");
    const auto [a, b] = connect(plan(RDMADEV_QPT_RC), receiver);
    const auto apply = [&](rdmadev_tag_op op) {
      op.flags |= RDMADEV_TAG_SIGNALED;
      EXPECT_EQ(rdmadev_post_tag_ops(receiver.srq, &op, 1), 1);
      EXPECT_EQ(next(cq).status, success);
      return op.handle;
    };
    step("tag-list");
    apply({.opcode = RDMADEV_TAG_ADD, .sge = to(), .tag = 0x1122, .mask = 0xffff});
    const uint32_t handle = apply({.opcode = RDMADEV_TAG_ADD, .sge = to(), .tag = 5, .mask = 7});
    apply({.opcode = RDMADEV_TAG_DEL, .handle = handle});
    step("tag-send");
    post_receive(receiver.srq, {to()});
    memory->store(0, bytes_of(rdmadev_tmh{.opcode = RDMADEV_TMH_EAGER, .tag = htobe64(0x1122)}));
    deliver(a, send({from(100)}));
    deliver(a, send({from(100)}));  // unexpected, now
    apply({.opcode = RDMADEV_TAG_SYNC, .flags = RDMADEV_TAG_REPORT, .unexpected_cnt = 1});
    step("tag-limit");
    ok(rdmadev_modify_srq(receiver.srq, 10));
  }

  Buffer* memory = nullptr;
  rdmadev_cq* cq = nullptr;

 private:
  Qp marker_;
};

// For a card with RC alone.
TEST_F(Scenario, Connected) {
  ok(rdmadev_mad_start(target.device));  // Linux opens QP1 when it loads
  make_resources(0);
  use_rc();
  use_srq();
  step("end");
  memory->accept(page, page);
}

// Under ISSI 0, Linux has no tag matching.
TEST_F(Scenario, SharedQueues) {
  make_xrcd();
  make_resources(0);
  use_srq();
  use_xrc();
  step("end");
  memory->accept(page, page);
}

// What Linux's NVMe host does for a read of 100 KiB. test/guest/test_linux.py compares the two.
TEST_F(Scenario, FastRegistration) {
  constexpr size_t length = 25 * page;
  const Buffer& pool = buffer(length);
  const Pair pair = connect({.flags = RDMADEV_QP_CREATE_MEMORY_OPS});
  rdmadev_mr* region = make_fast_mr(std::min(513U, target.info.max_fast_reg_pages));
  const iovec whole{pool.at(), length};
  rdmadev_sg_position position{};
  uint64_t mapped = 0;
  ok(rdmadev_map_mr_sg(region, pool.mr, &whole, 1, &position, &mapped));
  const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(region));
  pair.a.post(register_region(region, key, local_write | remote_read | remote_write).unsignalled());
  expect(pair.a, invalidate(key));
}

// What Linux's SRP initiator does for a read of 1,536 bytes. test_indirect_keys.py compares the
// two.
TEST_F(Scenario, IndirectRegistration) {
  const Buffer& pool = buffer(1536);
  const Pair pair = connect({.flags = RDMADEV_QP_CREATE_MEMORY_OPS});
  rdmadev_mr* region = nullptr;
  ok(rdmadev_alloc_indirect_mr(pd, 512, &region));
  own(Kind::fast_mr, region, rdmadev_dereg_mr);
  const rdmadev_sge whole = pool.sge();
  uint64_t mapped = 0;
  ok(rdmadev_map_mr_ranges(region, &whole, 1, &mapped));
  const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(region));
  pair.a.post(register_region(region, key, local_write | remote_read | remote_write).unsignalled());
  expect(pair.a, invalidate(key));
}

// The rows of docs/bus.md. Each is repeated, so that caches are warm and chance can be left out.
TEST_F(Scenario, BusTransactions) {
  constexpr unsigned repeats = 8;
  constexpr size_t batch = 16;
  make_resources(0);
  const auto [a, b] = connect(plan(RDMADEV_QPT_RC));
  const Remote far = memory->remote(page);
  const std::tuple<const char*, Request, size_t> rows[] = {
      {"send-16-inline", send({from(16)}).with(RDMADEV_SEND_INLINE), 1},
      {"send-256", send({from(256)}), 1},
      {"write-16-inline", write({from(16)}, far).with(RDMADEV_SEND_INLINE), 1},
      {"write-256", write({from(256)}, far), 1},
      {"read-256", read({from(256)}, far), 1},
      {"send-16-inline-batch", send({from(16)}).with(RDMADEV_SEND_INLINE), batch},
      {"send-256-batch", send({from(256)}), batch},
      {"write-256-batch", write({from(256)}, far), batch},
      {"read-256-batch", read({from(256)}, far), batch}};
  for (const auto& [name, request, count] : rows) {
    const size_t receives = request.fields.opcode == RDMADEV_WR_SEND ? count : 0;
    std::vector<Request> requests(count - 1, request.unsignalled());
    requests.push_back(request);
    for (unsigned repeat = 0; repeat < repeats; ++repeat) {
      step(name);
      for (size_t index = 0; index < receives; ++index) {
        b.receive({to()});
      }
      a.post(requests);
      for (size_t index = 0; index <= receives; ++index) {
        ASSERT_EQ(next(cq).status, success);
      }
    }
  }
  for (unsigned repeat = 0; repeat < repeats; ++repeat) {
    step("register");
    rdmadev_mr* const region =
        make_mr(memory->at(), page, writable | RDMADEV_ACCESS_RELAXED_ORDERING);
    step("deregister");
    ok(destroy(region));
    step("connect");
    const Pair pair = connect(plan(RDMADEV_QPT_RC));
    step("disconnect");
    ok(destroy(pair.a.qp));
    ok(destroy(pair.b.qp));
  }
  step("end");
  memory->accept(0, 2 * page);
  // Under QEMU only the kernel knows whether a mapping is write-combined.
  std::cout << std::ifstream{"/sys/kernel/debug/x86/pat_memtype_list"}.rdbuf();
}

TEST_F(Scenario, Whole) {
  make_xrcd();  // now we make the placeholder objects that Linux makes when it loads
  make_resources(RDMADEV_ACCESS_MW_BIND);
  step("resize-cq");
  ok(rdmadev_resize_cq(cq, 500));
  use_rc();
  use_unreliable_services();
  use_windows();
  use_srq();
  use_xrc();
  if (target.port.link_layer == RDMADEV_LINK_LAYER_INFINIBAND && target.info.max_tags != 0) {
    use_tags();  // libmlx5 cannot connect its list QP on Ethernet
  }
  step("end");
  memory->accept(page, page);
}

}  // namespace
}  // namespace conformance
