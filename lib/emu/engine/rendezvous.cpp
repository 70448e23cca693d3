#include "lib/emu/engine/rendezvous.hpp"

namespace rdmadev::emu {

void RendezvousQueue::add(const ReceiveWqe& receive, const ReceiveCompletion& completion) {
  Job& job = jobs_.push() = {receive, completion};
  job.completion.length = receive.rendezvous.length;

  uint32_t left = receive.rendezvous.length;
  for (Segment& segment : std::span{job.receive.segments.items}.first(receive.segments.count)) {
    segment.length = std::min(segment.length, left);
    left -= segment.length;
  }
}

bool RendezvousQueue::fetch(SendWqe& wqe) {
  if (sends_fetched_ < reads_done_) {
    wqe.cookie = 2 * sends_fetched_++ + 1;
  } else if (reads_fetched_ < jobs_.end()) {
    wqe.cookie = 2 * reads_fetched_++;
  } else {
    return false;
  }
  reload(wqe);
  return true;
}

void RendezvousQueue::reload(SendWqe& wqe) const {
  const ReceiveWqe& receive = jobs_[wqe.cookie / 2].receive;
  const Rendezvous& rendezvous = receive.rendezvous;
  wqe.fence = Fence::none;
  wqe.signalled = true;
  wqe.solicited = false;
  if (wqe.cookie % 2 == 0) {
    wqe.opcode = SendOpcode::read;
    wqe.remote_address = rendezvous.remote_address;
    wqe.remote_key = rendezvous.remote_key;
    wqe.inline_data = {};
    wqe.segments = receive.segments;
  } else {
    wqe.opcode = SendOpcode::send;
    std::ranges::copy(rendezvous.finish, wqe.buffer.begin());
    wqe.inline_data = {wqe.buffer.data(),
                       std::min<size_t>(rendezvous.finish_length, rendezvous.finish.size())};
    wqe.segments.count = 0;
  }
}

void RendezvousQueue::complete(uint64_t cookie, Status status) {
  if (cookie % 2 == 0) {
    ReceiveCompletion completion = jobs_[reads_done_++].completion;
    completion.status = status;
    queues_.complete_receive(completion);
    return;
  }
  jobs_.pop();
  if (status != Status::success && status != Status::flushed) {
    queues_.raise(QpEvent::fatal);
  }
}

}  // namespace rdmadev::emu
