// Joins the drop-in libibverbs to each family's fast path. Only the drop-in is built with it.
#include "lib/compat/verbs/completion.hpp"
#include "lib/compat/verbs/post_builder.hpp"
#include "pmd/mlx4/driver/poll.hpp"
#include "pmd/mlx4/driver/sender.hpp"
#include "pmd/mlx5/driver/poll.hpp"
#include "pmd/mlx5/driver/sender.hpp"
#include "pmd/qedr/driver/poll.hpp"
#include "pmd/qedr/driver/sender.hpp"

namespace compat {
namespace {

namespace mlx4 = rdmadev::mlx4;
namespace mlx5 = rdmadev::mlx5;
namespace qedr = rdmadev::qedr;

// Each of these does nothing for another family's object.

template <class Sender, class Builder>
void send_directly(Qp& qp) {
  if (dynamic_cast<typename Sender::Qp*>(qp.native) != nullptr) {
    send_with<SendPoster<Sender>, Builder>(qp);
  }
}

template <class Native>
void receive_directly(Qp& qp) {
  if (dynamic_cast<Native*>(qp.native) != nullptr) {
    qp.post_receives = enter_and_post<ReceivePoster<ibv_qp, Native, &Native::receive>>;
  }
}

template <class Native>
void receive_directly(Srq& srq) {
  if (dynamic_cast<Native*>(srq.native) != nullptr) {
    srq.post_receives = enter_and_post<ReceivePoster<ibv_srq, Native, &Native::list>>;
  }
}

template <class Native>
void poll_directly(Cq& cq) {
  if (dynamic_cast<Native*>(cq.native) != nullptr) {
    poll_with<DirectPoller<Native>>(cq);
  }
}

}  // namespace

void choose_calls(Qp& qp) {
  qp.post_sends = nullptr;
  if (qp.cap.max_send_wr != 0) {
    rdmadev::with_service(qp.qp_base.qp_type, [&]<uint32_t type> {
      send_directly<mlx5::Sender<type>, DirectBuilder<mlx5::Sender<type>>>(qp);
      send_directly<mlx4::Sender<type>, CopyingBuilder>(qp);
    });
    send_directly<qedr::Sender, CopyingBuilder>(qp);
  }
  if (qp.post_sends == nullptr) {
    send_with<TranslatingPoster<ibv_qp, ibv_send_wr>, CopyingBuilder>(qp);
  }

  qp.post_receives = enter_and_post<TranslatingPoster<ibv_qp, ibv_recv_wr>>;
  receive_directly<mlx5::QueuePair>(qp);
  receive_directly<mlx4::QueuePair>(qp);
  receive_directly<qedr::QueuePair>(qp);
}

void choose_calls(Srq& srq) {
  srq.post_receives = enter_and_post<TranslatingPoster<ibv_srq, ibv_recv_wr>>;
  receive_directly<mlx5::SharedReceiveQueue>(srq);
  receive_directly<mlx4::SharedReceiveQueue>(srq);
  receive_directly<qedr::SharedReceiveQueue>(srq);
}

void choose_calls(Cq& cq) {
  poll_with<TranslatingPoller>(cq);
  poll_directly<mlx5::CompletionQueue>(cq);
  poll_directly<mlx4::CompletionQueue>(cq);
  poll_directly<qedr::CompletionQueue>(cq);
}

}  // namespace compat
