// rdmadev-perf: latency and bandwidth tests in the manner of perftest.
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "apps/perf/failure.hpp"
#include "apps/perf/report.hpp"
#include "apps/perf/session.hpp"

namespace perf {
namespace {

Result run(const Options& options) {
  if (options.listen) {
    return run_end(options, Role::server, options.dev, Channel::accept(options));
  }
  if (!options.peer.empty()) {
    return run_end(options, Role::client, options.dev, Channel::connect(options));
  }
  return options.dev.empty() ? run_pair(options) : run_loopback(options);
}

}  // namespace
}  // namespace perf

int main(int argc, char** argv) {
  const perf::Options options = perf::parse_options(argc, argv);
  try {
    perf::print_result(options, perf::run(options));
    if (std::fflush(stdout) != 0) {
      perf::fail("cannot write the result: {}", std::strerror(errno));
    }
    return 0;
  } catch (const std::exception& error) {
    perf::print_failure(options, error.what());
    return 1;
  }
}
