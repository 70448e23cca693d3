// Round trips between two processes whose ends do not poll. It prints their times as JSON.
//
//   ping-pong WAIT ROUNDS CPU CPU
//
// WAIT is how an end waits for the other's message:
//   socket  in read() on a Unix socket, which is the peer to compare with
//   memory  by watching the memory that an RDMA WRITE changes, as OpenSHMEM programs do
//   event   in ibv_get_cq_event()
//   epoll   in epoll_wait() on the completion channel
// All but the first need rdmadev-run.
#include <fcntl.h>
#include <fmt/format.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <vector>

#include "lib/compat/environment.hpp"

namespace {

void require(bool has_succeeded, const char* what) {
  if (!has_succeeded) {
    fmt::print(stderr, "ping-pong: cannot {}: {}\n", what, std::strerror(errno));
    _exit(1);
  }
}

template <class T>
T* made(T* object) {
  require(object != nullptr, "create a verbs object");
  return object;
}

class SocketEnd {
 public:
  explicit SocketEnd(int socket) : socket_(socket) {}

  template <class T>
  void send(const T& value) const {
    require(write(socket_, &value, sizeof value) == sizeof value, "write to the other end");
  }

  template <class T>
  T receive() const {
    T value{};
    require(read(socket_, &value, sizeof value) == sizeof value, "read from the other end");
    return value;
  }

  void await(uint64_t round) const { require(receive<uint64_t>() == round, "keep in step"); }

  void meet() const {
    send(true);
    receive<bool>();
  }

 private:
  int socket_;
};

class VerbsEnd {
 public:
  VerbsEnd(std::string_view wait, const SocketEnd& set_up) : watches_memory_(wait == "memory") {
    Address own{.qp = qp_->qp_num, .key = mr_->rkey, .inbox = reinterpret_cast<uintptr_t>(&inbox_)};
    require(ibv_query_gid(context_, 1, 0, &own.gid) == 0, "read the GID");
    set_up.send(own);
    peer_ = set_up.receive<Address>();
    connect();
    if (wait == "epoll") {
      epoll_ = epoll_create1(0);
      epoll_event input{.events = EPOLLIN};
      require(fcntl(channel_->fd, F_SETFL, O_NONBLOCK) == 0 &&
                  epoll_ctl(epoll_, EPOLL_CTL_ADD, channel_->fd, &input) == 0,
              "watch the channel");
    }
    if (!watches_memory_) {
      post_receive();
      require(ibv_req_notify_cq(receive_cq_, 0) == 0, "arm the CQ");
    }
    set_up.meet();
  }

  // It polls only to keep the send queue from filling.
  void send(uint64_t round) {
    ibv_sge element{reinterpret_cast<uintptr_t>(&round), sizeof round, 0};
    ibv_send_wr request{.sg_list = &element,
                        .num_sge = 1,
                        .opcode = watches_memory_ ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
                        .send_flags = IBV_SEND_INLINE};
    request.wr.rdma = {peer_.inbox, peer_.key};
    if (round % sends_per_completion == 1) {
      request.send_flags |= IBV_SEND_SIGNALED;
    } else if (round % sends_per_completion == 0) {
      while (!take_completion(send_cq_)) {
      }
    }
    ibv_send_wr* bad = nullptr;
    require(ibv_post_send(qp_, &request, &bad) == 0, "post a send");
  }

  void await(uint64_t round) {
    if (watches_memory_) {
      while (inbox_ != round) {
      }
      return;
    }
    do {
      await_event();
    } while (!take_completion(receive_cq_));
    require(inbox_ == round, "keep in step");
    post_receive();
  }

 private:
  static constexpr uint32_t sends_per_completion = 64;

  struct Address {
    ibv_gid gid;
    uint32_t qp;
    uint32_t key;
    uint64_t inbox;
  };

  static bool take_completion(ibv_cq* cq) {
    ibv_wc completion{};
    const int count = ibv_poll_cq(cq, 1, &completion);
    require(count >= 0 && completion.status == IBV_WC_SUCCESS, "complete a request");
    return count == 1;
  }

  void await_event() const {
    if (epoll_event ready{}; epoll_ >= 0) {
      require(epoll_wait(epoll_, &ready, 1, -1) == 1, "wait for the channel");
    }
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    require(ibv_get_cq_event(channel_, &cq, &context) == 0, "get an event");
    ibv_ack_cq_events(cq, 1);
    require(ibv_req_notify_cq(cq, 0) == 0, "arm the CQ");
  }

