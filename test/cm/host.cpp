#include "test/cm/host.hpp"

#include <algorithm>
#include <random>

namespace rdmadev::test {

Address::Address(const std::string& ip, uint16_t port) {
  auto& ipv4 = reinterpret_cast<sockaddr_in&>(storage);
  auto& ipv6 = reinterpret_cast<sockaddr_in6&>(storage);
  ipv4.sin_port = htons(port);
  if (inet_pton(AF_INET, ip.c_str(), &ipv4.sin_addr) == 1) {
    storage.ss_family = AF_INET;
  } else if (inet_pton(AF_INET6, ip.c_str(), &ipv6.sin6_addr) == 1) {
    storage.ss_family = AF_INET6;
  } else {
    throw std::runtime_error(ip + " is no address");
  }
}

std::string Address::ip() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const void* bytes = &reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr;
  if (storage.ss_family == AF_INET) {
    bytes = &reinterpret_cast<const sockaddr_in&>(storage).sin_addr;
  }
  inet_ntop(storage.ss_family, bytes, text.data(), text.size());
  return text.data();
}

uint16_t Address::port() const {
  return ntohs(reinterpret_cast<const sockaddr_in&>(storage).sin_port);
}

rdmadev_cm_info info_of(rdmadev_cm_id* id) {
  rdmadev_cm_info info{.size = sizeof info};
  ok(rdmadev_cm_query(id, &info));
  return info;
}

Host::Host(rdmadev_device* opened) : device(opened) {
  ok(rdmadev_alloc_pd(device, &pd));
  ok(rdmadev_cm_create_channel(device, &channel));
}

rdmadev_cm_id* Host::create_id(uint32_t port_space) {
  rdmadev_cm_id* id = nullptr;
  ok(rdmadev_cm_create_id(channel, port_space, this, &id));
  return id;
}

rdmadev_cm_id* Host::listen(const Address& address, uint32_t backlog, uint32_t port_space) {
  rdmadev_cm_id* id = create_id(port_space);
  ok(rdmadev_cm_bind(id, address.get()));
  ok(rdmadev_cm_listen(id, backlog));
  return id;
}

