// Two emulated ports on a cable, used through the public interface.
#pragma once

#include <optional>

#include "test/mad/messages.hpp"
#include "test/net/station.hpp"

namespace rdmadev::test {

inline constexpr std::array mad_families{"emu_mlx5", "emu_mlx4", "emu_qedr"};
inline constexpr std::array infiniband_families{"emu_mlx5", "emu_mlx4"};

struct Polled {
  rdmadev_mad_event event;
  Bytes bytes;
  rdmadev_mad_address source;
};

class Ports : public testing::TestWithParam<const char*> {
 protected:
  static std::vector<std::string> links() {
    if (std::ranges::count(infiniband_families, std::string_view{GetParam()}) == 0) {
      return {"ipv4", "ipv6"};
    }
    return {"ib", "ipv4", "ipv6"};
  }

  // The keys go to both.
  void plug(const std::string& link, const std::string& keys = "") {
    b.reset();
    a.reset();
    const auto addressed = [&](const std::string& host) {
      return (link == "ib"     ? "link=ib"
              : link == "ipv4" ? "ip=192.0.2." + host + "/24"
                               : "ip=2001:db8::" + host + "/64") +
             keys;
    };
    a.emplace(GetParam(), addressed("1"));
    b.emplace(GetParam(), addressed("2"));
    await("the link", [&] {
      progress();
      return a->port().state != RDMADEV_PORT_DOWN && b->port().state != RDMADEV_PORT_DOWN;
    });
  }

  void progress() const {
    rdmadev_progress(a->device);
    rdmadev_progress(b->device);
  }

  static rdmadev_mad_address address_of(const Station& station) {
    rdmadev_mad_address address{.path = {.dlid = station.port().lid}};
    if (station.port().link_layer == RDMADEV_LINK_LAYER_ETHERNET) {
      ok(rdmadev_query_gid(station.device, 0, &address.path.dgid));
    }
    return address;
  }

  static rdmadev_mad_agent* agent(const Station& station, const rdmadev_mad_agent_attr& attr) {
    rdmadev_mad_agent* made = nullptr;
    ok(rdmadev_mad_register(station.device, &attr, &made));
    return made;
  }

  static int send(rdmadev_mad_agent* from, const rdmadev_mad_address& to, const Bytes& bytes,
                  rdmadev_mad_send_attr attr = {}) {
    const iovec whole{const_cast<uint8_t*>(bytes.data()), bytes.size()};
    attr.size = sizeof attr;
    attr.to = to;
    attr.iov = &whole;
    attr.iov_count = 1;
    return rdmadev_mad_send(from, &attr);
  }

  rdmadev_mad_event next_event(rdmadev_mad_agent* of) const {
    rdmadev_mad_event event{};
    await("an event", [&] {
      for (int turn = 0; turn < 64; ++turn) {
        progress();
        if (rdmadev_mad_poll(of, &event, 1) == 1) {
          return true;
        }
      }
      return false;
    });
    return event;
  }

  Polled next(rdmadev_mad_agent* of) const {
    Polled result{next_event(of)};
    if (result.event.message != nullptr) {
      result.bytes = bytes_of(result.event.message);
      result.source = *rdmadev_mad_source(result.event.message);
      rdmadev_mad_free(result.event.message);
    }
    return result;
  }

  // The response to a request that must get one.
  Bytes ask(rdmadev_mad_agent* from, const rdmadev_mad_address& to, const Bytes& request) const {
    ok(send(from, to, request, {.timeout_ms = 30'000}));
    Polled result = next(from);
    ok(result.event.status);
    return std::move(result.bytes);
  }

  std::optional<Station> a;
  std::optional<Station> b;
};

}  // namespace rdmadev::test
