// What libibverbs promises beyond what stock programs and rdma-core's own tests try.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "test/compat/rig.hpp"

namespace compat_test {
namespace {

using Verbs = Rig;

TEST_F(Verbs, AWriteLandsWhileTheProgramOnlyWatchesMemoryAndItsLastByteLandsLast) {
  for (uint8_t round = 1; round <= 50; ++round) {
    std::fill_n(memory.begin(), half, round);
    done(try_post(a, IBV_WR_RDMA_WRITE, half));
    await([&] { return std::atomic_ref{memory.back()}.load() == round; });
    // From the end, which is where an early last byte would show.
    ASSERT_TRUE(
        std::all_of(memory.rbegin(), memory.rend(), [&](uint8_t byte) { return byte == round; }));
    ASSERT_EQ(next_completion(cq_a).status, IBV_WC_SUCCESS);
  }
}

// CPU time, which a loaded machine does not stretch. A thread that spun would use far more.
TEST_F(Verbs, AnIdleProgramUsesNextToNoCpu) {
  deliver();
  done(ibv_req_notify_cq(cq_a, 0));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(1s);
#ifndef __OPTIMIZE__
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 2);
#else
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
#endif
}

TEST_F(Verbs, AChannelWorksWithEpollAndNonBlockingReads) {
  const int epoll = epoll_create1(0);
  epoll_event interest{.events = EPOLLIN | EPOLLET};
  done(epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &interest));
  done(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
  ibv_cq* fired = nullptr;
  void* its_context = nullptr;
  for (int round = 0; round < 3; ++round) {
    done(ibv_req_notify_cq(cq_b, 0));
    EXPECT_EQ(ibv_get_cq_event(channel, &fired, &its_context), -1);
    EXPECT_EQ(errno, EAGAIN);
    deliver();
    ASSERT_EQ(epoll_wait(epoll, &interest, 1, 60'000), 1);
    done(ibv_get_cq_event(channel, &fired, &its_context));
    EXPECT_EQ(fired, cq_b);
    EXPECT_EQ(its_context, this);
    EXPECT_FALSE(is_readable(channel->fd, 0ms));
    ibv_ack_cq_events(fired, 1);
    EXPECT_EQ(next_completion(cq_b).opcode, IBV_WC_RECV);
  }
  close(epoll);
}

TEST_F(Verbs, SolicitedOnlyWaitsForASolicitedMessage) {
  done(ibv_req_notify_cq(cq_b, 1));
  deliver();
  EXPECT_FALSE(is_readable(channel->fd, 50ms));
  deliver(IBV_SEND_SOLICITED);
  EXPECT_TRUE(is_readable(channel->fd));
}

TEST_F(Verbs, DestroyingACqTakesItsEventOffTheChannel) {
  done(ibv_req_notify_cq(cq_b, 0));
  deliver();
  ASSERT_TRUE(is_readable(channel->fd));
  EXPECT_EQ(ibv_destroy_cq(cq_b), EBUSY);
  done(ibv_destroy_qp(b));
  done(ibv_destroy_cq(cq_b));
  EXPECT_FALSE(is_readable(channel->fd, 0ms));
  EXPECT_EQ(ibv_destroy_comp_channel(channel), EBUSY);
}

TEST_F(Verbs, AnAsynchronousEventGoesToItsContextAndHoldsItsObject) {
  ibv_context* const other = open_context();
  --mr->rkey;
  done(try_post(a, IBV_WR_RDMA_WRITE, 8));
  ASSERT_TRUE(is_readable(context->async_fd));
  ibv_async_event event{};
  done(ibv_get_async_event(context, &event));
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(event.element.qp, b);
  EXPECT_FALSE(is_readable(other->async_fd, 0ms));

  std::atomic<bool> destroyed = false;
  std::jthread destroyer{[&] { destroyed = ibv_destroy_qp(b) == 0; }};
  std::this_thread::sleep_for(50ms);
  EXPECT_FALSE(destroyed);
  ibv_ack_async_event(&event);
  destroyer.join();
  EXPECT_TRUE(destroyed);
  done(ibv_close_device(other));
}

TEST_F(Verbs, ASharedQueueReportsItsLimitAndItsLastRequest) {
  ibv_srq_init_attr init{.attr = {.max_wr = 8, .max_sge = 1}};
  ibv_srq* const srq = made(ibv_create_srq(pd, &init));
  ibv_qp* const qp = make_qp(cq_a, cq_b, srq);
  join(qp, qp->qp_num);
  ibv_recv_wr receive{};
  ibv_recv_wr* bad = nullptr;
  for (int count = 0; count < 2; ++count) {
    done(ibv_post_srq_recv(srq, &receive, &bad));
  }
  ibv_srq_attr limit{.srq_limit = 2};
  done(ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT));
  done(try_post(qp, IBV_WR_SEND, 0));
  ibv_async_event event{};
  done(ibv_get_async_event(context, &event));
  EXPECT_EQ(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
  EXPECT_EQ(event.element.srq, srq);
  ibv_ack_async_event(&event);

  ibv_qp_attr to_error{.qp_state = IBV_QPS_ERR};
  done(ibv_modify_qp(qp, &to_error, IBV_QP_STATE));
  done(ibv_get_async_event(context, &event));
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  ibv_ack_async_event(&event);
}

TEST_F(Verbs, ACancelledWaiterLeavesTheChannelWhole) {
  const auto wait_for_event = [](void* argument) -> void* {
    ibv_cq* fired = nullptr;
    void* its_context = nullptr;
    ibv_get_cq_event(static_cast<ibv_comp_channel*>(argument), &fired, &its_context);
    return fired;
  };
  pthread_t waiter{};
  void* result = nullptr;
  for (const auto delay : {0ms, 20ms}) {
    done(pthread_create(&waiter, nullptr, wait_for_event, channel));
    std::this_thread::sleep_for(delay);
    done(pthread_cancel(waiter));
    done(pthread_join(waiter, &result));
    EXPECT_EQ(result, PTHREAD_CANCELED);
  }
  done(ibv_req_notify_cq(cq_b, 0));
  deliver();
  EXPECT_EQ(wait_for_event(channel), cq_b);
  ibv_ack_cq_events(cq_b, 1);
}

TEST_F(Verbs, ASignalInterruptsAWait) {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  done(sigaction(SIGUSR1, &action, nullptr));
  const std::jthread sender{[target = pthread_self()](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) {
      pthread_kill(target, SIGUSR1);
    }
  }};
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(context, &event), -1);
  EXPECT_EQ(errno, EINTR);
}

TEST_F(Verbs, AForkHarmsNeitherSide) {
  memory[0] = 7;
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = try_post(a, IBV_WR_RDMA_WRITE, 8) == ENODEV &&
                         ibv_alloc_pd(context) == nullptr && errno == ENODEV;
    const bool tidied = ibv_destroy_qp(a) == 0 && ibv_dereg_mr(mr) == 0;
    const bool kept = std::exchange(memory[0], 9) == 7;
    // With the exit handlers, which must leave the parent's device alone.
    std::exit(refused && tidied && kept ? 0 : 1);
  }
  memory[0] = 8;
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  done(try_post(a, IBV_WR_RDMA_WRITE, 1));
  EXPECT_EQ(next_completion(cq_a).status, IBV_WC_SUCCESS);
  EXPECT_EQ(memory[half], 8);
}

