#include "lib/rdmadev/objects.hpp"

#include <cstdlib>

#include "lib/base/uncancellable.hpp"
#include "lib/rdmadev/device.hpp"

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

template <auto post, auto cq, class Request>
uint16_t post_stranded(rdmadev_qp* qp, const Request* requests, uint16_t count) {
  const rdmadev::Uncancellable scope;  // raising the event may write to a descriptor
  const auto lock = qp->device.lock();
  const uint16_t posted = (qp->*post)(qp, requests, count);
  qp->set_stranded(true);  // which puts its queues back on the lists to flush
  (qp->init.*cq)->announce_software_completions();
  return posted;
}

// The backlog is older than what is in the ring, and flushed requests come last.
uint16_t poll_with_software(rdmadev_cq* cq, rdmadev_wc* first, uint16_t count) {
  const std::span completions{first, count};
  uint16_t done = cq->poll_backlog(completions);
  done += cq->pmd_poll(cq, first + done, count - done);
  if (done == count) {
    return done;
  }
  const auto lock = cq->device.lock();
  // The device may have completed more, and been stopped, since the ring was polled.
  done += cq->pmd_poll(cq, first + done, count - done);
  done += cq->flush(completions.subspan(done));
  if (done < count) {
    cq->expects_software_completions = false;
    cq->poll.set(cq->pmd_poll);
  }
  return done;
}

}  // namespace

rdmadev::Result<std::unique_ptr<rdmadev::Job>> rdmadev::Object::start_destroy() {
  return finished_job();
}

rdmadev::Result<> rdmadev::Object::destroy() { return device.run(*RDMADEV_TRY(start_destroy())); }

void rdmadev_cq::announce_software_completions() {
  if (wants_event && has_software_completions()) {
    device.report(RDMADEV_EVENT_COMPLETION, *this);
  }
}

void rdmadev_cq::expect_software_completions() {
  expects_software_completions = true;
  poll.set(poll_with_software);
}

void rdmadev_qp::enter_state(uint32_t next) {
  state = static_cast<rdmadev_qp_state>(next);
  reached_last_wqe &= next != RDMADEV_QPS_RESET;
  choose_bursts(next);
}

void rdmadev_qp::set_stranded(bool stranded) {
  send_flush_.unlink();
  receive_flush_.unlink();
  if (stranded && init.send_cq != nullptr) {
    init.send_cq->sends_to_flush.push_back(send_flush_);
    init.send_cq->expect_software_completions();
  }
  if (stranded && init.recv_cq != nullptr) {
    init.recv_cq->receives_to_flush.push_back(receive_flush_);
    init.recv_cq->expect_software_completions();
  }
  if (std::exchange(is_stranded_, stranded) != stranded) {
    choose_bursts(state);
  }
}

// Swapping the burst functions saves them a test of the state.
void rdmadev_qp::choose_bursts(uint32_t in_state) {
  using Init = rdmadev_qp_init_attr;
  const bool sends = init.cap.max_send_wr != 0 && in_state >= RDMADEV_QPS_RTS;
  const bool receives = init.cap.max_recv_wr != 0 && in_state != RDMADEV_QPS_RESET;
  post_send.set(!sends ? refuse_send
                : is_stranded_
                    ? post_stranded<&rdmadev_qp::pmd_post_send, &Init::send_cq, rdmadev_send_wr>
                    : pmd_post_send);
  post_recv.set(!receives ? refuse_receive
                : is_stranded_
                    ? post_stranded<&rdmadev_qp::pmd_post_recv, &Init::recv_cq, rdmadev_recv_wr>
                    : pmd_post_recv);
  takes_sends = sends && !is_stranded_;
  takes_receives = receives && !is_stranded_;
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
