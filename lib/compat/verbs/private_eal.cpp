#include "lib/compat/verbs/private_eal.hpp"

#include <fmt/format.h>
#include <rte_errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include <vector>

#include "lib/base/device_args.hpp"
#include "lib/common/start_eal.hpp"
#include "lib/emu/link/link.hpp"

// The linker sends our EAL's calls here: the syslog and the resource limits are the program's.
extern "C" {
void __wrap_openlog(const char* /*name*/, int /*options*/, int /*facility*/) {}
void __wrap___syslog_chk(int /*priority*/, int /*flag*/, const char* /*format*/, ...) {}
int __wrap_setrlimit64(int /*resource*/, const rlimit64* /*limit*/) { return 0; }
}

namespace compat {

bool needs_eal(const std::string& device_spec) {
  auto keys = rdmadev::DeviceArgs::parse(device_spec);
  const auto port = keys ? keys->take("port").value_or(std::nullopt) : std::nullopt;
  return port && rdmadev::emu::port_needs_eal(*port);
}

// The EAL pins its caller, and starts a thread for each further lcore. So it gets one lcore, which
// has all of the program's CPUs. Its memory is only for the port's packet buffers.
std::string start_private_eal() {
  cpu_set_t allowed;
  sched_getaffinity(getpid(), sizeof allowed, &allowed);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) {
      cpus.push_back(cpu);
    }
  }
  const std::vector<std::string> words = {
      "rdmadev",        fmt::format("--lcores=0@({})", fmt::join(cpus, ",")),
      "--no-pci",       "--no-shconf",
      "--no-telemetry", "--no-huge",
      "-m512",          "--log-level=*:error"};
  if (!rdmadev::start_eal(words)) {
    return fmt::format("cannot start DPDK's EAL: {}", rte_strerror(rte_errno));
  }
  return {};
}

}  // namespace compat
