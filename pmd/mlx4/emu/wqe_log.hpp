// WQEs as lines of text, in the manner of describe(): fields that are zero are left out.
#pragma once

#include <string>

#include "pmd/mlx4/hw/qp.hpp"

namespace rdmadev::mlx4::emu {

// Takes a whole WQE, however malformed, of at least a control segment.
[[gnu::cold]] std::string describe_send_wqe(uint32_t qpn, hw::QpService service,
                                            std::span<const std::byte> wqe);

}  // namespace rdmadev::mlx4::emu
