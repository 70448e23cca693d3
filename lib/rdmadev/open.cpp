// From a device specification to a started device.
#include <arpa/inet.h>
#include <rte_eal.h>
#include <rte_lcore.h>

#include <charconv>

#include "lib/bus/vfio.hpp"
#include "lib/rdmadev/api.hpp"

namespace rdmadev {
namespace {

constexpr std::string_view emulator_prefix = "emu_";

bool is_prefix_length(std::string_view text, unsigned max) {
  unsigned length = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), length);
  return error == std::errc{} && end == text.end() && length <= max;
}

Result<rdmadev_gid> parse_address(const std::string& text) {
  const size_t slash = text.find('/');
  const std::string address = text.substr(0, slash);
  const bool ipv6 = address.find(':') != std::string::npos;
  rdmadev_gid gid{};
  if (inet_pton(AF_INET6, (ipv6 ? address : "::ffff:" + address).c_str(), gid.raw) != 1 ||
      (slash != std::string::npos && !is_prefix_length(text.substr(slash + 1), ipv6 ? 128 : 32))) {
    return fail(EINVAL, "ip={} is not an address such as 192.0.2.1/24 or 2001:db8::1/64", text);
  }
  return gid;
}

Result<Settings> take_settings(DeviceArgs& args) {
  constexpr uint64_t jumbo_mtu = 9000;
  constexpr uint64_t ten_seconds = 10'000;
  constexpr uint64_t one_hour = 3'600'000;
  Settings settings;
  for (const std::string& text : args.take_all("ip")) {
    settings.addresses.push_back(RDMADEV_TRY(parse_address(text)));
  }
  settings.ethernet_mtu = RDMADEV_TRY(args.take_number("mtu", jumbo_mtu, UINT16_MAX));
  settings.timeout =
      std::chrono::milliseconds(RDMADEV_TRY(args.take_number("timeout_ms", ten_seconds, one_hour)));
  return settings;
}

Result<const Pmd*> find_emulator(std::string_view name) {
  std::string known;
  for (const Pmd& pmd : pmd_table()) {
    if (name.substr(emulator_prefix.size()) == pmd.name) {
      return &pmd;
    }
    known += fmt::format(" {}{}", emulator_prefix, pmd.name);
  }
  return fail(ENODEV, "there is no emulator '{}'; there is:{}", name, known);
}

Result<const Pmd*> find_driver(std::string_view address) {
  const PciId id = RDMADEV_TRY(identify_pci_function(address));
  for (const Pmd& pmd : pmd_table()) {
    if (pmd.drives(id)) {
      return &pmd;
    }
  }
  return fail(ENODEV,
              "{} is device {:04x}:{:04x}, which rdmadev has no driver for: find the card's "
              "address with 'lspci -D'",
              address, id.vendor, id.device);
}

Result<std::unique_ptr<PciFunction>> open_card(const DeviceArgs& args) {
  RDMADEV_TRY(args.check_all_taken());
  if (rte_eal_has_hugepages() == 0) {
    return fail(ENOMEM,
                "{}: a card's queues live in hugepages, and the EAL has none: leave out --no-huge, "
                "and reserve some, as with 'dpdk-hugepages.py --setup 1G'",
                args.name());
  }
  return open_vfio_function(args.name());
}

Result<std::unique_ptr<rdmadev_device>> open_device(std::string_view spec) {
  if (rte_lcore_count() == 0) {
    return fail(EINVAL, "DPDK's EAL is not running: call rte_eal_init() first");
  }
  DeviceArgs args = RDMADEV_TRY(DeviceArgs::parse(spec));
  Settings settings = RDMADEV_TRY(take_settings(args));
  const bool emulated = args.name().starts_with(emulator_prefix);
  const Pmd* pmd = RDMADEV_TRY(emulated ? find_emulator(args.name()) : find_driver(args.name()));
  auto device = std::make_unique<rdmadev_device>(
      RDMADEV_TRY(emulated ? pmd->emulate(args) : open_card(args)));
  RDMADEV_TRY(args.check_all_taken());
  if (const Result<> started = device->start(*pmd, std::move(settings)); !started) {
    return fail(started.error().code, "{}: {}", args.name(), started.error().message);
  }
  return device;
}

}  // namespace
}  // namespace rdmadev

using namespace rdmadev;

int rdmadev_open(const char* spec, rdmadev_device** dev) {
  return api_call(__func__, {spec, dev}, [&]() -> Result<> {
    *dev = RDMADEV_TRY(open_device(spec)).release();
    return {};
  });
}

int rdmadev_close(rdmadev_device* dev) {
  return api_call(__func__, {dev}, [&] { return std::unique_ptr<rdmadev_device>(dev)->close(); });
}
