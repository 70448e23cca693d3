// Probes of librdmacm: channels, ids, addresses and options.
#include <fcntl.h>
#include <rdma/rsocket.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "test/probes/cm_rig.hpp"

namespace probe::cm {

PROBE(cm, idle_channel) {
  rdma_event_channel* const channel = must(rdma_create_event_channel());
  answer("poll", poll_events(channel->fd));
  answer("descriptor flags", fcntl(channel->fd, F_GETFD));
  must(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
  rdma_cm_event* event = nullptr;
  answer("get without blocking", returned(rdma_get_cm_event(channel, &event)));
  answer("get into null", returned(rdma_get_cm_event(channel, nullptr)));
  answer("acknowledge null", returned(rdma_ack_cm_event(nullptr)));
  rdma_destroy_event_channel(channel);
}

PROBE(cm, event_names) {
  for (int type = 0; type <= RDMA_CM_EVENT_TIMEWAIT_EXIT; ++type) {
    answer(std::to_string(type), rdma_event_str(static_cast<rdma_cm_event_type>(type)));
  }
}

PROBE(cm, devices) {
  int count = 0;
  ibv_context** const list = must(rdma_get_devices(&count));
  ibv_context* own = nullptr;
  for (int index = 0; index < count; ++index) {
    own = device_name() == ibv_get_device_name(list[index]->device) ? list[index] : own;
  }
  answer_whether("the list ends with null", list[count] == nullptr);
  rdma_free_devices(list);
  answer("its context outlives the list", returned(ibv_dealloc_pd(must(ibv_alloc_pd(must(own))))));
  Channel channel;
  rdma_cm_id* const id = channel.bound_id(own_ip());
  answer_whether("an id has that context", id->verbs == own);
  answer_whether("ids share their PD", id->pd == channel.bound_id(own_ip())->pd);
}

PROBE(cm, create_id) {
  own_ip();
  Channel channel;
  for (const auto& [name, space] : {std::pair{"TCP", RDMA_PS_TCP},
                                    {"UDP", RDMA_PS_UDP},
                                    {"IB", RDMA_PS_IB},
                                    {"IPoIB", RDMA_PS_IPOIB},
                                    {"unknown", static_cast<rdma_port_space>(0x77)}}) {
    rdma_cm_id* id = nullptr;
    if (const int result = rdma_create_id(channel.handle, &id, &channel, space)) {
      answer(name, returned(result));
      continue;
    }
    const bool keeps = id->context == &channel && id->channel == channel.handle && id->ps == space;
    answer(name, describe(id) + ", QP type " + std::to_string(id->qp_type) +
                     (keeps ? ", as given" : ", changed"));
    must(rdma_destroy_id(id));
  }
}

PROBE(cm, calls_on_a_new_id) {
  own_ip();
  Channel channel;
  rdma_cm_id* const id = channel.make_id();
  rdma_conn_param param{.responder_resources = RDMA_MAX_RESP_RES,
                        .initiator_depth = RDMA_MAX_INIT_DEPTH,
                        .qp_num = 1};
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT};
  int mask = 0;
  rdma_cm_id* request = nullptr;
  answer("reject", returned(rdma_reject(id, nullptr, 0)));
  answer("notify", returned(rdma_notify(id, IBV_EVENT_COMM_EST)));
  answer("init_qp_attr", returned(rdma_init_qp_attr(id, &attr, &mask)));
  answer("get_request", returned(rdma_get_request(id, &request)));
  answer("ports", rdma_get_src_port(id) | rdma_get_dst_port(id));
  // librdmacm crashes in these unless the id has a device.
  must(rdma_bind_addr(id, Address{own_ip()}.get()));
  answer("resolve_route", returned(rdma_resolve_route(id, timeout_ms)));
  answer("connect", returned(rdma_connect(id, &param)));
  answer("accept", returned(rdma_accept(id, &param)));
  answer("establish", returned(rdma_establish(id)));
  answer("disconnect", returned(rdma_disconnect(id)));
  answer("event", channel.next_if_any());
}

PROBE(cm, bind) {
  Channel channel;
  for (const std::string& ip : std::vector<std::string>{own_ip(), "0.0.0.0", "127.0.0.1",
                                                        "127.1.2.3", "::", "::1", "192.0.2.77"}) {
    const std::string name = ip == own_ip() ? "own" : ip;
    rdma_cm_id* const id = channel.make_id();
    answer(name, returned(rdma_bind_addr(id, Address{ip}.get())));
    answer(name + ", the id", describe(id));
    answer(name + ", again", returned(rdma_bind_addr(id, Address{own_ip()}.get())));
    answer(name + ", listen", returned(rdma_listen(id, 1)));
  }
  sockaddr_storage other{.ss_family = AF_UNIX};
  answer("another family",
         returned(rdma_bind_addr(channel.make_id(), reinterpret_cast<sockaddr*>(&other))));
  answer("null", returned(rdma_bind_addr(channel.make_id(), nullptr)));
}

PROBE(cm, bind_to_a_taken_port) {
  const std::vector<std::pair<std::string, std::string>> addresses{
      {"own", own_ip()}, {"any", "0.0.0.0"}, {"loopback", "127.0.0.1"}, {"any IPv6", "::"}};
  for (const auto& [first_name, first] : addresses) {
    Channel channel;
    const in_port_t port = rdma_get_src_port(channel.bound_id(first));
    for (const auto& [second_name, second] : addresses) {
      rdma_cm_id* const id = channel.make_id();
      answer(std::string{first_name}.append(" then ").append(second_name),
             returned(rdma_bind_addr(id, Address{second, port}.get())));
      channel.destroy(id);
    }
    answer(first_name + " then UDP",
           returned(rdma_bind_addr(channel.make_id(RDMA_PS_UDP), Address{first, port}.get())));
  }
}

PROBE(cm, listen) {
  own_ip();
  Channel channel;
  rdma_cm_id* const unbound = channel.make_id();
  answer("unbound", returned(rdma_listen(unbound, -1)));
  answer("unbound, the id", describe(unbound));
  answer("again", returned(rdma_listen(unbound, 1)));
  answer("huge backlog", returned(rdma_listen(channel.bound_id(own_ip()), 1 << 30)));
  rdma_cm_id* const listener = channel.listener();
  const in_port_t port = rdma_get_src_port(listener);
  answer("resolve on a listener",
         returned(rdma_resolve_addr(listener, nullptr, Address{own_ip()}.get(), timeout_ms)));
  answer("listen on a client", returned(rdma_listen(channel.client_of(listener), 1)));
  channel.destroy(listener);
  answer("the port is free at once",
         returned(rdma_bind_addr(channel.make_id(), Address{own_ip(), port}.get())));
}

PROBE(cm, reuse_address) {
  Channel channel;
  const auto reusing_id = [&] {
    rdma_cm_id* const id = channel.make_id();
    must(set_option(id, RDMA_OPTION_ID_REUSEADDR, 1));
    return id;
  };
  rdma_cm_id* const first = reusing_id();
  rdma_cm_id* const second = reusing_id();
  must(rdma_bind_addr(first, Address{own_ip()}.get()));
  Address shared{own_ip(), rdma_get_src_port(first)};
  answer("a second that reuses", returned(rdma_bind_addr(second, shared.get())));
  answer("one that does not", returned(rdma_bind_addr(channel.make_id(), shared.get())));
  answer("clear it when bound", returned(set_option(first, RDMA_OPTION_ID_REUSEADDR, 0)));
  answer("listen while shared", returned(rdma_listen(first, 1)));
  channel.destroy(second);
  answer("listen alone", returned(rdma_listen(first, 1)));
  answer("bind beside a listener", returned(rdma_bind_addr(reusing_id(), shared.get())));
  answer("set it on a listener", returned(set_option(first, RDMA_OPTION_ID_REUSEADDR, 1)));
}

PROBE(cm, one_family_only) {
  for (const int only : {0, 1}) {
    const std::string name = "AFONLY " + std::to_string(only);
    Channel clients;
    Channel servers;
    rdma_cm_id* const listener = servers.make_id();
    must(set_option(listener, RDMA_OPTION_ID_AFONLY, only));
    must(rdma_bind_addr(listener, Address{"::"}.get()));
    must(rdma_listen(listener, 1));
    answer(name + ", set again", returned(set_option(listener, RDMA_OPTION_ID_AFONLY, only)));
    must(rdma_connect(with_qp(clients.client_of(listener)), nullptr));
    answer(name + ", an IPv4 client", only == 0 ? servers.next() : clients.next());
    Address ipv4{"0.0.0.0", rdma_get_src_port(listener)};
    answer(name + ", bind IPv4", returned(rdma_bind_addr(servers.make_id(), ipv4.get())));
  }
}

PROBE(cm, options) {
  own_ip();
  Channel channel;
  rdma_cm_id* const id = channel.make_id();
  for (const int option : {RDMA_OPTION_ID_TOS, RDMA_OPTION_ID_REUSEADDR, RDMA_OPTION_ID_AFONLY,
                           RDMA_OPTION_ID_ACK_TIMEOUT}) {
    answer(std::to_string(option) + " as a byte", returned(set_option(id, option, uint8_t{1})));
    answer(std::to_string(option) + " as an int", returned(set_option(id, option, 1)));
  }
  int value = 0;
  answer("unknown option", returned(set_option(id, 99, 1)));
  answer("unknown level", returned(rdma_set_option(id, 99, 0, &value, sizeof value)));
  answer("null value",
         returned(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, nullptr, 1)));
  answer("path",
         returned(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &value, sizeof value)));
  answer("ACK timeout of UDP", returned(set_option(channel.make_id(RDMA_PS_UDP),
                                                   RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{1})));
}

