// Starts both ends: this process is the client, and its child the server.
#include "apps/common/pair.hpp"

#include "apps/common/device.hpp"
#include "apps/perf/session.hpp"

namespace perf {
namespace {

std::string device_spec(const Options& options, Role role, const app::MemifPair& memif) {
  return fmt::format("{},{}{}{}", app::emulator_named(options.emu),
                     memif.keys(role == Role::server), options.faults.empty() ? "" : ",",
                     options.faults);
}

}  // namespace

void run_pair(const Options& options, const OnResult& on_result) {
  const app::MemifPair memif;
  auto ends = Channel::pair();
  const app::Child server([&] {
    ends.first.close();
    try {
      run_end(options, Role::server, device_spec(options, Role::server, memif),
              std::move(ends.second), [](const Result&) {});
      return 0;
    } catch (const std::exception&) {
      return 1;  // the client has been told, and tells the user
    }
  });
  ends.second.close();
  run_end(options, Role::client, device_spec(options, Role::client, memif), std::move(ends.first),
          on_result);
}

}  // namespace perf
