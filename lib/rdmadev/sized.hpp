// Structures that begin with their size, and so may grow. A program may have been built against
// older or newer headers than the library.
#pragma once

#include <rdmadev.h>
#include <rdmadev_cm.h>
#include <rdmadev_ethernet.h>
#include <rdmadev_mad.h>

#include <algorithm>
#include <cstring>

#include "lib/base/result.hpp"

namespace rdmadev {

// The size of a structure in the first release that had it. These numbers never change.
template <class T>
inline constexpr size_t first_released_size = 0;
template <>
inline constexpr size_t first_released_size<rdmadev_cm_info> = 304;
template <>
inline constexpr size_t first_released_size<rdmadev_cm_param> = 32;
template <>
inline constexpr size_t first_released_size<rdmadev_cq_attr> = 16;
template <>
inline constexpr size_t first_released_size<rdmadev_ethernet_info> = 288;
template <>
inline constexpr size_t first_released_size<rdmadev_info> = 200;
template <>
inline constexpr size_t first_released_size<rdmadev_mad_agent_attr> = 32;
template <>
inline constexpr size_t first_released_size<rdmadev_mad_limits> = 24;
template <>
inline constexpr size_t first_released_size<rdmadev_mad_send_attr> = 88;
template <>
inline constexpr size_t first_released_size<rdmadev_port_info> = 32;
template <>
inline constexpr size_t first_released_size<rdmadev_qp_attr> = 108;
template <>
inline constexpr size_t first_released_size<rdmadev_qp_init_attr> = 80;
template <>
inline constexpr size_t first_released_size<rdmadev_sa_path> = 52;
template <>
inline constexpr size_t first_released_size<rdmadev_sa_query_attr> = 48;
template <>
inline constexpr size_t first_released_size<rdmadev_srq_attr> = 56;
template <>
inline constexpr size_t first_released_size<rdmadev_srq_info> = 20;
template <>
inline constexpr size_t first_released_size<rdmadev_subnet_info> = 40;

template <class T>
Result<> check_size(const T& from) {
  static_assert(first_released_size<T> != 0, "add the structure to the list above");
  constexpr size_t largest_size = 4096;
  if (from.size < first_released_size<T> || from.size > largest_size) {
    return fail(EINVAL, "the structure's size field is {}: set it to the structure's sizeof",
                from.size);
  }
  return {};
}

// The fields that an older program lacks are zero. A newer one must leave its added fields zero.
template <class T>
Result<T> read_sized(const T& from) {
  RDMADEV_TRY(check_size(from));
  const auto* bytes = reinterpret_cast<const char*>(&from);
  const size_t shared = std::min<size_t>(from.size, sizeof(T));
  if (std::any_of(bytes + shared, bytes + from.size, [](char byte) { return byte != 0; })) {
    return fail(EOPNOTSUPP, "the structure sets a field that this version of rdmadev lacks");
  }
  T value{};
  std::memcpy(&value, bytes, shared);
  value.size = sizeof value;
  return value;
}

// An older program gets the fields that it knows. A newer one gets zero in its added fields.
template <class T>
Result<> write_sized(T& to, T value) {
  RDMADEV_TRY(check_size(to));
  value.size = to.size;
  std::memset(&to, 0, value.size);
  std::memcpy(&to, &value, std::min<size_t>(value.size, sizeof value));
  return {};
}

}  // namespace rdmadev
