// Ports, agents, and the MADs that pass through them.
#include <endian.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>
#include <poll.h>
#include <rdmadev_mad.h>

#include <map>
#include <memory>
#include <unordered_map>

#include "lib/compat/mailbox.hpp"
#include "lib/compat/umad/port.hpp"

namespace compat::umad {
namespace {

constexpr uint32_t default_oui = 0x001405;
// As the kernel does, a port drops requests when its program has left this many unread.
constexpr size_t longest_backlog = 200'000;

struct FreeMessage {
  void operator()(rdmadev_mad_message* message) const { rdmadev_mad_free(message); }
};

// What umad_recv() gives: a message, or the header of a send that has failed.
struct Arrival {
  uint32_t agent_id = 0;
  uint32_t status = 0;
  ib_mad_addr_t address{};
  umad_hdr header{};
  std::unique_ptr<rdmadev_mad_message, FreeMessage> message;

  size_t length() const { return message ? rdmadev_mad_length(message.get()) : sizeof header; }
};

struct Agent {
  rdmadev_mad_agent* native = nullptr;
  bool has_rmpp = false;
  uint64_t sends = 0;
  std::unordered_map<uint64_t, Arrival> if_failed;  // by the number of the send
};

struct OpenPort {
  Mailbox<Arrival> arrivals{Writable::always};
  std::map<uint32_t, Agent> agents;
};

struct Ports {
  std::mutex mutex;  // guards the agents too
  std::map<int, std::shared_ptr<OpenPort>> by_descriptor;
};

Ports& ports() {
  static auto* const instance = new Ports;
  return *instance;
}

// These two need the lock.
const std::shared_ptr<OpenPort>& port_at(int descriptor) {
  const auto found = ports().by_descriptor.find(descriptor);
  require(found != ports().by_descriptor.end(), EBADF, "umad_open_port() did not give that port");
  return found->second;
}

Agent& agent_at(int descriptor, int agent_id) {
  auto& agents = port_at(descriptor)->agents;
  const auto found = agents.find(agent_id);
  require(found != agents.end(), EINVAL, "the port has no such agent");
  return found->second;
}

rdmadev_mad_address native_address(const ib_mad_addr_t& from) {
  rdmadev_mad_address to{.path = {.dlid = be16toh(from.lid), .sl = from.sl},
                         .qp_num = be32toh(from.qpn),
                         .pkey_index = from.pkey_index,
                         .path_bits = from.path_bits};
  if (from.grh_present != 0) {
    std::ranges::copy(from.gid, to.path.dgid.raw);
    to.path.flow_label = be32toh(from.flow_label);
    to.path.sgid_index = from.gid_index;
    to.path.hop_limit = from.hop_limit;
    to.path.traffic_class = from.traffic_class;
  }
  return to;
}

ib_mad_addr_t visible_address(const rdmadev_mad_address& from) {
  ib_mad_addr_t to{.qpn = htobe32(from.qp_num),
                   .lid = htobe16(from.path.dlid),
                   .sl = from.path.sl,
                   .path_bits = from.path_bits,
                   .grh_present = address_of(from.path).is_global,
                   .gid_index = from.path.sgid_index,
                   .hop_limit = from.path.hop_limit,
                   .traffic_class = from.path.traffic_class,
                   .flow_label = htobe32(from.path.flow_label),
                   .pkey_index = from.pkey_index};
  std::ranges::copy(from.path.dgid.raw, to.gid);
  return to;
}

void deliver(OpenPort& port, uint32_t agent_id, Agent& agent, const rdmadev_mad_event& event) {
  Arrival arrival{.agent_id = agent_id};
  arrival.message.reset(event.message);
  const bool ends_send = event.type == RDMADEV_MAD_EVENT_DONE;
  const auto send =
      ends_send ? agent.if_failed.extract(event.wr_id) : decltype(agent.if_failed)::node_type{};
  if (arrival.message && (ends_send || port.arrivals.size() < longest_backlog)) {
    arrival.address = visible_address(*rdmadev_mad_source(event.message));
    port.arrivals.push(std::move(arrival));
  } else if (event.status != 0 && send) {
    port.arrivals.push(std::move(send.mapped()));
  }
}

bool forward_arrivals() {
  const std::lock_guard lock{ports().mutex};
  bool found = false;
  for (const auto& [descriptor, port] : ports().by_descriptor) {
    for (auto& [id, agent] : port->agents) {
      for (rdmadev_mad_event event; rdmadev_mad_poll(agent.native, &event, 1) == 1; found = true) {
        deliver(*port, id, agent, event);
      }
    }
  }
  return found;
}

// Gives the agent's id, or a negative errno.
int register_agent(int descriptor, const umad_reg_attr& attr) {
  int id = 0;
  const int error = errno_of([&] {
    const bool has_rmpp = attr.rmpp_version != 0 && (attr.flags & UMAD_USER_RMPP) == 0;
    const bool has_oui = attr.mgmt_class >= UMAD_CLASS_VENDOR_RANGE2_START &&
                         attr.mgmt_class <= UMAD_CLASS_VENDOR_RANGE2_END;
    const rdmadev_mad_agent_attr wanted{.size = sizeof wanted,
                                        .flags = has_rmpp ? +RDMADEV_MAD_AGENT_RMPP : 0U,
                                        .method_mask = {attr.method_mask[0], attr.method_mask[1]},
                                        .oui = has_oui ? attr.oui : 0,
                                        .mgmt_class = attr.mgmt_class,
                                        .class_version = attr.mgmt_class_version};
    const std::lock_guard lock{ports().mutex};
    auto& agents = port_at(descriptor)->agents;
    while (agents.contains(id)) {
      ++id;
    }
    // Programs keep their agents in arrays of this size.
    require(id < UMAD_CA_MAX_AGENTS, ENOMEM, "a port has at most 32 agents");
    Agent agent{.has_rmpp = has_rmpp};
    check(rdmadev_mad_register(device(), &wanted, &agent.native));
    agents[id] = std::move(agent);
  });
  return error != 0 ? -error : id;
}

int register_classic(int descriptor, umad_reg_attr attr, const long* method_mask) {
  if (method_mask != nullptr) {
    std::memcpy(attr.method_mask, method_mask, sizeof attr.method_mask);
  }
  const int id = register_agent(descriptor, attr);
  return id >= 0 ? id : -EPERM;
}

void send_mad(Agent& agent, const ib_user_mad& umad, size_t length, int timeout_ms, int retries) {
  require(length >= sizeof(umad_hdr), EINVAL, "a MAD has a header of 24 bytes");
  Arrival failure{.agent_id = umad.agent_id, .status = ETIMEDOUT, .address = umad.addr};
  std::memcpy(&failure.header, umad.data, sizeof failure.header);
  const bool is_rmpp = agent.has_rmpp && length >= sizeof(umad_hdr) + sizeof(umad_rmpp_hdr) &&
                       (umad.data[offsetof(umad_rmpp_packet, rmpp_hdr.rmpp_rtime_flags)] &
                        UMAD_RMPP_FLAG_ACTIVE) != 0;
  const iovec whole{const_cast<uint8_t*>(umad.data), length};
  const rdmadev_mad_send_attr attr{.size = sizeof attr,
                                   .flags = is_rmpp ? +RDMADEV_MAD_SEND_RMPP : 0U,
                                   .wr_id = ++agent.sends,
                                   .to = native_address(umad.addr),
                                   .iov = &whole,
                                   .iov_count = 1,
                                   // A negative timeout waits for ever.
                                   .timeout_ms = static_cast<uint32_t>(timeout_ms),
                                   .retries = static_cast<uint32_t>(retries)};
  check(rdmadev_mad_send(agent.native, &attr));
  agent.if_failed[attr.wr_id] = std::move(failure);
}

// Leaves a message that does not fit where it is, and tells its length.
bool copy_out(const Arrival& arrival, ib_user_mad& umad, int& length) {
  const size_t room = std::max(length, 0);
  length = static_cast<int>(arrival.length());
  umad.agent_id = arrival.agent_id;
  umad.status = arrival.status;
  umad.timeout_ms = umad.retries = 0;
  umad.length = sizeof umad + length;
  umad.addr = arrival.address;
  if (arrival.message) {
    rdmadev_mad_read(arrival.message.get(), 0, umad.data, room);
  } else {
    std::memcpy(umad.data, &arrival.header, std::min(room, sizeof arrival.header));
  }
  return arrival.length() <= room;
}

}  // namespace
}  // namespace compat::umad

