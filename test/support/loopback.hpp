// An RC QP that is connected to itself, with a registered buffer.
#pragma once

#include <rdmadev.h>

#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace rdmadev::test {

struct CallFailed : std::runtime_error {
  CallFailed() : std::runtime_error(rdmadev_error()) {}
};

inline void check(int status) {
  if (status != 0) {
    throw CallFailed{};
  }
}

// What the step to RTR needs, besides the state.
inline constexpr uint32_t to_rtr = RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QPN |
                                   RDMADEV_QP_RQ_PSN | RDMADEV_QP_MAX_DEST_RD_ATOMIC |
                                   RDMADEV_QP_MIN_RNR_TIMER;

// Takes an RC QP to RTS, and lets its peer write.
inline void connect_to(rdmadev_qp* qp, rdmadev_device* device, const rdmadev_qp* peer,
                       uint32_t mtu = 1024, const rdmadev_path& marks = {}) {
  rdmadev_port_info port{.size = sizeof port};
  check(rdmadev_query_port(device, &port));
  rdmadev_qp_attr attr{.size = sizeof attr,
                       .qp_access_flags = RDMADEV_ACCESS_REMOTE_WRITE,
                       .path_mtu = mtu,
                       .dest_qp_num = rdmadev_qp_num(peer),
                       .path = marks,
                       .timeout = 14,
                       .retry_cnt = 7};
  check(rdmadev_query_gid(device, 0, &attr.path.dgid));
  std::memcpy(attr.path.dmac, port.mac, sizeof port.mac);
  const auto enter = [&](rdmadev_qp_state state, uint32_t mask) {
    attr.qp_state = state;
    check(rdmadev_modify_qp(qp, &attr, RDMADEV_QP_STATE | mask));
  };
  enter(RDMADEV_QPS_INIT, RDMADEV_QP_ACCESS_FLAGS);
  enter(RDMADEV_QPS_RTR, to_rtr);
  enter(RDMADEV_QPS_RTS, RDMADEV_QP_SQ_PSN | RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT |
                             RDMADEV_QP_RNR_RETRY | RDMADEV_QP_MAX_QP_RD_ATOMIC);
}

// Closing the device frees its objects.
struct Loopback {
  static constexpr uint32_t depth = 64;
  static constexpr uint32_t message_size = 64;

  explicit Loopback(rdmadev_device* device, uint32_t qp_flags = 0, rdmadev_cq* shared = nullptr)
      : cq(shared) {
    check(rdmadev_alloc_pd(device, &pd));
    check(rdmadev_reg_mr(pd, buffer.data(), buffer.size(),
                         RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE, &mr));
    source = {reinterpret_cast<uintptr_t>(buffer.data()), message_size, rdmadev_mr_lkey(mr)};
    const rdmadev_cq_attr cq_attr{.size = sizeof cq_attr, .cqe = 2 * depth};
    check(cq != nullptr ? 0 : rdmadev_create_cq(device, &cq_attr, &cq));
    init.flags = qp_flags;
    init.send_cq = init.recv_cq = cq;
    check(rdmadev_create_qp(pd, &init, &qp));
    connect_to(qp, device, qp);
  }

  // From the first half of the buffer to the second.
  rdmadev_send_wr write(uint64_t wr_id) const {
    return {.wr_id = wr_id,
            .sg_list = &source,
            .num_sge = 1,
            .opcode = RDMADEV_WR_RDMA_WRITE,
            .send_flags = RDMADEV_SEND_SIGNALED,
            .wr = {.rdma = {source.addr + message_size, rdmadev_mr_rkey(mr)}}};
  }

  // The card is given whole pages, and a fuzzed one may touch any of their bytes.
  struct alignas(4096) Page : std::array<uint8_t, 4096> {};
  std::shared_ptr<Page> page = std::make_shared<Page>();
  std::span<uint8_t> buffer{page->data(), size_t{2} * message_size};
  rdmadev_pd* pd = nullptr;
  rdmadev_mr* mr = nullptr;
  rdmadev_cq* cq = nullptr;
  rdmadev_qp* qp = nullptr;
  rdmadev_sge source{};
  rdmadev_qp_init_attr init{
      .size = sizeof init, .qp_type = RDMADEV_QPT_RC, .cap = {depth, depth, 1, 1}};
};

}  // namespace rdmadev::test
