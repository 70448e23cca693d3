// Makes COUNT objects of one kind, with unread events where it can, and tears them down.
// test_teardown.py has callgrind count the instructions of the second part.
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <valgrind/callgrind.h>

#include <algorithm>
#include <map>
#include <string>

#include "test/compat/cm_rig.hpp"

namespace compat_test {
namespace {

using Teardown = std::function<void()>;

template <class Make, class Destroy>
Teardown each(int count, const Make& make, const Destroy& destroy) {
  std::vector<decltype(make())> objects(count);
  std::ranges::generate(objects, make);
  // Newest first, so that an object's event is never at the front of its channel.
  return [=] { std::for_each(objects.rbegin(), objects.rend(), destroy); };
}

ibv_qp* make_failed_qp(ibv_pd* pd, ibv_cq* cq, ibv_srq* srq) {
  ibv_qp_init_attr init{
      .send_cq = cq, .recv_cq = cq, .srq = srq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UD};
  ibv_qp* const qp = made(ibv_create_qp(pd, &init));
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .port_num = 1};
  done(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
  if (ibv_recv_wr receive{}, *bad = nullptr; srq == nullptr) {
    done(ibv_post_recv(qp, &receive, &bad));
  }
  attr.qp_state = IBV_QPS_ERR;
  done(ibv_modify_qp(qp, &attr, IBV_QP_STATE));
  return qp;
}

Teardown cqs_with_events(int count) {
  ibv_context* const context = open_context();
  ibv_pd* const pd = made(ibv_alloc_pd(context));
  ibv_comp_channel* const channel = made(ibv_create_comp_channel(context));
  const auto make = [&] {
    ibv_cq* const cq = made(ibv_create_cq(context, 1, nullptr, channel, 0));
    done(ibv_req_notify_cq(cq, 0));
    done(ibv_destroy_qp(make_failed_qp(pd, cq, nullptr)));
    return cq;
  };
  Teardown teardown = each(count, make, [](ibv_cq* cq) { done(ibv_destroy_cq(cq)); });
  await([&] { return is_readable(channel->fd); });
  return teardown;
}

Teardown qps_with_events(int count) {
  ibv_context* const context = open_context();
  ibv_pd* const pd = made(ibv_alloc_pd(context));
  ibv_cq* const cq = made(ibv_create_cq(context, 1, nullptr, nullptr, 0));
  ibv_srq_init_attr shared{.attr = {1, 1}};
  ibv_srq* const srq = made(ibv_create_srq(pd, &shared));
  Teardown teardown = each(
      count, [&] { return make_failed_qp(pd, cq, srq); },
      [](ibv_qp* qp) { done(ibv_destroy_qp(qp)); });
  await([&] { return is_readable(context->async_fd); });
  return teardown;
}

Teardown ids_with_events(int count) {
  rdma_event_channel* const channel = made(rdma_create_event_channel());
  const auto make = [&] {
    rdma_cm_id* id = nullptr;
    sockaddr_in own{.sin_family = AF_INET, .sin_addr = {htonl(0xc0000201)}};
    done(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
    done(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&own), 60'000));
    return id;
  };
  Teardown teardown = each(count, make, [](rdma_cm_id* id) { done(rdma_destroy_id(id)); });
  await([&] { return is_readable(channel->fd); });
  return teardown;
}

enum class End : uint8_t { listener, server, client };

// Tears down one end of connections that are half made: the listener with its unread requests, the
// servers that have accepted, or the clients with their unread replies. The other end stays, since
// its cost would depend on whether the first end's refusal has arrived by then. Each client names a
// QP that does not exist.
Teardown connections(int count, End end) {
  rdma_event_channel* const clients = made(rdma_create_event_channel());
  rdma_event_channel* const servers = made(rdma_create_event_channel());
  rdma_cm_id* const listener = listen_on(servers, 0);
  std::vector<rdma_cm_id*> ids(count);
  std::ranges::generate(ids, [&] { return route_to(clients, rdma_get_src_port(listener)); });
  std::vector<rdma_cm_id*> accepted;
  static uint32_t last_qp = 0;
  for (rdma_cm_id* const client : ids) {
    rdma_conn_param param{.qp_num = ++last_qp};
    done(rdma_connect(client, &param));
    if (end != End::listener) {
      param.qp_num = ++last_qp;
      accepted.push_back(expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST));
      done(rdma_accept(accepted.back(), &param));
    }
  }
  // The device handles its messages in order, so the earlier ones have arrived by this refusal.
  rdma_event_channel* const marker = made(rdma_create_event_channel());
  rdma_conn_param param{.qp_num = ++last_qp};
  done(rdma_connect(route_to(marker, htons(1)), &param));
  expect(marker, RDMA_CM_EVENT_REJECTED);
  if (end != End::client) {
    ids = end == End::server ? accepted : std::vector{listener};
  }
  return [=] {
    std::for_each(ids.rbegin(), ids.rend(), [](rdma_cm_id* id) { done(rdma_destroy_id(id)); });
  };
}

Teardown cm_channels(int count) {
  const auto make = [] {
    rdma_event_channel* const channel = made(rdma_create_event_channel());
    listen_on(channel, 0);
    return channel;
  };
  return each(count, make, rdma_destroy_event_channel);
}

Teardown contexts(int count) {
  const auto make = [] {
    ibv_context* const context = open_context();
    made(ibv_alloc_pd(context));
    return context;
  };
  return each(count, make, [](ibv_context* context) { done(ibv_close_device(context)); });
}

// The parent domains form a chain, each using the one before.
Teardown one_full_context(int count) {
  static std::array<char, 64> memory;
  ibv_context* const context = open_context();
  ibv_pd* const pd = made(ibv_alloc_pd(context));
  ibv_parent_domain_init_attr parent{.pd = pd};
  for (int index = 0; index < count; ++index) {
    ibv_srq_init_attr shared{.attr = {1, 1}};
    parent.pd = made(ibv_alloc_parent_domain(context, &parent));
    made(ibv_reg_mr(pd, memory.data(), memory.size(), 0));
    made(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
    make_failed_qp(pd, made(ibv_create_cq(context, 1, nullptr, nullptr, 0)),
                   made(ibv_create_srq(pd, &shared)));
  }
  return [=] { done(ibv_close_device(context)); };
}

Teardown xrc_domains(int count) {
  ibv_context* const context = open_context();
  const auto make = [=] {
    ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                            memfd_create("xrcd", 0), O_CREAT};
    ibv_xrcd* const xrcd = made(ibv_open_xrcd(context, &attr));
    close(attr.fd);
    return xrcd;
  };
  // Here it is opening that has to find a domain among the others.
  return [=] { each(count, make, [](ibv_xrcd* xrcd) { done(ibv_close_xrcd(xrcd)); })(); };
}

}  // namespace
}  // namespace compat_test

int main(int argc, char** argv) try {
  using namespace compat_test;
  const std::map<std::string, Teardown (*)(int)> kinds{
      {"cqs_with_events", cqs_with_events},
      {"qps_with_events", qps_with_events},
      {"ids_with_events", ids_with_events},
      {"contexts", contexts},
      {"unread_requests", [](int count) { return connections(count, End::listener); }},
      {"accepted_requests", [](int count) { return connections(count, End::server); }},
      {"unread_replies", [](int count) { return connections(count, End::client); }},
      {"cm_channels", cm_channels},
      {"one_full_context", one_full_context},
      {"xrc_domains", xrc_domains}};
  for (const auto& [name, prepare] : kinds) {
    for (int word = 1; word < argc; ++word) {
      const std::string label = name + " " + argv[word];
      const Teardown teardown = prepare(std::stoi(argv[word]));
      CALLGRIND_ZERO_STATS;
      CALLGRIND_TOGGLE_COLLECT;
      teardown();
      CALLGRIND_TOGGLE_COLLECT;
      CALLGRIND_DUMP_STATS_AT(label.c_str());
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
