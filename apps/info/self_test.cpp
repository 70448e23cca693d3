#include "apps/info/self_test.hpp"

#include <rdmadev_counters.h>

#include <algorithm>

#include "apps/common/connection.hpp"
#include "apps/common/failure.hpp"

namespace info {
namespace {

// Several packets, and a short last one.
constexpr uint32_t message_bytes = 20'000;
// Longer than the retries take to report a silent peer.
constexpr std::chrono::seconds patience{15};

// An RC QP that is its own peer, with two buffers.
class Loop {
 public:
  explicit Loop(const app::Device& device)
      : source_(device.pd(), message_bytes, rights(device)),
        target_(device.pd(), message_bytes, rights(device)),
        cq_(app::create_cq(device.handle(), 4)),
        qp_(app::create_qp(device.pd(), {.qp_type = RDMADEV_QPT_RC,
                                         .send_cq = cq_.get(),
                                         .recv_cq = cq_.get(),
                                         .cap = {1, 1, 1, 1},
                                         .flags = RDMADEV_QP_CREATE_SIG_ALL})) {
    app::fill_with_noise(source_.bytes());
    const app::QpEnd end{device, qp_.get(), RDMADEV_QPT_RC};
    app::connect_ends(end, end);
  }

  void write() {
    run({.opcode = RDMADEV_WR_RDMA_WRITE, .wr = {.rdma = {target_.address(), target_.rkey()}}},
        source_.first(message_bytes));
    compare();
  }

  void read() {
    run({.opcode = RDMADEV_WR_RDMA_READ, .wr = {.rdma = {source_.address(), source_.rkey()}}},
        target_.first(message_bytes));
    compare();
  }

  void send() {
    const rdmadev_sge room = target_.first(message_bytes);
    const rdmadev_recv_wr receive{0, &room, 1};
    if (rdmadev_post_recv(qp_.get(), &receive, 1) != 1) {
      app::fail("{}", rdmadev_error());
    }
    run({.opcode = RDMADEV_WR_SEND}, source_.first(message_bytes));
    await_completion();
    compare();
  }

  // Adding 0 fetches the word.
  void atomic() {
    run({.opcode = RDMADEV_WR_ATOMIC_FETCH_AND_ADD,
         .wr = {.atomic = {source_.address(), source_.rkey(), 0}}},
        target_.first(sizeof(uint64_t)));
    // The byte order of the result is the card's choice.
    if (!std::ranges::is_permutation(source_.bytes().first(sizeof(uint64_t)),
                                     target_.bytes().first(sizeof(uint64_t)))) {
      app::fail("it fetched a wrong value");
    }
  }

 private:
  static uint32_t rights(const app::Device& device) {
    const bool atomics = (device.info().capabilities & RDMADEV_CAP_ATOMIC) != 0;
    return RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE |
           (atomics ? uint32_t{RDMADEV_ACCESS_REMOTE_ATOMIC} : 0);
  }

  void run(rdmadev_send_wr request, const rdmadev_sge& local) {
    request.sg_list = &local;
    request.num_sge = 1;
    if (rdmadev_post_send(qp_.get(), &request, 1) != 1) {
      app::fail("{}", rdmadev_error());
    }
    await_completion();
  }

  void await_completion() {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    rdmadev_wc wc{};
    while (rdmadev_poll(cq_.get(), &wc, 1) != 1) {
      if (std::chrono::steady_clock::now() > deadline) {
        app::fail("no completion came in {} s", patience.count());
      }
    }
    if (wc.status != RDMADEV_WC_SUCCESS) {
      app::fail("{}", rdmadev_wc_explain(&wc));
    }
  }

  void compare() const {
    const auto wrong = std::ranges::mismatch(source_.bytes(), target_.bytes()).in1;
    if (wrong != source_.bytes().end()) {
      app::fail("byte {} is wrong", wrong - source_.bytes().begin());
    }
  }

  app::Buffer source_;
  app::Buffer target_;
  app::Owned<rdmadev_cq> cq_;
  app::Owned<rdmadev_qp> qp_;
};

}  // namespace

bool run_self_test(const app::Device& device, std::FILE* out) {
  const std::pair<std::string_view, void (Loop::*)()> tests[] = {{"write", &Loop::write},
                                                                 {"read", &Loop::read},
                                                                 {"send", &Loop::send},
                                                                 {"atomic", &Loop::atomic}};
  for (const auto& [name, test] : tests) {
    if (test == &Loop::atomic && (device.info().capabilities & RDMADEV_CAP_ATOMIC) == 0) {
      fmt::print(out, "self-test {}: skipped, as the device has none\n", name);
      continue;
    }
    try {
      (Loop{device}.*test)();
      fmt::print(out, "self-test {}: passed\n", name);
    } catch (const std::runtime_error& failure) {
      fmt::print(out, "self-test {}: FAILED: {}\n", name, failure.what());
      return false;
    }
  }
  return true;
}

}  // namespace info
