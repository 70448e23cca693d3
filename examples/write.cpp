// Connects a QP to itself with no connection manager, and does an RDMA WRITE.
#include <rte_eal.h>

#include <cstring>
#include <iostream>
#include <rdmadev.hpp>

static void connect_to_itself(rdmadev_device* dev, rdmadev_qp* qp) {
  rdmadev_port_info port{.size = sizeof port};
  rdmadev::check(rdmadev_query_port(dev, &port));
  rdmadev_qp_attr attr{.size = sizeof attr,
                       .qp_access_flags = RDMADEV_ACCESS_REMOTE_WRITE,
                       .path_mtu = port.active_mtu,
                       .dest_qp_num = rdmadev_qp_num(qp),
                       .timeout = 17,
                       .retry_cnt = 7};
  rdmadev::check(rdmadev_query_gid(dev, 0, &attr.path.dgid));
  std::memcpy(attr.path.dmac, port.mac, sizeof port.mac);
  const auto enter = [&](rdmadev_qp_state state, uint32_t mask) {
    attr.qp_state = state;
    rdmadev::check(rdmadev_modify_qp(qp, &attr, RDMADEV_QP_STATE | mask));
  };
  enter(RDMADEV_QPS_INIT, RDMADEV_QP_ACCESS_FLAGS);
  enter(RDMADEV_QPS_RTR, RDMADEV_QP_PATH | RDMADEV_QP_PATH_MTU | RDMADEV_QP_DEST_QPN |
                             RDMADEV_QP_RQ_PSN | RDMADEV_QP_MAX_DEST_RD_ATOMIC |
                             RDMADEV_QP_MIN_RNR_TIMER);
  enter(RDMADEV_QPS_RTS, RDMADEV_QP_SQ_PSN | RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT |
                             RDMADEV_QP_RNR_RETRY | RDMADEV_QP_MAX_QP_RD_ATOMIC);
}

static void run() {
  char text[2][16] = {"hello"};
  const rdmadev::Device dev = rdmadev::open("emu_mlx5,ip=192.0.2.1/24");
  const rdmadev::Pd pd = rdmadev::alloc_pd(dev.get());
  const rdmadev::Mr mr = rdmadev::reg_mr(pd.get(), text, sizeof text,
                                         RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE);
  const rdmadev::Cq cq = rdmadev::create_cq(dev.get(), {.cqe = 1});
  const rdmadev::Qp qp =
      rdmadev::create_qp(pd.get(), {.qp_type = RDMADEV_QPT_RC,
                                    .send_cq = cq.get(),
                                    .recv_cq = cq.get(),
                                    .cap = {.max_send_wr = 1, .max_send_sge = 1}});
  connect_to_itself(dev.get(), qp.get());

  const rdmadev_sge from{uintptr_t(text[0]), sizeof text[0], rdmadev_mr_lkey(mr.get())};
  const rdmadev_send_wr write{.sg_list = &from,
                              .num_sge = 1,
                              .opcode = RDMADEV_WR_RDMA_WRITE,
                              .send_flags = RDMADEV_SEND_SIGNALED,
                              .wr = {.rdma = {uintptr_t(text[1]), rdmadev_mr_rkey(mr.get())}}};
  rdmadev::check(rdmadev_post_send(qp.get(), &write, 1) == 1 ? 0 : rdmadev_errno());
  rdmadev_wc done;
  while (rdmadev_poll(cq.get(), &done, 1) == 0) {
  }
  std::cout << rdmadev_wc_status_str(done.status) << ": wrote \"" << text[1] << "\"\n";
}

int main(int argc, char** argv) {
  if (rte_eal_init(argc, argv) < 0) {
    return 1;
  }
  try {
    run();
  } catch (const rdmadev::Exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return rte_eal_cleanup();
}
