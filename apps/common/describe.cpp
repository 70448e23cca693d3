#include "apps/common/describe.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/common/failure.hpp"

namespace app {
namespace {

using Json = nlohmann::ordered_json;

// Each row is added once, and becomes a line of the text and a member of the JSON object.
struct Rows {
  void line(std::string_view label, std::string_view shown) {
    text += fmt::format("{:{}}{:<{}}{}\n", "", 4 * depth, fmt::format("{}:", label), 32 - 4 * depth,
                        shown);
  }
  void add(const std::string& key, Json value, std::string_view shown) {
    line(key, shown);
    json[key] = std::move(value);
  }
  template <class Value>
  void add(const std::string& key, const Value& value) {
    add(key, value, fmt::to_string(value));
  }
  template <class List>
  void add_list(const std::string& key, const List& values, std::string_view label = {}) {
    line(label.empty() ? key : label, fmt::to_string(fmt::join(values, " ")));
    json[key] = values;
  }

  int depth = 0;
  std::string text;
  Json json = Json::object();
};

std::vector<std::string_view> capability_names(uint64_t capabilities) {
  constexpr std::pair<rdmadev_capability, std::string_view> names[] = {
      {RDMADEV_CAP_UC, "UC"},
      {RDMADEV_CAP_UD, "UD"},
      {RDMADEV_CAP_XRC, "XRC"},
      {RDMADEV_CAP_ATOMIC, "ATOMIC"},
      {RDMADEV_CAP_MASKED_ATOMIC, "MASKED_ATOMIC"},
      {RDMADEV_CAP_SRQ, "SRQ"},
      {RDMADEV_CAP_TAG_MATCHING, "TAG_MATCHING"},
      {RDMADEV_CAP_FAST_REG, "FAST_REG"},
      {RDMADEV_CAP_INDIRECT_MR, "INDIRECT_MR"},
      {RDMADEV_CAP_MW_TYPE_1, "MW_TYPE_1"},
      {RDMADEV_CAP_MW_TYPE_2, "MW_TYPE_2"},
      {RDMADEV_CAP_RESIZE_CQ, "RESIZE_CQ"}};
  std::vector<std::string_view> present = {"RC"};
  for (const auto& [bit, name] : names) {
    if ((capabilities & bit) != 0) {
      present.push_back(name);
    }
  }
  return present;
}

// One text, unless the two directions differ.
std::string each_way(const std::string& rx, const std::string& tx) {
  return rx == tx ? rx : fmt::format("rx {}, tx {}", rx, tx);
}

std::vector<unsigned> priorities_in(uint8_t bits) {
  std::vector<unsigned> priorities;
  for (unsigned priority = 0; bits >> priority != 0; ++priority) {
    if ((bits >> priority & 1) != 0) {
      priorities.push_back(priority);
    }
  }
  return priorities;
}

std::string priority_list(uint8_t bits) {
  return bits == 0 ? "off" : fmt::to_string(fmt::join(priorities_in(bits), ","));
}

// As "0-7:0 8-15:1 16:3".
std::string dscp_runs(std::span<const uint8_t> priorities) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < priorities.size(); first = ++last) {
    while (last + 1 < priorities.size() && priorities[last + 1] == priorities[first]) {
      ++last;
    }
    runs.push_back(first == last ? fmt::format("{}:{}", first, priorities[first])
                                 : fmt::format("{}-{}:{}", first, last, priorities[first]));
  }
  return fmt::format("{}", fmt::join(runs, " "));
}

