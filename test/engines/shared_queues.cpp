// Threads send on engines of their own to QPs that share one SRQ and one CQ, while commands run.
// Usage: shared-queues DEVICE
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <future>
#include <span>
#include <thread>
#include <vector>

#include "apps/common/connection.hpp"
#include "apps/common/eal.hpp"
#include "apps/common/failure.hpp"

namespace {

using app::check;

constexpr uint32_t senders = 3;
constexpr uint32_t messages = 3000;
constexpr uint16_t depth = 16;
constexpr uint32_t receives = 4 * senders * depth;

struct Message {
  uint32_t sender;
  uint32_t number;
};

std::span<const rdmadev_wc> poll(rdmadev_cq* cq, std::array<rdmadev_wc, depth>& completions) {
  const std::span polled{completions.data(), rdmadev_poll(cq, completions.data(), depth)};
  for (const rdmadev_wc& completion : polled) {
    if (completion.status != RDMADEV_WC_SUCCESS) {
      app::fail("a request ended with {}", rdmadev_wc_status_str(completion.status));
    }
  }
  if (polled.empty()) {
    std::this_thread::yield();
  }
  return polled;
}

void send_all(rdmadev_qp* qp, rdmadev_cq* cq, uint32_t sender) {
  std::array<rdmadev_wc, depth> completions{};
  for (uint32_t posted = 0, completed = 0; completed < messages;) {
    const Message message{sender, posted};
    const rdmadev_sge element{reinterpret_cast<uintptr_t>(&message), sizeof message};
    const rdmadev_send_wr request{.sg_list = &element,
                                  .num_sge = 1,
                                  .opcode = RDMADEV_WR_SEND,
                                  .send_flags = RDMADEV_SEND_SIGNALED | RDMADEV_SEND_INLINE};
    if (posted < std::min(messages, completed + depth)) {
      posted += rdmadev_post_send(qp, &request, 1);
    } else {
      completed += poll(cq, completions).size();
    }
  }
}

class Receiver {
 public:
  explicit Receiver(rdmadev_device* device) : device_(device), shared_cq_(create_cq()) {
    check(rdmadev_alloc_pd(device, &pd_));
    check(rdmadev_reg_mr(pd_, inbox_.data(), sizeof inbox_, RDMADEV_ACCESS_LOCAL_WRITE, &mr_));
    const rdmadev_srq_attr attr{.size = sizeof attr, .max_wr = receives, .max_sge = 1};
    check(rdmadev_create_srq(pd_, &attr, &srq_));
    for (uint32_t slot = 0; slot < receives; ++slot) {
      post_receive(slot);
    }
  }

  // Every QP has a send CQ of its own, and so the next engine.
  std::future<void> start_sender(uint32_t sender) {
    rdmadev_cq* const cq = create_cq();
    rdmadev_qp* const theirs = create_qp(cq, cq);
    rdmadev_qp* const own = create_qp(create_cq(), shared_cq_);
    connect(theirs, own);
    connect(own, theirs);
    return std::async(std::launch::async, send_all, theirs, cq, sender);
  }

  void receive_all() {
    std::array<rdmadev_wc, depth> completions{};
    std::array<uint32_t, senders> next{};
    for (uint32_t received = 0; received < senders * messages;) {
      for (const rdmadev_wc& completion : poll(shared_cq_, completions)) {
        const auto [sender, number] = inbox_.at(completion.wr_id);
        if (number != next.at(sender)++) {
          app::fail("message {} of sender {} came out of turn", number, sender);
        }
        post_receive(completion.wr_id);
        if (++received % 500 == 0) {
          create_cq();
        }
      }
    }
  }

 private:
  rdmadev_cq* create_cq() {
    const rdmadev_cq_attr attr{.size = sizeof attr, .cqe = receives};
    rdmadev_cq* cq = nullptr;
    check(rdmadev_create_cq(device_, &attr, &cq));
    return cq;
  }

  rdmadev_qp* create_qp(rdmadev_cq* send_cq, rdmadev_cq* receive_cq) {
    rdmadev_qp_init_attr init{.size = sizeof init, .qp_type = RDMADEV_QPT_RC};
    init.send_cq = send_cq;
    init.recv_cq = receive_cq;
    init.srq = srq_;
    init.cap = {.max_send_wr = depth, .max_send_sge = 1, .max_inline_data = sizeof(Message)};
    rdmadev_qp* qp = nullptr;
    check(rdmadev_create_qp(pd_, &init, &qp));
    return qp;
  }

  void connect(rdmadev_qp* qp, rdmadev_qp* peer) {
    rdmadev_port_info port{.size = sizeof port};
    check(rdmadev_query_port(device_, &port));
    rdmadev_qp_attr attr{
        .size = sizeof attr, .path_mtu = 1024, .dest_qp_num = rdmadev_qp_num(peer)};
    attr.timeout = 20;
    attr.retry_cnt = attr.rnr_retry = 7;
    attr.min_rnr_timer = 1;
    check(rdmadev_query_gid(device_, 0, &attr.path.dgid));
    std::ranges::copy(port.mac, attr.path.dmac);
    app::connect_qp(qp, RDMADEV_QPT_RC, attr);
  }

  void post_receive(uint64_t slot) {
    const rdmadev_sge element{reinterpret_cast<uintptr_t>(&inbox_[slot]), sizeof(Message),
                              rdmadev_mr_lkey(mr_)};
    const rdmadev_recv_wr request{slot, &element, 1};
    if (rdmadev_post_srq_recv(srq_, &request, 1) != 1) {
      app::fail("the shared receive queue is full");
    }
  }

  rdmadev_device* device_;
  rdmadev_cq* shared_cq_;
  rdmadev_pd* pd_ = nullptr;
  rdmadev_mr* mr_ = nullptr;
  rdmadev_srq* srq_ = nullptr;
  std::array<Message, receives> inbox_{};
};

}  // namespace

int main(int argc, char** argv) try {
  const app::Eal eal({.program = "shared-queues"});
  eal.unpin();
  rdmadev_device* device = nullptr;
  check(rdmadev_open(argc == 2 ? argv[1] : "", &device));
  Receiver receiver{device};
  std::vector<std::future<void>> threads;
  threads.reserve(senders);
  for (uint32_t sender = 0; sender < senders; ++sender) {
    threads.push_back(receiver.start_sender(sender));
  }
  receiver.receive_all();
  std::ranges::for_each(threads, &std::future<void>::get);
  check(rdmadev_close(device));
  fmt::print("{} messages came in turn\n", senders * messages);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "shared-queues: %s\n", error.what());
  return 1;
}
