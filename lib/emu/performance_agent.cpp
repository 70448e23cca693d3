#include "lib/emu/performance_agent.hpp"

#include <algorithm>

#include "lib/wire/mad.hpp"

namespace rdmadev::emu {
namespace {

// A counter, its bit in CounterSelect, and the port's count since power-on.
template <class F>
struct PmaReading {
  F field;
  unsigned select_bit;
  uint64_t total;
};

}  // namespace

uint16_t PerformanceAgent::answer(wire::PerformanceAttribute attribute, bool set,
                                  std::span<std::byte> data, const Totals& totals,
                                  unsigned highest_port) {
  using Narrow = wire::PmaCounters;
  using Wide = wire::PmaCountersExtended;
  using enum wire::PerformanceAttribute;
  const uint32_t port = View<Narrow>{data.data()}.get(Narrow::port_select);
  const uint32_t selected = View<Narrow>{data.data()}.get(Narrow::counter_select);
  std::ranges::fill(data, std::byte{});
  if (attribute == class_port_info && !set) {
    constexpr uint32_t has_extended_width = 1 << 9;
    View<wire::ClassPortInfo>{data.data()}
        .set(wire::ClassPortInfo::base_version, wire::mad_base_version)
        .set(wire::ClassPortInfo::class_version, 1)
        .set(wire::ClassPortInfo::capability_mask, has_extended_width)
        .set(wire::ClassPortInfo::response_time, wire::about_a_second);
    return 0;
  }
  if (attribute != port_counters && attribute != port_counters_extended) {
    return wire::mad_status::unsupported_attribute;
  }
  if (port > highest_port) {
    return wire::mad_status::invalid_value;
  }

  const auto since_cleared = [&](const auto& reading, std::span<uint64_t> bases) {
    if (set && (selected >> reading.select_bit & 1) != 0) {
      bases[reading.select_bit] = reading.total;
    }
    return reading.total - bases[reading.select_bit];
  };
  const auto& [sent, received, receive_errors] = totals;
  View<Narrow>{data.data()}.set(Narrow::port_select, port).set(Narrow::counter_select, selected);
  if (attribute == port_counters) {
    for (const auto& reading : std::initializer_list<PmaReading<Field<Narrow>>>{
             {Narrow::receive_errors, 3, receive_errors},
             {Narrow::transmit_words, 12, sent.bytes / 4},
             {Narrow::receive_words, 13, received.bytes / 4},
             {Narrow::transmit_packets, 14, sent.packets},
             {Narrow::receive_packets, 15, received.packets}}) {
      View<Narrow>{data.data()}.set(
          reading.field, std::min<uint64_t>(since_cleared(reading, cleared), reading.field.max()));
    }
    return 0;
  }
  for (const auto& reading : std::initializer_list<PmaReading<Field64<Wide>>>{
           {Wide::transmit_words, 0, sent.bytes / 4},
           {Wide::receive_words, 1, received.bytes / 4},
           {Wide::transmit_packets, 2, sent.packets},
           {Wide::receive_packets, 3, received.packets},
           {Wide::unicast_transmit_packets, 4, sent.packets},
           {Wide::unicast_receive_packets, 5, received.packets}}) {
    View<Wide>{data.data()}.set(reading.field, since_cleared(reading, cleared_extended));
  }
  return 0;
}

}  // namespace rdmadev::emu