// The rows bear the names of the device keys, and the counters those of ethtool -S.
void add_ethernet(Rows& rows, const rdmadev_ethernet_info& port, uint32_t speed_mbps) {
  constexpr std::array fec_names = {"auto", "off", "baser", "rs", "llrs"};
  const auto on_off = [](uint8_t flag) { return flag != 0 ? "on" : "off"; };
  if (speed_mbps != 0) {
    rows.add("speed", speed_mbps, fmt::format("{} Mb/s", speed_mbps));
  } else {
    rows.add("speed", nullptr, "unknown");
  }
  if ((port.known & RDMADEV_ETHERNET_LINK_MODES) != 0) {
    rows.add_list("allowed_speeds",
                  std::vector<uint32_t>(port.speeds_mbps, std::ranges::find(port.speeds_mbps, 0U)));
    rows.add("autoneg", port.autoneg != 0, on_off(port.autoneg));
  }
  if ((port.known & RDMADEV_ETHERNET_FEC) != 0) {
    rows.add("fec", fec_names.at(port.fec));
    if (port.active_fec != RDMADEV_FEC_AUTO) {
      rows.add("active_fec", fec_names.at(port.active_fec));
    } else {
      rows.add("active_fec", nullptr, "unknown");
    }
  }
  if ((port.known & RDMADEV_ETHERNET_FLOW_CONTROL) != 0) {
    rows.add("pfc", {{"rx", priorities_in(port.pfc_rx)}, {"tx", priorities_in(port.pfc_tx)}},
             each_way(priority_list(port.pfc_rx), priority_list(port.pfc_tx)));
    rows.add("global_pause", {{"rx", port.pause_rx != 0}, {"tx", port.pause_tx != 0}},
             each_way(on_off(port.pause_rx), on_off(port.pause_tx)));
  }
  if ((port.known & RDMADEV_ETHERNET_TRUST) != 0) {
    rows.add("trust", port.trust == RDMADEV_TRUST_DSCP ? "dscp" : "pcp");
  }
  rows.add("dscp_map", port.dscp_priority, dscp_runs(port.dscp_priority));
  if ((port.known & RDMADEV_ETHERNET_PAUSE_COUNTS) != 0) {
    rows.add("rx_pause_ctrl_phy", port.rx_pause_ctrl_phy);
    rows.add("tx_pause_ctrl_phy", port.tx_pause_ctrl_phy);
    rows.add_list("rx_prio_pause", port.rx_prio_pause, "rx_prio0-7_pause");
    rows.add_list("tx_prio_pause", port.tx_prio_pause, "tx_prio0-7_pause");
  }
}

void add_gids(Rows& rows, const Device& device, const rdmadev_port_info& port) {
  Json& gids = rows.json["gids"] = Json::array();
  for (uint32_t index = 0; index < port.gid_count; ++index) {
    const rdmadev_gid gid = device.gid(index);
    std::string shown = gid_text(gid);
    Json entry = {{"index", index}, {"gid", shown}};
    if (port.link_layer == RDMADEV_LINK_LAYER_ETHERNET) {
      entry["roce_version"] = port.roce_version;
      shown += fmt::format(", RoCE v{}", port.roce_version);
    } else if (std::ranges::none_of(gid.raw + 8, gid.raw + 16, std::identity{})) {
      continue;  // an InfiniBand port's table is mostly empty
    }
    rows.line(fmt::format("GID[{:3}]", index), shown);
    gids.push_back(std::move(entry));
  }
}

void add_port(Rows& rows, const Device& device) {
  constexpr std::array states = {"DOWN", "INIT", "ARMED", "ACTIVE"};
  const rdmadev_port_info port = device.port();
  rows.add("port", 1);
  ++rows.depth;
  const std::string state = fmt::format("PORT_{}", states.at(port.state - 1));
  rows.add("state", state, fmt::format("{} ({})", state, port.state));
  rows.add("active_mtu", port.active_mtu);
  if (port.link_layer == RDMADEV_LINK_LAYER_ETHERNET) {
    rows.add("link_layer", "Ethernet");
    rows.add("mac", fmt::format("{:02x}", fmt::join(port.mac, ":")));
    add_ethernet(rows, device.ethernet(), port.speed_mbps);
  } else {
    rows.add("link_layer", "InfiniBand");
    rows.add("port_lid", port.lid);
  }
  add_gids(rows, device, port);
}

