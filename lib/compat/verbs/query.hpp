// What the device and its port say of themselves. These throw a Failure.
#pragma once

#include <infiniband/verbs.h>

#include <string>

namespace compat {

ibv_device_attr_ex describe_device();
ibv_port_attr describe_port(uint32_t number);
ibv_gid_entry describe_gid(uint32_t port_number, uint32_t index);
uint16_t pkey_at(uint32_t index);
// As in "MT4119".
std::string adapter_type();

// Scripts name the GID indexes 0 to 3, so an Ethernet port shows at least four. Those past the
// device's own repeat its first IPv4 address, or else its first. This gives the device's index.
uint8_t native_gid_index(uint32_t index);

// Under rdmadev-run --sysfs, rewrites the device's files. It throws nothing.
void refresh_sysfs();

}  // namespace compat
