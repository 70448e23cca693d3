#include "lib/base/log.hpp"

#include <rte_log.h>

#include <array>

#include "lib/base/bits.hpp"

namespace rdmadev {

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) {
  static const int type = rte_log_register_type_and_pick_level("lib.rdmadev", RTE_LOG_WARNING);
  constexpr std::array<uint32_t, 4> dpdk_levels = {RTE_LOG_ERR, RTE_LOG_WARNING, RTE_LOG_INFO,
                                                   RTE_LOG_DEBUG};
  const uint32_t dpdk_level = dpdk_levels[to_underlying(level)];
  if (rte_log_can_log(type, dpdk_level)) {
    rte_log(dpdk_level, type, "rdmadev: %s\n", fmt::vformat(format, args).c_str());
  }
}

}  // namespace rdmadev