rdmadev_cm_id* Host::resolve(const Address& peer, uint32_t port_space) {
  constexpr uint32_t half_a_minute = 30'000;
  rdmadev_cm_id* id = create_id(port_space);
  ok(rdmadev_cm_resolve(id, peer.get(), half_a_minute));
  expect(RDMADEV_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

rdmadev_cm_event Host::next_event() {
  rdmadev_cm_event event{};
  await("an event", [&] {
    meanwhile();
    return rdmadev_cm_get_event(channel, &event) == 0;
  });
  return event;
}

rdmadev_cm_event Host::expect(uint32_t type) {
  rdmadev_cm_event event = next_event();
  // These come at times of their own.
  while (event.type == RDMADEV_CM_EVENT_TIMEWAIT_EXIT && event.type != type) {
    event = next_event();
  }
  if (event.type != type) {
    throw std::runtime_error(std::string{rdmadev_cm_event_str(event.type)} + " with status " +
                             std::to_string(event.status) + ", not " + rdmadev_cm_event_str(type));
  }
  return event;
}

End::End(Host& owner, rdmadev_cm_id* own_id, rdmadev_qp_type type)
    : host(owner), id(own_id), memory_(size_t{receive_slots + 2} * slot_size) {
  const rdmadev_cq_attr cq{.size = sizeof cq, .cqe = receive_slots};
  ok(rdmadev_create_cq(host.device, &cq, &send_cq_));
  ok(rdmadev_create_cq(host.device, &cq, &receive_cq_));
  const rdmadev_qp_init_attr attr{.size = sizeof attr,
                                  .qp_type = type,
                                  .send_cq = send_cq_,
                                  .recv_cq = receive_cq_,
                                  .cap = {1, receive_slots, 1, 1},
                                  .flags = RDMADEV_QP_CREATE_SIG_ALL};
  ok(rdmadev_create_qp(host.pd, &attr, &qp));
  ok(rdmadev_reg_mr(host.pd, memory_.data(), memory_.size(),
                    RDMADEV_ACCESS_LOCAL_WRITE | all_access, &mr));
}

End::~End() {
  if (qp != nullptr) {
    rdmadev_destroy_qp(qp);
  }
  if (id != nullptr) {
    rdmadev_cm_destroy_id(id);
  }
  rdmadev_dereg_mr(mr);
  rdmadev_destroy_cq(send_cq_);
  rdmadev_destroy_cq(receive_cq_);
}

void End::attach(uint32_t access) {
  ok(rdmadev_cm_attach_qp(id, qp, access));
  post_receives();
}

void End::post_receives() {
  for (uint64_t index = 0; index < receive_slots; ++index) {
    post_receive(index);
  }
}

rdmadev_qp_attr End::qp_attr() const {
  rdmadev_qp_attr attr{.size = sizeof attr};
  ok(rdmadev_query_qp(qp, &attr));
  return attr;
}

rdmadev_sge End::element(std::span<char> data) const {
  return {reinterpret_cast<uintptr_t>(data.data()), static_cast<uint32_t>(data.size()),
          rdmadev_mr_lkey(mr)};
}

void End::post_receive(uint64_t index) {
  const rdmadev_sge room = element(slot(index));
  const rdmadev_recv_wr request{index, &room, 1};
  ok(rdmadev_post_recv(qp, &request, 1) == 1 ? 0 : rdmadev_errno());
}

rdmadev_wc End::complete(rdmadev_cq* cq) {
  rdmadev_wc completion{};
  await("a completion", [&] {
    host.meanwhile();
    rdmadev_progress(host.device);
    return rdmadev_poll(cq, &completion, 1) == 1;
  });
  return completion;
}

uint32_t End::run(rdmadev_send_wr request, std::span<char> data) {
  const rdmadev_sge local = element(data);
  request.sg_list = &local;
  request.num_sge = 1;
  ok(rdmadev_post_send(qp, &request, 1) == 1 ? 0 : rdmadev_errno());
  return complete(send_cq_).status;
}

void End::send(std::string_view message, const rdmadev_send_wr& request) {
  const auto room = scratch(1).last(message.size());
  std::ranges::copy(message, room.begin());
  if (const uint32_t status = run(request, room); status != RDMADEV_WC_SUCCESS) {
    throw std::runtime_error(std::string{"a send failed: "} + rdmadev_wc_status_str(status));
  }
}

std::string End::receive() {
  last_received = complete(receive_cq_);
  if (last_received.status != RDMADEV_WC_SUCCESS) {
    return {};
  }
  std::string message{slot(last_received.wr_id).data(), last_received.byte_len};
  post_receive(last_received.wr_id);
  return message;
}

std::string random_text(size_t length) {
  std::minstd_rand random{rdmadev_random_psn()};
  std::string text(length, 0);
  std::ranges::generate(text, [&] { return static_cast<char>('a' + random() % 26); });
  return text;
}

void carry_data(End& one, End& other) {
  for (const auto& [from, to] : {std::pair{&one, &other}, {&other, &one}}) {
    const std::string message = random_text(End::slot_size - 1);
    from->send(message);
    const auto remote = to->scratch(0).last(message.size());
    const auto echo = from->scratch(0).last(message.size());
    rdmadev_send_wr request{
        .opcode = RDMADEV_WR_RDMA_WRITE,
        .wr = {.rdma = {reinterpret_cast<uintptr_t>(remote.data()), rdmadev_mr_rkey(to->mr)}}};
    from->send(message, request);
    request.opcode = RDMADEV_WR_RDMA_READ;
    if (from->run(request, echo) != RDMADEV_WC_SUCCESS || to->receive() != message ||
        !std::ranges::equal(remote, message) || !std::ranges::equal(echo, message)) {
      throw std::runtime_error("the connection did not carry the data");
    }
  }
}

}  // namespace rdmadev::test
