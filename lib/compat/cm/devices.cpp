// A native id belongs to one device. An id of librdmacm's gets its device only from the address
// that it is bound to, or from the route to its peer.
#include <vector>

#include "lib/compat/cm/id.hpp"

namespace compat::cm {
namespace {

// Its event that waits for room on the heap goes too.
void destroy_native(rdmadev_cm_id*& place, DeviceNumber device) {
  rdmadev_cm_id* const native = std::exchange(place, nullptr);
  if (native == nullptr) {
    return;
  }
  auto& next = hub().adapters[device].undelivered;
  if (next && (next->id == native || next->listen_id == native)) {
    if (next->id != native) {
      rdmadev_cm_destroy_id(next->id);
    }
    next.reset();
  }
  hub().ids.erase(native);
  rdmadev_cm_destroy_id(native);
}

// The sibling on that device becomes the id's own native id, and that one a sibling.
void turn_to(Id& id, DeviceNumber device) {
  id.siblings[id.device] = id.native;
  id.native = std::exchange(id.siblings[device], nullptr);
  id.device = device;
}

unsigned match_on(DeviceNumber device, const ibv_gid& address) {
  const DeviceScope on{device};
  return is_present(device) ? subnet_match(address) : 0;
}

bool has_active_port(DeviceNumber number) {
  const DeviceScope on{number};
  rdmadev_port_info port{.size = sizeof port};
  return rdmadev_query_port(device(), &port) == 0 && port.state == RDMADEV_PORT_ACTIVE;
}

// The id's own native id comes last, since a bind cannot be taken back. With port 0 the first
// sibling chooses the port for all.
int bind_with_siblings(Id& id, sockaddr_storage address) {
  const auto bind = [&](rdmadev_cm_id* native) {
    return rdmadev_cm_bind(native, reinterpret_cast<const sockaddr*>(&address));
  };
  for (const DeviceNumber number : all_devices()) {
    if (number == id.device || !is_present(number)) {
      continue;
    }
    rdmadev_cm_id* const sibling = id.siblings[number] = make_native(id, number);
    if (const int result = bind(sibling)) {
      return result;
    }
    address = query_id(sibling).local;
  }
  return bind(id.native);
}

}  // namespace

bool is_present(DeviceNumber device) {
  const DeviceScope on{device};
  return !device_has_failed();
}

DeviceNumber first_attached_device() {
  const auto merit = [](DeviceNumber number) {
    return std::pair{hub().adapters[number].events != nullptr, is_present(number)};
  };
  const DeviceNumber best = std::ranges::max(all_devices(), {}, merit);
  require(merit(best).first, ENODEV, "the device has gone");
  return best;
}

rdmadev_cm_id* make_native(Id& id, DeviceNumber device) {
  rdmadev_cm_id* native = nullptr;
  check(rdmadev_cm_create_id(hub().adapters[device].events, id.ps, nullptr, &native));
  try {
    if (id.is_ipv6_only) {
      check(rdmadev_cm_set_option(native, RDMADEV_CM_OPT_IPV6_ONLY, 1));
    }
    if (id.reuses_address) {
      check(rdmadev_cm_set_option(native, RDMADEV_CM_OPT_REUSE_ADDRESS, 1));
    }
    hub().ids.emplace(native, &id);
  } catch (...) {
    rdmadev_cm_destroy_id(native);
    throw;
  }
  return native;
}

void drop_siblings(Id& id) {
  for (const DeviceNumber number : all_devices()) {
    destroy_native(id.siblings[number], number);
  }
}

void withdraw(Id& id) {
  destroy_native(id.native, id.device);
  drop_siblings(id);
}

int bind_to_owner(Id& id, const sockaddr& address, const ibv_gid& as_gid) {
  // If none has the address, the nearest says so.
  const DeviceNumber owner = std::ranges::max(all_devices(), {}, [&](DeviceNumber number) {
    return std::pair{is_present(number), match_on(number, as_gid)};
  });
  require(is_present(owner), ENODEV, "the device has gone");
  if (owner != id.device) {
    id.siblings[owner] = make_native(id, owner);
    turn_to(id, owner);
    drop_siblings(id);
  }
  return rdmadev_cm_bind(id.native, &address);
}

int bind_everywhere(Id& id, sockaddr_storage wildcard) {
  // The port that one device has chosen may be taken on another. Each try gets the next.
  constexpr unsigned ephemeral_ports = 1 << 15;
  const bool takes_any_port = reinterpret_cast<const sockaddr_in&>(wildcard).sin_port == 0;
  int result = -EADDRINUSE;
  try {
    for (unsigned tries = takes_any_port ? ephemeral_ports : 1; tries != 0 && result == -EADDRINUSE;
         --tries) {
      result = bind_with_siblings(id, wildcard);
      if (result != 0) {
        drop_siblings(id);
      }
    }
  } catch (...) {
    drop_siblings(id);
    throw;
  }
  return result;
}

// As in a routing table, the longest prefix wins, and a gateway comes last.
void resolve_on_best_device(Id& id, const sockaddr& peer, const ibv_gid& as_gid, int timeout_ms) {
  std::vector<DeviceNumber> candidates;
  std::ranges::copy_if(all_devices(), std::back_inserter(candidates), [&](DeviceNumber number) {
    return is_present(number) && (number == id.device || id.siblings[number] != nullptr);
  });
  require(!candidates.empty(), ENODEV, "the device has gone");
  std::ranges::sort(candidates, std::greater{}, [&](DeviceNumber number) {
    return std::tuple{match_on(number, as_gid), has_active_port(number), most_devices - number};
  });
  int result = 0;
  for (const DeviceNumber number : candidates) {
    turn_to(id, number);
    result = rdmadev_cm_resolve(id.native, &peer, timeout_ms);
    if (result != -ENETUNREACH && result != -ENETDOWN) {
      break;
    }
  }
  check(result);
}

}  // namespace compat::cm