PROBE(cm, resolve) {
  Channel channel;
  Address peer{own_ip(), htons(7)};
  rdma_cm_id* const id = channel.make_id();
  answer("no destination", returned(rdma_resolve_addr(id, nullptr, nullptr, timeout_ms)));
  answer("address", returned(rdma_resolve_addr(id, Address{own_ip()}.get(), peer.get(), 1000)));
  answer("its event", channel.next());
  answer("the id", describe(id));
  answer("destination port", ntohs(rdma_get_dst_port(id)));
  answer("P_Key", id->route.addr.addr.ibaddr.pkey);
  answer_whether(
      "GIDs",
      id->route.addr.addr.ibaddr.sgid.global.interface_id == own_gid().global.interface_id &&
          id->route.addr.addr.ibaddr.dgid.global.interface_id == own_gid().global.interface_id);
  answer("address again", returned(rdma_resolve_addr(id, nullptr, peer.get(), timeout_ms)));
  answer("route", returned(rdma_resolve_route(id, timeout_ms)));
  answer("the route's event", channel.next());
  answer("the id with a route", describe(id));
  const ibv_sa_path_rec& path = *must(id->route.path_rec);
  answer("path MTU", path.mtu);
  answer("path P_Key", path.pkey);
  answer("path hop limit", path.hop_limit);
  answer("path life time", path.packet_life_time);
  answer("path reversible", path.reversible);
  answer("route again", returned(rdma_resolve_route(id, timeout_ms)));
  answer("mixed families",
         returned(rdma_resolve_addr(channel.bound_id("::"), nullptr, peer.get(), timeout_ms)));
  answer("a source that is not ours",
         returned(rdma_resolve_addr(channel.make_id(), Address{"192.0.2.77"}.get(), peer.get(),
                                    timeout_ms)));
}

