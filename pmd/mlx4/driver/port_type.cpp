// Whether a port that can be either is InfiniBand or Ethernet.
#include "lib/base/log.hpp"
#include "pmd/mlx4/driver/port.hpp"

namespace rdmadev::mlx4 {

using hw::PortType;
using hw::QueryPortOut;

// Unless the user says, the order is that of Linux's mlx4_dev_cap(): the port's only type, then
// what is on its cable, and then what the firmware suggests.
Result<PortType> Port::choose_type(const Settings& settings) {
  const auto limits = limits_.view();
  const auto supported = limits.get<PortType>(QueryPortOut::supported_type);
  const bool has_one_type = supported == PortType::ib || supported == PortType::eth;
  if (settings.link_layer) {
    const PortType wanted =
        *settings.link_layer == RDMADEV_LINK_LAYER_ETHERNET ? PortType::eth : PortType::ib;
    if (has_one_type && wanted != supported) {
      return fail(EOPNOTSUPP, "its port {} can only be {}: leave out port_type={}", number_,
                  name_of(supported), name_of(wanted));
    }
    return wanted;
  }
  if (has_one_type) {
    return supported;
  }
  if (caps_.has(hw::dev_cap::dpdp | hw::dev_cap::sense_support) &&
      limits.get<bool>(QueryPortOut::default_sense)) {
    const Result<Reply> sensed = firmware_.run({hw::Opcode::sense_port, number_});
    if (!sensed) {
      log(LogLevel::warning, "going on without the type of the cable: {}", sensed.error().message);
    } else if (sensed->value == to_underlying(PortType::ib) ||
               sensed->value == to_underlying(PortType::eth)) {
      return static_cast<PortType>(sensed->value);
    }
  }
  return limits.get<bool>(QueryPortOut::suggests_eth) ? PortType::eth : PortType::ib;
}

}  // namespace rdmadev::mlx4
