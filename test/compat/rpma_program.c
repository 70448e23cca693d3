/*
 * A client and a server on librpma, for test_qperf_and_rpma.py. The client
 * sends numbers and the server echoes them, and both sleep until each completion's event. After
 * its last message the client disconnects at once, and the server must still receive that.
 */
#include <librpma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(condition) must(condition, #condition)

enum { ROUNDS = 100, SENT = 0, RECEIVED = sizeof(uint64_t) };

static const char* const server_address = "192.0.2.1";
static const char* const service = "7204";
static uint64_t numbers[2];
static struct rpma_mr_local* region;
static struct rpma_conn* connection;

static void must(int holds, const char* text) {
  if (!holds) {
    fprintf(stderr, "failed: %s\n", text);
    exit(1);
  }
}

static struct rpma_peer* open_peer(enum rpma_util_ibv_context_type side) {
  struct ibv_context* context = NULL;
  struct rpma_peer* peer = NULL;
  MUST(rpma_utils_get_ibv_context(server_address, side, &context) == 0);
  MUST(rpma_peer_new(context, &peer) == 0);
  MUST(rpma_mr_reg(peer, numbers, sizeof numbers, RPMA_MR_USAGE_SEND | RPMA_MR_USAGE_RECV,
                   &region) == 0);
  return peer;
}

static void await_event(enum rpma_conn_event wanted) {
  enum rpma_conn_event event = RPMA_CONN_UNDEFINED;
  MUST(rpma_conn_next_event(connection, &event) == 0 && event == wanted);
}

static void establish(struct rpma_conn_req* request) {
  MUST(rpma_conn_req_recv(request, region, RECEIVED, sizeof *numbers, NULL) == 0);
  MUST(rpma_conn_req_connect(&request, NULL, &connection) == 0);
  await_event(RPMA_CONN_ESTABLISHED);
}

/* Only receives complete, one at a time. So an event with no completion is one too many. */
static uint64_t receive_number(void) {
  struct rpma_cq* cq = NULL;
  struct ibv_wc completion;
  MUST(rpma_conn_get_cq(connection, &cq) == 0);
  MUST(rpma_cq_wait(cq) == 0);
  MUST(rpma_cq_get_wc(cq, 1, &completion, NULL) == 0);
  MUST(completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RECV);
  return numbers[1];
}

static void send_number(uint64_t number) {
  numbers[0] = number;
  MUST(rpma_send(connection, region, SENT, sizeof number, RPMA_F_COMPLETION_ON_ERROR, NULL) == 0);
}

static void post_receive(void) {
  MUST(rpma_recv(connection, region, RECEIVED, sizeof *numbers, NULL) == 0);
}

static void serve(struct rpma_peer* peer) {
  struct rpma_ep* endpoint = NULL;
  struct rpma_conn_cfg* config = NULL;
  struct rpma_conn_req* request = NULL;
  MUST(rpma_conn_cfg_new(&config) == 0 && rpma_conn_cfg_set_sq_size(config, ROUNDS + 1) == 0);
  MUST(rpma_ep_listen(peer, server_address, service, &endpoint) == 0);
  MUST(rpma_ep_next_conn_req(endpoint, config, &request) == 0);
  establish(request);
  for (uint64_t round = 0; round < ROUNDS; ++round) {
    MUST(receive_number() == round);
    post_receive();
    send_number(round);
  }
  MUST(receive_number() == ROUNDS);
  await_event(RPMA_CONN_CLOSED);
  MUST(rpma_conn_disconnect(connection) == 0);
  MUST(rpma_ep_shutdown(&endpoint) == 0 && rpma_conn_cfg_delete(&config) == 0);
}

static void call(struct rpma_peer* peer) {
  struct rpma_conn_cfg* config = NULL;
  struct rpma_conn_req* request = NULL;
  MUST(rpma_conn_cfg_new(&config) == 0 && rpma_conn_cfg_set_sq_size(config, ROUNDS + 1) == 0);
  MUST(rpma_conn_cfg_set_timeout(config, 60000) == 0);
  MUST(rpma_conn_req_new(peer, server_address, service, config, &request) == 0);
  establish(request);
  for (uint64_t round = 0; round < ROUNDS; ++round) {
    send_number(round);
    MUST(receive_number() == round);
    post_receive();
  }
  send_number(ROUNDS);
  MUST(rpma_conn_disconnect(connection) == 0);
  await_event(RPMA_CONN_CLOSED);
  MUST(rpma_conn_cfg_delete(&config) == 0);
}

int main(int argc, char** argv) {
  const int is_server = argc > 1 && strcmp(argv[1], "server") == 0;
  struct rpma_peer* peer =
      open_peer(is_server ? RPMA_UTIL_IBV_CONTEXT_LOCAL : RPMA_UTIL_IBV_CONTEXT_REMOTE);
  if (is_server) {
    serve(peer);
  } else {
    call(peer);
  }
  MUST(rpma_conn_delete(&connection) == 0);
  MUST(rpma_mr_dereg(&region) == 0 && rpma_peer_delete(&peer) == 0);
  puts("every message has arrived");
  return 0;
}
