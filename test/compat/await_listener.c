/*
 * Preloaded into perftest's client. With -R its server listens a second time, and tells the client
 * to connect just before it does so. On a busy machine the client may win that race, with any
 * library. So the nth rdma_connect() waits until the server's --verbose log tells of n listens.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int count_listens(void) {
  FILE* log = fopen(getenv("SERVER_LOG"), "r");
  int count = 0;
  for (char line[512]; fgets(line, sizeof line, log) != NULL;) {
    count += strstr(line, "rdmadev: listening on port") != NULL;
  }
  fclose(log);
  return count;
}

int rdma_connect(struct rdma_cm_id* id, struct rdma_conn_param* conn_param) {
  static int connects;
  for (++connects; count_listens() < connects;) {
    usleep(1000);
  }
  __typeof__(rdma_connect)* const real = dlsym(RTLD_NEXT, "rdma_connect");
  return real(id, conn_param);
}