const cpu_set_t cpus_at_start = [] {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}();

TEST_F(Verbs, EveryThreadKeepsTheProgramsCpusAndLeavesItsSignalsAlone) {
  size_t others = 0;
  for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task"}) {
    const int thread = std::stoi(task.path().filename());
    cpu_set_t cpus;
    done(sched_getaffinity(thread, sizeof cpus, &cpus));
    EXPECT_TRUE(CPU_EQUAL(&cpus, &cpus_at_start)) << thread;

    std::ifstream status{task.path() / "status"};
    for (std::string word; status >> word && word != "SigBlk:";) {
    }
    uint64_t blocked = 0;
    status >> std::hex >> blocked;
    EXPECT_EQ(blocked >> (SIGINT - 1) & 1, thread != getpid()) << thread;
    others += thread != getpid();
  }
  EXPECT_GT(others, 0);
}

// Each thread posts to every QP, and polls a CQ that they all complete on.
TEST_F(Verbs, ThreadsShareQueues) {
  constexpr int threads = 4;
  constexpr int writes_each = 3000;
  ibv_qp* const bridge = make_qp(cq_a, cq_b);
  join(bridge, bridge->qp_num);
  std::atomic<int> completed = 0;
  const auto reap = [&] {
    std::array<ibv_wc, 8> completions;
    const int count = ibv_poll_cq(cq_a, completions.size(), completions.data());
    completed += static_cast<int>(
        std::count_if(completions.begin(), completions.begin() + count,
                      [](const ibv_wc& one) { return one.status == IBV_WC_SUCCESS; }));
  };
  {
    std::vector<std::jthread> crew(threads);
    for (std::jthread& member : crew) {
      member = std::jthread{[&] {
        for (int index = 0; index < writes_each; ++index) {
          await([&] {
            reap();
            return try_post(index % 2 == 0 ? a : bridge, IBV_WR_RDMA_WRITE, 64) == 0;
          });
        }
      }};
    }
  }
  await([&] { return reap(), completed >= threads * writes_each; });
  EXPECT_EQ(completed, threads * writes_each);
}

