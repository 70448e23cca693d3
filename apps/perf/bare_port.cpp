#include "apps/perf/bare_port.hpp"

namespace perf {
namespace {

constexpr uint16_t experimental_ether_type = 0x88b5;
constexpr uint16_t roce_overhead = 96;

}  // namespace

BarePort::BarePort(const std::string& spec) {
  const auto devargs = app::value_of(app::value_of(rdmadev::DeviceArgs::parse(spec)).take("port"));
  if (!devargs) {
    fail("the wire tests need an emulated device with port=; '{}' has no bare port", spec);
  }
  name_ = devargs->substr(0, devargs->find(','));
  auto links = app::value_of(rdmadev::emu::open_ethdev_links(*devargs, 1));
  wire_ = std::move(links.queues.front());
  while (largest_mtu_ + roce_overhead > links.mtu) {
    largest_mtu_ /= 2;
  }
  header_ = {.source = links.mac.value_or(rdmadev::wire::Mac{}), .type = experimental_ether_type};
}

}  // namespace perf
