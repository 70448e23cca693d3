// A DPDK program that uses verbs before, during and after the life of its own EAL.
#include <infiniband/verbs.h>
#include <rte_eal.h>
#include <rte_malloc.h>
#include <stdio.h>

static int make_a_queue(struct ibv_context* context) {
  struct ibv_cq* cq = ibv_create_cq(context, 4096, NULL, NULL, 0);
  struct ibv_wc completion;
  return cq != NULL && ibv_poll_cq(cq, 1, &completion) == 0 && ibv_destroy_cq(cq) == 0;
}

int main(int argc, char** argv) {
  struct ibv_device** list = ibv_get_device_list(NULL);
  struct ibv_context* context = ibv_open_device(list[0]);
  struct ibv_cq* kept = ibv_create_cq(context, 4096, NULL, NULL, 0);
  printf("before: %d\n", make_a_queue(context));

  printf("EAL: %d\n", rte_eal_init(argc, argv) >= 0);
  struct ibv_pd* pd = ibv_alloc_pd(context);
  void* buffer = rte_malloc(NULL, 4096, 0);
  struct ibv_mr* mr = ibv_reg_mr(pd, buffer, 4096, IBV_ACCESS_LOCAL_WRITE);
  printf("during: %d\n", mr != NULL && make_a_queue(context));

  rte_eal_cleanup();
  printf("after: %d\n",
         make_a_queue(context) && ibv_dereg_mr(mr) == 0 && ibv_destroy_cq(kept) == 0);
  ibv_free_device_list(list);
  return ibv_close_device(context);
}
