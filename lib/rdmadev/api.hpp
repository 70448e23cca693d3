// What the public functions share: errors across the C boundary, and checks of arguments.
#pragma once

#include <algorithm>
#include <new>
#include <string_view>

#include "lib/rdmadev/device.hpp"
#include "lib/rdmadev/sized.hpp"

namespace rdmadev {

// Records the error for this thread, and returns its negative errno.
int report_error(std::string_view function, const Error& error);
inline int report_null_argument(std::string_view function) {
  return report_error(function, {EINVAL, "an argument is NULL"});
}

// Runs the body of a public function, unless one of the required arguments is null.
template <class Body>
int api_call(std::string_view function, std::initializer_list<const void*> required,
             const Body& body) {
  if (std::ranges::find(required, nullptr) != required.end()) {
    return report_null_argument(function);
  }
  const Result<> result = catch_bad_alloc([&]() -> Result<> { return body(); });
  return result ? 0 : report_error(function, result.error());
}

int destroy_object(std::string_view function, Object* object);
int destroy_object_async(std::string_view function, Object* object, rdmadev_op** op);

// These two start an operation of the library's own, for a caller that holds the device's lock.
Result<rdmadev_op*> begin_register(rdmadev_pd& pd, std::span<std::byte> memory, uint32_t access,
                                   rdmadev_mr** mr);
// The QP must have no change under way. The application's calls on it wait for this one.
Result<rdmadev_op*> begin_background_modify(rdmadev_qp& qp, const rdmadev_qp_attr& attr,
                                            uint32_t mask);
// Gives EBUSY while the application changes the QP, and waits while the library does.
Result<> await_idle(rdmadev_qp& qp);

// The body of a public function that gives a channel's descriptor.
template <class Channel>
int descriptor_of(std::string_view function, Channel* channel, Result<int> (*open)(Channel&)) {
  int descriptor = -1;
  const int status = api_call(function, {channel}, [&]() -> Result<> {
    descriptor = RDMADEV_TRY(open(*channel));
    return {};
  });
  return status != 0 ? status : descriptor;
}

// Makes the blocking form of an *_async function, which has returned `started`.
int wait_for(std::string_view function, int started, rdmadev_op* op);

// The card's, the emulator's and the added counters. The caller holds the device's lock.
Result<CounterList> read_port_counters(Device& device);

Result<> require(const Device& device, rdmadev_capability capability, std::string_view feature);
Result<> check_range(std::string_view name, uint64_t value, uint64_t min, uint64_t max);
Result<> check_same_device(const Device& device, std::initializer_list<const Object*> objects);

}  // namespace rdmadev
