#include "apps/mad/client.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <thread>

#include "apps/common/failure.hpp"

namespace mad {
namespace {

using app::check;
using app::fail;

constexpr uint8_t by_lid_class = 0x01, sa_class = 0x03, performance_class = 0x04,
                  directed_class = 0x81;
constexpr uint8_t get_method = 1;
constexpr uint16_t permissive_lid = 0xffff;
constexpr unsigned unsupported_status = 0x0c, invalid_value_status = 0x1c;

// Byte offsets in a MAD.
namespace at {
constexpr size_t status = 4, hop_count = 7, transaction = 8, attribute = 16, modifier = 20,
                 m_key = 24, route_lids = 32, data = 64, port_select = 65, first_hop = 129;
}

template <class T>
void put(Bytes& mad, size_t offset, T value) {
  for (size_t index = 0; index < sizeof value; ++index) {
    mad[offset + index] = static_cast<uint8_t>(value >> 8 * (sizeof value - 1 - index));
  }
}

// Without a directed route's direction bit.
unsigned status_of(const Bytes& mad) {
  return (mad[at::status] & 0x7fU) << 8 | mad[at::status + 1];
}

Json accepted(const Bytes& mad, const Attribute& attribute, std::string_view whom) {
  if (const unsigned status = status_of(mad); status != 0) {
    fail("{} refused attribute {:#x} with status {:#06x}{}", whom, attribute.id, status,
         status == invalid_value_status ? ": check --node-port" : "");
  }
  return decode(attribute, std::span{mad}.subspan(at::data));
}

bool has_link(const rdmadev_subnet_info& port) { return port.state >= RDMADEV_PORT_INIT; }
bool is_active(const rdmadev_subnet_info& port) { return port.state == RDMADEV_PORT_ACTIVE; }
bool has_manager(const rdmadev_subnet_info& port) { return is_active(port) && port.sm_lid != 0; }
constexpr std::string_view no_manager =
    "no subnet manager has set the port up; start one, such as opensm";

}  // namespace

Client::Client(const app::Device& device, Patience patience)
    : device_(device), patience_(patience) {
  if (device.port().link_layer != RDMADEV_LINK_LAYER_INFINIBAND) {
    fail("the port of {} is Ethernet, which has no subnet management", device.info().name);
  }
  agent_ = rdmadev::mad_register(device.handle(), {.flags = RDMADEV_MAD_AGENT_RMPP}).release();
}

void Client::await_port(std::string_view complaint,
                        bool (*ready)(const rdmadev_subnet_info&)) const {
  using std::chrono::steady_clock;
  const auto deadline = steady_clock::now() + std::chrono::seconds(patience_.port_wait_s);
  while (!ready(device_.subnet())) {
    if (steady_clock::now() > deadline) {
      fail("after {} s (see --wait), {}", patience_.port_wait_s, complaint);
    }
    for (int turn = 0; turn < 100; ++turn) {
      rdmadev_progress(device_.handle());
      usleep(100);
    }
  }
}

void Client::await_manager() const { await_port(no_manager, has_manager); }

Bytes Client::request(uint8_t mgmt_class, const Attribute& attribute, uint32_t modifier) {
  Bytes mad{1, mgmt_class, 1, get_method};
  mad.resize(RDMADEV_MAD_SIZE);
  put(mad, at::transaction, uint64_t{++transactions_});
  put(mad, at::attribute, attribute.id);
  put(mad, at::modifier, modifier);
  return mad;
}

rdmadev::MadMessage Client::await_response(std::string_view whom) {
  rdmadev_mad_event event{};
  while (rdmadev_mad_poll(agent_, &event, 1) == 0) {
    std::this_thread::yield();
  }
  rdmadev::MadMessage response{event.message};
  if (event.status == -ETIMEDOUT) {
    fail("{} did not answer in {} tries of {} ms", whom, patience_.retries + 1,
         patience_.timeout_ms);
  }
  if (event.status != 0) {
    fail("asking {} failed: {} (RMPP status {})", whom, std::strerror(-event.status),
         event.rmpp_status);
  }
  return response;
}

Bytes Client::ask(Bytes mad, uint16_t lid, std::string_view whom) {
  if (lid != permissive_lid) {
    await_port(no_manager, is_active);
  }
  const iovec whole{mad.data(), mad.size()};
  const rdmadev_mad_send_attr attr{.size = sizeof attr,
                                   .to = {.path = {.dlid = lid}},
                                   .iov = &whole,
                                   .iov_count = 1,
                                   .timeout_ms = patience_.timeout_ms,
                                   .retries = patience_.retries};
  check(rdmadev_mad_send(agent_, &attr));
  rdmadev_mad_read(await_response(whom).get(), 0, mad.data(), mad.size());
  return mad;
}

Json Client::get_subnet(const Target& target, const Attribute& attribute, uint32_t modifier) {
  Bytes mad = request(target.lid != 0 ? by_lid_class : directed_class, attribute, modifier);
  put(mad, at::m_key, target.m_key);
  if (target.lid != 0) {
    const std::string whom = fmt::format("LID {}", target.lid);
    return accepted(ask(mad, target.lid, whom), attribute, whom);
  }
  std::string whom = "the device";
  if (!target.route.empty()) {
    whom = fmt::format("the node at route {}", fmt::join(target.route, ","));
    await_port("the link is still down; check the cable and its other end", has_link);
  }
  mad[at::hop_count] = target.route.size();
  put(mad, at::route_lids, UINT32_MAX);
  std::ranges::copy(target.route, &mad[at::first_hop]);
  return accepted(ask(mad, permissive_lid, whom), attribute, whom);
}

std::optional<Json> Client::get_counters(uint16_t lid, uint8_t port, const Attribute& attribute) {
  const std::string whom = fmt::format("LID {}", lid);
  Bytes mad = request(performance_class, attribute, 0);
  mad[at::port_select] = port;
  mad = ask(mad, lid, whom);
  if (status_of(mad) == unsupported_status) {
    return std::nullopt;
  }
  return accepted(mad, attribute, whom);
}

Json Client::get_table(const Attribute& attribute, uint64_t component_mask, const Bytes& match) {
  await_manager();
  const rdmadev_sa_query_attr attr{.size = sizeof attr,
                                   .attribute = attribute.id,
                                   .component_mask = component_mask,
                                   .record = match.data(),
                                   .record_size = match.size(),
                                   .timeout_ms = patience_.timeout_ms,
                                   .retries = patience_.retries};
  check(rdmadev_sa_query(agent_, &attr));
  const rdmadev::MadMessage response = await_response("the subnet administrator");
  size_t count = 0;
  size_t size = 0;
  check(rdmadev_sa_records(response.get(), &count, &size));
  Json table = Json::array();
  Bytes record(size);
  for (size_t index = 0; index < count; ++index) {
    rdmadev_mad_read(response.get(), rdmadev_mad_header_size(sa_class) + index * size,
                     record.data(), size);
    table.push_back(decode(attribute, record));
  }
  return table;
}

}  // namespace mad
