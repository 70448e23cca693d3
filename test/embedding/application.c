/* A DPDK application with its own port, pool, worker and signals, which must outlive our device. */
#define _GNU_SOURCE
#include <assert.h>
#include <rdmadev.h>
#include <rte_ethdev.h>
#include <signal.h>

static int use_a_device(void* pool) {
  struct rdmadev_device* dev;
  struct rdmadev_pd* pd;
  struct rdmadev_mr* mr;
  const struct rte_mempool_memhdr* chunk = STAILQ_FIRST(&((struct rte_mempool*)pool)->mem_list);
  assert(rdmadev_open("emu_mlx5,no_such_key=1", &dev) == -EINVAL);
  assert(rdmadev_open("emu_mlx5,port=net_null1,ip=192.0.2.1/24", &dev) == 0);
  assert(rdmadev_alloc_pd(dev, &pd) == 0);
  assert(rdmadev_reg_mr(pd, chunk->addr, chunk->len, RDMADEV_ACCESS_LOCAL_WRITE, &mr) == 0);
  return rdmadev_close(dev);
}

static void read_handlers(void (*handlers[NSIG])(int)) {
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action;
    handlers[number] = sigaction(number, NULL, &action) == 0 ? action.sa_handler : NULL;
  }
}

int main(int argc, char** argv) {
  assert(rte_eal_init(argc, argv) >= 0);
  struct rte_mempool* pool = rte_pktmbuf_pool_create("mine", 255, 0, 0, 2176, SOCKET_ID_ANY);
  assert(rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){0}) == 0);
  assert(rte_eth_rx_queue_setup(0, 0, 64, SOCKET_ID_ANY, NULL, pool) == 0);
  assert(rte_eth_tx_queue_setup(0, 0, 64, SOCKET_ID_ANY, NULL) == 0);
  assert(rte_eth_dev_start(0) == 0);
  void (*before[NSIG])(int) = {0}, (*after[NSIG])(int) = {0};
  read_handlers(before);

  assert(rte_eal_remote_launch(use_a_device, pool, 1) == 0);
  assert(rte_eal_wait_lcore(1) == 0);

  read_handlers(after);
  assert(memcmp(before, after, sizeof before) == 0);
  assert(rte_eth_dev_count_avail() == 1 && rte_mempool_full(pool));
  struct rte_mbuf* packet;
  assert(rte_eth_rx_burst(0, 0, &packet, 1) == 1 && packet->pool == pool);
  puts("unharmed");
  return rte_eal_cleanup();
}