using namespace compat;
using namespace compat::umad;

int umad_open_port(const char* ca_name, int portnum) {
  int descriptor = -1;
  const int error = errno_of([&] {
    check_names(ca_name, portnum);
    check(rdmadev_mad_start(device()));
    static std::once_flag once;
    std::call_once(once, [] { watch(forward_arrivals); });
    auto port = std::make_shared<OpenPort>();
    descriptor = port->arrivals.descriptor();
    fcntl(descriptor, F_SETFL, O_NONBLOCK);
    const std::lock_guard lock{ports().mutex};
    ports().by_descriptor[descriptor] = std::move(port);
  });
  return error != 0 ? -error : descriptor;
}

int umad_close_port(int portid) {
  return -errno_of_cleanup([&] {
    const std::lock_guard lock{ports().mutex};
    for (const auto& [id, agent] : port_at(portid)->agents) {
      rdmadev_mad_unregister(agent.native);
    }
    ports().by_descriptor.erase(portid);
  });
}

int umad_get_fd(int portid) { return portid; }

int umad_register(int portid, int mgmt_class, int mgmt_version, uint8_t rmpp_version,
                  long method_mask[16 / sizeof(long)]) {
  return register_classic(portid,
                          {.mgmt_class = static_cast<uint8_t>(mgmt_class),
                           .mgmt_class_version = static_cast<uint8_t>(mgmt_version),
                           .oui = default_oui,
                           .rmpp_version = rmpp_version},
                          method_mask);
}

