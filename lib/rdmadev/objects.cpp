#include "lib/rdmadev/objects.hpp"

#include <cstdlib>

namespace {

using rdmadev::refuse;

uint16_t refuse_send(rdmadev_qp* qp, const rdmadev_send_wr* /*requests*/, uint16_t /*count*/) {
  refuse(EINVAL, qp->init.cap.max_send_wr == 0 ? "post: the QP has no send queue"
                                               : "post: the QP has not reached RTS");
  return 0;
}

uint16_t refuse_receive(rdmadev_qp* qp, const rdmadev_recv_wr* /*requests*/, uint16_t /*count*/) {
  refuse(EINVAL, qp->init.cap.max_recv_wr == 0 ? "post: the QP has no receive queue of its own"
                                               : "post: the QP is in RESET");
  return 0;
}

}  // namespace

// Swapping the burst functions saves them a test of the state.
void rdmadev_qp::enter_state(uint32_t next) {
  state = static_cast<rdmadev_qp_state>(next);
  post_send.set(init.cap.max_send_wr != 0 && next >= RDMADEV_QPS_RTS ? pmd_post_send : refuse_send);
  post_recv.set(init.cap.max_recv_wr != 0 && next != RDMADEV_QPS_RESET ? pmd_post_recv
                                                                       : refuse_receive);
}

void rdmadev_mr::cover(rdmadev::Registration registration) {
  pd = registration.pd;
  access = registration.access;
  address = registration.address;
  length = registration.memory.bytes().size();
  memory = std::move(registration.memory);
}

bool rdmadev_mr::covers(const rdmadev::Registration& other) const {
  return other.pd == pd && other.address == address &&
         other.memory.bytes().data() == memory.bytes().data() &&
         other.memory.bytes().size() == length;
}

uint32_t rdmadev_mr::key_for(const rdmadev::Registration& next) const {
  return covers(next) ? key.value : key.value ^ (1 + arc4random_uniform(UINT8_MAX));
}
