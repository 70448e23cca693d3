// Every call of the library, with each of its allocations failing in turn.
#include "test/support/full_heap.hpp"

#include <gtest/gtest.h>
#include <rdmadev_counters.h>
#include <rdmadev_emu.h>
#include <rdmadev_net.h>

#include "test/support/workbench.hpp"

namespace rdmadev::test {
namespace {

// The call must succeed, or give -ENOMEM and succeed once the heap has recovered.
#define MUST(...) check(heap.call([&] { return __VA_ARGS__; }))

constexpr uint32_t writable = RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE;

// Polls until `done()`. The heap stays full unless `may_need_heap`, and then for a while.
void await(FullHeap& heap, const auto& done, bool may_need_heap = false) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{60};
  for (unsigned polls = 0; !heap.run(done); ++polls) {
    if (may_need_heap && polls > 100) {
      heap.recover();
    }
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("it never happened");
    }
  }
}

// Each public function is a scenario, which destroys all that it makes.
class Scenarios : public Workbench {
 public:
  Scenarios(const char* spec, FullHeap& full) : Workbench(spec), heap(full) {}

  void queries() {
    rdmadev_port_info port{.size = sizeof port};
    rdmadev_gid gid{};
    uint32_t count = 0;
    const char* const name = "a_counter_with_a_long_name";
    const uint64_t value = 0;
    MUST(rdmadev_query(device, &info));
    MUST(rdmadev_query_port(device, &port));
    MUST(rdmadev_query_gid(device, 0, &gid));
    MUST(rdmadev_add_counters(device, &name, &value, 1));
    MUST(rdmadev_port_counters(device, nullptr, &(count = 0)));
    MUST(rdmadev_remove_counters(device, &value));
    MUST(rdmadev_emu_set(device, "drop=0"));
    // An error keeps its code, even if it loses its message.
    EXPECT_EQ(heap.run([&] { return rdmadev_query_gid(device, 255, &gid); }), -EINVAL);
    EXPECT_STRNE(rdmadev_error(), "rdmadev_query_gid: ");
  }

  void memory() {
    rdmadev_pd* other_pd = nullptr;
    rdmadev_mr* second = nullptr;
    make_region();
    MUST(rdmadev_alloc_pd(device, &other_pd));
    MUST(finish([&](rdmadev_op** op) {
      return rdmadev_reg_mr_async(pd_, buffer_.data(), 64, 0, &second, op);
    }));
    MUST(rdmadev_rereg_mr(second, other_pd, buffer_.data() + 64, 64, writable));
    MUST(rdmadev_rereg_mr(second, other_pd, nullptr, 0, RDMADEV_ACCESS_LOCAL_WRITE));
    MUST(rdmadev_dereg_mr(second));
    MUST(rdmadev_dealloc_pd(other_pd));
    MUST(rdmadev_alloc_mr(pd_, 16, &second));
    MUST(rdmadev_dereg_mr(second));
    if (has(RDMADEV_CAP_MW_TYPE_1)) {
      rdmadev_mw* window = nullptr;
      MUST(rdmadev_alloc_mw(pd_, RDMADEV_MW_TYPE_1, &window));
      MUST(rdmadev_dealloc_mw(window));
    }
    free_region();
  }

  void shared_queues() {
    make_queues();
    rdmadev_srq_attr attr{.size = sizeof attr, .max_wr = 4, .cq = cq_, .max_tags = 4, .max_ops = 4};
    if (has(RDMADEV_CAP_XRC)) {
      MUST(rdmadev_alloc_xrcd(device, &attr.xrcd));
    }
    for (const uint64_t needed : {RDMADEV_CAP_SRQ, RDMADEV_CAP_XRC, RDMADEV_CAP_TAG_MATCHING}) {
      if (has(needed)) {
        rdmadev_srq* srq = nullptr;
        rdmadev_srq_info about{.size = sizeof about};
        MUST(rdmadev_create_srq(pd_, &attr, &srq));
        MUST(rdmadev_modify_srq(srq, 1));
        MUST(rdmadev_query_srq(srq, &about));
        MUST(rdmadev_destroy_srq(srq));
      }
      ++attr.srq_type;
    }
    if (attr.xrcd != nullptr) {
      MUST(rdmadev_dealloc_xrcd(attr.xrcd));
    }
    if (has(RDMADEV_CAP_UD)) {
      rdmadev_ah* ah = nullptr;
      MUST(rdmadev_create_ah(pd_, &path_to_itself, &ah));
      MUST(rdmadev_destroy_ah(ah));
    }
    free_queues();
  }

