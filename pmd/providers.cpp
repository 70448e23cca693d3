// Joins the drop-in libibverbs to each family's fast path. Only the drop-in is built with it.
#include "lib/compat/verbs/completion.hpp"
#include "lib/compat/verbs/post_builder.hpp"
#include "pmd/mlx5/driver/poll.hpp"
#include "pmd/mlx5/driver/sender.hpp"

namespace compat {

namespace mlx5 = rdmadev::mlx5;

void choose_calls(Qp& qp) {
  if (dynamic_cast<mlx5::QueuePair*>(qp.native) != nullptr && qp.cap.max_send_wr != 0) {
    rdmadev::with_service(qp.qp_base.qp_type, [&]<uint32_t type> {
      send_with<SendPoster<mlx5::Sender<type>>, DirectBuilder<mlx5::Sender<type>>>(qp);
    });
  } else {
    send_with<TranslatingPoster<ibv_qp, ibv_send_wr>, CopyingBuilder>(qp);
  }

  if (dynamic_cast<mlx5::QueuePair*>(qp.native) != nullptr) {
    qp.post_receives =
        enter_and_post<ReceivePoster<ibv_qp, mlx5::QueuePair, &mlx5::QueuePair::receive>>;
  } else {
    qp.post_receives = enter_and_post<TranslatingPoster<ibv_qp, ibv_recv_wr>>;
  }
}

void choose_calls(Srq& srq) {
  if (dynamic_cast<mlx5::SharedReceiveQueue*>(srq.native) != nullptr) {
    srq.post_receives = enter_and_post<
        ReceivePoster<ibv_srq, mlx5::SharedReceiveQueue, &mlx5::SharedReceiveQueue::list>>;
  } else {
    srq.post_receives = enter_and_post<TranslatingPoster<ibv_srq, ibv_recv_wr>>;
  }
}

void choose_calls(Cq& cq) {
  if (dynamic_cast<mlx5::CompletionQueue*>(cq.native) != nullptr) {
    poll_with<DirectPoller<mlx5::CompletionQueue>>(cq);
  } else {
    poll_with<TranslatingPoller>(cq);
  }
}

}  // namespace compat
