// Ports, agents, and the MADs that pass through them.
#include <endian.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>
#include <poll.h>
#include <rdmadev_mad.h>

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "lib/compat/mailbox.hpp"
#include "lib/compat/umad/port.hpp"
#include "lib/compat/verbs/query.hpp"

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
  uint32_t timeout_ms = 0;
  uint32_t retries = 0;
  ib_mad_addr_t address{};
  umad_hdr header{};
  std::unique_ptr<rdmadev_mad_message, FreeMessage> message;

  size_t length() const { return message ? rdmadev_mad_length(message.get()) : sizeof header; }
};

struct Agent {
  rdmadev_mad_agent* native = nullptr;
  bool has_rmpp = false;
  uint64_t sends = 0;
  // By the number of the send. It is what the program gets if no response comes.
  std::unordered_map<uint64_t, Arrival> if_failed;
  // Taken from the native agent. It stays here while the heap has no room to deliver it.
  std::optional<Arrival> undelivered;
};

struct OpenPort {
  DeviceUse device_use;
  Mailbox<Arrival> arrivals{Writable::always};
  std::map<uint32_t, Agent> agents;
};

struct Ports {
  std::mutex mutex;  // guards the agents too
  std::map<int, std::shared_ptr<OpenPort>> by_descriptor;
  std::array<std::once_flag, most_devices> is_watched;
};

Ports& ports() { return process_wide<Ports>(); }

// These two need the lock, and select the port's device.
const std::shared_ptr<OpenPort>& port_at(int descriptor) {
  const auto found = ports().by_descriptor.find(descriptor);
  require(found != ports().by_descriptor.end(), EBADF,
          "umad_open_port() did not give this process that port");
  select_device(found->second->device_use.device);
  return found->second;
}

