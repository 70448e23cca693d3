// Probes of librdmacm.
#include <fcntl.h>
#include <rdma/rdma_cma.h>

#include "test/probes/probe.hpp"

namespace probe {

PROBE(cm, idle_channel) {
  rdma_event_channel* const channel = must(rdma_create_event_channel());
  answer("poll", poll_events(channel->fd));
  answer("descriptor flags", fcntl(channel->fd, F_GETFD));
  must(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
  rdma_cm_event* event = nullptr;
  answer("get without blocking", returned(rdma_get_cm_event(channel, &event)));
  rdma_destroy_event_channel(channel);
}

}  // namespace probe
