// Probes of libibumad.
#include <endian.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_str.h>
#include <infiniband/umad_types.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <vector>

#include "test/probes/probe.hpp"

namespace probe::umad {
namespace {

constexpr int mad_size = 256;
constexpr int patience_ms = 5000;
// Neither Linux nor the card has an agent for these two.
constexpr uint8_t free_class = UMAD_CLASS_DEVICE_MGMT;
constexpr uint8_t vendor_class = 0x34;

// Most calls give a negative errno.
std::string outcome(int result) { return result >= 0 ? "ok" : "minus " + returned(-result); }

const char* adapter() { return device_name().c_str(); }

struct Port {
  Port() { must(descriptor < 0 ? -descriptor : 0); }
  Port(const Port&) = delete;
  ~Port() { umad_close_port(descriptor); }

  // With no methods it only sends, and gets the responses.
  int add_agent(uint8_t mgmt_class, bool takes_gets = false, uint8_t rmpp = 0) const {
    std::array<long, 16 / sizeof(long)> methods{1L << UMAD_METHOD_GET};
    return umad_register(descriptor, mgmt_class, 1, rmpp, takes_gets ? methods.data() : nullptr);
  }

  int descriptor = umad_open_port(adapter(), 1);
};

struct Message {
  explicit Message(int room = mad_size) : length(room), bytes(umad_size() + room) {}

  void* get() { return bytes.data(); }
  umad_hdr& header() { return *static_cast<umad_hdr*>(umad_get_mad(get())); }

  int send(const Port& port, int agent, int timeout = patience_ms, int retries = 0) {
    return umad_send(port.descriptor, agent, get(), length, timeout, retries);
  }
  int receive(const Port& port) { return umad_recv(port.descriptor, get(), &length, patience_ms); }

  std::string describe() {
    return std::to_string(length) + " bytes, status " + returned(umad_status(get())) + ", method " +
           std::to_string(header().method) + ", MAD status " +
           std::to_string(be16toh(header().status)) + ", transaction " +
           std::to_string(be64toh(header().tid) & UINT32_MAX) + ", QP " +
           std::to_string(be32toh(umad_get_mad_addr(get())->qpn));
  }

