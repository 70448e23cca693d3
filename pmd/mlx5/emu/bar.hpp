// What lies where in the emulated card's BAR 0.
#pragma once

#include <cstdint>

namespace rdmadev::mlx5::emu {

inline constexpr unsigned log_bar_megabytes = 5;
inline constexpr uint32_t bar_size = uint32_t{1} << (20 + log_bar_megabytes);

inline constexpr uint16_t msix_vectors = 64;
inline constexpr uint32_t msix_table_offset = 0x8000;
inline constexpr uint32_t msix_pending_offset = 0x9000;

// As on a card, the pages below this one hold the initialisation segment and the MSI-X table.
inline constexpr uint32_t first_uar = 16;

}  // namespace rdmadev::mlx5::emu
