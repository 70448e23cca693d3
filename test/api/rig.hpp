// What the tests of channels, operations and addresses share.
#pragma once

#include "test/cm/host.hpp"
#include "test/support/loopback.hpp"

namespace rdmadev::test {

inline constexpr uint16_t service_port = 7471;

// Two hosts on a cable. Whichever waits also runs the other.
struct TwoHosts {
  TwoHosts(const std::string& family, const std::string& near_keys, const std::string& far_keys)
      : near_station(family, "ip=192.0.2.1/24,ip=2001:db8::1/64" + near_keys),
        far_station(family, "ip=192.0.2.2/24,ip=2001:db8::2/64" + far_keys) {
    await_link(near_station, far_station);
    near.meanwhile = [this] { rdmadev_progress(far.device); };
    far.meanwhile = [this] { rdmadev_progress(near.device); };
  }

  Station near_station;
  Station far_station;
  Host near{near_station.device};
  Host far{far_station.device};
};

// A connection to a host that listens.
struct Link {
  Link(Host& client_host, Host& server_host, const std::string& ip)
      : client(client_host, client_host.resolve({ip, service_port})),
        server(server_host, request(client, server_host)) {
    server.attach();
    ok(rdmadev_cm_accept(server.id, nullptr));
  }

  void await_established() {
    client.host.expect(RDMADEV_CM_EVENT_ESTABLISHED);
    server.host.expect(RDMADEV_CM_EVENT_ESTABLISHED);
  }

  static rdmadev_cm_id* request(End& client, Host& server_host) {
    client.attach();
    ok(rdmadev_cm_connect(client.id, nullptr));
    return server_host.expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id;
  }

  End client;
  End server;
};

// A PD, a CQ and an SRQ with one receive buffer, as one part of an application has them.
struct Part {
  explicit Part(rdmadev_device* opened, rdmadev_event_channel* its_channel = nullptr)
      : device(opened), channel(its_channel) {
    ok(rdmadev_alloc_pd(device, &pd));
    ok(rdmadev_reg_mr(pd, buffer->data(), buffer->size(), RDMADEV_ACCESS_LOCAL_WRITE, &mr));
    const rdmadev_cq_attr cq_attr{
        .size = sizeof cq_attr, .cqe = 64, .context = this, .channel = channel};
    ok(rdmadev_create_cq(device, &cq_attr, &cq));
    const rdmadev_srq_attr srq_attr{
        .size = sizeof srq_attr, .max_wr = 32, .max_sge = 1, .context = this, .channel = channel};
    ok(rdmadev_create_srq(pd, &srq_attr, &srq));
  }

  // It is connected to itself.
  rdmadev_qp* add_qp(void* context = nullptr) const {
    const rdmadev_qp_init_attr attr{.size = sizeof attr,
                                    .qp_type = RDMADEV_QPT_RC,
                                    .send_cq = cq,
                                    .recv_cq = cq,
                                    .srq = srq,
                                    .context = context,
                                    .cap = {.max_send_wr = 8, .max_send_sge = 1},
                                    .flags = RDMADEV_QP_CREATE_SIG_ALL,
                                    .channel = channel};
    rdmadev_qp* qp = nullptr;
    ok(rdmadev_create_qp(pd, &attr, &qp));
    connect_to(qp, device, qp);
    return qp;
  }

  // It gives two completions.
  void send_to_itself(rdmadev_qp* qp) const {
    const rdmadev_sge to{reinterpret_cast<uintptr_t>(buffer->data()), 64, rdmadev_mr_lkey(mr)};
    const rdmadev_recv_wr receive{.sg_list = &to, .num_sge = 1};
    const rdmadev_send_wr send{.opcode = RDMADEV_WR_SEND};
    ok(rdmadev_post_srq_recv(srq, &receive, 1) - 1);
    ok(rdmadev_post_send(qp, &send, 1) - 1);
  }

  rdmadev_wc next_completion() const {
    rdmadev_wc completion{};
    await("a completion", [&] { return rdmadev_poll(cq, &completion, 1) == 1; });
    return completion;
  }

  rdmadev_device* device;
  rdmadev_event_channel* channel;
  std::unique_ptr<std::array<char, 64>> buffer = std::make_unique<std::array<char, 64>>();
  rdmadev_pd* pd = nullptr;
  rdmadev_mr* mr = nullptr;
  rdmadev_cq* cq = nullptr;
  rdmadev_srq* srq = nullptr;
};

inline void move_to_error(rdmadev_qp* qp) {
  const rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = RDMADEV_QPS_ERR};
  ok(rdmadev_modify_qp(qp, &attr, RDMADEV_QP_STATE));
}

inline rdmadev_event_channel* create_channel(rdmadev_device* device) {
  rdmadev_event_channel* channel = nullptr;
  ok(rdmadev_create_event_channel(device, &channel));
  return channel;
}

inline rdmadev_event next_event(rdmadev_event_channel* channel) {
  rdmadev_event event{};
  await("an event", [&] { return rdmadev_get_channel_event(channel, &event) == 0; });
  return event;
}

inline rdmadev_info info_of(rdmadev_device* device) {
  rdmadev_info info{.size = sizeof info};
  ok(rdmadev_query(device, &info));
  return info;
}

inline constexpr std::array three_families{"emu_mlx5", "emu_mlx4", "emu_qedr"};

}  // namespace rdmadev::test
