#include <unistd.h>

#include "apps/common/device.hpp"
#include "apps/common/eal.hpp"
#include "apps/nvmf/own_target.hpp"
#include "apps/nvmf/runner.hpp"
#include "lib/nvmf/failure.hpp"

namespace nvmf {
namespace {

constexpr std::chrono::seconds link_timeout{30};

void report(const BenchOptions& options, const Figures& figures, const Runner& runner) {
  const Workload& workload = options.workload;
  const double iops = static_cast<double>(figures.ios) / figures.seconds;
  const double gbyte_per_s = iops * workload.block_bytes / 1e9;
  const double p50 = figures.nanoseconds.percentile(0.5) / 1e3;
  const double p99 = figures.nanoseconds.percentile(0.99) / 1e3;
  if (options.json) {
    fmt::print(
        R"({{"rw": "{}", "bs": {}, "depth": {}, "queues": {}, "ios": {}, "seconds": {:.6f}, )"
        R"("iops": {:.1f}, "gbyte_per_s": {:.6f}, "p50_us": {:.2f}, "p99_us": {:.2f}, )"
        R"("verified_ios": {}, "errors": {}, "link": "{}"}})"
        "\n",
        workload.name, workload.block_bytes, workload.depth, workload.queues, figures.ios,
        figures.seconds, iops, gbyte_per_s, p50, p99, runner.verified(), runner.errors(),
        options.address.empty() ? options.via : "device");
  } else {
    fmt::print("{:>9} {:>8} {:>6} {:>10} {:>8} {:>10} {:>10} {:>9} {:>7}\n", "rw", "bytes", "depth",
               "IOPS", "GB/s", "p50 us", "p99 us", "verified", "errors");
    fmt::print("{:>9} {:>8} {:>6} {:>10.0f} {:>8.3f} {:>10.2f} {:>10.2f} {:>9} {:>7}\n",
               workload.name, workload.block_bytes, workload.depth, iops, gbyte_per_s, p50, p99,
               runner.verified(), runner.errors());
  }
  if (std::fflush(stdout) != 0) {
    fail("cannot write the result: {}", std::strerror(errno));
  }
}

}  // namespace

int bench(const Options& options) {
  const Workload& workload = options.bench.workload;
  std::optional<OwnTarget> own;
  if (options.bench.address.empty()) {
    own.emplace(options);
  }
  const std::string spec = own ? own->host_spec() : options.bench.device;
  const app::Eal eal({.program = program, .words = options.eal, .devices = {spec}});
  if (!own && options.eal.empty()) {
    eal.unpin();
  }
  const app::Device device(spec);
  device.require(RDMADEV_CAP_FAST_REG, "fast registration");
  device.await_link(link_timeout);

  Host host(
      {.device = device.handle(),
       .pd = device.pd(),
       .address = parse_address(own ? OwnTarget::address : options.bench.address, options.port),
       .idle = [] { usleep(50); },
       .type_of_service = options.type_of_service.value_or(0)},
      {.nqn = options.bench.nqn,
       .host_nqn = options.bench.host_nqn,
       .data_bytes = size_t{workload.queues} * workload.depth * workload.block_bytes,
       .max_length = workload.block_bytes});
  Runner runner(host, workload);
  // Another's disk is written only by a workload that says so.
  if (own && workload.verify && workload.reads()) {
    runner.fill();
  }
  const Figures figures = runner.measure();
  if (workload.verify && workload.writes()) {
    runner.read_back();
  }
  report(options.bench, figures, runner);
  if (runner.errors() != 0) {
    fail("{} I/Os failed; the first was {}", runner.errors(), runner.first_error());
  }
  return 0;
}

}  // namespace nvmf
