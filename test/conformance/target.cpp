// Opens the device under test, and waits on it.
#include "test/conformance/target.hpp"

#include <sched.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace conformance {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

Target target;

void ok(int result) {
  if (result != 0) {
    throw std::runtime_error("errno " + std::to_string(result) + ": " + rdmadev_error());
  }
}

void Target::open(std::string_view extra_keys) {
  close();
  ok(rdmadev_open((extra_keys.empty() ? spec : spec + "," + std::string(extra_keys)).c_str(),
                  &device));
  info = {.size = sizeof info};
  ok(rdmadev_query(device, &info));
  await("the port to be active", [this] {
    port = {.size = sizeof port};
    ok(rdmadev_query_port(device, &port));
    return port.state == RDMADEV_PORT_ACTIVE;
  });
  linger();
  for (rdmadev_event link_up; rdmadev_get_event(device, &link_up) == 0;) {
  }
  path = {.dlid = port.lid};
  if (port.link_layer == RDMADEV_LINK_LAYER_ETHERNET) {
    ok(rdmadev_query_gid(device, 0, &path.dgid));
    std::ranges::copy(port.mac, path.dmac);
    return;
  }
  rdmadev_subnet_info subnet{.size = sizeof subnet};
  ok(rdmadev_query_subnet(device, &subnet));
  if (subnet.grh_required != 0) {
    ok(rdmadev_query_gid(device, 0, &path.dgid));
  }
}

void Target::close() {
  if (device != nullptr) {
    ok(rdmadev_close(std::exchange(device, nullptr)));
  }
}

void Target::await(std::string_view what, const std::function<bool()>& condition) const {
  const auto deadline = Clock::now() + 30s;
  for (unsigned turn = 1; !condition(); ++turn) {
    if (!has_service_lcore) {
      rdmadev_progress(device);
    } else if (turn % 256 == 0) {
      sched_yield();  // the service lcore may be waiting for this CPU
    }
    if (turn % 256 == 0 && Clock::now() > deadline && !condition()) {
      throw std::runtime_error("timed out waiting for " + std::string(what));
    }
  }
}

void Target::linger() const {
  const auto end = Clock::now() + (in_process() && !has_service_lcore ? 2ms : 20ms);
  unsigned steps = 0;
  await("time to pass", [&] { return ++steps > 100 && Clock::now() > end; });
}

}  // namespace conformance