Agent& agent_at(int descriptor, int agent_id, int not_registered = EINVAL) {
  auto& agents = port_at(descriptor)->agents;
  const auto found = agents.find(agent_id);
  const bool is_possible = agent_id >= 0 && agent_id < UMAD_CA_MAX_AGENTS;
  require(found != agents.end(), is_possible ? not_registered : EINVAL,
          "the port has no such agent");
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
    to.path.sgid_index = native_gid_index(from.gid_index);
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

// None for a send that has ended well, and for a request that finds the backlog full.
std::optional<Arrival> arrival_for(OpenPort& port, uint32_t agent_id,
                                   const rdmadev_mad_event& event) {
  Arrival arrival{.agent_id = agent_id};
  arrival.message.reset(event.message);
  const bool ends_send = event.type == RDMADEV_MAD_EVENT_DONE;
  auto& if_failed = port.agents.at(agent_id).if_failed;
  const auto send =
      ends_send ? if_failed.extract(event.wr_id) : decltype(Agent::if_failed)::node_type{};
  if (arrival.message && (ends_send || port.arrivals.size() < longest_backlog)) {
    arrival.address = visible_address(*rdmadev_mad_source(event.message));
    return arrival;
  }
  if (event.status == 0 || !send) {
    return std::nullopt;
  }
  const Arrival& sent = send.mapped();
  narrate(
      "umad_send by agent {}: the MAD of class {:#x} and attribute {:#x} to LID {}: {}", agent_id,
      sent.header.mgmt_class, be16toh(sent.header.attr_id), be16toh(sent.address.lid),
      event.status == -ETIMEDOUT ? "no response has come" : std::strerror(std::abs(event.status)));
  return std::move(send.mapped());
}

// With a full heap it throws, and goes on from there at its next call.
bool forward_arrivals_of(OpenPort& port, uint32_t agent_id, Agent& agent) {
  for (bool found = false;; found = true) {
    if (rdmadev_mad_event event; !agent.undelivered) {
      if (rdmadev_mad_poll(agent.native, &event, 1) != 1) {
        return found;
      }
      agent.undelivered = arrival_for(port, agent_id, event);
    }
    if (agent.undelivered) {
      port.arrivals.push(std::move(*agent.undelivered));
      agent.undelivered.reset();
    }
  }
}

// For the selected device's ports.
bool forward_arrivals() {
  const std::lock_guard lock{ports().mutex};
  bool found = false;
  for (const auto& [descriptor, port] : ports().by_descriptor) {
    if (port->device_use.device != selected_device()) {
      continue;
    }
    for (auto& [id, agent] : port->agents) {
      found |= forward_arrivals_of(*port, id, agent);
    }
  }
  return found;
}

// By the rules of Linux's ib_register_mad_agent().
void check_registration(const umad_reg_attr& attr) {
  constexpr uint8_t first_invalid_class = 0x50;
  constexpr uint8_t first_invalid_version = 0x83;
  const bool is_subnets = attr.mgmt_class == UMAD_CLASS_SUBN_LID_ROUTED ||
                          attr.mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
  require(!is_subnets || is_infiniband(), EPROTONOSUPPORT,
          "an Ethernet port has no subnet management");
  require(attr.rmpp_version <= UMAD_RMPP_VERSION, EINVAL, "the RMPP version must be 0 or 1");
  require(attr.mgmt_class == 0 || attr.mgmt_class_version < first_invalid_version, EINVAL,
          "the class version is too high");
  require(is_subnets || attr.mgmt_class < first_invalid_class, EINVAL, "the class is reserved");
  require(attr.mgmt_class != 0 || attr.flags == 0, EINVAL, "UMAD_USER_RMPP needs a class");
}

// Gives the agent's id, or a negative errno.
int register_agent(int descriptor, umad_reg_attr attr,
                   const char* function = __builtin_FUNCTION()) {
  int id = 0;
  const auto add = [&] {
    const std::lock_guard lock{ports().mutex};
    auto& agents = port_at(descriptor)->agents;
    check_registration(attr);
    if (attr.mgmt_class == 0) {
      attr.method_mask[0] = attr.method_mask[1] = 0;
    }
    const bool has_rmpp = attr.rmpp_version != 0 && (attr.flags & UMAD_USER_RMPP) == 0;
    const bool has_oui = attr.mgmt_class >= UMAD_CLASS_VENDOR_RANGE2_START &&
                         attr.mgmt_class <= UMAD_CLASS_VENDOR_RANGE2_END;
    require(!has_oui || attr.oui != 0, EINVAL, "classes 0x30 to 0x4f need an OUI");
    const rdmadev_mad_agent_attr wanted{.size = sizeof wanted,
                                        .flags = has_rmpp ? +RDMADEV_MAD_AGENT_RMPP : 0U,
                                        .method_mask = {attr.method_mask[0], attr.method_mask[1]},
                                        .oui = has_oui ? attr.oui : 0,
                                        .mgmt_class = attr.mgmt_class,
                                        .class_version = attr.mgmt_class_version};
    while (agents.contains(id)) {
      ++id;
    }
    // Programs keep their agents in arrays of this size.
    require(id < UMAD_CA_MAX_AGENTS, ENOMEM, "a port has at most 32 agents");
    Agent& agent = agents[id];
    agent.has_rmpp = has_rmpp;
    if (const int result = rdmadev_mad_register(device(), &wanted, &agent.native)) {
      agents.erase(id);
      check(result == -EADDRINUSE ? -EINVAL : result);
    }
  };
  const int error = errno_of(add, call_on_port(descriptor, function));
  return error != 0 ? -error : id;
}

int register_classic(int descriptor, umad_reg_attr attr, const long* method_mask,
                     const char* function = __builtin_FUNCTION()) {
  if (method_mask != nullptr) {
    std::memcpy(attr.method_mask, method_mask, sizeof attr.method_mask);
  }
  const int id = register_agent(descriptor, attr, function);
  return id >= 0 ? id : -EPERM;
}

void send_mad(Agent& agent, const ib_user_mad& umad, size_t length, int timeout_ms, int retries) {
  require(length >= sizeof(umad_hdr) + sizeof(umad_rmpp_hdr), EINVAL,
          "a MAD has at least 36 bytes");
  Arrival failure{.agent_id = umad.agent_id,
                  .status = ETIMEDOUT,
                  .timeout_ms = umad.timeout_ms,
                  .retries = umad.retries,
                  .address = umad.addr};
  std::memcpy(&failure.header, umad.data, sizeof failure.header);
  const bool is_rmpp =
      agent.has_rmpp && (umad.data[offsetof(umad_rmpp_packet, rmpp_hdr.rmpp_rtime_flags)] &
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
  agent.if_failed[attr.wr_id] = std::move(failure);
  if (const int result = rdmadev_mad_send(agent.native, &attr)) {
    agent.if_failed.erase(attr.wr_id);
    check(result == -EEXIST ? -EINVAL : result);
  }
}

// Gives 0 or errno. A message of several MADs that does not fit tells its length, with its first
// MAD.
int copy_out(const Arrival& arrival, ib_user_mad& umad, int& length) {
  const size_t room = std::max(length, 0);
  if (room < std::min<size_t>(arrival.length(), RDMADEV_MAD_SIZE)) {
    return EINVAL;
  }
  length = static_cast<int>(arrival.length());
  umad.agent_id = arrival.agent_id;
  umad.status = arrival.status;
  umad.timeout_ms = arrival.timeout_ms;
  umad.retries = arrival.retries;
  umad.length = sizeof umad + length;
  umad.addr = arrival.address;
  if (arrival.message) {
    rdmadev_mad_read(arrival.message.get(), 0, umad.data, room);
  } else {
    std::memcpy(umad.data, &arrival.header, sizeof arrival.header);
  }
  return arrival.length() <= room ? 0 : ENOSPC;
}

}  // namespace
}  // namespace compat::umad

