// Probes of librdmacm: making and ending connections, and datagram lookups.
#include <rdma/rdma_verbs.h>

#include <array>
#include <cstring>

#include "test/probes/cm_rig.hpp"
#include "test/probes/rig.hpp"

namespace probe::cm {
namespace {

rdma_conn_param offering(const char* text, uint8_t responder = 3, uint8_t initiator = 2) {
  return {.private_data = text,
          .private_data_len = static_cast<uint8_t>(std::strlen(text)),
          .responder_resources = responder,
          .initiator_depth = initiator,
          .retry_count = 6,
          .rnr_retry_count = 5};
}

void describe_qp(const std::string& end, rdma_cm_id* id) {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  must(ibv_query_qp(id->qp, &attr, IBV_QP_STATE | IBV_QP_AV, &init));
  answer(end + " state", name_of(attr.qp_state));
  answer(end + " rights", attr.qp_access_flags & remote_rights);
  answer(end + " MTU", attr.path_mtu);
  answer(end + " timeout", attr.timeout);
  answer(end + " retries", attr.retry_cnt);
  answer(end + " RNR retries", attr.rnr_retry);
  answer(end + " RNR timer", attr.min_rnr_timer);
  answer(end + " reads out", attr.max_rd_atomic);
  answer(end + " reads in", attr.max_dest_rd_atomic);
  answer(end + " traffic class", attr.ah_attr.grh.traffic_class);
  answer(end + " hop limit", attr.ah_attr.grh.hop_limit);
}

std::string mask_for(rdma_cm_id* id, ibv_qp_state state) {
  ibv_qp_attr attr{.qp_state = state};
  int mask = 0;
  const int result = rdma_init_qp_attr(id, &attr, &mask);
  return result != 0 ? returned(result)
                     : "mask " + std::to_string(mask) + " rights " +
                           std::to_string((mask & IBV_QP_ACCESS_FLAGS) != 0
                                              ? attr.qp_access_flags & remote_rights
                                              : 0);
}

void describe_masks(const std::string& when, rdma_cm_id* id) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR}) {
    answer(when + ", " + name_of(state), mask_for(id, state));
  }
}

}  // namespace

PROBE(cm, connect) {
  Link link;
  rdma_conn_param request = offering("hello", 4, 2);
  link.client = with_qp(link.clients.client_of(link.listener));
  answer("a new QP", qp_state(link.client));
  answer("connect", returned(rdma_connect(link.client, &request)));
  answer("request", link.servers.next());
  const rdma_cm_event seen = link.servers.last;
  link.server = with_qp(must(seen.id));
  answer("its parameters", describe(seen.param.conn));
  answer_whether("it names the client's QP", seen.param.conn.qp_num == link.client->qp->qp_num);
  answer_whether("it names the listener", seen.listen_id == link.listener);
  answer_whether("it inherits", link.server->context == link.listener->context &&
                                    link.server->channel == link.listener->channel);
  answer("the new id", describe(link.server));
  answer_whether("its ports", rdma_get_src_port(link.server) == rdma_get_src_port(link.listener) &&
                                  rdma_get_dst_port(link.server) == rdma_get_src_port(link.client));
  answer("connect again", returned(rdma_connect(link.client, &request)));

  rdma_conn_param reply = offering("welcome", 2, 4);
  reply.rnr_retry_count = 4;
  answer("accept", returned(rdma_accept(link.server, &reply)));
  answer("at the client", link.clients.next());
  answer("the reply's parameters", describe(link.clients.last.param.conn));
  answer("at the server", link.servers.next());
  describe_qp("client", link.client);
  describe_qp("server", link.server);
  answer("notify", returned(rdma_notify(link.server, IBV_EVENT_COMM_EST)));
  answer("notify of another event", returned(rdma_notify(link.server, IBV_EVENT_QP_FATAL)));
  answer("establish with a QP", returned(rdma_establish(link.client)));
  answer("accept again", returned(rdma_accept(link.server, &reply)));
}

PROBE(cm, connect_with_no_parameters) {
  Link link;
  link.request();
  ibv_device_attr limits{};
  must(ibv_query_device(link.client->verbs, &limits));
  rdma_conn_param seen = link.servers.last.param.conn;
  answer_whether("the greatest depths", seen.responder_resources == limits.max_qp_init_rd_atom &&
                                            seen.initiator_depth == limits.max_qp_rd_atom);
  seen.responder_resources = seen.initiator_depth = 0;
  answer("the rest", describe(seen));
  link.accept();
  answer("states", qp_state(link.client) + " " + qp_state(link.server));
}

