/*
 * Sends each line of its input to the echo server, and prints what comes back.
 *
 *   echo_client EAL-OPTIONS -- DEVICE SERVER-ADDRESS
 */
#include <string.h>

#include "echo.h"

static struct rdmadev_event_channel* events;
static struct rdmadev_cm_channel* cm_events;
static struct rdmadev_cm_id* id;
static struct rdmadev_cq* cq;
static int epoll;

static void sleep_until_event(void) {
  struct epoll_event ready;
  epoll_wait(epoll, &ready, 1, -1);
}

/* Completions are polled, so of these events only the device's failure needs an answer. */
static void take_device_events(void) {
  struct rdmadev_event event;
  while (rdmadev_get_channel_event(events, &event) == 0) {
    if (event.type == RDMADEV_EVENT_DEVICE_FATAL) {
      fprintf(stderr, "the device has failed\n");
      exit(1);
    }
  }
}

static void await_connection_event(uint32_t type) {
  struct rdmadev_cm_event event;
  while (rdmadev_cm_get_event(cm_events, &event) != 0) {
    sleep_until_event();
    take_device_events();
  }
  if (event.type != type) {
    fprintf(stderr, "%s, with status %d\n", rdmadev_cm_event_str(event.type), event.status);
    exit(1);
  }
}

/* 0 if the connection has ended instead. */
static int await_completion(struct rdmadev_wc* done) {
  for (;; sleep_until_event()) {
    take_device_events();
    check(rdmadev_arm_cq(cq, 0)); /* before the poll, so that no completion is missed */
    if (rdmadev_poll(cq, done, 1) == 1) {
      return done->status == RDMADEV_WC_SUCCESS;
    }
    struct rdmadev_cm_event event;
    if (rdmadev_cm_get_event(cm_events, &event) == 0) {
      return 0;
    }
  }
}

int main(int argc, char** argv) {
  const int taken = rte_eal_init(argc, argv);
  struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(ECHO_PORT)};
  if (taken < 0 || argc - taken != 3 ||
      inet_pton(AF_INET, argv[taken + 2], &server.sin_addr) != 1) {
    fprintf(stderr, "usage: echo_client EAL-OPTIONS -- DEVICE SERVER-ADDRESS\n");
    return 1;
  }
  static char text[2][MESSAGE_SIZE];
  struct rdmadev_device* dev;
  struct rdmadev_pd* pd;
  struct rdmadev_mr* mr;
  struct rdmadev_qp* qp;
  check(rdmadev_open(argv[taken + 1], &dev));
  check(rdmadev_create_event_channel(dev, &events));
  check(rdmadev_cm_create_channel(dev, &cm_events));
  epoll = epoll_create1(0);
  watch(epoll, check(rdmadev_event_channel_fd(events)));
  watch(epoll, check(rdmadev_cm_channel_fd(cm_events)));

  check(rdmadev_alloc_pd(dev, &pd));
  check(rdmadev_reg_mr(pd, text, sizeof text, RDMADEV_ACCESS_LOCAL_WRITE, &mr));
  const struct rdmadev_cq_attr cq_attr = {.size = sizeof cq_attr, .cqe = 2, .channel = events};
  check(rdmadev_create_cq(dev, &cq_attr, &cq));
  const struct rdmadev_qp_init_attr qp_attr = {
      .size = sizeof qp_attr,
      .qp_type = RDMADEV_QPT_RC,
      .send_cq = cq,
      .recv_cq = cq,
      .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
      .flags = RDMADEV_QP_CREATE_SIG_ALL,
      .channel = events};
  check(rdmadev_create_qp(pd, &qp_attr, &qp));

  check(rdmadev_cm_create_id(cm_events, RDMADEV_CM_PS_TCP, NULL, &id));
  check(rdmadev_cm_resolve(id, (const struct sockaddr*)&server, 30000));
  await_connection_event(RDMADEV_CM_EVENT_ROUTE_RESOLVED);
  check(rdmadev_cm_attach_qp(id, qp, 0));
  check(rdmadev_cm_connect(id, NULL));
  await_connection_event(RDMADEV_CM_EVENT_ESTABLISHED);

  int status = 0;
  while (status == 0 && fgets(text[0], MESSAGE_SIZE, stdin) != NULL) {
    const struct rdmadev_sge from = {(uintptr_t)text[0], strlen(text[0]) + 1, rdmadev_mr_lkey(mr)};
    const struct rdmadev_sge to = {(uintptr_t)text[1], MESSAGE_SIZE, rdmadev_mr_lkey(mr)};
    const struct rdmadev_recv_wr receive = {.sg_list = &to, .num_sge = 1};
    const struct rdmadev_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = RDMADEV_WR_SEND};
    check_posted(rdmadev_post_recv(qp, &receive, 1));
    check_posted(rdmadev_post_send(qp, &send, 1));
    struct rdmadev_wc first, second; /* of the send and the receive, in either order */
    if (await_completion(&first) && await_completion(&second)) {
      printf("%.*s", MESSAGE_SIZE, text[1]);
      fflush(stdout);
    } else {
      fprintf(stderr, "the connection has ended\n");
      status = 1;
    }
  }

  check(rdmadev_close(dev)); /* which disconnects, and destroys all that is on it */
  rte_eal_cleanup();
  return status;
}