using namespace compat;
using namespace compat::umad;

int umad_open_port(const char* ca_name, int portnum) {
  int descriptor = -1;
  const int error = errno_of([&] {
    select_adapter(ca_name, portnum, EINVAL);
    auto port = std::make_shared<OpenPort>();
    check(rdmadev_mad_start(device()));
    std::call_once(ports().is_watched[selected_device()], [] { watch(forward_arrivals); });
    descriptor = port->arrivals.descriptor();
    fcntl(descriptor, F_SETFL, O_NONBLOCK);
    const std::lock_guard lock{ports().mutex};
    ports().by_descriptor[descriptor] = std::move(port);
  });
  return error != 0 ? -error : descriptor;
}

int umad_close_port(int portid) {
  errno_of(
      [&] {
        const std::lock_guard lock{ports().mutex};
        for (const auto& [id, agent] : port_at(portid)->agents) {
          rdmadev_mad_unregister(agent.native);
        }
        ports().by_descriptor.erase(portid);
      },
      call_on_port(portid));
  // libibumad ignores what close() says.
  return 0;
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
  const int error = errno_of(
      [&] {
        const std::lock_guard lock{ports().mutex};
        check(rdmadev_mad_unregister(agent_at(portid, agentid).native));
        port_at(portid)->agents.erase(agentid);
      },
      call_on_port(portid));
  return error == 0 ? 0 : -1;
}

int umad_send(int portid, int agentid, void* umad, int length, int timeout_ms, int retries) {
  auto& sent = *static_cast<ib_user_mad*>(umad);
  sent.agent_id = agentid;
  sent.timeout_ms = timeout_ms;
  sent.retries = retries;
  DeviceNumber sender = 0;
  const int error = errno_of(
      [&] {
        const std::lock_guard lock{ports().mutex};
        send_mad(agent_at(portid, agentid, EIO), sent, std::max(length, 0), timeout_ms, retries);
        // A MAD for this port's own agents never reaches the device, so it wakes nobody.
        rdmadev_progress(device());
        sender = selected_device();
      },
      call_on_port(portid));
  errno_of([&] {
    select_device(sender);
    // With a full heap, the progress thread delivers them later.
    forward_arrivals();
  });
  errno = error;
  return error == 0 ? 0 : -EIO;
}

int umad_poll(int portid, int timeout_ms) {
  pollfd input{.fd = portid, .events = POLLIN};
  if (is_verbose() && timeout_ms < 0 && poll(&input, 1, 0) == 0) {
    const Uncancellable scope;
    call_on_port(portid, "umad_poll or umad_recv").say("waiting for a MAD, with no timeout");
  }
  const int ready = poll(&input, 1, timeout_ms);
  return ready == 1 ? 0 : ready == 0 ? -ETIMEDOUT : -EIO;
}

int umad_recv(int portid, void* umad, int* length, int timeout_ms) {
  if (umad == nullptr || length == nullptr) {
    return -errno_of([] { fail(EINVAL, "an argument is NULL"); }, call_on_port(portid));
  }
  errno = 0;
  if (const int waited = timeout_ms != 0 ? umad_poll(portid, timeout_ms) : 0) {
    errno = errno != 0 ? errno : -waited;
    return waited;
  }
  auto* const received = static_cast<ib_user_mad*>(umad);
  int outcome = EAGAIN;
  const int error = errno_of(
      [&] {
        const std::lock_guard lock{ports().mutex};
        port_at(portid)->arrivals.offer([&](const Arrival& oldest) {
          outcome = copy_out(oldest, *received, *length);
          return outcome == 0;
        });
        require(outcome == 0 || outcome == EAGAIN, outcome, "the buffer is too small for the MAD");
      },
      call_on_port(portid));
  errno = error != 0 ? error : outcome;
  return errno != 0 ? -errno : static_cast<int>(received->agent_id);
}