PROBE(cm, resolve_a_silent_neighbour) {
  Channel channel;
  rdma_cm_id* const id = channel.bound_id(own_ip());
  answer("call", returned(rdma_resolve_addr(id, nullptr, Address{"192.0.2.77"}.get(), 50)));
  answer("event", channel.next());
  answer("route", returned(rdma_resolve_route(id, timeout_ms)));
  answer("another try", returned(rdma_resolve_addr(id, nullptr, Address{own_ip()}.get(), 1000)));
  answer("its event", channel.next());
}

PROBE(cm, destroy_drops_unread_events) {
  Channel channel;
  rdma_cm_id* const id = channel.bound_id(own_ip());
  must(rdma_resolve_addr(id, nullptr, Address{own_ip()}.get(), timeout_ms));
  eventually([&] { return is_readable(channel.handle->fd); });
  answer("poll with an event", poll_events(channel.handle->fd));
  channel.destroy(id);
  answer("poll afterwards", poll_events(channel.handle->fd));
}

PROBE(cm, destroy_waits_for_the_acknowledgement) {
  Address own{own_ip()};
  const Channel channel;
  rdma_cm_id* id = nullptr;
  rdma_cm_event* event = nullptr;
  must(rdma_create_id(channel.handle, &id, nullptr, RDMA_PS_TCP));
  must(rdma_resolve_addr(id, own.get(), own.get(), timeout_ms));
  must(rdma_get_cm_event(channel.handle, &event));
  std::atomic<bool> destroyed = false;
  const std::jthread destroyer{[&] { destroyed = rdma_destroy_id(id) == 0; }};
  answer_whether("before", soon([&] { return destroyed.load(); }));
  must(rdma_ack_cm_event(event));
  answer_whether("after", eventually([&] { return destroyed.load(); }));
}

