// A link's rate, from the codes of InfiniBand's PortInfo, which libibverbs uses on Ethernet too.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <bit>

namespace compat {

struct LinkRate {
  unsigned tenths_of_gbps;
  unsigned lanes;
  const char* lane_speed;
};

// Each code has one bit set.
inline LinkRate link_rate_of(const ibv_port_attr& port) {
  struct Lane {
    unsigned tenths_of_gbps;
    const char* name;
  };
  constexpr std::array<unsigned, 5> widths{1, 4, 8, 12, 2};
  constexpr std::array<Lane, 8> speeds{{{25, "SDR"},
                                        {50, "DDR"},
                                        {100, "QDR"},
                                        {100, "FDR10"},
                                        {140, "FDR"},
                                        {250, "EDR"},
                                        {500, "HDR"},
                                        {1000, "NDR"}}};
  const unsigned width_bit = std::countr_zero(port.active_width);
  const unsigned speed_bit = std::countr_zero(port.active_speed);
  if (width_bit >= widths.size() || speed_bit >= speeds.size()) {
    return {0, 0, speeds[0].name};
  }
  return {widths[width_bit] * speeds[speed_bit].tenths_of_gbps, widths[width_bit],
          speeds[speed_bit].name};
}

}  // namespace compat
