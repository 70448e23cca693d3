// A fixture for the connection manager's public interface: two emulated devices on a cable.
#pragma once

#include "test/cm/host.hpp"

namespace rdmadev::test {

class Connections : public testing::TestWithParam<const char*> {
 protected:
  static constexpr uint16_t port = 7471;
  // About 17 ms.
  static constexpr uint32_t short_timeout = 12;
  static constexpr std::string_view near_addresses = "ip=192.0.2.1/24,ip=2001:db8::1/64";
  static constexpr std::string_view far_addresses = "ip=192.0.2.2/24,ip=2001:db8::2/64";

  static rdmadev_cm_param offering(std::string_view data) {
    return {.size = sizeof(rdmadev_cm_param),
            .private_data_len = static_cast<uint32_t>(data.size()),
            .private_data = data.data(),
            .responder_resources = 3,
            .initiator_depth = 2,
            .retry_count = 6,
            .rnr_retry_count = 5};
  }

  static std::string data_of(const rdmadev_cm_event& event) {
    return {reinterpret_cast<const char*>(event.private_data), event.private_data_len};
  }

  void plug(const std::string& near_keys = "", const std::string& far_keys = "") {
    near_station = std::make_unique<Station>(GetParam(), std::string{near_addresses} + near_keys);
    far_station = std::make_unique<Station>(GetParam(), std::string{far_addresses} + far_keys);
    await_link(*near_station, *far_station);
    near = std::make_unique<Host>(near_station->device);
    far = std::make_unique<Host>(far_station->device);
    near->meanwhile = [this] { rdmadev_progress(far->device); };
    far->meanwhile = [this] { rdmadev_progress(near->device); };
  }

  void request(const std::string& ip = "192.0.2.2") {
    client = std::make_unique<End>(*near, near->resolve({ip, port}));
    client->attach();
    ok(rdmadev_cm_connect(client->id, nullptr));
  }

  void accept(Host& host) {
    server = std::make_unique<End>(host, host.expect(RDMADEV_CM_EVENT_CONNECT_REQUEST).id);
    server->attach();
    ok(rdmadev_cm_accept(server->id, nullptr));
  }

  void connect(const std::string& ip = "192.0.2.2") {
    request(ip);
    accept(*far);
    near->expect(RDMADEV_CM_EVENT_ESTABLISHED);
    far->expect(RDMADEV_CM_EVENT_ESTABLISHED);
  }

  // A request that names a QP which does not exist, for tests that carry no data.
  rdmadev_cm_id* bare_request(uint32_t qpn, uint32_t response_timeout = 18) {
    rdmadev_cm_id* id = near->resolve({"192.0.2.2", port});
    ok(rdmadev_cm_set_option(id, RDMADEV_CM_OPT_RESPONSE_TIMEOUT, response_timeout));
    const rdmadev_cm_param param{.size = sizeof param, .qp_num = qpn};
    ok(rdmadev_cm_connect(id, &param));
    return id;
  }

  void await_count(const Station& station, std::string_view counter, uint64_t least) {
    await(counter, [&] {
      near->meanwhile();
      far->meanwhile();
      return station.counter(counter) >= least;
    });
  }

  void unplug() {
    client.reset();
    server.reset();
    near_station.reset();
    far_station.reset();
  }

  std::unique_ptr<Station> near_station;
  std::unique_ptr<Station> far_station;
  std::unique_ptr<Host> near;
  std::unique_ptr<Host> far;
  std::unique_ptr<End> client;
  std::unique_ptr<End> server;
};

}  // namespace rdmadev::test
