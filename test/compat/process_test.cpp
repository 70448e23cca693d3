// What librdmacm and libibumad promise of their descriptors, and how a process ends.
#include <fcntl.h>
#include <infiniband/umad.h>
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csignal>

#include "test/compat/rig.hpp"

namespace compat_test {
namespace {

void expect_it_can_be_cancelled(std::function<void()> wait) {
  const auto run = [](void* argument) -> void* {
    (*static_cast<std::function<void()>*>(argument))();
    return nullptr;
  };
  pthread_t waiter{};
  void* result = nullptr;
  done(pthread_create(&waiter, nullptr, run, &wait));
  std::this_thread::sleep_for(20ms);
  done(pthread_cancel(waiter));
  done(pthread_join(waiter, &result));
  EXPECT_EQ(result, PTHREAD_CANCELED);
}

bool epoll_finds_it_readable(int descriptor) {
  const int epoll = epoll_create1(0);
  epoll_event interest{.events = EPOLLIN};
  done(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &interest));
  const bool readable = epoll_wait(epoll, &interest, 1, 60'000) == 1;
  close(epoll);
  return readable;
}

void resolve_own_address(rdma_cm_id* id) {
  sockaddr_in own{.sin_family = AF_INET, .sin_addr = {htonl(0xc0000201)}};
  done(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&own), 60'000));
}

TEST(Cm, AChannelIsADescriptorLikeTheKernels) {
  rdma_event_channel* const channel = made(rdma_create_event_channel());
  rdma_cm_id* id = nullptr;
  rdma_cm_event* event = nullptr;
  done(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
  expect_it_can_be_cancelled([&] { rdma_get_cm_event(channel, &event); });
  done(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
  EXPECT_EQ(rdma_get_cm_event(channel, &event), -1);
  EXPECT_EQ(errno, EAGAIN);

  resolve_own_address(id);
  ASSERT_TRUE(epoll_finds_it_readable(channel->fd));
  done(rdma_get_cm_event(channel, &event));
  EXPECT_EQ(event->event, RDMA_CM_EVENT_ADDR_RESOLVED);
  EXPECT_FALSE(is_readable(channel->fd, 0ms));
  done(rdma_ack_cm_event(event));

  sockaddr group{.sa_family = AF_INET};
  EXPECT_EQ(rdma_join_multicast(id, &group, nullptr), -1);
  EXPECT_EQ(errno, EOPNOTSUPP);
  EXPECT_EQ(rsocket(AF_INET, SOCK_STREAM, 0), -1);
  EXPECT_EQ(errno, EOPNOTSUPP);
  done(rdma_destroy_id(id));
  rdma_destroy_event_channel(channel);
}

TEST(Waits, ForAMadOrAnEventCanBeCancelled) {
  const int port = umad_open_port(nullptr, 0);
  ASSERT_GE(port, 0);
  std::vector<uint8_t> mad(umad_size() + 256);
  int length = 256;
  expect_it_can_be_cancelled([&] { umad_recv(port, mad.data(), &length, -1); });
  EXPECT_FALSE(is_readable(umad_get_fd(port), 0ms));
  EXPECT_EQ(umad_poll(port, 0), -ETIMEDOUT);
  done(umad_close_port(port));

  ibv_context* const context = open_context();
  expect_it_can_be_cancelled([&] {
    for (ibv_async_event event{}; ibv_get_async_event(context, &event) == 0;) {
      ibv_ack_async_event(&event);
    }
  });
  done(ibv_close_device(context));
}

// Each runs in a new process, which has not opened the device. A hang ends as SIGALRM.
void expect_a_clean_end(void (*program)()) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((alarm(60), program()), testing::ExitedWithCode(0), "");
}

TEST(AProcess, MayWaitForAnEventInItsOwnExitHandler) {
  expect_a_clean_end([] {
    static rdma_cm_id* id = nullptr;
    std::atexit([] { resolve_own_address(id); });
    done(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP));
    std::exit(0);
  });
}

TEST(AProcess, MayExitFromASignalHandlerInTheMiddleOfACall) {
  expect_a_clean_end([] {
    rdma_cm_id* id = nullptr;
    done(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP));
    // The signal comes as the call reads this address, with the library's locks held.
    std::signal(SIGSEGV, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler)
    rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(alignof(sockaddr_in6)), 1);
  });
}

// Uses the connection manager and a umad port, and releases all of it.
ibv_context* look_around() {
  rdma_cm_id* id = nullptr;
  umad_ca_t adapter{};
  ibv_context** const devices = made(rdma_get_devices(nullptr));
  ibv_context* const context = devices[0];
  rdma_free_devices(devices);
  done(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP));
  resolve_own_address(id);
  done(rdma_destroy_id(id));
  done(umad_get_ca(nullptr, &adapter));
  done(umad_release_ca(&adapter));
  const int port = umad_open_port(nullptr, 0);
  done(port < 0 ? -port : umad_close_port(port));
  return context;
}

bool child_gets_the_device() {
  int status = 0;
  if (fork() == 0) {
    _exit(ibv_open_device(*made(ibv_get_device_list(nullptr))) == nullptr || !look_around());
  }
  wait(&status);
  return status == 0;
}

TEST(AProcess, ThatHasReleasedItsIdsAndPortsMayUseTheDeviceInItsChildAndThenItself) {
  expect_a_clean_end([] {
    ibv_context* const context = look_around();
    for (int child = 0; child < 2; ++child) {
      done(child_gets_the_device() ? 0 : EBUSY);
    }
    done(ibv_dealloc_pd(made(ibv_alloc_pd(context))));
    std::exit(look_around() == context && child_gets_the_device() ? 0 : 1);
  });
}

TEST(AProcess, KeepsTheDeviceOverAForkWhileItHasAnIdAPortOrAnObject) {
  expect_a_clean_end([] {
    rdma_cm_id* id = nullptr;
    done(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP));
    done(child_gets_the_device() ? EEXIST : 0);
    resolve_own_address(id);
    ibv_cq* const cq = made(ibv_create_cq(id->verbs, 1, nullptr, nullptr, 0));
    done(rdma_destroy_id(id));
    done(child_gets_the_device() ? EEXIST : ibv_destroy_cq(cq));
    const int port = umad_open_port(nullptr, 0);
    done(child_gets_the_device() ? EEXIST : umad_close_port(port));
    std::exit(child_gets_the_device() ? 0 : 1);
  });
}

TEST(AProcess, ThatHasOnlyTriedAChannelMayUseTheDeviceInItsChild) {
  expect_a_clean_end([] {
    rdma_destroy_event_channel(made(rdma_create_event_channel()));
    int status = 0;
    if (fork() == 0) {
      open_context();
    } else {
      wait(&status);
    }
    std::exit(status == 0 ? 0 : 1);
  });
}

}  // namespace
}  // namespace compat_test
