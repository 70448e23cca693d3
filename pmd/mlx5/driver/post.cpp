#include "pmd/mlx5/driver/post.hpp"

#include "pmd/mlx5/driver/sender.hpp"

namespace rdmadev::mlx5 {

void choose_post_functions(QueuePair& qp) {
  qp.pmd_post_send = rdmadev::choose_post_send<Sender>(qp.init.qp_type);
  qp.pmd_post_recv = post_to_own_queue<QueuePair>;
}

}  // namespace rdmadev::mlx5
