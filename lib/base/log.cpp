#include "lib/base/log.hpp"

#include <rte_log.h>

#include <array>

#include "lib/base/bits.hpp"

namespace rdmadev {

namespace {

// Registered at load time, so that the application can set its level before the first message.
RTE_LOG_REGISTER(log_type, lib.rdmadev, WARNING)

uint32_t dpdk_level(LogLevel level) {
  constexpr std::array<uint32_t, 4> levels = {RTE_LOG_ERR, RTE_LOG_WARNING, RTE_LOG_INFO,
                                              RTE_LOG_DEBUG};
  return levels[to_underlying(level)];
}

}  // namespace

bool is_logged(LogLevel level) { return rte_log_can_log(log_type, dpdk_level(level)); }

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) {
  if (is_logged(level)) {
    try {
      rte_log(dpdk_level(level), log_type, "rdmadev: %s\n", fmt::vformat(format, args).c_str());
    } catch (const std::bad_alloc&) {
      rte_log(dpdk_level(level), log_type, "rdmadev: a message was lost for lack of memory\n");
    }
  }
}

}  // namespace rdmadev
