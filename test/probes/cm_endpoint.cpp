// Probes of librdmacm: address lookup, an id's queues, and the synchronous helpers.
#include <rdma/rdma_verbs.h>

#include <array>
#include <future>

#include "test/probes/cm_rig.hpp"
#include "test/probes/rig.hpp"

namespace probe::cm {
namespace {

std::string look_up(const char* node, const char* service, const rdma_addrinfo* hints) {
  rdma_addrinfo* found = nullptr;
  if (const int result = rdma_getaddrinfo(node, service, hints, &found)) {
    return result == -1 ? returned(result) : "error " + std::to_string(result);
  }
  std::string text = "flags " + std::to_string(found->ai_flags) + " family " +
                     std::to_string(found->ai_family) + " QP " + std::to_string(found->ai_qp_type) +
                     " space " + std::to_string(found->ai_port_space) + " from " +
                     describe(found->ai_src_addr) + " to " + describe(found->ai_dst_addr) +
                     (found->ai_next != nullptr ? ", and more" : "");
  rdma_freeaddrinfo(found);
  return text;
}

std::string queues_of(const rdma_cm_id* id) {
  std::string text;
  for (const auto& [name, object] : {std::pair<const char*, const void*>{" qp", id->qp},
                                     {" srq", id->srq},
                                     {" send_cq", id->send_cq},
                                     {" recv_cq", id->recv_cq},
                                     {" send_cq_channel", id->send_cq_channel},
                                     {" recv_cq_channel", id->recv_cq_channel}}) {
    text += object != nullptr ? name : "";
  }
  return "has" + text;
}

int create_endpoint(rdma_cm_id** id, in_port_t port, int flags) {
  Address source{own_ip()};
  const rdma_addrinfo hints{.ai_flags = flags,
                            .ai_port_space = RDMA_PS_TCP,
                            .ai_src_len = flags == 0 ? socklen_t{sizeof(sockaddr_in)} : 0,
                            .ai_src_addr = flags == 0 ? source.get() : nullptr};
  rdma_addrinfo* found = nullptr;
  must(rdma_getaddrinfo(own_ip().c_str(), std::to_string(ntohs(port)).c_str(), &hints, &found));
  ibv_qp_init_attr attr = small_qp();
  const int result = rdma_create_ep(id, found, nullptr, &attr);
  rdma_freeaddrinfo(found);
  return result;
}

}  // namespace

PROBE(cm, getaddrinfo) {
  const std::string own = own_ip();
  answer("nothing", look_up(nullptr, nullptr, nullptr));
  answer("no hints", look_up(own.c_str(), "7", nullptr));
  answer("no service", look_up("2001:db8::7", nullptr, nullptr));
  Address given{own, htons(7)};
  constexpr socklen_t length = sizeof(sockaddr_in);
  for (const auto& [name, hints] : std::vector<std::pair<std::string, rdma_addrinfo>>{
           {"empty hints", {}},
           {"passive", {.ai_flags = RAI_PASSIVE}},
           {"numeric", {.ai_flags = RAI_NUMERICHOST | RAI_NOROUTE}},
           {"IPv6", {.ai_flags = RAI_FAMILY | RAI_PASSIVE, .ai_family = AF_INET6}},
           {"UD", {.ai_qp_type = IBV_QPT_UD}},
           {"UDP", {.ai_port_space = RDMA_PS_UDP}},
           {"UD on TCP", {.ai_qp_type = IBV_QPT_UD, .ai_port_space = RDMA_PS_TCP}},
           {"a source", {.ai_src_len = length, .ai_src_addr = given.get()}},
           {"a destination", {.ai_dst_len = length, .ai_dst_addr = given.get()}}}) {
    answer(name, look_up(own.c_str(), "7", &hints));
    answer(name + ", no node", look_up(nullptr, "7", &hints));
    answer(name + ", hints alone", look_up(nullptr, nullptr, &hints));
  }
  const rdma_addrinfo numeric{.ai_flags = RAI_NUMERICHOST};
  answer("a name where a number is wanted", look_up("localhost", "7", &numeric));
  answer("an unknown service", look_up(own.c_str(), "no-such-service", &numeric));
}

PROBE(cm, create_qp) {
  Channel channel;
  rdma_cm_id* const id = channel.bound_id(own_ip());
  ibv_qp_init_attr attr = small_qp();
  ibv_context* const other = open_device();
  answer("another context's PD", returned(rdma_create_qp(id, must(ibv_alloc_pd(other)), &attr)));
  must(ibv_close_device(other));
  attr.cap.max_send_sge = 1 << 20;
  answer("too large", returned(rdma_create_qp(id, nullptr, &attr)));
  answer("after a failure", queues_of(id));
  attr = small_qp();
  answer("with no CQs", returned(rdma_create_qp(id, nullptr, &attr)));
  answer("its queues", queues_of(id));
  answer_whether("the CQs come back", attr.send_cq == id->send_cq && attr.recv_cq == id->recv_cq);
  answer_whether("their context is the id", id->send_cq->cq_context == id);
  answer_whether("the default PD", id->qp->pd == id->pd);
  answer("a second", returned(rdma_create_qp(id, nullptr, &attr)));
  rdma_destroy_qp(id);
  answer("after destroying", queues_of(id));

  ibv_pd* const pd = must(ibv_alloc_pd(id->verbs));
  attr = small_qp();
  attr.send_cq = attr.recv_cq = must(ibv_create_cq(id->verbs, 8, nullptr, nullptr, 0));
  answer("with a PD and a CQ", returned(rdma_create_qp(id, pd, &attr)));
  answer("its queues then", queues_of(id));
  answer_whether("the id takes the PD", id->pd == pd);
  rdma_destroy_qp(id);
  answer("the CQ is still the program's", returned(ibv_destroy_cq(attr.send_cq)));
  must(ibv_dealloc_pd(pd));
}

PROBE(cm, create_srq) {
  Link link;
  link.client = link.clients.client_of(link.listener);
  ibv_srq_init_attr attr{.attr = {.max_wr = 4, .max_sge = 1}};
  const int result = rdma_create_srq(link.client, nullptr, &attr);
  needs(result == 0 || errno != EOPNOTSUPP, "SRQ");
  answer("create", returned(result));
  answer("its queues", queues_of(link.client));
  link.request();
  answer_whether("the QP uses it", link.client->qp->srq == link.client->srq);
  answer("the server is told", link.servers.last.param.conn.srq);
  answer("a receive goes there", returned(rdma_post_recvv(link.client, nullptr, nullptr, 0)));
  rdma_destroy_qp(link.client);
  rdma_destroy_srq(link.client);
  answer("after destroying", queues_of(link.client));
}

PROBE(cm, endpoints) {
  rdma_cm_id* listener = nullptr;
  rdma_cm_id* client = nullptr;
  rdma_cm_id* server = nullptr;
  answer("passive", returned(create_endpoint(&listener, 0, RAI_PASSIVE)));
  answer("the listener", describe(listener) + ", " + queues_of(listener));
  answer("active", returned(create_endpoint(&client, rdma_get_src_port(listener), 0)));
  answer("the client", describe(client) + ", " + queues_of(client));
  answer("nobody listens yet", returned(rdma_connect(client, nullptr)));
  answer("its event", describe(*must(client->event)));
  rdma_destroy_ep(client);

  must(rdma_listen(listener, 1));
  must(create_endpoint(&client, rdma_get_src_port(listener), 0));
  auto connected = std::async(std::launch::async, rdma_connect, client, nullptr);
  answer("get_request", returned(rdma_get_request(listener, &server)));
  answer("the server", describe(server) + ", " + queues_of(server));
  answer("the server's event", describe(*must(server->event)));
  answer_whether("it has a channel of its own", server->channel != listener->channel);
  answer("accept", returned(rdma_accept(server, nullptr)));
  answer("the event after accept", describe(*must(server->event)));
  answer("connect", connected.get());
  answer("the event after connect", describe(*must(client->event)));
  auto disconnected = std::async(std::launch::async, rdma_disconnect, client);
  answer("the server disconnects", returned(rdma_disconnect(server)));
  answer("the client disconnects", disconnected.get());
  answer("the event after that", describe(*must(client->event)));
  for (rdma_cm_id* const id : {client, server, listener}) {
    rdma_destroy_ep(id);
  }
}

PROBE(cm, transfer_helpers) {
  Link link;
  link.request();
  link.accept();
  std::array<char, 8> local{"abcdefg"};
  std::array<char, 8> remote{};
  const auto far = reinterpret_cast<uintptr_t>(remote.data());
  ibv_mr* const own = must(rdma_reg_msgs(link.client, local.data(), local.size()));
  ibv_mr* const readable = must(rdma_reg_read(link.server, remote.data(), remote.size()));
  ibv_mr* const writable = must(rdma_reg_write(link.server, remote.data(), remote.size()));
  ibv_sge piece{reinterpret_cast<uintptr_t>(&local[4]), 2, own->lkey};
  ibv_sge room{far, 4, writable->lkey};
  const auto report = [&](const char* name, int posted) {
    ibv_wc completion{};
    must(posted);
    must(rdma_get_send_comp(link.client, &completion) == 1 ? 0 : -1);
    answer(name, std::string{ibv_wc_status_str(completion.status)} + " " + local.data() + " " +
                     remote.data());
  };
  must(rdma_post_recv(link.server, nullptr, remote.data(), 4, writable));
  must(rdma_post_recvv(link.server, nullptr, &room, 1));
  const auto received = [&](int posted) {
    ibv_wc completion{};
    return posted == 0 && rdma_get_recv_comp(link.server, &completion) == 1 ? 0 : -1;
  };
  report("send", received(rdma_post_send(link.client, nullptr, local.data(), 3, own, 0)));
  report("sendv", received(rdma_post_sendv(link.client, nullptr, &piece, 1, 0)));
  report("write",
         rdma_post_write(link.client, nullptr, local.data(), 5, own, 0, far, writable->rkey));
  report("writev", rdma_post_writev(link.client, nullptr, &piece, 1, 0, far, writable->rkey));
  report("read",
         rdma_post_read(link.client, nullptr, local.data(), 2, own, 0, far, readable->rkey));
  report("readv", rdma_post_readv(link.client, nullptr, &piece, 1, 0, far + 2, readable->rkey));
  report("write without the right",
         rdma_post_write(link.client, nullptr, local.data(), 1, own, 0, far, readable->rkey));
  for (ibv_mr* const region : {own, readable, writable}) {
    must(rdma_dereg_mr(region));
  }
}

}  // namespace probe::cm
