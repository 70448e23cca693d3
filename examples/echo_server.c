/*
 * Sends each message back to its client, until SIGINT or SIGTERM. All connections share one SRQ and
 * one CQ, and the server sleeps in epoll while they are idle.
 *
 *   echo_server EAL-OPTIONS -- DEVICE
 */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "echo.h"

enum { BUFFERS = 16 };

/*
 * A connection ends in three steps. Its QP goes to the error state. The last event and completions
 * of that QP give back the SRQ's buffers that it had taken. Only then is the QP destroyed.
 */
struct connection {
  struct rdmadev_cm_id* id;
  struct rdmadev_qp* qp;
  unsigned sends;              /* that have not completed */
  bool takes_no_more_receives; /* it has had QP_LAST_WQE_REACHED */
  struct rdmadev_op* destruction;
  LIST_ENTRY(connection) link;
};

/* Each buffer is on the SRQ, or is being sent back. Its index is its request's wr_id. */
static char buffers[BUFFERS][MESSAGE_SIZE];
static bool is_being_sent[BUFFERS];

static LIST_HEAD(, connection) connections;
static struct rdmadev_device* dev;
static struct rdmadev_event_channel* events;
static struct rdmadev_cm_channel* cm_events;
static struct rdmadev_cm_id* listener; /* NULL once the server is stopping */
static struct rdmadev_pd* pd;
static struct rdmadev_mr* mr;
static struct rdmadev_cq* cq;
static struct rdmadev_srq* srq;
static int exit_status;

static void post_receive(uint64_t index) {
  const struct rdmadev_sge to = {(uintptr_t)buffers[index], MESSAGE_SIZE, rdmadev_mr_lkey(mr)};
  const struct rdmadev_recv_wr request = {.wr_id = index, .sg_list = &to, .num_sge = 1};
  is_being_sent[index] = false;
  check_posted(rdmadev_post_srq_recv(srq, &request, 1));
}

static void send_back(struct connection* connection, uint64_t index, uint32_t length) {
  const struct rdmadev_sge from = {(uintptr_t)buffers[index], length, rdmadev_mr_lkey(mr)};
  const struct rdmadev_send_wr request = {.wr_id = index,
                                          .sg_list = &from,
                                          .num_sge = length != 0,
                                          .opcode = RDMADEV_WR_SEND,
                                          .send_flags = RDMADEV_SEND_SIGNALED};
  is_being_sent[index] = true;
  ++connection->sends;
  check_posted(rdmadev_post_send(connection->qp, &request, 1));
}

static void start(const char* device) {
  check(rdmadev_open(device, &dev));
  check(rdmadev_create_event_channel(dev, &events));
  check(rdmadev_alloc_pd(dev, &pd));
  check(rdmadev_reg_mr(pd, buffers, sizeof buffers, RDMADEV_ACCESS_LOCAL_WRITE, &mr));
  const struct rdmadev_cq_attr cq_attr = {
      .size = sizeof cq_attr, .cqe = BUFFERS, .channel = events};
  check(rdmadev_create_cq(dev, &cq_attr, &cq));
  check(rdmadev_arm_cq(cq, 0));
  const struct rdmadev_srq_attr srq_attr = {
      .size = sizeof srq_attr, .max_wr = BUFFERS, .max_sge = 1, .channel = events};
  check(rdmadev_create_srq(pd, &srq_attr, &srq));
  for (int index = 0; index < BUFFERS; ++index) {
    post_receive(index);
  }
  const struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(ECHO_PORT)};
  check(rdmadev_cm_create_channel(dev, &cm_events));
  check(rdmadev_cm_create_id(cm_events, RDMADEV_CM_PS_TCP, NULL, &listener));
  check(rdmadev_cm_bind(listener, (const struct sockaddr*)&any));
  check(rdmadev_cm_listen(listener, 0));
}

static void stop(void) {
  if (listener != NULL) {
    check(rdmadev_cm_destroy_id(listener));
    listener = NULL;
  }
  struct connection* connection;
  LIST_FOREACH(connection, &connections, link) { check(rdmadev_cm_disconnect(connection->id)); }
}

static void accept_client(struct rdmadev_cm_id* id) {
  struct connection* connection = calloc(1, sizeof *connection);
  const struct rdmadev_qp_init_attr attr = {.size = sizeof attr,
                                            .qp_type = RDMADEV_QPT_RC,
                                            .send_cq = cq,
                                            .recv_cq = cq,
                                            .srq = srq,
                                            .context = connection,
                                            .cap = {.max_send_wr = BUFFERS, .max_send_sge = 1},
                                            .channel = events};
  if (connection != NULL && rdmadev_create_qp(pd, &attr, &connection->qp) == 0) {
    if (rdmadev_cm_attach_qp(id, connection->qp, 0) == 0 && rdmadev_cm_accept(id, NULL) == 0) {
      connection->id = id;
      check(rdmadev_cm_set_context(id, connection));
      LIST_INSERT_HEAD(&connections, connection, link);
      return;
    }
    /* No client knows this QP, so it has taken no buffer. */
    check(rdmadev_destroy_qp(connection->qp));
  }
  free(connection);
  check(rdmadev_cm_destroy_id(id)); /* which rejects the request */
}

