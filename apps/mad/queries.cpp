#include "apps/mad/queries.hpp"

#include "apps/common/failure.hpp"

namespace mad {
namespace {

Json query_node(Client& client, const Subject& subject) {
  Json node = client.get_subnet(subject.target, node_description);
  node.update(client.get_subnet(subject.target, node_info));
  return node;
}

Json query_port(Client& client, const Subject& subject) {
  return client.get_subnet(subject.target, port_info, subject.port.value_or(0));
}

Json query_counters(Client& client, const Subject& subject) {
  // Only a LID reaches performance management, and a switch keeps its LID in port 0.
  Json end_port = client.get_subnet(subject.target, port_info);
  if (end_port["lid"] == 0) {
    client.await_manager();
    end_port = client.get_subnet(subject.target, port_info);
  }
  const uint16_t lid = end_port["lid"];
  const uint8_t port = subject.port.value_or(end_port["local_port"]);
  std::optional<Json> counters = client.get_counters(lid, port, port_counters);
  if (!counters) {
    app::fail("LID {} keeps no port counters", lid);
  }
  // The 32-bit counts of traffic stop at their largest value within seconds.
  counters->update(client.get_counters(lid, port, port_counters_extended).value_or(Json::object()));
  return *counters;
}

template <const Attribute& Record>
Json query_table(Client& client, const Subject& /*subject*/) {
  return client.get_table(Record);
}

Json query_paths(Client& client, const Subject& /*subject*/) {
  constexpr size_t sgid_offset = 24;
  constexpr size_t path_count_offset = 49;
  constexpr uint64_t by_sgid_and_path_count = 1 << 3 | 1 << 12;
  // The manager may change the GID's prefix.
  client.await_manager();
  Bytes match(path_count_offset + 1);
  std::ranges::copy(client.own_gid().raw, &match[sgid_offset]);
  match[path_count_offset] = 1;
  return client.get_table(path_record, by_sgid_and_path_count, match);
}

}  // namespace

std::span<const Query> queries() {
  static constexpr Query all[] = {
      {"node", "A node's description, GUIDs and type", query_node},
      {"port", "A port's LID, state, width and speed", query_port},
      {"counters", "A port's traffic and errors", query_counters},
      {"sa-nodes", "The SA's table of nodes", query_table<node_record>},
      {"sa-ports", "The SA's table of ports", query_table<port_record>},
      {"sa-links", "The SA's table of links", query_table<link_record>},
      {"sa-paths", "The SA's path from this port to each port", query_paths},
  };
  return all;
}

}  // namespace mad
