#include "lib/rdmadev/api.hpp"

#include <cstdio>

namespace rdmadev {
namespace {

thread_local int last_errno = 0;
thread_local const char* last_message = "";

}  // namespace

void refuse(int code, const char* reason) {
  last_errno = -code;
  last_message = reason;
}

int report_error(std::string_view function, const Error& error) {
  // An array has no destructor, so this still works in calls from exit handlers.
  thread_local std::array<char, 2048> text;
  std::snprintf(text.data(), text.size(), "%.*s: %s", static_cast<int>(function.size()),
                function.data(), error.text());
  refuse(error.code, text.data());
  return -error.code;
}

int destroy_object(std::string_view function, Object* object) {
  return api_call(function, {object}, [&] {
    const auto lock = object->device.lock();
    return object->device.destroy(*object);
  });
}

int destroy_object_async(std::string_view function, Object* object, rdmadev_op** op) {
  return api_call(function, {object, op}, [&]() -> Result<> {
    const auto lock = object->device.lock();
    *op = RDMADEV_TRY(object->device.begin_destroy(*object));
    return {};
  });
}

int wait_for(std::string_view function, int started, rdmadev_op* op) {
  return started != 0 ? started : api_call(function, {}, [&] { return op->device.wait(*op); });
}

Result<> require(const Device& device, rdmadev_capability capability, std::string_view feature) {
  if ((device.info().capabilities & capability) == 0) {
    return fail(EOPNOTSUPP, "{} has no {}", device.info().name, feature);
  }
  return {};
}

Result<> check_range(std::string_view name, uint64_t value, uint64_t min, uint64_t max) {
  if (value < min || value > max) {
    return fail(EINVAL, "{} is {}, and must be from {} to {}", name, value, min, max);
  }
  return {};
}

Result<> check_same_device(const Device& device, std::initializer_list<const Object*> objects) {
  for (const Object* object : objects) {
    if (object != nullptr && &object->device != &device) {
      return fail(EINVAL, "the objects belong to different devices");
    }
  }
  return {};
}

}  // namespace rdmadev

const char* rdmadev_error() { return rdmadev::last_message; }
int rdmadev_errno() { return rdmadev::last_errno; }
