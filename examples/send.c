/* Connects a device to itself by address and port, and sends a message. */
#include <arpa/inet.h>
#include <rdmadev_cm.h>
#include <rte_eal.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int result) {
  if (result < 0) {
    fprintf(stderr, "%s\n", rdmadev_error());
    exit(1);
  }
}

static struct rdmadev_qp* attach(struct rdmadev_cm_id* id, struct rdmadev_pd* pd,
                                 struct rdmadev_cq* cq) {
  const struct rdmadev_qp_init_attr attr = {
      .size = sizeof attr,
      .qp_type = RDMADEV_QPT_RC,
      .send_cq = cq,
      .recv_cq = cq,
      .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}};
  struct rdmadev_qp* qp;
  check(rdmadev_create_qp(pd, &attr, &qp));
  check(rdmadev_cm_attach_qp(id, qp, 0));
  return qp;
}

static struct rdmadev_cm_id* await(struct rdmadev_cm_channel* channel, uint32_t type) {
  struct rdmadev_cm_event event;
  while (rdmadev_cm_get_event(channel, &event) != 0) {
  }
  if (event.type != type) {
    fprintf(stderr, "%s\n", rdmadev_cm_event_str(event.type));
    exit(1);
  }
  return event.id;
}

int main(int argc, char** argv) {
  if (rte_eal_init(argc, argv) < 0) {
    return 1;
  }
  static char text[2][16] = {"hello"};
  const struct rdmadev_cq_attr cq_attr = {.size = sizeof cq_attr, .cqe = 4};
  struct rdmadev_device* dev;
  struct rdmadev_pd* pd;
  struct rdmadev_cq* cq;
  struct rdmadev_mr* mr;
  check(rdmadev_open("emu_mlx5,ip=192.0.2.1/24", &dev));
  check(rdmadev_alloc_pd(dev, &pd));
  check(rdmadev_create_cq(dev, &cq_attr, &cq));
  check(rdmadev_reg_mr(pd, text, sizeof text, RDMADEV_ACCESS_LOCAL_WRITE, &mr));

  const struct sockaddr_in address = {AF_INET, htons(7471), {inet_addr("192.0.2.1")}, {0}};
  struct rdmadev_cm_channel* channel;
  struct rdmadev_cm_id *listener, *client;
  check(rdmadev_cm_create_channel(dev, &channel));
  check(rdmadev_cm_create_id(channel, RDMADEV_CM_PS_TCP, NULL, &listener));
  check(rdmadev_cm_bind(listener, (const struct sockaddr*)&address));
  check(rdmadev_cm_listen(listener, 0));
  check(rdmadev_cm_create_id(channel, RDMADEV_CM_PS_TCP, NULL, &client));
  check(rdmadev_cm_resolve(client, (const struct sockaddr*)&address, 5000));
  struct rdmadev_qp* sender = attach(await(channel, RDMADEV_CM_EVENT_ROUTE_RESOLVED), pd, cq);
  check(rdmadev_cm_connect(client, NULL));
  struct rdmadev_cm_id* server = await(channel, RDMADEV_CM_EVENT_CONNECT_REQUEST);
  struct rdmadev_qp* receiver = attach(server, pd, cq);
  check(rdmadev_cm_accept(server, NULL));
  await(channel, RDMADEV_CM_EVENT_ESTABLISHED);
  await(channel, RDMADEV_CM_EVENT_ESTABLISHED);

  const struct rdmadev_sge from = {(uintptr_t)text[0], sizeof text[0], rdmadev_mr_lkey(mr)};
  const struct rdmadev_sge to = {(uintptr_t)text[1], sizeof text[1], rdmadev_mr_lkey(mr)};
  const struct rdmadev_recv_wr receive = {.sg_list = &to, .num_sge = 1};
  const struct rdmadev_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = RDMADEV_WR_SEND};
  check(rdmadev_post_recv(receiver, &receive, 1) == 1 ? 0 : rdmadev_errno());
  check(rdmadev_post_send(sender, &send, 1) == 1 ? 0 : rdmadev_errno());
  struct rdmadev_wc done;
  while (rdmadev_poll(cq, &done, 1) == 0) {
  }
  printf("%s: received \"%s\"\n", rdmadev_wc_status_str(done.status), text[1]);

  check(rdmadev_close(dev)); /* and all that is on it */
  return rte_eal_cleanup();
}
