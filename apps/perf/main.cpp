// rdmadev-perf: latency and bandwidth tests in the manner of perftest.
#include "apps/perf/report.hpp"
#include "apps/perf/session.hpp"

namespace perf {
namespace {

void run(const Options& options, const OnResult& on_result) {
  if (options.listen) {
    listen_and_run(options, on_result);
  } else if (!options.peer.empty()) {
    run_end(options, Role::client, options.dev, Channel::connect(options), on_result);
  } else if (options.dev.empty()) {
    run_pair(options, on_result);
  } else {
    run_loopback(options, on_result);
  }
}

}  // namespace
}  // namespace perf

int main(int argc, char** argv) try {
  const perf::Options options = perf::parse_options(argc, argv);
  try {
    perf::Report report(options);
    perf::run(options, [&](const perf::Result& result) { report.add(result); });
    report.finish();
    return 0;
  } catch (const std::exception& error) {
    perf::print_failure(options, error.what());
    return 1;
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "rdmadev-perf: %s\n", error.what());
  return 1;
}
