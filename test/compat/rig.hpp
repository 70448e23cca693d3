// A context with two connected QPs, made through libibverbs alone.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <poll.h>

#include <chrono>
#include <functional>
#include <thread>
#include <vector>

namespace compat_test {

using namespace std::chrono_literals;

template <class T>
T* made(T* object) {
  if (object == nullptr) {
    throw std::system_error(errno, std::generic_category(), "it was not made");
  }
  return object;
}

inline void done(int result) {
  if (result != 0) {
    throw std::system_error(result > 0 ? result : errno, std::generic_category(), "a call failed");
  }
}

inline void await(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  for (; !condition(); std::this_thread::yield()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("it did not happen");
    }
  }
}

inline bool is_readable(int descriptor, std::chrono::milliseconds patience = 60s) {
  pollfd input{.fd = descriptor, .events = POLLIN};
  return poll(&input, 1, static_cast<int>(patience.count())) == 1;
}

inline ibv_wc next_completion(ibv_cq* cq) {
  ibv_wc completion{};
  await([&] { return ibv_poll_cq(cq, 1, &completion) == 1; });
  return completion;
}

// On the run's last device, so that a test may have others that must stay untouched.
inline ibv_context* open_context() {
  int count = 0;
  ibv_device** const list = made(ibv_get_device_list(&count));
  ibv_context* const context = ibv_open_device(made(list[std::max(count, 1) - 1]));
  ibv_free_device_list(list);
  return made(context);
}

// Closing the context destroys the rest.
class Rig : public testing::Test {
 protected:
  // It holds a few of the host's pages.
  static inline const uint32_t half = std::max(64 << 10, 4 * getpagesize());
  static constexpr uint32_t depth = 16;
  static constexpr int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

  Rig() {
    join(a, b->qp_num);
    join(b, a->qp_num);
  }
  ~Rig() override { EXPECT_EQ(ibv_close_device(context), 0); }

  ibv_cq* make_cq() { return made(ibv_create_cq(context, 4096, this, channel, 0)); }

  ibv_qp* make_qp(ibv_cq* send_cq, ibv_cq* recv_cq, ibv_srq* srq = nullptr) {
    ibv_qp_init_attr_ex attr{.send_cq = send_cq,
                             .recv_cq = recv_cq,
                             .srq = srq,
                             .cap = {depth, depth, 2, 2, 32},
                             .qp_type = IBV_QPT_RC,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = pd,
                             .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND};
    return made(ibv_create_qp_ex(context, &attr));
  }

  ibv_ah_attr own_address() const {
    ibv_ah_attr address{.is_global = 1, .port_num = 1};
    done(ibv_query_gid(context, 1, 0, &address.grh.dgid));
    return address;
  }

  void join(ibv_qp* qp, uint32_t peer, uint8_t timeout = 19) const {
    ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                     .path_mtu = IBV_MTU_1024,
                     .dest_qp_num = peer,
                     .qp_access_flags = rights,
                     .ah_attr = own_address(),
                     .max_rd_atomic = 4,
                     .max_dest_rd_atomic = 4,
                     .min_rnr_timer = 1,
                     .port_num = 1,
                     .timeout = timeout,
                     .retry_cnt = 7,
                     .rnr_retry = 7};
    done(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    done(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    done(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
  }

  uint64_t address(size_t offset) const { return reinterpret_cast<uintptr_t>(&memory[offset]); }

  // From the first half of the memory to the second.
  int try_post(ibv_qp* qp, ibv_wr_opcode opcode, uint32_t length, unsigned flags = 0) const {
    ibv_sge element{address(0), length, mr->lkey};
    ibv_send_wr request{.sg_list = &element,
                        .num_sge = 1,
                        .opcode = opcode,
                        .send_flags = flags | IBV_SEND_SIGNALED};
    request.wr.rdma = {address(half), mr->rkey};
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(qp, &request, &bad);
  }

  static void post_receive(ibv_qp* qp) {
    ibv_recv_wr request{};
    ibv_recv_wr* bad = nullptr;
    done(ibv_post_recv(qp, &request, &bad));
  }

  // An empty message, whose completion then waits on cq_b.
  void deliver(unsigned flags = 0) const {
    post_receive(b);
    done(try_post(a, IBV_WR_SEND, 0, flags));
    ASSERT_EQ(next_completion(cq_a).status, IBV_WC_SUCCESS);
  }

  std::vector<uint8_t> memory = std::vector<uint8_t>(2 * half);
  ibv_context* context = open_context();
  ibv_pd* pd = made(ibv_alloc_pd(context));
  ibv_mr* mr = made(ibv_reg_mr(pd, memory.data(), memory.size(), rights));
  ibv_comp_channel* channel = made(ibv_create_comp_channel(context));
  ibv_cq* cq_a = make_cq();
  ibv_cq* cq_b = make_cq();
  ibv_qp* a = make_qp(cq_a, cq_a);
  ibv_qp* b = make_qp(cq_b, cq_b);
};

}  // namespace compat_test
