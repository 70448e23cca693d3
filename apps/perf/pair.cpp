// Starts both ends: this process is the client, and its child the server.
#include "apps/common/pair.hpp"

#include "apps/common/device.hpp"
#include "apps/perf/session.hpp"

namespace perf {

void run_pair(const Options& options, const OnResult& on_result) {
  const app::PairLink link(options.via, "rdmadev-perf");
  const auto spec_of = [&](Role role) {
    return fmt::format("{},{}{}{}", app::emulator_named(options.emu),
                       link.keys(role == Role::server), options.faults.empty() ? "" : ",",
                       options.faults);
  };
  auto ends = Channel::pair();
  const app::Child server([&] {
    ends.first.close();
    try {
      run_end(options, Role::server, spec_of(Role::server), std::move(ends.second),
              [](const Result&) {});
      return 0;
    } catch (const std::exception&) {
      return 1;  // the client has been told, and tells the user
    }
  });
  ends.second.close();
  run_end(options, Role::client, spec_of(Role::client), std::move(ends.first), on_result);
}

}  // namespace perf
