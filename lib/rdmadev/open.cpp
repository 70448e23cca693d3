// From a device specification to a started device.
#include <rdmadev_list.h>
#include <rdmadev_mad.h>

#include "lib/bus/vfio.hpp"
#include "lib/rdmadev/api.hpp"
#include "lib/rdmadev/telemetry.hpp"

namespace rdmadev {
namespace {

constexpr std::string_view emulator_prefix = "emu_";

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

Result<std::unique_ptr<PciFunction>> open_card(DeviceArgs& args, const Pmd& pmd,
                                               const Settings& settings) {
  args.take_all("mac");  // the settings have it
  const VfioOptions options{.combining_bar = settings.blueflame ? pmd.blueflame_bar : std::nullopt,
                            .may_lack_iommu = RDMADEV_TRY(args.take_number("noiommu", 0, 1)) != 0};
  RDMADEV_TRY(args.check_all_taken());
  return open_vfio_function(args.name(), options);
}

// To the driver, the link's MTU looks like any other that it is asked to set.
Result<std::unique_ptr<PciFunction>> open_emulator(DeviceArgs& args, const Pmd& pmd,
                                                   Settings& settings) {
  return pmd.emulate(args, settings.mtu_is_given ? nullptr : &settings.ethernet_mtu);
}

Result<std::unique_ptr<rdmadev_device>> open_device(std::string_view spec) {
  DeviceArgs args = RDMADEV_TRY(DeviceArgs::parse(spec));
  Settings settings = RDMADEV_TRY(Settings::take(args));
  const bool emulated = args.name().starts_with(emulator_prefix);
  const Pmd* pmd = RDMADEV_TRY(emulated ? find_emulator(args.name()) : find_driver(args.name()));
  if (pmd->loads_firmware) {
    settings.firmware_file = RDMADEV_TRY(args.take("firmware_file")).value_or("");
  }
  if (pmd->ports_share_function) {
    RDMADEV_TRY(settings.take_port_choice(args));
  }
  if (!pmd->sets_up_ethernet && !settings.ethernet.given_key.empty()) {
    return fail(EOPNOTSUPP, "{}: the {} driver cannot set {}=, which is for ConnectX-4 and later",
                args.name(), pmd->name, settings.ethernet.given_key);
  }
  auto device = std::make_unique<rdmadev_device>(RDMADEV_TRY(
      emulated ? open_emulator(args, *pmd, settings) : open_card(args, *pmd, settings)));
  RDMADEV_TRY(args.check_all_taken());
  if (const Result<> started = device->start(*pmd, std::move(settings)); !started) {
    return fail(started.error().code, "{}: {}", args.name(), started.error().message);
  }
  // A subnet manager can give the port its LID only if the host answers it.
  const rdmadev_port_info& port = device->port();
  if (port.link_layer == RDMADEV_LINK_LAYER_INFINIBAND && port.lid == 0 &&
      rdmadev_mad_start(device.get()) != 0) {
    auto failure = fail(-rdmadev_errno(), "{}: {}", args.name(), rdmadev_error());
    (void)device->close();
    return failure;
  }
  args.accept();
  return device;
}

}  // namespace
}  // namespace rdmadev

using namespace rdmadev;

int rdmadev_open(const char* spec, rdmadev_device** dev) {
  return api_call(__func__, {spec, dev}, [&]() -> Result<> {
    *dev = RDMADEV_TRY(open_device(spec)).release();
    telemetry::publish(*dev);
    return {};
  });
}

int rdmadev_close(rdmadev_device* dev) {
  return api_call(__func__, {dev}, [&] {
    telemetry::withdraw(dev);
    return std::unique_ptr<rdmadev_device>(dev)->close();
  });
}

int rdmadev_list(rdmadev_listing* devices, uint32_t* count) {
  return api_call(__func__, {count}, [&]() -> Result<> {
    if (devices == nullptr && *count != 0) {
      return fail(EINVAL, "devices is NULL, so *count must be 0");
    }
    const uint32_t room = std::exchange(*count, 0);
    const auto add = [&](std::string_view name, const Pmd& pmd) {
      if (const uint32_t index = (*count)++; index < room) {
        devices[index] = {};
        name.copy(devices[index].name, sizeof devices->name - 1);
        pmd.name.copy(devices[index].driver, sizeof devices->driver - 1);
      }
    };
    for (const std::string& address : pci_addresses()) {
      if (const Result<const Pmd*> pmd = find_driver(address)) {
        add(address, **pmd);
      }
    }
    for (const Pmd& pmd : pmd_table()) {
      add(fmt::format("{}{}", emulator_prefix, pmd.name), pmd);
    }
    return {};
  });
}