  void traffic() {
    make_queues();
    rdmadev_qp* const qp = make_qp(RDMADEV_QP_CREATE_MEMORY_OPS);
    if (info.driver == std::string_view{"mlx5"}) {
      uint32_t count = 0;
      MUST(rdmadev_enable_qp_counters(qp));
      MUST(rdmadev_qp_counters(qp, nullptr, &(count = 0)));
    }
    if (has(RDMADEV_CAP_RESIZE_CQ)) {
      MUST(rdmadev_resize_cq(cq_, 1000));
    }
    MUST(rdmadev_req_notify_cq(cq_, 0));
    send_to_itself(qp);
    await_event(RDMADEV_EVENT_COMPLETION);
    register_fast(qp);

    rdmadev_qp_attr attr{.size = sizeof attr};
    MUST(rdmadev_query_qp(qp, &attr));
    post_receive(qp);
    enter(qp, RDMADEV_QPS_ERR);
    expect_completion(RDMADEV_WC_WR_FLUSH_ERR);
    enter(qp, RDMADEV_QPS_RESET);
    MUST(rdmadev_destroy_qp(qp));
    free_queues();
  }

  // So many completions wait that destroying a QP moves them to the backlog.
  void waiting_completions() {
    constexpr unsigned each = 20;
    make_queues();
    const std::array qps{make_qp(0, each), make_qp(0, each)};
    for (rdmadev_qp* qp : qps) {
      for (unsigned count = 0; count < each; ++count) {
        post_receive(qp);
      }
      enter(qp, RDMADEV_QPS_ERR);
    }
    MUST(rdmadev_destroy_qp(qps[0]));
    for (unsigned count = 0; count < each; ++count) {
      EXPECT_EQ(expect_completion(RDMADEV_WC_WR_FLUSH_ERR).qp_num, rdmadev_qp_num(qps[1]));
    }
    MUST(rdmadev_destroy_qp(qps[1]));
    free_queues();
  }

  // The emulator has been told to crash at the query.
  void fatal_error() {
    make_queues();
    rdmadev_qp* const qp = make_qp(0);
    post_receive(qp);
    rdmadev_qp_attr attr{.size = sizeof attr};
    heap.call([&] { return rdmadev_query_qp(qp, &attr); });
    await_event(RDMADEV_EVENT_DEVICE_FATAL);
    expect_completion(RDMADEV_WC_WR_FLUSH_ERR);
    MUST(rdmadev_destroy_qp(qp));
    free_queues();
  }

  void ip_host() {
    MUST(rdmadev_net_start(device));
    rdmadev_path path = path_to_itself;
    path.dgid.raw[15] ^= 2;
    EXPECT_EQ(heap.call([&] { return rdmadev_net_resolve(device, &path); }), -EINPROGRESS);
    unsigned steps = 0;
    await(heap, [&] { return rdmadev_progress(device), ++steps == 10; });
  }

  void mad_agents() {
    constexpr uint32_t oui = 0x123456;
    rdmadev_mad_agent* server = nullptr;
    rdmadev_mad_agent* client = nullptr;
    rdmadev_mad_agent_attr attr = mad_server(oui);
    MUST(rdmadev_mad_register(device, &attr, &server));
    attr.method_mask[0] = 0;
    MUST(rdmadev_mad_register(device, &attr, &client));

    write_mad_request(buffer_, oui, 1);
    iovec bytes{buffer_.data(), RDMADEV_MAD_SIZE};
    rdmadev_mad_send_attr send{.size = sizeof send,
                               .to = {.path = path_to_itself},
                               .iov = &bytes,
                               .iov_count = 1,
                               .timeout_ms = 2,
                               .retries = 100000};
    MUST(rdmadev_mad_send(client, &send));
    rdmadev_mad_message* const request = await_mad(server).message;

    // The response takes several segments.
    rdmadev_mad_read(request, 0, buffer_.data(), RDMADEV_MAD_SIZE);
    buffer_[3] |= 0x80;
    bytes.iov_len = 1000;
    send.flags = RDMADEV_MAD_SEND_RMPP;
    send.to = *rdmadev_mad_source(request);
    MUST(rdmadev_mad_send(server, &send));
    const rdmadev_mad_event done = await_mad(client);
    EXPECT_EQ(done.status, 0);
    EXPECT_EQ(rdmadev_mad_length(done.message), bytes.iov_len);
    heap.run([&] { rdmadev_mad_free(request), rdmadev_mad_free(done.message); });

    write_mad_request(buffer_, oui, 2);
    MUST(rdmadev_mad_send(client, &send));
    MUST(rdmadev_mad_cancel(client, 0));
    EXPECT_EQ(await_mad(client).status, -ECANCELED);
    write_mad_request(buffer_, oui, 3);
    MUST(rdmadev_mad_send(client, &send));
    MUST(rdmadev_mad_unregister(client));
    MUST(rdmadev_mad_unregister(server));
  }

