// Sending one MAD, or a file by RMPP.
#include <arpa/inet.h>
#include <rdmadev_net.h>

#include <cstring>
#include <fstream>

#include "apps/testpmd/script.hpp"
#include "apps/testpmd/session.hpp"

namespace testpmd {
namespace {

// The library ends every lookup and every send by itself.
constexpr std::chrono::hours no_limit{24};

rdmadev_path path_to(Session& session, const app::Device& from, const std::string& address) {
  if (parse_quantity(address)) {
    return session.device(address).path();
  }
  const bool ethernet = from.port().link_layer == RDMADEV_LINK_LAYER_ETHERNET;
  if (!ethernet) {
    constexpr uint64_t max_unicast_lid = 0xbfff;
    const uint64_t lid =
        address.starts_with("lid:") ? parse_quantity(address.substr(4)).value_or(0) : 0;
    if (lid == 0 || lid > max_unicast_lid) {
      fail("{:?} is neither a device number nor a LID, such as lid:2", address);
    }
    return {.dlid = static_cast<uint16_t>(lid)};
  }
  rdmadev_path path{.sgid_index = RDMADEV_NET_ANY_GID};
  if (inet_pton(AF_INET6, address.c_str(), path.dgid.raw) != 1 &&
      inet_pton(AF_INET6, ("::ffff:" + address).c_str(), path.dgid.raw) != 1) {
    fail("{:?} is neither a device number nor an IP address", address);
  }
  int status = 0;
  session.wait_until(no_limit, [&] {
    return (status = rdmadev_net_resolve(from.handle(), &path)) != -EINPROGRESS;
  });
  check(status);
  return path;
}

// The call begins with DEV and ADDRESS. Returns the response, if there is one.
MadMessage exchange(Session& session, const Call& call, rdmadev_mad_send_attr how,
                    const MadHeader& header, std::string_view data) {
  const app::Device& from = session.device(call[0]);
  const MadAgent agent(from.handle(), header.mgmt_class);
  how.to.path = path_to(session, from, call[1]);
  agent.send(how, header, std::as_bytes(std::span{data}));
  std::optional<MadAgent::Event> event;
  session.wait_until(no_limit, [&] { return (event = agent.poll()) && event->ends_send; });
  if (!event->failure.empty()) {
    fail("sending to {} failed: {}", call[1], event->failure);
  }
  return std::move(event->message);
}

void send_mad(Session& session, const Call& call) {
  MadHeader header{.transaction = htobe64(session.objects.next_id())};
  header.mgmt_class = call.option("class", header.mgmt_class, 1, UINT8_MAX);
  header.method = call.option("method", header.method, 1, method_response - 1);
  header.attribute = htobe16(call.option("attribute", be16toh(header.attribute), 0, UINT16_MAX));
  header.modifier = htobe32(call.option("modifier", 0, 0, UINT32_MAX));
  const uint32_t timeout_ms =
      call.option("timeout", header.method == method_send ? 0 : 1000, 0, 60'000);
  const MadMessage response = exchange(session, call, {.timeout_ms = timeout_ms, .retries = 2},
                                       header, call.option("data").value_or(""));
  if (!response) {
    fmt::print("Sent, with no response expected.\n");
    return;
  }
  const MadHeader answer = MadHeader::of(response.get());
  const std::vector<std::byte> data = data_of(response.get());
  fmt::print("Response: method {:#x}, status {:#x}, attribute {:#x}, {} bytes\n{}", answer.method,
             be16toh(answer.status), be16toh(answer.attribute), data.size(), hex_dump(data));
}

void send_rmpp(Session& session, const Call& call) {
  const auto limits = app::query(rdmadev_mad_set_limits, session.device(call[0]).handle());
  const std::string data = read_file(call[2], limits.max_transfer);
  exchange(session, call, {.flags = RDMADEV_MAD_SEND_RMPP, .retries = 5},
           {.method = method_send, .transaction = htobe64(session.objects.next_id())}, data);
  fmt::print("The peer has acknowledged all {} bytes.\n", data.size());
}

void save_rmpp(Session& session, const Call& call) {
  const rdmadev_mad_message* message =
      session.mad_servers[session.device_number(call[0])].last_message();
  if (message == nullptr) {
    fail("device {} has received nothing yet", call[0]);
  }
  const std::vector<std::byte> data = data_of(message);
  std::ofstream file(call[1], std::ios::binary);
  file.write(reinterpret_cast<const char*>(data.data()), std::ssize(data));
  file.close();
  if (!file) {
    fail("cannot write {}: {}", call[1], std::strerror(errno));
  }
  fmt::print("Saved {} bytes.\n", data.size());
}

}  // namespace

std::span<const Command> mad_commands() {
  static const Command commands[] = {
      {"send mad DEV ADDRESS [class N] [method N] [attribute N] [modifier N] [data TEXT] [timeout "
       "MS]",
       "Send one MAD, and print the response", send_mad},
      {"send rmpp DEV ADDRESS FILE", "Send a file as one RMPP transfer", send_rmpp},
      {"save rmpp DEV FILE", "Save the last one that a device received", save_rmpp},
  };
  return commands;
}

}  // namespace testpmd
