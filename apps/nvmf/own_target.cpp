#include "apps/nvmf/own_target.hpp"

#include "apps/common/device.hpp"
#include "apps/common/eal.hpp"
#include "apps/nvmf/idler.hpp"
#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/target.hpp"

namespace nvmf {
namespace {

constexpr uint64_t default_ram_bytes = 64 << 20;
constexpr std::string_view is_listening = "listening";

}  // namespace

OwnTarget::OwnTarget(const Options& options)
    : emulator_(app::emulator_named(options.bench.emu)), link_(options.bench.via, program) {
  int ends[2];
  if (pipe(ends) != 0) {
    fail("cannot make a pipe: {}", std::strerror(errno));
  }
  child_.emplace([&] {
    try {
      run(options, ends[1]);
    } catch (const std::exception& error) {
      return dprintf(ends[1], "%s", error.what()) < 0 ? 2 : 1;
    }
  });
  close(ends[1]);
  std::string report(PIPE_BUF, '\0');
  report.resize(std::max<ssize_t>(read(ends[0], report.data(), report.size()), 0));
  close(ends[0]);
  if (report != is_listening) {
    fail("cannot start the target: {}", report.empty() ? "it died" : report);
  }
}

void OwnTarget::run(const Options& options, int report) const {
  const app::Eal eal({.program = program, .words = options.eal});
  app::move_to_second_lcore();
  const app::Device device(emulator_ + "," + link_.keys(true));
  const uint64_t size = options.bench.workload.size;
  const NamespaceConfig ram{.ram_bytes = size != 0 ? size : default_ram_bytes};
  Target target(device.handle(),
                {{{options.bench.nqn, {options.bench.host_nqn}, {ram}}}, options.port});
  if (write(report, is_listening.data(), is_listening.size()) < 0) {
    fail("the bench has gone");
  }
  device.await_link(std::chrono::minutes(1));
  for (Idler idler;;) {
    const Time now = Clock::now();
    idler.after(target.poll(0, now), now);
  }
}

}  // namespace nvmf
