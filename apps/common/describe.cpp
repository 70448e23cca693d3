#include "apps/common/describe.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "apps/common/failure.hpp"

namespace app {
namespace {

std::string capability_names(uint64_t capabilities) {
  constexpr std::pair<rdmadev_capability, std::string_view> names[] = {
      {RDMADEV_CAP_UC, "UC"},
      {RDMADEV_CAP_UD, "UD"},
      {RDMADEV_CAP_XRC, "XRC"},
      {RDMADEV_CAP_ATOMIC, "ATOMIC"},
      {RDMADEV_CAP_MASKED_ATOMIC, "MASKED_ATOMIC"},
      {RDMADEV_CAP_SRQ, "SRQ"},
      {RDMADEV_CAP_TAG_MATCHING, "TAG_MATCHING"},
      {RDMADEV_CAP_FAST_REG, "FAST_REG"},
      {RDMADEV_CAP_MW_TYPE_1, "MW_TYPE_1"},
      {RDMADEV_CAP_MW_TYPE_2, "MW_TYPE_2"},
      {RDMADEV_CAP_RESIZE_CQ, "RESIZE_CQ"}};
  std::string text = "RC";
  for (const auto& [bit, name] : names) {
    if ((capabilities & bit) != 0) {
      text += fmt::format(" {}", name);
    }
  }
  return text;
}

template <class Value>
std::string row(int depth, std::string_view name, const Value& value) {
  return fmt::format("{:{}}{:<{}}{}\n", "", 4 * depth, fmt::format("{}:", name), 32 - 4 * depth,
                     value);
}

// One text, unless the two directions differ.
std::string each_way(const std::string& rx, const std::string& tx) {
  return rx == tx ? rx : fmt::format("rx {}, tx {}", rx, tx);
}

std::string priority_list(uint8_t bits) {
  std::vector<unsigned> priorities;
  for (unsigned priority = 0; bits >> priority != 0; ++priority) {
    if ((bits >> priority & 1) != 0) {
      priorities.push_back(priority);
    }
  }
  return priorities.empty() ? "off" : fmt::format("{}", fmt::join(priorities, ","));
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
std::string describe_ethernet(const rdmadev_ethernet_info& port, uint32_t speed_mbps) {
  constexpr std::array fec_names = {"auto", "off", "baser", "rs", "llrs"};
  const auto on_off = [](uint8_t flag) { return flag != 0 ? "on" : "off"; };
  std::string text =
      row(2, "speed", speed_mbps != 0 ? fmt::format("{} Mb/s", speed_mbps) : "unknown");
  if ((port.known & RDMADEV_ETHERNET_LINK_MODES) != 0) {
    const std::span speeds{port.speeds_mbps, std::ranges::find(port.speeds_mbps, 0U)};
    text += row(2, "allowed_speeds", fmt::format("{}", fmt::join(speeds, " ")));
    text += row(2, "autoneg", on_off(port.autoneg));
  }
  if ((port.known & RDMADEV_ETHERNET_FEC) != 0) {
    text += row(2, "fec", fec_names.at(port.fec));
    text += row(2, "active_fec",
                port.active_fec == RDMADEV_FEC_AUTO ? "unknown" : fec_names.at(port.active_fec));
  }
  if ((port.known & RDMADEV_ETHERNET_FLOW_CONTROL) != 0) {
    text += row(2, "pfc", each_way(priority_list(port.pfc_rx), priority_list(port.pfc_tx)));
    text += row(2, "global_pause", each_way(on_off(port.pause_rx), on_off(port.pause_tx)));
  }
  if ((port.known & RDMADEV_ETHERNET_TRUST) != 0) {
    text += row(2, "trust", port.trust == RDMADEV_TRUST_DSCP ? "dscp" : "pcp");
  }
  text += row(2, "dscp_map", dscp_runs(port.dscp_priority));
  if ((port.known & RDMADEV_ETHERNET_PAUSE_COUNTS) != 0) {
    text += row(2, "rx_pause_ctrl_phy", port.rx_pause_ctrl_phy);
    text += row(2, "tx_pause_ctrl_phy", port.tx_pause_ctrl_phy);
    text += row(2, "rx_prio0-7_pause", fmt::format("{}", fmt::join(port.rx_prio_pause, " ")));
    text += row(2, "tx_prio0-7_pause", fmt::format("{}", fmt::join(port.tx_prio_pause, " ")));
  }
  return text;
}

std::string describe_port(const Device& device) {
  constexpr std::array states = {"DOWN", "INIT", "ARMED", "ACTIVE"};
  const rdmadev_port_info port = device.port();
  std::string text = row(1, "port", 1);
  text += row(2, "state", fmt::format("PORT_{} ({})", states.at(port.state - 1), port.state));
  text += row(2, "active_mtu", port.active_mtu);
  const bool ethernet = port.link_layer == RDMADEV_LINK_LAYER_ETHERNET;
  text += row(2, "link_layer", ethernet ? "Ethernet" : "InfiniBand");
  text += ethernet ? row(2, "mac", fmt::format("{:02x}", fmt::join(port.mac, ":")))
                   : row(2, "port_lid", port.lid);
  if (ethernet) {
    text += describe_ethernet(device.ethernet(), port.speed_mbps);
  }
  for (uint32_t index = 0; index < port.gid_count; ++index) {
    rdmadev_gid gid{};
    check(rdmadev_query_gid(device.handle(), index, &gid));
    // An InfiniBand port's table is mostly empty.
    if (ethernet || std::ranges::any_of(gid.raw + 8, gid.raw + 16, std::identity{})) {
      text += row(2, fmt::format("GID[{:3}]", index),
                  gid_text(gid) + (ethernet ? fmt::format(", RoCE v{}", port.roce_version) : ""));
    }
  }
  return text;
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

std::string describe(const Device& device) {
  const rdmadev_info& info = device.info();
  const auto quarter = [&](int index) { return info.node_guid >> (48 - 16 * index) & 0xffff; };
  std::string text = row(0, "hca_id", info.name) + row(1, "driver", info.driver);
  text += row(1, "fw_ver", info.fw_ver);
  text += row(
      1, "node_guid",
      fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", quarter(0), quarter(1), quarter(2), quarter(3)));
  text += row(1, "vendor_id", fmt::format("{:#06x}", info.vendor_id));
  text += row(1, "vendor_part_id", info.device_id);
  text += row(1, "numa_node", info.numa_node < 0 ? "unknown" : std::to_string(info.numa_node));
  text += row(1, "doorbell", info.doorbell == RDMADEV_DOORBELL_MMIO ? "MMIO" : "trapped");
  text += row(1, "blueflame",
              info.max_blueflame != 0
                  ? fmt::format("up to {} bytes; write-combining was proved", info.max_blueflame)
                  : fmt::format("no: {}", info.no_blueflame));
  text += row(1, "capabilities", capability_names(info.capabilities));
  const std::pair<std::string_view, uint32_t> limits[] = {
      {"max_msg_sz", info.max_msg_sz},
      {"max_qp", info.max_qp},
      {"max_qp_wr", info.max_qp_wr},
      {"max_sge", info.max_sge},
      {"max_inline_data", info.max_inline_data},
      {"max_qp_rd_atom", info.max_qp_rd_atom},
      {"max_qp_init_rd_atom", info.max_qp_init_rd_atom},
      {"max_cq", info.max_cq},
      {"max_cqe", info.max_cqe},
      {"max_mr", info.max_mr},
      {"max_fast_reg_pages", info.max_fast_reg_pages},
      {"max_srq_wr", info.max_srq_wr},
      {"max_srq_sge", info.max_srq_sge},
      {"max_tags", info.max_tags}};
  for (const auto& [name, limit] : limits) {
    text += row(1, name, limit);
  }
  return text + describe_port(device);
}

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
