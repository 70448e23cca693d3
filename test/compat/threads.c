/*
 * A correct program with threads, for ThreadSanitizer. Each thread has its own pair of QPs and its
 * own buffers, and all share a domain. With the argument "race" they also share a counter, with no
 * lock, which the sanitizer must still find.
 */
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 3, ROUNDS = 20, MESSAGE_BYTES = 8192 };

#define NEED(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static struct ibv_pd* domain;
static int races;
static pthread_barrier_t all_started;
static volatile int shared_counter;

static void connect_to(struct ibv_qp* qp, const struct ibv_qp* peer) {
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                             .path_mtu = IBV_MTU_1024,
                             .dest_qp_num = peer->qp_num,
                             .ah_attr = {.is_global = 1, .port_num = 1},
                             .port_num = 1,
                             .timeout = 20,
                             .retry_cnt = 7};
  NEED(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
  NEED(!ibv_modify_qp(qp, &attr,
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  attr.qp_state = IBV_QPS_RTR;
  NEED(!ibv_modify_qp(qp, &attr,
                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  attr.qp_state = IBV_QPS_RTS;
  NEED(!ibv_modify_qp(qp, &attr,
                      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

/* Spins if the CQ has no channel. */
static void await_completion(struct ibv_cq* cq) {
  struct ibv_wc completion;
  while (ibv_poll_cq(cq, 1, &completion) == 0) {
    if (cq->channel != NULL) {
      void* owner = NULL;
      NEED(!ibv_get_cq_event(cq->channel, &cq, &owner));
      ibv_ack_cq_events(cq, 1);
      NEED(!ibv_req_notify_cq(cq, 0));
    }
  }
  NEED(completion.status == IBV_WC_SUCCESS);
}

static void send_and_check(struct ibv_qp* sender, struct ibv_qp* receiver, int value) {
  char* const from = malloc((size_t)2 * MESSAGE_BYTES);
  char* const to = from + MESSAGE_BYTES;
  struct ibv_mr* region =
      ibv_reg_mr(domain, from, (size_t)2 * MESSAGE_BYTES, IBV_ACCESS_LOCAL_WRITE);
  NEED(region);
  memset(from, value, MESSAGE_BYTES);
  struct ibv_sge source = {(uintptr_t)from, MESSAGE_BYTES, region->lkey};
  struct ibv_sge room = {(uintptr_t)to, MESSAGE_BYTES, region->lkey};
  struct ibv_recv_wr receive = {.sg_list = &room, .num_sge = 1};
  struct ibv_send_wr send = {.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_SEND};
  struct ibv_recv_wr* bad_receive = NULL;
  struct ibv_send_wr* bad_send = NULL;
  NEED(!ibv_post_recv(receiver, &receive, &bad_receive));
  NEED(!ibv_post_send(sender, &send, &bad_send));
  await_completion(sender->send_cq);
  await_completion(receiver->recv_cq);
  NEED(memcmp(from, to, MESSAGE_BYTES) == 0);
  NEED(!ibv_dereg_mr(region));
  free(from);
}

static void* work(void* uses_events) {
  if (races) {
    pthread_barrier_wait(&all_started);
    ++shared_counter;
  }
  struct ibv_comp_channel* channel = uses_events ? ibv_create_comp_channel(domain->context) : NULL;
  struct ibv_cq* cq = ibv_create_cq(domain->context, 8, NULL, channel, 0);
  NEED(cq && !ibv_req_notify_cq(cq, 0));
  struct ibv_qp_init_attr attr = {
      .send_cq = cq, .recv_cq = cq, .cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  struct ibv_qp* sender = ibv_create_qp(domain, &attr);
  struct ibv_qp* receiver = ibv_create_qp(domain, &attr);
  NEED(sender && receiver);
  connect_to(sender, receiver);
  connect_to(receiver, sender);
  for (int round = 1; round <= ROUNDS; ++round) {
    send_and_check(sender, receiver, round);
  }
  NEED(!ibv_destroy_qp(sender) && !ibv_destroy_qp(receiver) && !ibv_destroy_cq(cq));
  NEED(channel == NULL || !ibv_destroy_comp_channel(channel));
  return NULL;
}

int main(int argc, char** argv) {
  races = argc > 1 && strcmp(argv[1], "race") == 0;
  struct ibv_device** list = ibv_get_device_list(NULL);
  struct ibv_context* context = ibv_open_device(list[0]);
  NEED(context);
  domain = ibv_alloc_pd(context);
  NEED(domain);
  NEED(!pthread_barrier_init(&all_started, NULL, THREADS));
  pthread_t threads[THREADS];
  for (int index = 0; index < THREADS; ++index) {
    NEED(!pthread_create(&threads[index], NULL, work, index == 0 ? NULL : context));
  }
  for (int index = 0; index < THREADS; ++index) {
    NEED(!pthread_join(threads[index], NULL));
  }
  NEED(!ibv_dealloc_pd(domain) && !ibv_close_device(context));
  ibv_free_device_list(list);
  puts("every message arrived");
  return 0;
}