  // Closing frees everything, whatever it returns.
  void closing() {
    const Loopback left_open{device};
    check(rdmadev_mad_start(device));
    const int status = heap.run([&] { return close(); });
    EXPECT_TRUE(status == 0 || status == -ENOMEM) << rdmadev_error();
  }

  void expect_it_works() {
    heap.recover();
    FullHeap never{0, FullHeap::Duration::once};
    Loopback loopback{device};
    const rdmadev_send_wr request = loopback.write(1);
    rdmadev_wc completion{};
    ASSERT_EQ(rdmadev_post_send(loopback.qp, &request, 1), 1);
    await(never, [&] { return rdmadev_poll(loopback.cq, &completion, 1) == 1; });
    EXPECT_EQ(completion.status, RDMADEV_WC_SUCCESS);
  }

 private:
  static int finish(const auto& start) {
    rdmadev_op* op = nullptr;
    int status = start(&op);
    while (op != nullptr && (status = rdmadev_op_poll(op)) == -EINPROGRESS) {
    }
    return status;
  }

  void make_region() {
    MUST(rdmadev_alloc_pd(device, &pd_));
    MUST(rdmadev_reg_mr(pd_, buffer_.data(), buffer_.size(), writable, &mr_));
  }
  void free_region() {
    MUST(rdmadev_dereg_mr(mr_));
    MUST(rdmadev_dealloc_pd(pd_));
  }

  // The region is made with a sound heap, since memory() covers those calls.
  void make_queues() {
    const rdmadev_cq_attr attr{.size = sizeof attr, .cqe = 64};
    check(rdmadev_alloc_pd(device, &pd_));
    check(rdmadev_reg_mr(pd_, buffer_.data(), buffer_.size(), writable, &mr_));
    MUST(rdmadev_create_cq(device, &attr, &cq_));
  }
  void free_queues() {
    MUST(rdmadev_destroy_cq(cq_));
    free_region();
  }

  rdmadev_qp* make_qp(uint32_t flags, uint32_t receives = 4) {
    rdmadev_qp* qp = nullptr;
    rdmadev_qp_init_attr init = rc_qp(cq_);
    init.flags = flags;
    init.cap.max_recv_wr = receives;
    MUST(finish([&](rdmadev_op** op) { return rdmadev_create_qp_async(pd_, &init, &qp, op); }));
    connect_to_itself(qp, [&](const rdmadev_qp_attr& attr, uint32_t mask) {
      MUST(rdmadev_modify_qp(qp, &attr, mask));
    });
    return qp;
  }