  void post_receive() {
    ibv_sge element{reinterpret_cast<uintptr_t>(&inbox_), sizeof inbox_, mr_->lkey};
    ibv_recv_wr request{.sg_list = &element, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    require(ibv_post_recv(qp_, &request, &bad) == 0, "post a receive");
  }

  ibv_qp* make_qp() const {
    ibv_qp_init_attr attr{.send_cq = send_cq_,
                          .recv_cq = receive_cq_,
                          .cap = {2 * sends_per_completion, 4, 1, 1, sizeof inbox_},
                          .qp_type = IBV_QPT_RC};
    return made(ibv_create_qp(pd_, &attr));
  }

  void connect() const {
    ibv_qp_attr attr{
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer_.qp,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .ah_attr = {.grh = {.dgid = peer_.gid, .hop_limit = 1}, .is_global = 1, .port_num = 1},
        .min_rnr_timer = 12,
        .port_num = 1,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 7};
    const auto move_to = [&](ibv_qp_state state, int fields) {
      attr.qp_state = state;
      require(ibv_modify_qp(qp_, &attr, IBV_QP_STATE | fields) == 0, "connect the QP");
    };
    move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move_to(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                             IBV_QP_MAX_QP_RD_ATOMIC);
  }

  const bool watches_memory_;
  std::atomic<uint64_t> inbox_ = 0;
  ibv_device** devices_ = made(ibv_get_device_list(nullptr));
  ibv_context* context_ = made(ibv_open_device(made(devices_[0])));
  ibv_pd* pd_ = made(ibv_alloc_pd(context_));
  ibv_mr* mr_ = made(
      ibv_reg_mr(pd_, &inbox_, sizeof inbox_, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
  ibv_comp_channel* channel_ = made(ibv_create_comp_channel(context_));
  ibv_cq* send_cq_ = made(ibv_create_cq(context_, 4, nullptr, nullptr, 0));
  ibv_cq* receive_cq_ = made(ibv_create_cq(context_, 4, nullptr, channel_, 0));
  ibv_qp* qp_ = make_qp();
  Address peer_{};
  int epoll_ = -1;
};

template <class End>
void answer(End& end, uint64_t rounds) {
  for (uint64_t round = 1; round <= rounds; ++round) {
    end.await(round);
    end.send(round);
  }
}

template <class End>
void measure(End& end, uint64_t rounds) {
  std::vector<double> times;
  for (uint64_t round = 1; round <= rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    end.send(round);
    end.await(round);
    times.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count());
  }
  std::ranges::sort(times);
  fmt::print("{{\"rounds\": {}, \"p50_us\": {}, \"p99_us\": {}, \"max_us\": {}}}\n", times.size(),
             times[rounds / 2], times[rounds * 99 / 100], times.back());
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr std::array waits{"socket", "memory", "event", "epoll"};
  const std::string_view wait = argc == 5 ? argv[1] : "";
  if (std::ranges::count(waits, wait) == 0 || std::stoll(argv[2]) < 1) {
    fmt::print(stderr, "usage: ping-pong {} ROUNDS CPU CPU\n", fmt::join(waits, "|"));
    return 2;
  }
  const uint64_t rounds = std::stoull(argv[2]);
  std::array<int, 2> sockets{};
  require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0, "make sockets");
  const pid_t child = fork();
  require(child >= 0, "fork");
  const int side = child == 0 ? 1 : 0;
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
  }
  close(sockets[1 - side]);
  cpu_set_t cpus{};
  CPU_SET(std::stoi(argv[3 + side]), &cpus);
  require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "move to that CPU");
  // The library's thread would otherwise take the other end's CPU.
  setenv(compat::environment::progress_cpu, argv[3 + side], 1);

  const SocketEnd socket{sockets[side]};
  const auto run = [&](auto&& end) {
    child == 0 ? answer(end, rounds) : measure(end, rounds);
    socket.meet();
  };
  wait == "socket" ? run(socket) : run(VerbsEnd{wait, socket});
  int status = 0;
  return child == 0 || (waitpid(child, &status, 0) == child && status == 0) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ping-pong: %s\n", error.what());
  return 1;
}