TEST_F(Verbs, AListStopsAtItsFirstBadRequest) {
  std::array<ibv_send_wr, 3> list{};
  for (size_t index = 0; index < list.size(); ++index) {
    list[index] = {.wr_id = index, .next = &list[index] + 1, .send_flags = IBV_SEND_SIGNALED};
  }
  list[1].opcode = IBV_WR_TSO;
  list[2].next = nullptr;
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(a, list.data(), &bad), EINVAL);
  EXPECT_EQ(bad, &list[1]);
  EXPECT_EQ(next_completion(cq_a).wr_id, 0);
  done(ibv_post_send(a, &list[2], &bad));
  EXPECT_EQ(next_completion(cq_a).wr_id, 2);
}

TEST_F(Verbs, ABatchIsPostedWholeOrNotAtAllAndCopiesInlineData) {
  ibv_qp_ex* const qp = made(ibv_qp_to_qp_ex(a));
  const auto write_bytes = [&](uint32_t count, uint8_t value) {
    ibv_wr_start(qp);
    for (uint32_t index = 0; index < count; ++index) {
      qp->wr_id = value;
      qp->wr_flags = index + 1 == count ? IBV_SEND_SIGNALED : 0;
      ibv_wr_rdma_write(qp, mr->rkey, address(half + index));
      uint8_t byte = value + index;
      ibv_wr_set_inline_data(qp, &byte, 1);
      std::atomic_ref{byte} = 0;
    }
    return ibv_wr_complete(qp);
  };
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  done(ibv_query_qp(a, &attr, IBV_QP_CAP, &init));
  done(write_bytes(2, 10));
  EXPECT_EQ(write_bytes(attr.cap.max_send_wr - 1, 50), ENOMEM);
  EXPECT_EQ(next_completion(cq_a).wr_id, 10);
  done(write_bytes(1, 90));
  EXPECT_EQ(next_completion(cq_a).wr_id, 90);
  EXPECT_EQ(std::vector(&memory[half], &memory[half + 3]), (std::vector<uint8_t>{90, 11, 0}));
}

TEST_F(Verbs, AListInsideTheThreadsOwnBatchIsRefusedAndTheBatchGoesOn) {
  ibv_qp_ex* const qp = made(ibv_qp_to_qp_ex(a));
  // By the second round the gate favours this thread.
  for (uint64_t round = 0; round < 2; ++round) {
    ibv_wr_start(qp);
    qp->wr_id = round;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, mr->rkey, address(half));
    ibv_wr_set_sge(qp, mr->lkey, address(0), 1);
    ibv_send_wr request{.wr_id = 99, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_send(a, &request, &bad), EDEADLK);
    EXPECT_EQ(bad, &request);
    done(ibv_wr_complete(qp));
    EXPECT_EQ(next_completion(cq_a).wr_id, round);
  }
}

TEST_F(Verbs, ADatagramCanBeAnsweredFromItsCompletion) {
  constexpr uint32_t qkey = 0x1234;
  ibv_qp_init_attr init{
      .send_cq = cq_a, .recv_cq = cq_b, .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_UD};
  ibv_qp* const qp = made(ibv_create_qp(pd, &init));
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .qkey = qkey, .port_num = 1};
  done(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
  attr.qp_state = IBV_QPS_RTR;
  done(ibv_modify_qp(qp, &attr, IBV_QP_STATE));
  attr.qp_state = IBV_QPS_RTS;
  done(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));

  ibv_ah_attr first = own_address();
  ibv_ah* ah = made(ibv_create_ah(pd, &first));
  for (int round = 0; round < 2; ++round) {
    ibv_sge room{address(0), sizeof(ibv_grh), mr->lkey};
    ibv_recv_wr receive{.sg_list = &room, .num_sge = 1};
    done(ibv_post_recv(qp, &receive, nullptr));
    ibv_send_wr request{.opcode = IBV_WR_SEND};
    request.wr.ud = {ah, qp->qp_num, qkey};
    done(ibv_post_send(qp, &request, nullptr));
    ibv_wc received = next_completion(cq_b);
    ASSERT_EQ(received.src_qp, qp->qp_num);
    ah = made(ibv_create_ah_from_wc(pd, &received, reinterpret_cast<ibv_grh*>(memory.data()), 1));
  }
}

