#include "test/sim/rc_stream.hpp"

#include <algorithm>

namespace rdmadev::sim {

RcEnd::RcEnd(const Node& node, uint64_t stream)
    : stream_(stream),
      memory_(8 + window_size + depth * slot_size),
      region_(reg_mr(node.pd.get(), memory_.data(), memory_.size(),
                     RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE |
                         RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_ATOMIC)),
      cq_(create_cq(node.device.get(), {.cqe = 4 * depth})),
      qp_(create_qp(node.pd.get(), {.qp_type = RDMADEV_QPT_RC,
                                    .send_cq = cq_.get(),
                                    .recv_cq = cq_.get(),
                                    .cap = {depth, depth, 1, 1}})) {}

rdmadev_sge RcEnd::element(std::span<std::byte> bytes) const {
  return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
          rdmadev_mr_lkey(region_.get())};
}

RcReceiver::Offer RcReceiver::offer() const {
  return {reinterpret_cast<uintptr_t>(memory_.data()), rdmadev_mr_rkey(region_.get())};
}

void RcReceiver::post_receives() {
  for (; posted_ - completed_ < depth; ++posted_) {
    const rdmadev_sge sge = element(slot(posted_));
    const rdmadev_recv_wr request{posted_, &sge, 1};
    insist(rdmadev_post_recv(qp(), &request, 1) == 1, "{}", rdmadev_error());
  }
}

void RcReceiver::poll() {
  for (rdmadev_wc done; rdmadev_poll(cq_.get(), &done, 1) == 1; ++completed_) {
    insist(done.wr_id == completed_ && completed_ < posted_,
           "receive {} completed in the turn of {}, with {} posted", done.wr_id, completed_,
           posted_);
    if (done.status != RDMADEV_WC_SUCCESS) {
      insist(done.status == RDMADEV_WC_WR_FLUSH_ERR, "{}", rdmadev_wc_explain(&done));
      has_failed_ = true;
      continue;
    }
    insist(!has_failed_, "a receive succeeded after one was flushed");
    insist(done.byte_len == length_of(received_) &&
               holds(slot(done.wr_id).first(done.byte_len), name_of(received_)),
           "message {} is not what was sent", received_);
    ++received_;
  }
}

void RcSender::post_burst(const RcReceiver::Offer& offer) {
  for (size_t left = below(depth - pending_.size() + 1); left != 0; --left) {
    post(offer, left == 1 || happens(0.5));
  }
}

void RcSender::post(const RcReceiver::Offer& offer, bool signalled) {
  constexpr uint8_t opcodes[] = {RDMADEV_WR_SEND, RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_READ,
                                 RDMADEV_WR_ATOMIC_FETCH_AND_ADD};
  Request request{posted_++, opcodes[below(std::size(opcodes))], signalled};
  std::span data = slot(request.id).first(length_of(~request.id & 0xfffff));
  const size_t offset = below(window_size - data.size());
  rdmadev_send_wr send{.wr_id = request.id,
                       .opcode = request.opcode,
                       .send_flags = static_cast<uint8_t>(signalled ? RDMADEV_SEND_SIGNALED : 0),
                       .wr = {.rdma = {offer.address + 8 + offset, uint32_t(offer.key)}}};
  const std::span remote = std::span{shadow_}.subspan(offset, data.size());
  if (request.opcode == RDMADEV_WR_SEND) {
    request.ordinal = sends_++;
    data = slot(request.id).first(length_of(request.ordinal));
    fill(data, name_of(request.ordinal));
  } else if (request.opcode == RDMADEV_WR_RDMA_WRITE) {
    fill(data, below(UINT32_MAX));
    std::ranges::copy(data, remote.begin());
    // A READ that is sent again would otherwise see this.
    if (std::ranges::count(pending_, RDMADEV_WR_RDMA_READ, &Request::opcode) != 0) {
      send.send_flags |= RDMADEV_SEND_FENCE;
    }
  } else if (request.opcode == RDMADEV_WR_RDMA_READ) {
    request.expected.assign(remote.begin(), remote.end());
    fill(data, 0);
  } else {
    request.ordinal = additions_++;
    data = slot(request.id).first(8);
    send.wr.atomic = {offer.address, uint32_t(offer.key), 1};
  }
  const rdmadev_sge sge = element(data);
  send.sg_list = &sge;
  send.num_sge = !data.empty();
  insist(rdmadev_post_send(qp(), &send, 1) == 1, "{}", rdmadev_error());
  pending_.push_back(std::move(request));
}

unsigned RcSender::poll(const std::function<uint64_t()>& arrived) {
  unsigned succeeded = 0;
  for (rdmadev_wc done; rdmadev_poll(cq_.get(), &done, 1) == 1; pending_.pop_front()) {
    insist(!pending_.empty() && done.wr_id >= pending_.front().id && done.wr_id < posted_,
           "request {} completed twice, or was never posted", done.wr_id);
    for (; pending_.front().id != done.wr_id; pending_.pop_front()) {
      insist(!pending_.front().signalled && !has_failed_, "request {} never completed",
             pending_.front().id);
      check_result(pending_.front(), arrived);
    }
    if (done.status == RDMADEV_WC_SUCCESS) {
      insist(!has_failed_, "request {} succeeded after one had failed", done.wr_id);
      insist(pending_.front().signalled, "request {} was not signalled", done.wr_id);
      check_result(pending_.front(), arrived);
      ++succeeded;
    } else {
      insist(done.status == RDMADEV_WC_WR_FLUSH_ERR ||
                 (done.status == RDMADEV_WC_RETRY_EXC_ERR && !has_failed_),
             "{}", rdmadev_wc_explain(&done));
      has_failed_ = true;
    }
  }
  return succeeded;
}

void RcSender::check_result(const Request& request, const std::function<uint64_t()>& arrived) {
  const std::span data = slot(request.id);
  if (request.opcode == RDMADEV_WR_SEND) {
    insist(arrived() > request.ordinal, "message {} succeeded, and has not arrived",
           request.ordinal);
  } else if (request.opcode == RDMADEV_WR_RDMA_READ) {
    insist(std::ranges::equal(request.expected, data.first(request.expected.size())),
           "READ {} does not show what was written", request.id);
  } else if (request.opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD) {
    const auto fetched = nvmf::load<uint64_t>(data.data());
    insist(fetched == request.ordinal, "addition {} fetched {}", request.ordinal, fetched);
  }
}

}  // namespace rdmadev::sim