PROBE(cm, connect_with_options_and_no_reads) {
  Link link;
  link.client = link.clients.make_id();
  must(set_option(link.client, RDMA_OPTION_ID_TOS, uint8_t{0x28}));
  must(set_option(link.client, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{20}));
  link.clients.resolve_route(link.client, rdma_get_src_port(link.listener));
  rdma_conn_param param = offering("", 0, 0);
  param.retry_count = param.rnr_retry_count = 200;
  link.request(&param);
  answer("request", describe(link.servers.last.param.conn));
  link.accept(&param);
  describe_qp("client", link.client);
  describe_qp("server", link.server);
}

PROBE(cm, limits_of_parameters) {
  Link link;
  const std::string text(255, 'x');
  const auto with_data = [&](size_t length) { return offering(&text[text.size() - length]); };
  rdma_cm_id* const client = with_qp(link.clients.client_of(link.listener));
  rdma_conn_param param = offering("", 254, 1);
  answer("too many responder resources", returned(rdma_connect(client, &param)));
  param = offering("", 1, 254);
  answer("too deep", returned(rdma_connect(client, &param)));
  answer("no QP and no parameters",
         returned(rdma_connect(link.clients.client_of(link.listener), nullptr)));
  param = with_data(57);
  answer("57 bytes", returned(rdma_connect(client, &param)));
  param = with_data(56);
  answer("56 bytes", returned(rdma_connect(client, &param)));
  rdma_cm_id* const server = with_qp(link.servers.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
  answer("reject with 149", returned(rdma_reject(server, text.data(), 149)));
  param = with_data(197);
  answer("accept with 197", returned(rdma_accept(server, &param)));
  answer("its QP", qp_state(server));
  answer("at the client", link.clients.next());
}

PROBE(cm, reject) {
  Link link;
  link.request();
  answer("reject", returned(rdma_reject(link.server, "busy", 4)));
  answer("at the client", link.clients.next());
  answer("its QP", qp_state(link.client));
  answer("again", returned(rdma_reject(link.server, nullptr, 0)));
  answer("accept afterwards", returned(rdma_accept(link.server, nullptr)));
  answer("at the server", link.servers.next_if_any());
  answer("connect afterwards", returned(rdma_connect(link.client, nullptr)));
}

PROBE(cm, nobody_listens) {
  Channel channel;
  must(rdma_connect(with_qp(channel.client_of(channel.bound_id(own_ip()))), nullptr));
  answer("TCP", channel.next());
  rdma_conn_param param{};
  must(rdma_connect(channel.client_of(channel.bound_id(own_ip(), RDMA_PS_UDP)), &param));
  answer("UDP", channel.next());
}

PROBE(cm, destroy_during_the_handshake) {
  Link link;
  link.request();
  link.servers.destroy(link.server);
  answer("the server destroys a request", link.clients.next());

  link.client = nullptr;
  link.request();
  must(rdma_accept(link.server, nullptr));
  eventually([&] { return is_readable(link.clients.handle->fd); });
  link.clients.destroy(link.client);
  answer("the client leaves a reply unread", link.servers.next());

  must(rdma_connect(with_qp(link.clients.client_of(link.listener)), nullptr));
  eventually([&] { return is_readable(link.servers.handle->fd); });
  link.servers.destroy(link.listener);
  answer("a listener goes with an unread request", link.clients.next());
  answer("which is dropped", link.servers.next_if_any());
}

PROBE(cm, backlog) {
  Channel clients;
  Channel servers;
  rdma_cm_id* const listener = servers.listener(RDMA_PS_TCP, 1);
  // Only a request whose event is unread counts.
  for (const char* const turn : {"first", "second", "third"}) {
    must(rdma_connect(with_qp(clients.client_of(listener)), nullptr));
    answer(turn, servers.next());
  }
}

PROBE(cm, disconnect) {
  for (const std::string first : {"client", "server"}) {
    Link link;
    link.client = link.clients.make_id();
    // It keeps the time in TIMEWAIT short.
    must(set_option(link.client, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{12}));
    link.clients.resolve_route(link.client, rdma_get_src_port(link.listener));
    link.request();
    link.accept();
    const bool by_client = first == "client";
    rdma_cm_id* const active = by_client ? link.client : link.server;
    rdma_cm_id* const passive = by_client ? link.server : link.client;
    Channel& active_events = by_client ? link.clients : link.servers;
    Channel& passive_events = by_client ? link.servers : link.clients;
    must(rdma_post_recvv(active, nullptr, nullptr, 0));
    answer(first + " disconnects", returned(rdma_disconnect(active)));
    answer(first + ", its receive", describe_next(active->recv_cq));
    answer(first + ", the peer's event", passive_events.next());
    answer(first + ", the QPs", qp_state(active) + " " + qp_state(passive));
    answer(first + ", before the peer answers", active_events.next_if_any());
    answer(first + ", the peer answers", returned(rdma_disconnect(passive)));
    answer(first + ", its own event", active_events.next());
    answer(first + ", again", returned(rdma_disconnect(active)));
    answer(first + ", at last", active_events.next());
    answer(first + ", at last at the peer", passive_events.next());
  }
}

PROBE(cm, destroy_a_connection) {
  Link link;
  link.request();
  link.accept();
  answer("disconnect the listener", returned(rdma_disconnect(link.listener)));
  link.servers.destroy(link.listener);
  answer("without its listener", link.clients.next_if_any());
  link.clients.destroy(link.client);
  answer("without its client", link.servers.next());
}

PROBE(cm, qps_that_the_program_moves) {
  Link link;
  rdma_cm_id* const client = link.clients.client_of(link.listener);
  describe_masks("resolved", client);
  rdma_conn_param param = offering("");
  param.qp_num = 0x7001;
  param.srq = 1;
  must(rdma_connect(client, &param));
  rdma_cm_id* const server = link.servers.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  answer("request", describe(link.servers.last.param.conn));
  answer("its QP", link.servers.last.param.conn.qp_num);
  describe_masks("requested", server);
  param.qp_num = 0x7002;
  must(rdma_accept(server, &param));
  answer("reply", link.clients.next());
  answer("the reply's QP", link.clients.last.param.conn.qp_num);
  describe_masks("answered", client);
  answer("before establish", link.servers.next_if_any());
  answer("notify", returned(rdma_notify(server, IBV_EVENT_COMM_EST)));
  answer("after notify", link.servers.next());
  answer("establish", returned(rdma_establish(client)));
  answer("at the client", link.clients.next_if_any());
}

PROBE(cm, a_client_rejects_the_reply) {
  Link link;
  rdma_cm_id* const client = link.clients.client_of(link.listener);
  rdma_conn_param param{.qp_num = 0x7003};
  must(rdma_connect(client, &param));
  param.qp_num = 0x7004;
  must(rdma_accept(link.servers.expect(RDMA_CM_EVENT_CONNECT_REQUEST), &param));
  link.clients.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  answer("reject", returned(rdma_reject(client, "no", 2)));
  answer("at the server", link.servers.next());
}

PROBE(cm, datagram_lookup) {
  Channel clients;
  Channel servers;
  rdma_cm_id* const listener = servers.listener(RDMA_PS_UDP);
  rdma_cm_id* const client = with_qp(clients.client_of(listener));
  answer("a new QP", qp_state(client));
  answer("INIT", mask_for(client, IBV_QPS_INIT));
  rdma_conn_param param = offering("who");
  must(rdma_connect(client, &param));
  answer("request", servers.next());
  rdma_cm_id* const server = with_qp(must(servers.last.id));
  param = offering("me");
  answer("accept", returned(rdma_accept(server, &param)));
  answer("reply", clients.next());
  rdma_ud_param found = clients.last.param.ud;
  answer("Q_Key", found.qkey);
  answer_whether("it names the server's QP", found.qp_num == server->qp->qp_num);
  answer("at the server", servers.next_if_any());

  std::array<char, 64> memory{};
  ibv_mr* const region = must(rdma_reg_msgs(server, memory.data(), memory.size()));
  ibv_ah* const peer = must(ibv_create_ah(client->pd, &found.ah_attr));
  must(rdma_post_recv(server, nullptr, memory.data(), memory.size(), region));
  answer("rdma_post_ud_send", returned(rdma_post_ud_send(client, nullptr, memory.data(), 8, region,
                                                         0, peer, found.qp_num)));
  answer("received bytes", next_completion(server->recv_cq).value_or(ibv_wc{}).byte_len);
  next_completion(client->send_cq);
  must(ibv_destroy_ah(peer));
  must(rdma_dereg_mr(region));

  must(rdma_connect(clients.client_of(listener), &param));
  answer("reject", returned(rdma_reject(servers.expect(RDMA_CM_EVENT_CONNECT_REQUEST), "no", 2)));
  answer("refusal", clients.next());
}

}  // namespace probe::cm