int umad_register_oui(int portid, int mgmt_class, uint8_t rmpp_version, uint8_t oui[3],
                      long method_mask[16 / sizeof(long)]) {
  if (mgmt_class < UMAD_CLASS_VENDOR_RANGE2_START || mgmt_class > UMAD_CLASS_VENDOR_RANGE2_END) {
    return -EINVAL;
  }
  return register_classic(portid,
                          {.mgmt_class = static_cast<uint8_t>(mgmt_class),
                           .mgmt_class_version = 1,
                           .oui = static_cast<uint32_t>(oui[0] << 16 | oui[1] << 8 | oui[2]),
                           .rmpp_version = rmpp_version},
                          method_mask);
}

int umad_register2(int port_fd, umad_reg_attr* attr, uint32_t* agent_id) {
  if (attr == nullptr || agent_id == nullptr) {
    return EINVAL;
  }
  if ((attr->flags & ~UMAD_USER_RMPP) != 0) {
    attr->flags = UMAD_USER_RMPP;
    return EINVAL;
  }
  const int id = register_agent(port_fd, *attr);
  if (id < 0) {
    return -id;
  }
  *agent_id = id;
  return 0;
}

int umad_unregister(int portid, int agentid) {
  return -errno_of_cleanup([&] {
    const std::lock_guard lock{ports().mutex};
    check(rdmadev_mad_unregister(agent_at(portid, agentid).native));
    port_at(portid)->agents.erase(agentid);
  });
}

int umad_send(int portid, int agentid, void* umad, int length, int timeout_ms, int retries) {
  auto& sent = *static_cast<ib_user_mad*>(umad);
  sent.agent_id = agentid;
  sent.timeout_ms = timeout_ms;
  sent.retries = retries;
  const int error = errno_of([&] {
    const std::lock_guard lock{ports().mutex};
    send_mad(agent_at(portid, agentid), sent, std::max(length, 0), timeout_ms, retries);
    // A MAD for this port's own agents never reaches the device, so it wakes nobody.
    rdmadev_progress(device());
  });
  errno_of(forward_arrivals);
  errno = error;
  return error == 0 ? 0 : -EIO;
}

int umad_poll(int portid, int timeout_ms) {
  pollfd input{.fd = portid, .events = POLLIN};
  const int ready = poll(&input, 1, timeout_ms);
  return ready == 1 ? 0 : ready == 0 ? -ETIMEDOUT : -EIO;
}

int umad_recv(int portid, void* umad, int* length, int timeout_ms) {
  errno = 0;
  if (const int waited = timeout_ms != 0 ? umad_poll(portid, timeout_ms) : 0) {
    errno = errno != 0 ? errno : -waited;
    return waited;
  }
  auto* const received = static_cast<ib_user_mad*>(umad);
  int outcome = EAGAIN;
  const int error = errno_of([&] {
    require(umad != nullptr && length != nullptr, EINVAL, "an argument is NULL");
    const std::lock_guard lock{ports().mutex};
    port_at(portid)->arrivals.offer([&](const Arrival& oldest) {
      outcome = copy_out(oldest, *received, *length) ? 0 : ENOSPC;
      return outcome == 0;
    });
  });
  errno = error != 0 ? error : outcome;
  return errno != 0 ? -errno : static_cast<int>(received->agent_id);
}
