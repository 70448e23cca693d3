#include "lib/compat/selection.hpp"

#include <utility>

#include "lib/compat/call.hpp"

namespace compat {
namespace {

thread_local DeviceScope::Selection threads_selection;

}  // namespace

// It is remembered, since daemons overwrite their environment.
unsigned device_count() {
  static std::atomic<unsigned> known = 0;
  if (known == 0) {
    unsigned count = 0;
    while (count < most_devices && environment::value_for(environment::device, count) != nullptr) {
      ++count;
    }
    known = count;
  }
  return known;
}

DeviceNumber selected_device() { return threads_selection.number; }

void select_device(DeviceNumber number) {
  require(!threads_selection.is_made || threads_selection.number == number, EINVAL,
          "it names objects of two devices");
  threads_selection = {number, true};
}

DeviceScope::DeviceScope() : outer_(threads_selection) { threads_selection.is_made = false; }

DeviceScope::DeviceScope(DeviceNumber selected)
    : outer_(std::exchange(threads_selection, {selected, true})) {}

DeviceScope::~DeviceScope() { threads_selection = outer_; }

}  // namespace compat