  void enter(rdmadev_qp* qp, uint32_t state) {
    const rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = state};
    MUST(rdmadev_modify_qp(qp, &attr, RDMADEV_QP_STATE));
  }

  rdmadev_sge element(size_t offset) {
    return {reinterpret_cast<uintptr_t>(&buffer_[offset]), 2000, rdmadev_mr_lkey(mr_)};
  }

  void post_receive(rdmadev_qp* qp) {
    const rdmadev_sge room = element(2048);
    const rdmadev_recv_wr receive{0, &room, 1};
    EXPECT_EQ(heap.run([&] { return rdmadev_post_recv(qp, &receive, 1); }), 1);
  }

  void post_and_complete(rdmadev_qp* qp, rdmadev_send_wr request) {
    request.send_flags = RDMADEV_SEND_SIGNALED;
    EXPECT_EQ(heap.run([&] { return rdmadev_post_send(qp, &request, 1); }), 1);
    expect_completion(RDMADEV_WC_SUCCESS);
  }

  void send_to_itself(rdmadev_qp* qp) {
    const rdmadev_sge data = element(0);
    buffer_[1999] = 42;
    post_receive(qp);
    post_and_complete(qp, {.sg_list = &data, .num_sge = 1, .opcode = RDMADEV_WR_SEND});
    expect_completion(RDMADEV_WC_SUCCESS);
    EXPECT_EQ(buffer_[2048 + 1999], 42);
  }

  void register_fast(rdmadev_qp* qp) {
    rdmadev_mr* fast = nullptr;
    const iovec piece{buffer_.data(), buffer_.size()};
    rdmadev_sg_position position{};
    uint64_t length = 0;
    MUST(rdmadev_alloc_mr(pd_, 4, &fast));
    MUST(rdmadev_map_mr_sg(fast, mr_, &piece, 1, &position, &length));
    rdmadev_send_wr request{.opcode = RDMADEV_WR_REG_MR};
    request.new_rkey = rdmadev_inc_rkey(rdmadev_mr_rkey(fast));
    request.wr.reg = {fast, writable};
    post_and_complete(qp, request);
    MUST(rdmadev_dereg_mr(fast));
  }

  rdmadev_wc expect_completion(uint32_t status) {
    rdmadev_wc completion{};
    await(heap, [&] { return rdmadev_poll(cq_, &completion, 1) == 1; });
    EXPECT_EQ(completion.status, status);
    return completion;
  }

  void await_event(uint32_t type) {
    rdmadev_event event{};
    await(heap, [&] { return rdmadev_get_event(device, &event) == 0 && event.type == type; });
  }

  rdmadev_mad_event await_mad(rdmadev_mad_agent* agent) {
    rdmadev_mad_event event{};
    await(heap, [&] { return rdmadev_mad_poll(agent, &event, 1) == 1; }, true);
    return event;
  }

  FullHeap& heap;
  alignas(4096) std::array<uint8_t, 4096> buffer_{};
  rdmadev_pd* pd_ = nullptr;
  rdmadev_mr* mr_ = nullptr;
  rdmadev_cq* cq_ = nullptr;
};

class FullHeapTest : public testing::TestWithParam<std::string> {
 protected:
  // The first run, in which nothing fails, makes whatever the process keeps for good.
  static void expect_no_leak(const std::function<void(FullHeap&)>& scenario) {
    FullHeap never{0, FullHeap::Duration::once};
    scenario(never);
    const uint64_t runs = fail_each_allocation([&](FullHeap& heap) {
      const int64_t before = live_allocations();
      EXPECT_NO_THROW(scenario(heap));
      const int64_t after = live_allocations();
      EXPECT_EQ(after, before);
    });
    EXPECT_GT(runs, 0U);
    RecordProperty("runs", std::to_string(runs));
  }

  static void try_out(void (Scenarios::*scenario)(), const std::string& keys = "") {
    const std::string spec = "emu_" + GetParam() + ",ip=192.0.2.1/24" + keys;
    expect_no_leak([&](FullHeap& heap) {
      Scenarios scenarios{spec.c_str(), heap};
      (scenarios.*scenario)();
      if (scenarios.device != nullptr && keys.empty()) {
        scenarios.expect_it_works();
        check(scenarios.close());
      }
    });
  }
};

TEST_P(FullHeapTest, Opening) {
  // After some failures, mlx5 waits out the timeout for pages that the firmware keeps.
  const std::string spec = "emu_" + GetParam() + ",timeout_ms=2";
  expect_no_leak([&](FullHeap& heap) {
    rdmadev_device* device = nullptr;
    const int status = heap.run([&] { return rdmadev_open(spec.c_str(), &device); });
    check(status == -ENOMEM ? 0 : status == 0 ? rdmadev_close(device) : status);
  });
}

TEST_P(FullHeapTest, Closing) { try_out(&Scenarios::closing); }
TEST_P(FullHeapTest, Queries) { try_out(&Scenarios::queries); }
TEST_P(FullHeapTest, Memory) { try_out(&Scenarios::memory); }
TEST_P(FullHeapTest, SharedQueues) { try_out(&Scenarios::shared_queues); }
TEST_P(FullHeapTest, Traffic) { try_out(&Scenarios::traffic); }
TEST_P(FullHeapTest, WaitingCompletions) { try_out(&Scenarios::waiting_completions); }
TEST_P(FullHeapTest, FatalError) {
  try_out(&Scenarios::fatal_error, ",crash=query_qp,timeout_ms=2");
}
TEST_P(FullHeapTest, IpHost) { try_out(&Scenarios::ip_host); }
TEST_P(FullHeapTest, MadAgents) { try_out(&Scenarios::mad_agents); }

INSTANTIATE_TEST_SUITE_P(, FullHeapTest, testing::Values("mlx5", "mlx4", "qedr"),
                         [](const auto& family) { return family.param; });

}  // namespace

// The card runs on the waiting thread. On a busy machine, yielding would only make this test crawl.
extern "C" int sched_yield() noexcept { return 0; }

}  // namespace rdmadev::test
