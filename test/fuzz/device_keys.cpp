// A device's specification, with the keys of its port, its emulator and its firmware's faults.
#include <fmt/format.h>

#include <algorithm>

#include "lib/rdmadev/pmd.hpp"
#include "test/fuzz/editor.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;

constexpr std::string_view genuine_items[] = {"ip=192.0.2.1/24",
                                              "ip=2001:db8::1/64",
                                              "gateway=192.0.2.254",
                                              "gateway=fe80::1",
                                              "vlan=5",
                                              "roce=v1",
                                              "mtu=4200",
                                              "timeout_ms=1000",
                                              "mac=02:00:00:00:00:01",
                                              "log_model=1",
                                              "blueflame=0",
                                              "scatter_to_cqe=1",
                                              "phys_port=2",
                                              "port_type=ib",
                                              "pfc=[3,4]",
                                              "trust=dscp",
                                              "dscp_map=[26:3,48:6]",
                                              "speed=100000",
                                              "autoneg=off",
                                              "fec=rs",
                                              "link=ib",
                                              "lid=7",
                                              "drop=0.1",
                                              "dup=0.1",
                                              "reorder=1",
                                              "corrupt=1e-3",
                                              "seed=3",
                                              "offloads=off",
                                              "cable=a",
                                              "iova=scattered",
                                              "host_page=65536",
                                              "engines=2",
                                              "firmware=awkward",
                                              "model=cx7",
                                              "model=vf",
                                              "model=plain",
                                              "issi=0",
                                              "vport_counters=0",
                                              "bf=0",
                                              "umr=limited",
                                              "prefetch=early",
                                              "cabled_port=2",
                                              "vpi=sense",
                                              "fail=create_qp:2",
                                              "stall=boot",
                                              "crash=query_fw",
                                              "assert=enable_hca",
                                              "hang=nop",
                                              "disable=init_hca:1"};

bool has_any(DeviceArgs args, std::initializer_list<std::string_view> keys) {
  return std::ranges::any_of(keys, [&](auto key) { return !args.take_all(key).empty(); });
}

}  // namespace

void device_keys(Editor& editor) {
  const Pmd& pmd = editor.pick(pmd_table());
  std::string keys;
  for (unsigned count = editor.take() % 8; count != 0; --count) {
    const std::string_view item = editor.pick(genuine_items);
    keys += editor.chooses()
                ? fmt::format(",{}={}", item.substr(0, item.find('=')), editor.number())
                : fmt::format(",{}", item);
  }
  keys = editor.garbled(keys);
  const std::string spec = fmt::format("emu_{}{}", pmd.name, keys.c_str());
  Result<DeviceArgs> args = DeviceArgs::parse(spec);
  // The input must not choose a file or a network to open.
  if (!args ||
      has_any(*args, {"port", "fd", "fabric", "capture", "log", "model_file", "firmware_file"})) {
    return;
  }
  // A driver would wait out these faults, so the card is only made.
  if (has_any(*args, {"stall", "crash", "assert", "hang", "disable"})) {
    const auto card = pmd.emulate(*args, nullptr);
    insist(card || !card.error().message.empty(), "a refusal names no cause");
  } else if (rdmadev_device* device = nullptr; rdmadev_open(spec.c_str(), &device) == 0) {
    insist(rdmadev_close(device) == 0 || has_any(*args, {"fail", "timeout_ms"}), rdmadev_error());
  }
}

}  // namespace fuzz