TEST_F(Verbs, AParentDomainsAllocatorHoldsASharedQueue) {
  static int held = 0;
  ibv_parent_domain_init_attr attr{
      .pd = pd,
      .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS,
      .alloc = [](ibv_pd*, void*, size_t size, size_t alignment,
                  uint64_t) { return ++held, operator new(size, std::align_val_t{alignment}); },
      .free = [](ibv_pd*, void*, void* block,
                 uint64_t) { --held, operator delete(block, std::align_val_t(getpagesize())); }};
  ibv_pd* const parent = made(ibv_alloc_parent_domain(context, &attr));
  ibv_srq_init_attr init{.attr = {.max_wr = 8, .max_sge = 1}};
  ibv_srq* const srq = made(ibv_create_srq(parent, &init));
  EXPECT_EQ(held, 1);
  EXPECT_EQ(ibv_dealloc_pd(parent), EBUSY);
  done(ibv_destroy_srq(srq));
  EXPECT_EQ(held, 0);
}

TEST_F(Verbs, ClosingAContextDestroysWhatItHasLeft) {
  ibv_context* const first = std::exchange(context, open_context());
  ibv_pd* const first_pd = std::exchange(pd, made(ibv_alloc_pd(context)));
  channel = nullptr;
  ibv_cq* const cq = make_cq();
  ibv_qp* const left = make_qp(cq, cq);
  join(left, b->qp_num);
  ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
  done(ibv_modify_qp(b, &reset, IBV_QP_STATE));
  pd = first_pd;
  join(b, left->qp_num, 10);
  done(try_post(b, IBV_WR_RDMA_WRITE, 0));
  EXPECT_EQ(next_completion(cq_b).status, IBV_WC_SUCCESS);

  done(ibv_close_device(std::exchange(context, first)));
  done(try_post(b, IBV_WR_RDMA_WRITE, 0));
  EXPECT_EQ(next_completion(cq_b).status, IBV_WC_RETRY_EXC_ERR);

  // As Python's garbage collector does, in any order.
  done(ibv_destroy_cq(cq));
  done(ibv_destroy_qp(left));
}

TEST_F(Verbs, WhatIsMissingSaysSo) {
  const auto failure = [](const void* object) { return object == nullptr ? errno : 0; };
  ibv_qp_init_attr raw{.send_cq = cq_a, .recv_cq = cq_a, .qp_type = IBV_QPT_RAW_PACKET};
  ibv_alloc_dm_attr device_memory{.length = 64};
  const ibv_gid group{};
  EXPECT_EQ(failure(ibv_create_qp(pd, &raw)), EOPNOTSUPP);
  EXPECT_EQ(failure(ibv_reg_mr(pd, memory.data(), 8, unsigned{IBV_ACCESS_ON_DEMAND})), EOPNOTSUPP);
  EXPECT_EQ(failure(ibv_alloc_dm(context, &device_memory)), EOPNOTSUPP);
  EXPECT_EQ(ibv_attach_mcast(a, &group, 0), EOPNOTSUPP);
}

TEST(Rates, AreThoseOfTheSystemsLibrary) {
  void* const system = made(dlopen(SYSTEM_LIBIBVERBS, RTLD_NOW | RTLD_LOCAL));
  const auto theirs = [&](const char* name, int value) {
    return reinterpret_cast<int (*)(int)>(made(dlsym(system, name)))(value);
  };
  ASSERT_NE(dlsym(system, "ibv_rate_to_mult"), reinterpret_cast<void*>(ibv_rate_to_mult));
  for (int code = 0; code < 32; ++code) {
    const int multiple = theirs("ibv_rate_to_mult", code);
    const int mbps = theirs("ibv_rate_to_mbps", code);
    EXPECT_EQ(ibv_rate_to_mult(static_cast<ibv_rate>(code)), multiple);
    EXPECT_EQ(ibv_rate_to_mbps(static_cast<ibv_rate>(code)), mbps);
    EXPECT_EQ(mult_to_ibv_rate(multiple), theirs("mult_to_ibv_rate", multiple));
    EXPECT_EQ(mbps_to_ibv_rate(mbps), theirs("mbps_to_ibv_rate", mbps));
  }
}

}  // namespace
}  // namespace compat_test
