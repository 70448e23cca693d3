#include "lib/mad/directed_route.hpp"

namespace rdmadev::mad {
namespace {

using wire::Smp;

constexpr uint32_t max_hops = 63;

bool is_permissive(ConstView<Smp> smp, Field<Smp> lid) {
  return smp.get(lid) == wire::permissive_lid;
}

}  // namespace

Hop leave_port(MadBytes& smp, uint32_t own_port) {
  const View<Smp> route{smp.data()};
  const bool returning = route.get<bool>(Smp::returning);
  const uint32_t hops = route.get(Smp::hop_count);
  // A route may start with a part that goes by LID.
  if (!is_permissive(route, returning ? Smp::directed_dlid : Smp::directed_slid)) {
    return Hop::link;
  }
  if (hops > max_hops || route.get(Smp::hop_pointer) != (returning ? hops + 1 : 0)) {
    return Hop::invalid;
  }
  route.set(Smp::hop_pointer, returning ? hops : 1);
  if (hops == 0) {
    return is_permissive(route, returning ? Smp::directed_slid : Smp::directed_dlid) ? Hop::local
                                                                                     : Hop::invalid;
  }
  const uint32_t port = route.get(returning ? Smp::return_path[hops] : Smp::initial_path[1]);
  return port == own_port ? Hop::link : Hop::invalid;
}

bool reach_port(MadBytes& smp, uint32_t own_port) {
  const View<Smp> route{smp.data()};
  const uint32_t hops = route.get(Smp::hop_count);
  const uint32_t pointer = route.get(Smp::hop_pointer);
  if (hops > max_hops) {
    return false;
  }
  // Where the last part went by LID, a switch has moved the pointer already.
  if (route.get<bool>(Smp::returning)) {
    route.set(Smp::hop_pointer, 0);
    return pointer == 0 || (pointer == 1 && is_permissive(route, Smp::directed_slid));
  }
  if (pointer == hops && is_permissive(route, Smp::directed_dlid)) {
    route.set(Smp::hop_pointer, hops + 1);
    if (hops != 0) {
      route.set(Smp::return_path[hops], own_port);
    }
    return true;
  }
  return pointer == hops + 1;
}

rdmadev_mad_address local_source(const MadBytes& smp) {
  return {.path = {.dlid = ConstView<Smp>{smp.data()}.get<uint16_t>(Smp::directed_slid)}};
}

}  // namespace rdmadev::mad