PROBE(cm, migrate) {
  Channel second;
  Channel first;
  rdma_cm_id* const id = first.bound_id(own_ip());
  must(rdma_resolve_addr(id, nullptr, Address{own_ip()}.get(), timeout_ms));
  eventually([&] { return is_readable(first.handle->fd); });
  answer("to another channel", returned(rdma_migrate_id(id, second.handle)));
  answer_whether("the id names it", id->channel == second.handle);
  answer("left behind", first.next_if_any());
  answer("moved", second.next());
  answer("to the same", returned(rdma_migrate_id(id, second.handle)));
  answer("to none", returned(rdma_migrate_id(id, nullptr)));
  answer("to none again", returned(rdma_migrate_id(id, nullptr)));
  answer("a call now waits", returned(rdma_resolve_route(id, timeout_ms)));
  answer("and keeps its event", describe(*must(id->event)));
  answer("back", returned(rdma_migrate_id(id, second.handle)));
  answer_whether("the event has gone", id->event == nullptr);
}

PROBE(cm, multicast) {
  Channel channel;
  rdma_cm_id* const id = channel.bound_id(own_ip(), RDMA_PS_UDP);
  Address group{"239.1.2.3"};
  rdma_cm_join_mc_attr_ex attr{};
  answer("leave before joining", returned(rdma_leave_multicast(id, group.get())));
  answer("join_ex with no address", returned(rdma_join_multicast_ex(id, &attr, nullptr)));
  answer("join on TCP",
         returned(rdma_join_multicast(channel.bound_id(own_ip()), group.get(), nullptr)));
}

PROBE(cm, enhanced_establishment) {
  Channel channel;
  rdma_cm_id* const id = channel.bound_id(own_ip());
  ibv_ece ece{.vendor_id = 1};
  answer("set", returned(rdma_set_local_ece(id, &ece)));
  answer("get", returned(rdma_get_remote_ece(id, &ece)));
}

PROBE(cm, rsocket) {
  const int socket = rsocket(AF_INET, SOCK_STREAM, 0);
  answer("create", returned(socket < 0 ? socket : rclose(socket)));
}

}  // namespace probe::cm
