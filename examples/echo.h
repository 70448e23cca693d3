/* What the echo server and its client share. */
#include <arpa/inet.h>
#include <rdmadev_cm.h>
#include <rte_eal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

enum { ECHO_PORT = 7471, MESSAGE_SIZE = 4096 };

static inline int check(int result) {
  if (result < 0) {
    fprintf(stderr, "%s\n", rdmadev_error());
    exit(1);
  }
  return result;
}

/* For the post functions, which return how many requests they took. */
static inline void check_posted(uint16_t count) { check(count == 1 ? 0 : rdmadev_errno()); }

static inline void watch(int epoll, int descriptor) {
  struct epoll_event wanted = {.events = EPOLLIN, .data.fd = descriptor};
  if (epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &wanted) != 0) {
    perror("epoll_ctl");
    exit(1);
  }
}
