// Socket addresses, and which id has which port.
#pragma once

#include <rdmadev_cm.h>

#include <map>

#include "lib/base/result.hpp"
#include "lib/wire/address.hpp"

namespace rdmadev::cm {

struct SocketAddress {
  static Result<SocketAddress> read(const sockaddr& address);
  sockaddr_storage write() const;
  bool is_wildcard() const { return ip == wire::Gid{} || ip == wire::gid_of({}); }

  wire::Gid ip{};
  uint16_t port = 0;
};

constexpr uint64_t service_id_of(uint32_t port_space, uint16_t port) {
  return uint64_t{port_space} << 16 | port;
}

class Ports {
 public:
  static constexpr uint16_t first_ephemeral = 16384;

  struct Binding {
    bool covers(const wire::Gid& address) const;
    bool conflicts_with(const Binding& other) const;

    wire::Gid ip;
    bool ipv6_only;
    bool reusable;  // others that are may have the same address and port
    rdmadev_cm_id* id;
    bool listening = false;
  };
  using Table = std::multimap<uint64_t, Binding>;  // by service ID

  // Free ports are handed out in turn, from a place that the seed picks.
  explicit Ports(uint32_t seed) : turn_(seed) {}

  // Port 0 takes a free one.
  Result<Table::iterator> bind(uint32_t port_space, uint16_t port, const Binding& binding);
  void unbind(Table::iterator place) { table_.erase(place); }
  // A listener shares its address and port with nobody.
  Result<> listen(Table::iterator place);
  // Null if there is none. No address means any.
  rdmadev_cm_id* listener_for(uint64_t service_id, const wire::Gid* ip) const;

 private:
  Result<> check_free(uint64_t service_id, const Binding& binding) const;

  Table table_;
  uint32_t turn_;
};

}  // namespace rdmadev::cm
