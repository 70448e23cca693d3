#include "pmd/mlx5/driver/post.hpp"

#include "pmd/mlx5/driver/sender.hpp"

namespace rdmadev::mlx5 {

void choose_post_functions(QueuePair& qp) {
  qp.pmd_post_send = rdmadev::choose_post_send<Sender>(qp.init.qp_type);
  qp.pmd_post_recv = [](rdmadev_qp* handle, const rdmadev_recv_wr* requests, uint16_t count) {
    return static_cast<QueuePair&>(*handle).receive.post(requests, count);
  };
}

}  // namespace rdmadev::mlx5
