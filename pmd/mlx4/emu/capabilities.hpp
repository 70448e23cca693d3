// What the card offers, and what the driver has made of it.
#pragma once

#include "pmd/mlx4/emu/icm.hpp"
#include "pmd/mlx4/emu/options.hpp"
#include "pmd/mlx4/hw/firmware.hpp"

namespace rdmadev::mlx4::emu {

inline constexpr uint32_t control_bar_size = 1U << 20;
inline constexpr uint32_t doorbell_bar_size = 8U << 20;
// The UARs fill the first half of that BAR, and their BlueFlame pages the second.
inline constexpr uint32_t uar_area_size = doorbell_bar_size / 2;
inline constexpr unsigned log_blueflame_register_size = 9;
inline constexpr uint32_t error_buffer_offset = 0x1f020;
inline constexpr uint32_t clear_interrupt_offset = 0xf0058;
inline constexpr uint16_t msix_vectors = 32;

inline constexpr uint32_t firmware_pages = 96;
inline constexpr uint64_t max_icm_size = uint64_t{1} << 40;
inline constexpr uint32_t reserved_lkey = 0x8000;
inline constexpr uint32_t reserved_pds = 4;

inline constexpr unsigned log_max_queue_size = 14;
inline constexpr unsigned log_max_cq_size = 22;
inline constexpr unsigned log_max_message = 30;
inline constexpr unsigned log_max_reads = 7;
inline constexpr unsigned log_max_rss_size = 7;
inline constexpr unsigned log_max_send_stride = 10;
inline constexpr unsigned log_max_receive_stride = 9;

Record<hw::QueryFwOut> describe_firmware();
Record<hw::QueryDevCapOut> describe_capabilities(const Options& options);

struct IcmTable {
  std::string_view name;
  uint64_t entry_size;
  uint64_t reserved;  // the firmware's own entries
  uint64_t base;
  uint64_t count;

  uint64_t address(uint64_t index) const { return base + index * entry_size; }
  Result<> hold(const Icm& icm, Icm::Lease& lease, uint64_t index) const {
    return icm.hold(lease, address(index), entry_size, name);
  }
  Result<> check_index(uint64_t index) const;
};

// INIT_HCA's input, checked.
struct Profile {
  static Result<Profile> from(ConstView<hw::InitHca> request, const Options& options,
                              const Icm& icm, uint64_t icm_size);

  Result<> check_uar(uint32_t uar) const;

  Record<hw::InitHca> request;
  IcmTable qpc, altc, auxc, rdmarc, srqc, cqc, eqc, dmpt, cmpt, mtt, mcg;
  unsigned log_reads_per_qp;
  unsigned uar_shift;
  uint32_t uar_count;
  unsigned log_cqe_size;
  unsigned log_eqe_size;
  bool windows;
  bool checks_av_port;
  Icm::Lease reserved_entries;
};

}  // namespace rdmadev::mlx4::emu
