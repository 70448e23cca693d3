// Finding and opening devices.
#include <endian.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <climits>

#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/query.hpp"

namespace compat {
namespace {

// Stock providers, which programs link for their own extensions, tell their devices by a pointer
// that follows the public part.
struct PaddedDevice {
  ibv_device visible;
  std::array<void*, 16> none{};
  DeviceNumber number = 0;
};

ibv_device* listed_device(DeviceNumber number) {
  static std::array<PaddedDevice, most_devices> devices = [] {
    std::array<PaddedDevice, most_devices> all{};
    for (DeviceNumber each = 0; PaddedDevice & made : all) {
      made = {.visible = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB},
              .number = each++};
      const char* const name = environment::name_of_device(made.number);
      std::strcpy(made.visible.name, name);
      std::strcpy(made.visible.dev_name, name);
      fmt::format_to(made.visible.dev_path, "/sys/class/infiniband_verbs/{}", name);
      fmt::format_to(made.visible.ibdev_path, "/sys/class/infiniband/{}", name);
    }
    return all;
  }();
  return &devices[number].visible;
}

DeviceNumber number_of(const ibv_device* device) {
  return reinterpret_cast<const PaddedDevice*>(device)->number;
}

}  // namespace

ibv_device* visible_device() { return listed_device(selected_device()); }

void pause_use_of_device(ibv_context* context) {
  if (self(context).resources.empty()) {
    self(context).device_use.reset();
  }
}

void resume_use_of_device(ibv_context* context) {
  const DeviceScope on{self(context).device};
  if (!self(context).device_use && !self(context).events.origin().is_inherited()) {
    self(context).device_use.emplace();
  }
}

}  // namespace compat

using namespace compat;

// This opens nothing, so a program may still fork and use a device in the child. As under Linux, a
// device that has been removed is no longer listed.
ibv_device** ibv_get_device_list(int* num_devices) {
  return result_or_null([&] {
    auto list = std::make_unique<ibv_device*[]>(device_count() + 1);
    int count = 0;
    for (const DeviceNumber number : all_devices()) {
      if (const DeviceScope on{number}; !device_has_failed()) {
        list[count++] = listed_device(number);
      }
    }
    if (num_devices != nullptr) {
      *num_devices = count;
    }
    return list.release();
  });
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

// The kernel has no index for it.
int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

__be64 ibv_get_device_guid(ibv_device* device) {
  return result_or_null([&] {
    select_device(number_of(device));
    return htobe64(device_info().node_guid);
  });
}

ibv_context* ibv_open_device(ibv_device* opened) {
  return result_or_null([&] {
    select_device(number_of(opened));
    auto made = std::make_unique<Context>();
    device();
    refresh_sysfs();
    verbs_context& table = *made;
    for (const auto add :
         {add_query_calls, add_memory_calls, add_completion_calls, add_shared_queue_calls,
          add_queue_pair_calls, add_post_calls, add_unsupported_calls}) {
      add(table);
    }
    table.sz = sizeof table;
    table.context.device = opened;
    // There are no commands for the kernel, but programs expect a descriptor.
    table.context.cmd_fd = table.context.async_fd = made->events.descriptor();
    table.context.num_comp_vectors = 1;
    table.context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    listen_to_port(*made, true);
    return &made.release()->context;
  });
}

int ibv_close_device(ibv_context* context) {
  const int error = errno_of_cleanup(self(context).events.origin(), [&] {
    select_device(self(context).device);
    destroy_all_of(self(context).resources);
    listen_to_port(self(context), false);
    delete &self(context);
  });
  return error == 0 ? 0 : -1;
}

// A fork needs no preparation: an emulated card reaches memory by its address in this process, and
// Linux gives a child its own copy of the pages that VFIO has pinned.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

// verbs.h does not declare these.
extern "C" {

int ibv_dontfork_range(void* /*base*/, size_t /*size*/) { return 0; }
int ibv_dofork_range(void* /*base*/, size_t /*size*/) { return 0; }

const char* ibv_get_sysfs_path() { return "/sys"; }

int ibv_read_sysfs_file(const char* folder, const char* file, char* text, size_t size) {
  std::array<char, PATH_MAX> path{};
  fmt::format_to_n(path.data(), path.size() - 1, "{}/{}", folder, file);
  const int descriptor = open(path.data(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    return -1;
  }
  ssize_t length = read(descriptor, text, size);
  close(descriptor);
  if (length > 0 && text[length - 1] == '\n') {
    --length;
  }
  if (length < 0 || static_cast<size_t>(length) == size) {
    return -1;
  }
  text[length] = '\0';
  return static_cast<int>(length);
}
}