  int length;
  std::vector<uint8_t> bytes;
};

// A Get for the port itself.
Message request(uint8_t mgmt_class, int length = mad_size) {
  needs(is_infiniband(), "InfiniBand");
  umad_port_t port{};
  must(-umad_get_port(adapter(), 1, &port));
  Message message{length};
  message.header() = {.base_version = UMAD_BASE_VERSION,
                      .mgmt_class = mgmt_class,
                      .class_version = 1,
                      .method = UMAD_METHOD_GET,
                      .tid = htobe64(77)};
  umad_set_addr(message.get(), static_cast<int>(port.base_lid), 1, 0, UMAD_QKEY);
  umad_release_port(&port);
  return message;
}

std::string hex_of(const void* data, size_t size) {
  std::string text;
  for (size_t index = 0; index < size; ++index) {
    const uint8_t byte = static_cast<const uint8_t*>(data)[index];
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return text;
}

}  // namespace

PROBE(umad, idle_port) {
  const Port port;
  Message message;
  answer("poll", poll_events(umad_get_fd(port.descriptor)));
  answer_whether("it does not block", (fcntl(port.descriptor, F_GETFL) & O_NONBLOCK) != 0);
  answer("umad_poll", outcome(umad_poll(port.descriptor, 0)));
  answer("receive at once", outcome(umad_recv(port.descriptor, message.get(), &message.length, 0)));
  answer("receive", outcome(umad_recv(port.descriptor, message.get(), &message.length, 5)));
  answer("receive into null", outcome(umad_recv(port.descriptor, nullptr, &message.length, 0)));
  answer("close", umad_close_port(umad_open_port(adapter(), 0)));
}

PROBE(umad, lists) {
  answer("init", umad_init());
  char names[UMAD_MAX_DEVICES][UMAD_CA_NAME_LEN]{};
  const int count = umad_get_cas_names(names, UMAD_MAX_DEVICES);
  int found = 0;
  for (int index = 0; index < count; ++index) {
    found += device_name() == names[index] ? 1 : 0;
  }
  answer("among the names", found);
  umad_device_node* list = must(umad_get_ca_device_list());
  answer("sort", umad_sort_ca_device_list(&list, 0));
  int listed = 0;
  for (const umad_device_node* node = list; node != nullptr; node = node->next) {
    ++listed;
  }
  answer_whether("both list as many", listed == count);
  umad_free_ca_device_list(list);
  answer("done", umad_done());
}

PROBE(umad, adapter) {
  ibv_context* const context = open_device();
  ibv_device_attr device{};
  ibv_port_attr link{};
  ibv_gid gid{};
  must(ibv_query_device(context, &device));
  must(ibv_query_port(context, 1, &link));
  must(ibv_query_gid(context, 1, 0, &gid));
  must(ibv_close_device(context));

  umad_ca_t ca{};
  must(-umad_get_ca(adapter(), &ca));
  answer("node type", ca.node_type);
  answer("ports", ca.numports);
  answer_whether("name", device_name() == ca.ca_name);
  answer_whether("GUIDs",
                 ca.node_guid == device.node_guid && ca.system_guid == device.sys_image_guid);
  answer_whether("no port 0", ca.ports[0] == nullptr);
  const umad_port_t& port = *must(ca.ports[1]);
  answer("port number", port.portnum);
  answer("link layer", port.link_layer);
  answer("first P_Key", port.pkeys[0]);
  answer_whether(
      "as libibverbs says",
      port.state == link.state && port.phys_state == link.phys_state && port.base_lid == link.lid &&
          port.sm_lid == link.sm_lid && port.pkeys_size == link.pkey_tbl_len &&
          port.port_guid == gid.global.interface_id && port.gid_prefix == gid.global.subnet_prefix);
  std::array<__be64, 2> guids{1, 1};
  answer("port GUIDs", umad_get_ca_portguids(adapter(), guids.data(), guids.size()));
  answer_whether("they are 0 and the port's", guids[0] == 0 && guids[1] == port.port_guid);
  answer("too little room", outcome(umad_get_ca_portguids(adapter(), guids.data(), 1)));
  answer("release", umad_release_ca(&ca));
}

PROBE(umad, wrong_names) {
  umad_ca_t ca{};
  umad_port_t port{};
  __be64 guid = 0;
  std::array<char, 256> path{};
  answer("get_ca", outcome(umad_get_ca("nothing0", &ca)));
  answer("portguids", outcome(umad_get_ca_portguids("nothing0", &guid, 1)));
  for (const auto& [question, name, number] : {std::tuple{"adapter", "nothing0", 1},
                                               {"adapter and any port", "nothing0", 0},
                                               {"port", adapter(), 2}}) {
    const std::string wrong = question;
    answer(wrong + ", get_port", outcome(umad_get_port(name, number, &port)));
    answer(wrong + ", open_port", outcome(umad_open_port(name, number)));
    answer(wrong + ", issm", outcome(umad_get_issm_path(name, number, path.data(), path.size())));
  }
}

PROBE(umad, issm) {
  needs(is_infiniband(), "InfiniBand");
  const auto says_it_manages = [] {
    umad_port_t port{};
    must(-umad_get_port(adapter(), 1, &port));
    umad_release_port(&port);
    return (be32toh(port.capmask) & IBV_PORT_SM) != 0;
  };
  std::array<char, 256> path{};
  answer("path", outcome(umad_get_issm_path(adapter(), 1, path.data(), path.size())));
  answer_whether("before", says_it_manages());
  const int file = open(path.data(), O_RDWR | O_NONBLOCK);
  answer_whether("while it is open", eventually(says_it_manages));
  must(close(file));
  answer_whether("cleared", eventually([&] { return !says_it_manages(); }));
}

PROBE(umad, buffers) {
  // Until a port has been opened, libibumad takes the kernel for one without P_Key indexes.
  const Port port;
  answer("size", static_cast<int64_t>(umad_size()));
  void* const buffer = must(umad_alloc(1, umad_size() + mad_size));
  ib_mad_addr_t* const address = umad_get_mad_addr(buffer);
  answer("the MAD's offset", static_cast<char*>(umad_get_mad(buffer)) - static_cast<char*>(buffer));
  answer("status", umad_status(buffer));
  const auto show = [&](const char* call, int result) {
    answer(call, std::to_string(result) + " " + hex_of(address, sizeof *address));
  };
  ib_mad_addr_t global{
      .gid_index = 1, .hop_limit = 2, .traffic_class = 3, .gid = {4, 5}, .flow_label = 0x60708};
  show("set_addr", umad_set_addr(buffer, 0x102, 0x30405, 6, 0x708090a));
  show("set_addr_net", umad_set_addr_net(buffer, 0x102, 0x30405, 6, 0x708090a));
  show("set_grh", umad_set_grh(buffer, &global));
  show("set_grh to null", umad_set_grh(buffer, nullptr));
  show("set_pkey", umad_set_pkey(buffer, 9));
  answer("get_pkey", umad_get_pkey(buffer));
  umad_dump(buffer);
  umad_addr_dump(address);
  umad_free(buffer);
  answer("debug level", umad_debug(-1));
  answer("set it", umad_debug(1));
  answer("clear it", umad_debug(0));
}

PROBE(umad, names) {
  for (const int mgmt_class :
       {0x01, 0x03, 0x04, 0x05, 0x06, 0x07, 0x08, 0x09, 0x10, 0x21, 0x30, 0x50, 0x81}) {
    const std::string question = "class " + std::to_string(mgmt_class);
    std::string methods;
    std::string attributes;
    for (int code = 0; code < 0x100; ++code) {
      const std::string method = umad_method_str(mgmt_class, code);
      const std::string attribute = umad_attribute_str(mgmt_class, htobe16(code));
      methods += method[0] == '<' ? "" : std::to_string(code) + method + " ";
      attributes += attribute[0] == '<' ? "" : std::to_string(code) + attribute + " ";
    }
    answer(question, umad_class_str(mgmt_class));
    answer(question + " methods", methods);
    answer(question + " attributes", attributes);
  }
  for (int code = 0; code < 10; ++code) {
    answer("status " + std::to_string(code), umad_common_mad_status_str(htobe16(code << 2)));
    answer("SA status " + std::to_string(code), umad_sa_mad_status_str(htobe16(code << 8)));
  }
  answer("busy", umad_common_mad_status_str(htobe16(1)));
  answer("redirect", umad_common_mad_status_str(htobe16(2)));
}

PROBE(umad, register_agents) {
  const Port port;
  std::array<uint8_t, 3> oui{0, 1, 2};
  answer("first", port.add_agent(free_class, true));
  answer("the same methods", outcome(port.add_agent(free_class, true)));
  answer("no methods", port.add_agent(free_class));
  answer("subnet management", outcome(port.add_agent(UMAD_CLASS_SUBN_LID_ROUTED)));
  answer("a reserved class", outcome(port.add_agent(0x60)));
  answer("RMPP version 2", outcome(port.add_agent(UMAD_CLASS_SUBN_ADM, false, 2)));
  answer("RMPP where the class has none", outcome(port.add_agent(UMAD_CLASS_PERF_MGMT, false, 1)));
  answer("OUI", outcome(umad_register_oui(port.descriptor, vendor_class, 0, oui.data(), nullptr)));
  answer("OUI in another class",
         outcome(umad_register_oui(port.descriptor, free_class, 0, oui.data(), nullptr)));
  answer("unregister", returned(umad_unregister(port.descriptor, 0)));
  answer("unregister again", returned(umad_unregister(port.descriptor, 0)));
  answer("unregister 99", returned(umad_unregister(port.descriptor, 99)));
  answer("the number and the methods are free again", port.add_agent(free_class, true));
  int last = 0;
  for (int agent = 0; agent >= 0; agent = port.add_agent(free_class)) {
    last = agent;
  }
  answer("the last agent", last);
}

PROBE(umad, register2) {
  const Port port;
  uint32_t agent = 9;
  umad_reg_attr attr{.mgmt_class = vendor_class, .mgmt_class_version = 1};
  answer("no OUI", returned(umad_register2(port.descriptor, &attr, &agent)));
  attr.oui = 0x102;
  attr.flags = UINT32_MAX;
  answer("unknown flags", returned(umad_register2(port.descriptor, &attr, &agent)));
  answer("the flags that it knows", attr.flags);
  attr.method_mask[0] = 1 << UMAD_METHOD_GET;
  answer("register", returned(umad_register2(port.descriptor, &attr, &agent)));
  answer("agent", agent);
  answer("the same methods", returned(umad_register2(port.descriptor, &attr, &agent)));
  answer("null", returned(umad_register2(port.descriptor, nullptr, &agent)));
}

PROBE(umad, request_and_response) {
  Message sent = request(free_class);
  const Port client;
  const Port server;
  const int asker = client.add_agent(free_class);
  const int answerer = server.add_agent(free_class, true);
  answer("send", outcome(sent.send(client, asker)));
  answer("the same transaction again", outcome(sent.send(client, asker)));
  answer("umad_poll", outcome(umad_poll(server.descriptor, patience_ms)));
  answer("poll", poll_events(server.descriptor));
  Message small{100};
  answer("too little room", outcome(small.receive(server)));
  Message received;
  answer("the agent", received.receive(server));
  answer("request", received.describe());
  received.header().method = UMAD_METHOD_GET_RESP;
  umad_get_mad_addr(received.get())->qkey = htobe32(UMAD_QKEY);
  answer("respond", outcome(received.send(server, answerer, 0)));
  answer("the asker", received.receive(client));
  answer("response", received.describe());
  answer("an unknown agent", outcome(sent.send(client, 5)));
  sent.length = 10;
  answer("too short", outcome(sent.send(client, asker)));
}

PROBE(umad, no_response) {
  Message sent = request(free_class);
  const Port client;
  const int asker = client.add_agent(free_class);
  Message received;
  must(sent.send(client, asker));
  must(received.receive(client));
  answer("with no agent", received.describe());

  const Port server;
  must(server.add_agent(free_class, true));
  must(sent.send(client, asker, 50, 2));
  received = Message{};
  must(received.receive(client));
  answer("with a silent agent", received.describe());
  int copies = 0;
  for (received = Message{};
       umad_recv(server.descriptor, received.get(), &received.length, 20) == 0;) {
    ++copies;
  }
  answer("copies", copies);
}

PROBE(umad, node_info) {
  constexpr uint16_t node_info = 0x11;
  constexpr int permissive_lid = 0xffff;
  Message sent = request(UMAD_CLASS_SUBN_DIRECTED_ROUTE);
  const Port port;
  sent.header().attr_id = htobe16(node_info);
  // The directed route's two LIDs.
  std::memset(static_cast<char*>(umad_get_mad(sent.get())) + 32, 0xff, 4);
  umad_set_addr(sent.get(), permissive_lid, 0, 0, 0);
  must(sent.send(port, port.add_agent(UMAD_CLASS_SUBN_DIRECTED_ROUTE)));
  Message received;
  must(received.receive(port));
  answer("response", received.describe());
  answer("versions, type and ports",
         hex_of(static_cast<char*>(umad_get_mad(received.get())) + 64, 4));
}

PROBE(umad, long_message) {
  constexpr int length = 1000;
  Message sent = request(free_class, length);
  const Port client;
  const Port server;
  must(server.add_agent(free_class, true, UMAD_RMPP_VERSION));
  auto& packet = *static_cast<umad_rmpp_packet*>(umad_get_mad(sent.get()));
  packet.rmpp_hdr.rmpp_rtime_flags = UMAD_RMPP_FLAG_ACTIVE;
  sent.bytes.back() = 42;
  answer("send",
         outcome(sent.send(client, client.add_agent(free_class, false, UMAD_RMPP_VERSION))));
  Message small;
  answer("room for one MAD", outcome(small.receive(server)));
  answer("the length that it asks for", small.length);
  Message whole{length};
  answer("room for all", outcome(whole.receive(server)));
  answer("its last byte", whole.bytes.back());
}

}  // namespace probe::umad