Rows rows_of(const Device& device) {
  const rdmadev_info& info = device.info();
  const auto quarter = [&](int index) { return info.node_guid >> (48 - 16 * index) & 0xffff; };
  Rows rows;
  rows.add("hca_id", std::string{info.name});
  ++rows.depth;
  rows.add("driver", std::string{info.driver});
  rows.add("fw_ver", std::string{info.fw_ver});
  rows.add("node_guid", fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", quarter(0), quarter(1),
                                    quarter(2), quarter(3)));
  rows.add("vendor_id", info.vendor_id, fmt::format("{:#06x}", info.vendor_id));
  rows.add("vendor_part_id", info.device_id);
  if (info.numa_node >= 0) {
    rows.add("numa_node", info.numa_node);
  } else {
    rows.add("numa_node", nullptr, "unknown");
  }
  rows.add("doorbell", info.doorbell == RDMADEV_DOORBELL_MMIO ? "MMIO" : "trapped");
  if (info.max_blueflame != 0) {
    rows.add("blueflame", {{"max_bytes", info.max_blueflame}, {"why_not", nullptr}},
             fmt::format("up to {} bytes; write-combining was proved", info.max_blueflame));
  } else {
    rows.add("blueflame", {{"max_bytes", 0}, {"why_not", std::string{info.no_blueflame}}},
             fmt::format("no: {}", info.no_blueflame));
  }
  rows.add_list("capabilities", capability_names(info.capabilities));
  const std::pair<const char*, uint64_t> limits[] = {
      {"max_msg_sz", info.max_msg_sz},
      {"max_qp", info.max_qp},
      {"max_qp_wr", info.max_qp_wr},
      {"max_sge", info.max_sge},
      {"max_inline_data", info.max_inline_data},
      {"max_qp_rd_atom", info.max_qp_rd_atom},
      {"max_qp_init_rd_atom", info.max_qp_init_rd_atom},
      {"max_res_rd_atom", info.max_res_rd_atom},
      {"max_pd", info.max_pd},
      {"max_ah", info.max_ah},
      {"max_gids", info.max_gids},
      {"max_cq", info.max_cq},
      {"max_cqe", info.max_cqe},
      {"max_mr", info.max_mr},
      {"max_fast_reg_pages", info.max_fast_reg_pages},
      {"max_mr_size", info.max_mr_size},
      {"max_mr_ranges", info.max_mr_ranges},
      {"max_mw", info.max_mw},
      {"max_srq", info.max_srq},
      {"max_srq_wr", info.max_srq_wr},
      {"max_srq_sge", info.max_srq_sge},
      {"max_tags", info.max_tags},
      {"max_tag_ops", info.max_tag_ops}};
  for (const auto& [name, limit] : limits) {
    rows.add(name, limit);
  }
  add_port(rows, device);
  return rows;
}

template <class Owner>
Counters read_all(Owner* owner, int (*read)(Owner*, rdmadev_counter*, uint32_t*)) {
  for (Counters counters(128);;) {
    uint32_t count = counters.size();
    check(read(owner, counters.data(), &count));
    const bool whole = count <= counters.size();
    counters.resize(count);
    if (whole) {
      return counters;
    }
  }
}

}  // namespace

std::string gid_text(const rdmadev_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  const std::string text = inet_ntop(AF_INET6, gid.raw, buffer.data(), buffer.size());
  constexpr std::string_view mapped = "::ffff:";
  return text.starts_with(mapped) ? text.substr(mapped.size()) : text;
}

std::string describe(const Device& device) { return rows_of(device).text; }
Json describe_as_json(const Device& device) { return rows_of(device).json; }

Counters read_counters(rdmadev_device* device) { return read_all(device, rdmadev_port_counters); }
Counters read_counters(rdmadev_qp* qp) { return read_all(qp, rdmadev_qp_counters); }

std::string describe(const Counters& counters, bool hide_zeros) {
  std::string text;
  for (const rdmadev_counter& counter : counters) {
    if (counter.value != 0 || !hide_zeros) {
      text += fmt::format("  {}: {}\n", counter.name, counter.value);
    }
  }
  return text;
}

}  // namespace app
