// The driver, not the firmware, numbers this card's objects.
#pragma once

#include "lib/rdmadev/numbers.hpp"
#include "pmd/mlx4/hw/qp.hpp"

namespace rdmadev::mlx4 {

// The card finds an entry by the low bits of a QP's number or a key's index, and then compares all
// of them. So the bits above the largest table are one more thing that a peer must guess.
inline constexpr unsigned log_max_qps = 18;
inline constexpr unsigned log_max_keys = 19;
inline constexpr uint32_t spare_qp_bits = hw::qpn_xrc_target - (1U << log_max_qps);
inline constexpr uint32_t spare_key_index_bits = (1U << 24) - (1U << log_max_keys);

}  // namespace rdmadev::mlx4