static void take_connection_events(void) {
  struct rdmadev_cm_event event;
  while (rdmadev_cm_get_event(cm_events, &event) == 0) {
    if (event.type == RDMADEV_CM_EVENT_CONNECT_REQUEST) {
      accept_client(event.id);
    } else if (event.type == RDMADEV_CM_EVENT_DISCONNECTED) {
      /* After REJECTED or UNREACHABLE the QP is in the error state already. */
      check(rdmadev_cm_disconnect(event.id));
    }
  }
}

static void take_device_events(void) {
  struct rdmadev_event event;
  while (rdmadev_get_channel_event(events, &event) == 0) {
    switch (event.type) {
      case RDMADEV_EVENT_COMPLETION:
        check(rdmadev_arm_cq(cq, 0)); /* before the poll, so that no completion is missed */
        break;
      case RDMADEV_EVENT_QP_LAST_WQE_REACHED:
        ((struct connection*)event.context)->takes_no_more_receives = true;
        break;
      case RDMADEV_EVENT_CQ_ERR:
      case RDMADEV_EVENT_SRQ_ERR:
      case RDMADEV_EVENT_DEVICE_FATAL:
        fprintf(stderr, "stopping: %s\n", rdmadev_event_str(event.type));
        exit_status = 1;
        stop();
        break;
      default: /* a QP that has failed gets QP_LAST_WQE_REACHED too */
        break;
    }
  }
}

static void take_completions(void) {
  struct rdmadev_wc done;
  while (rdmadev_poll(cq, &done, 1) == 1) {
    struct connection* connection = rdmadev_wc_qp_context(cq, &done);
    if (is_being_sent[done.wr_id]) {
      --connection->sends;
      post_receive(done.wr_id);
    } else if (done.status == RDMADEV_WC_SUCCESS) {
      send_back(connection, done.wr_id, done.byte_len);
    } else {
      post_receive(done.wr_id);
    }
  }
}

/* The CQ has just been emptied. It says whether the firmware is still destroying a QP. */
static bool reclaim_connections(void) {
  bool is_pending = false;
  for (struct connection *each = LIST_FIRST(&connections), *next; each != NULL; each = next) {
    next = LIST_NEXT(each, link);
    if (!each->takes_no_more_receives || each->sends != 0) {
      continue;
    }
    if (each->destruction == NULL) {
      check(rdmadev_destroy_qp_async(each->qp, &each->destruction));
    }
    const int result = rdmadev_op_poll(each->destruction);
    if (result == -EINPROGRESS) {
      is_pending = true;
      continue;
    }
    check(result);
    check(rdmadev_cm_destroy_id(each->id));
    LIST_REMOVE(each, link);
    free(each);
    puts("a connection has ended");
  }
  return is_pending;
}

int main(int argc, char** argv) {
  /* Before the EAL starts its threads, which inherit the mask. */
  sigset_t stopping;
  sigemptyset(&stopping);
  sigaddset(&stopping, SIGINT);
  sigaddset(&stopping, SIGTERM);
  sigprocmask(SIG_BLOCK, &stopping, NULL);
  const int signals = signalfd(-1, &stopping, SFD_NONBLOCK);

  const int taken = rte_eal_init(argc, argv);
  if (taken < 0 || argc - taken != 2) {
    fprintf(stderr, "usage: echo_server EAL-OPTIONS -- DEVICE\n");
    return 1;
  }
  start(argv[taken + 1]);
  const int epoll = epoll_create1(0);
  watch(epoll, signals);
  watch(epoll, check(rdmadev_event_channel_fd(events)));
  watch(epoll, check(rdmadev_cm_channel_fd(cm_events)));
  setlinebuf(stdout);
  puts("listening");

  for (bool is_busy = false; listener != NULL || !LIST_EMPTY(&connections);) {
    struct epoll_event ready;
    struct signalfd_siginfo signal;
    if (epoll_wait(epoll, &ready, 1, is_busy ? 0 : -1) == 1 && ready.data.fd == signals &&
        read(signals, &signal, sizeof signal) > 0) {
      stop();
    }
    take_connection_events();
    take_device_events();
    take_completions();
    is_busy = reclaim_connections();
  }

  check(rdmadev_close(dev)); /* and all that is on it */
  rte_eal_cleanup();
  return exit_status;
}
