// Starts both ends: this process is the client, and its child the server.
#include "apps/common/pair.hpp"

#include "apps/common/device.hpp"
#include "apps/common/private_fabric.hpp"
#include "apps/perf/session.hpp"

namespace perf {
namespace {

template <class Link>
std::string device_spec(const Options& options, Role role, const Link& link) {
  return fmt::format("{},{}{}{}", app::emulator_named(options.emu), link.keys(role == Role::server),
                     options.faults.empty() ? "" : ",", options.faults);
}

template <class Link>
void run_pair_on(const Link& link, const Options& options, const OnResult& on_result) {
  auto ends = Channel::pair();
  const app::Child server([&] {
    ends.first.close();
    try {
      run_end(options, Role::server, device_spec(options, Role::server, link),
              std::move(ends.second), [](const Result&) {});
      return 0;
    } catch (const std::exception&) {
      return 1;  // the client has been told, and tells the user
    }
  });
  ends.second.close();
  run_end(options, Role::client, device_spec(options, Role::client, link), std::move(ends.first),
          on_result);
}

}  // namespace

void run_pair(const Options& options, const OnResult& on_result) {
  if (options.via == "memif") {
    run_pair_on(app::MemifPair{}, options, on_result);
  } else {
    run_pair_on(app::PrivateFabric{"rdmadev-perf"}, options, on_result);
  }
}

}  // namespace perf
