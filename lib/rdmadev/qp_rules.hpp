// Which attributes a QP may be created with, and which each change of state takes.
#pragma once

#include "lib/rdmadev/device.hpp"

namespace rdmadev {

// The attributes without those that the type has no use for.
Result<rdmadev_qp_init_attr> check_init_attr(const Device& device, rdmadev_qp_init_attr attr);

// Every attribute as it will be after the change.
Result<rdmadev_qp_attr> check_modify(const rdmadev_qp& qp, const rdmadev_qp_attr& attr,
                                     uint32_t mask);

Result<> check_path(const rdmadev_path& path, const rdmadev_port_info& port);

}  // namespace rdmadev
