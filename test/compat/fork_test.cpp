// On a fabric, a child that is forked while the device is open becomes a member of its own.
#include <infiniband/umad.h>
#include <sys/wait.h>

#include <algorithm>
#include <set>

#include "test/compat/cm_rig.hpp"

namespace compat_test {
namespace {

constexpr in_port_t port = 7471;

// The child's failed expectations and exceptions become its status.
pid_t start_child(const std::function<void()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    EXPECT_NO_THROW(work());
    std::fflush(nullptr);
    // No leak check: it would report what the parent's busy thread held at the moment of the fork.
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  return child;
}

void expect_success_of(pid_t child) {
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

template <class Result>
void expect_refusal(Result result, Result failure) {
  EXPECT_EQ(result, failure);
  EXPECT_EQ(std::exchange(errno, 0), ENODEV);
}

void expect_refusal(const void* object) { expect_refusal<const void*>(object, nullptr); }

// An id's QP, with one word of registered memory.
struct Endpoint {
  explicit Endpoint(rdma_cm_id* own_id) : id(own_id) {
    ibv_qp_init_attr attr{.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    done(rdma_create_qp(id, nullptr, &attr));
    mr = made(ibv_reg_mr(id->pd, &word, sizeof word, int{IBV_ACCESS_LOCAL_WRITE}));
    element = {reinterpret_cast<uintptr_t>(&word), sizeof word, mr->lkey};
  }
  Endpoint(const Endpoint&) = delete;
  ~Endpoint() {
    ibv_dereg_mr(mr);
    rdma_destroy_ep(id);
  }

  rdma_cm_id* id;
  pid_t word = 0;
  ibv_mr* mr = nullptr;
  ibv_sge element{};
};

void send_own_process_id() {
  rdma_event_channel* const channel = made(rdma_create_event_channel());
  {
    Endpoint client{route_to(channel, port)};
    done(rdma_connect(client.id, nullptr));
    expect(channel, RDMA_CM_EVENT_ESTABLISHED);
    client.word = getpid();
    ibv_send_wr request{.sg_list = &client.element, .num_sge = 1, .opcode = IBV_WR_SEND};
    ibv_send_wr* bad = nullptr;
    done(ibv_post_send(client.id->qp, &request, &bad));
    EXPECT_EQ(next_completion(client.id->send_cq).status, IBV_WC_SUCCESS);
  }
  rdma_destroy_event_channel(channel);
}

class Forked : public Rig {
 protected:
  ~Forked() override {
    rdma_destroy_id(listener);
    rdma_destroy_event_channel(events);
  }

  // Serves one client, which must not be at the parent's address.
  pid_t receive_process_id() {
    Endpoint server{expect(events, RDMA_CM_EVENT_CONNECT_REQUEST)};
    EXPECT_NE(server.id->route.addr.dst_sin.sin_addr.s_addr, server_address(port).sin_addr.s_addr);
    rdma_event_channel* const own_events = made(rdma_create_event_channel());
    done(rdma_migrate_id(server.id, own_events));
    ibv_recv_wr request{.sg_list = &server.element, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    done(ibv_post_recv(server.id->qp, &request, &bad));
    done(rdma_accept(server.id, nullptr));
    expect(own_events, RDMA_CM_EVENT_ESTABLISHED);
    expect(own_events, RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(next_completion(server.id->recv_cq).status, IBV_WC_SUCCESS);
    rdma_destroy_event_channel(own_events);
    return server.word;
  }

  void expect_inherited_handles_to_fail() {
    ibv_wc completion;
    ibv_port_attr port_attr;
    ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
    ibv_qp_init_attr qp_attr{.send_cq = cq_a, .recv_cq = cq_a, .qp_type = IBV_QPT_RC};
    ibv_async_event async_event;
    rdma_cm_event* event = nullptr;
    rdma_cm_id* id = nullptr;
    EXPECT_EQ(try_post(a, IBV_WR_RDMA_WRITE, 8), ENODEV);
    EXPECT_EQ(ibv_poll_cq(cq_a, 1, &completion), -ENODEV);
    EXPECT_EQ(ibv_req_notify_cq(cq_a, 0), ENODEV);
    expect_refusal(ibv_query_port(context, 1, &port_attr), ENODEV);
    expect_refusal(ibv_modify_qp(a, &error, IBV_QP_STATE), ENODEV);
    expect_refusal(ibv_resize_cq(cq_a, 8192), ENODEV);
    expect_refusal(ibv_alloc_pd(context));
    expect_refusal(ibv_create_comp_channel(context));
    expect_refusal(ibv_create_cq(context, 1, nullptr, nullptr, 0));
    expect_refusal(ibv_create_qp(pd, &qp_attr));
    expect_refusal(ibv_reg_mr(pd, memory.data(), 1, 0));
    expect_refusal(ibv_get_async_event(context, &async_event), -1);
    expect_refusal(rdma_get_cm_event(events, &event), -1);
    expect_refusal(rdma_create_id(events, &id, nullptr, RDMA_PS_TCP), -1);
    expect_refusal(rdma_listen(listener, 1), -1);
  }

  rdma_event_channel* events = made(rdma_create_event_channel());
  rdma_cm_id* listener = listen_on(events, port);
};

TEST_F(Forked, WorkersConnectToTheirParentWhileItIsBusy) {
  std::set<pid_t> workers;
  for (int count = 0; count < 3; ++count) {
    done(try_post(a, IBV_WR_RDMA_WRITE, half));
    workers.insert(start_child(send_own_process_id));
    EXPECT_EQ(next_completion(cq_a).status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ((std::set{receive_process_id(), receive_process_id(), receive_process_id()}), workers);
  std::ranges::for_each(workers, expect_success_of);
}

TEST_F(Forked, InheritedHandlesFailAndHarmNeitherDevice) {
  const pid_t child = start_child([&] {
    expect_inherited_handles_to_fail();
    ibv_pd* const own_pd = made(ibv_alloc_pd(open_context()));
    expect_inherited_handles_to_fail();
    ibv_qp_init_attr mixed{.send_cq = cq_a, .recv_cq = cq_a, .qp_type = IBV_QPT_RC};
    EXPECT_EQ(ibv_create_qp(own_pd, &mixed), nullptr);
    done(rdma_destroy_id(listener));
    rdma_destroy_event_channel(events);
    done(ibv_destroy_qp(a));
    done(ibv_dealloc_pd(pd));
    done(ibv_close_device(context));
    send_own_process_id();
  });
  EXPECT_EQ(receive_process_id(), child);
  expect_success_of(child);
  deliver();
}

TEST_F(Forked, AChildsChildIsAMemberToo) {
  const pid_t child = start_child([] {
    ibv_context* const own = open_context();
    send_own_process_id();
    expect_success_of(start_child([own] {
      expect_refusal(ibv_alloc_pd(own));
      send_own_process_id();
    }));
  });
  EXPECT_EQ(receive_process_id(), child);
  EXPECT_NE(receive_process_id(), child);
  expect_success_of(child);
}

TEST_F(Forked, AChildOpensItsOwnUmadPort) {
  constexpr int vendor_class = 9;
  const int parents = umad_open_port(nullptr, 0);
  expect_success_of(start_child([parents] {
    const int own = umad_open_port(nullptr, 0);
    EXPECT_LT(umad_register(parents, vendor_class, 1, 0, nullptr), 0);
    EXPECT_EQ(umad_register(own, vendor_class, 1, 0, nullptr), 0);
    umad_close_port(parents);
  }));
  EXPECT_EQ(umad_register(parents, vendor_class, 1, 0, nullptr), 0);
  umad_close_port(parents);
}

}  // namespace
}  // namespace compat_test
