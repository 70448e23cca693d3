#include "lib/rdmadev/telemetry.hpp"

#include <rte_common.h>
#include <rte_telemetry.h>
#include <rte_version.h>

#include <algorithm>
#include <charconv>

#include "lib/rdmadev/api.hpp"

namespace rdmadev::telemetry {
namespace {

#if RTE_VERSION < RTE_VERSION_NUM(23, 3, 0, 0)
#define RTE_TEL_UINT_VAL RTE_TEL_U64_VAL
#define rte_tel_data_add_dict_uint rte_tel_data_add_dict_u64    // NOLINT(*-identifier-naming)
#define rte_tel_data_add_array_uint rte_tel_data_add_array_u64  // NOLINT(*-identifier-naming)
#endif

struct Published {
  std::mutex mutex;
  reserve::Vector<rdmadev_device*> devices;  // by number; null once closed
};

Published& published() {
  // Never destroyed, because telemetry's threads outlive main().
  static auto* const instance = new Published;
  return *instance;
}

// "0,0x1a3" gives {0, 0x1a3}. Anything else gives none.
std::vector<uint32_t> parse_numbers(const char* parameters) {
  std::vector<uint32_t> numbers;
  for (std::string_view rest = parameters != nullptr ? parameters : "";;) {
    const bool hex = rest.starts_with("0x");
    const auto [end, error] = std::from_chars(rest.begin() + (hex ? 2 : 0), rest.end(),
                                              numbers.emplace_back(), hex ? 16 : 10);
    if (error != std::errc{} || (end != rest.end() && *end != ',')) {
      return {};
    }
    if (end == rest.end()) {
      return numbers;
    }
    rest = {end + 1, rest.end()};
  }
}

using Answer = Result<> (*)(Device& device, uint32_t qpn, rte_tel_data* data);

// Telemetry shows a failed command as null, so the cause goes out as data.
template <Answer answer, bool takes_qp = false>
int on_device(const char* /*command*/, const char* parameters, rte_tel_data* data) {
  const Result<> result = catch_bad_alloc([&]() -> Result<> {
    const std::vector<uint32_t> numbers = parse_numbers(parameters);
    if (numbers.size() != 1 + takes_qp) {
      return fail(EINVAL, "give a device from /rdmadev/list{}", takes_qp ? " and a QP number" : "");
    }
    const std::lock_guard held{published().mutex};
    const auto& devices = published().devices;
    if (numbers[0] >= devices.size() || devices[numbers[0]] == nullptr) {
      return fail(ENODEV, "there is no device {}: see /rdmadev/list", numbers[0]);
    }
    const auto lock = devices[numbers[0]]->lock();
    return answer(*devices[numbers[0]], numbers.back(), data);
  });
  if (!result) {
    rte_tel_data_start_dict(data);
    rte_tel_data_add_dict_string(data, "error", result.error().text());
  }
  return 0;
}

int list_devices(const char* /*command*/, const char* /*parameters*/, rte_tel_data* data) {
  const std::lock_guard held{published().mutex};
  rte_tel_data_start_array(data, RTE_TEL_INT_VAL);
  for (int number = 0; const rdmadev_device* device : published().devices) {
    if (device != nullptr) {
      rte_tel_data_add_array_int(data, number);
    }
    ++number;
  }
  return 0;
}

Result<> describe_device(Device& device, uint32_t /*qpn*/, rte_tel_data* data) {
  const rdmadev_port_info port = RDMADEV_TRY(device.hca().query_port());
  const bool ethernet = port.link_layer == RDMADEV_LINK_LAYER_ETHERNET;
  rte_tel_data_start_dict(data);
  rte_tel_data_add_dict_string(data, "name", device.info().name);
  rte_tel_data_add_dict_string(data, "driver", device.info().driver);
  rte_tel_data_add_dict_string(data, "fw_ver", device.info().fw_ver);
  rte_tel_data_add_dict_string(data, "node_guid",
                               fmt::format("{:016x}", device.info().node_guid).c_str());
  rte_tel_data_add_dict_int(data, "numa_node", device.info().numa_node);
  rte_tel_data_add_dict_string(data, "link_layer", ethernet ? "Ethernet" : "InfiniBand");
  rte_tel_data_add_dict_string(data, "link", port.state == RDMADEV_PORT_ACTIVE ? "UP" : "DOWN");
  rte_tel_data_add_dict_uint(data, "active_mtu", port.active_mtu);
  return {};
}

Result<> answer_with(const CounterList& counters, rte_tel_data* data) {
  rte_tel_data_start_dict(data);
  for (const Counter& counter : counters) {
    if (rte_tel_data_add_dict_uint(data, counter.name.c_str(), counter.value) != 0) {
      return fail(E2BIG, "there are more than telemetry's {} counters", RTE_TEL_MAX_DICT_ENTRIES);
    }
  }
  return {};
}

Result<> port_counters(Device& device, uint32_t /*qpn*/, rte_tel_data* data) {
  return answer_with(RDMADEV_TRY(read_port_counters(device)), data);
}

std::vector<rdmadev_qp*> counted_qps(Device& device) {
  std::vector<rdmadev_qp*> qps = device.qps();
  std::erase_if(qps, [](const rdmadev_qp* qp) { return !qp->counted; });
  std::ranges::sort(qps, {}, &rdmadev_qp::number);
  return qps;
}

Result<> list_qps(Device& device, uint32_t /*qpn*/, rte_tel_data* data) {
  rte_tel_data_start_array(data, RTE_TEL_UINT_VAL);
  for (const rdmadev_qp* qp : counted_qps(device)) {
    rte_tel_data_add_array_uint(data, qp->number);
  }
  return {};
}

Result<> qp_counters(Device& device, uint32_t qpn, rte_tel_data* data) {
  const std::vector<rdmadev_qp*> qps = counted_qps(device);
  const auto qp = std::ranges::find(qps, qpn, &rdmadev_qp::number);
  if (qp == qps.end()) {
    return fail(ENOENT, "no QP {} has counters of its own: see /rdmadev/qp_list", qpn);
  }
  return answer_with(RDMADEV_TRY((*qp)->read_counters()), data);
}

RTE_INIT(register_commands) {
  rte_telemetry_register_cmd("/rdmadev/list", list_devices,
                             "Returns the open RDMA devices. Takes no parameters");
  rte_telemetry_register_cmd("/rdmadev/info", on_device<describe_device>,
                             "Returns a device's identity and link. Parameters: int device");
  rte_telemetry_register_cmd("/rdmadev/xstats", on_device<port_counters>,
                             "Returns a port's counters. Parameters: int device");
  rte_telemetry_register_cmd("/rdmadev/qp_list", on_device<list_qps>,
                             "Returns the QPs that have counters. Parameters: int device");
  rte_telemetry_register_cmd("/rdmadev/qp_xstats", on_device<qp_counters, true>,
                             "Returns a QP's counters. Parameters: int device, int qp");
}

}  // namespace

void publish(rdmadev_device* device) {
  const std::lock_guard held{published().mutex};
  auto& devices = published().devices;
  if (const auto free = std::ranges::find(devices, nullptr); free != devices.end()) {
    *free = device;
  } else {
    devices.push_back(device);
  }
}

void withdraw(const rdmadev_device* device) {
  const std::lock_guard held{published().mutex};
  std::ranges::replace(published().devices, device, nullptr);
}

}  // namespace rdmadev::telemetry
