// What only a driver that brings the chip up has to know.
#pragma once

#include <array>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

namespace reg {
inline constexpr uint32_t misc_aeu_mask_attn_igu = 0x8494;
inline constexpr uint32_t dorq_pf_ovfl_sticky = 0x1009d0;
inline constexpr uint32_t igu_block_configuration = 0x180040;
inline constexpr uint32_t igu_leading_edge_latch = 0x18082c;
inline constexpr uint32_t igu_trailing_edge_latch = 0x180830;
inline constexpr uint32_t igu_write_done_pending = 0x180900;
inline constexpr uint32_t pswrq2_l2p_validate_vfid = 0x240c50;
inline constexpr uint32_t pglue_b_was_error_pf_31_0_clr = 0x2aa138;
inline constexpr uint32_t pglue_b_internal_pfid_enable_target_read = 0x2aa174;
inline constexpr uint32_t pglue_b_use_clientid_in_tag = 0x2aae04;
inline constexpr uint32_t pglue_b_master_write_pad_enable = 0x2aae30;
inline constexpr uint32_t pglue_b_pgl_addr_e8_f0_k2 = 0x2aaf98;
inline constexpr uint32_t tm_pf_enable_conn = 0x2c043c;
inline constexpr uint32_t tm_pf_enable_task = 0x2c0444;
inline constexpr uint32_t tm_pf_scan_active_conn = 0x2c04fc;
inline constexpr uint32_t tm_pf_scan_active_task = 0x2c0500;
inline constexpr uint32_t tcfc_weak_enable_vf = 0x2d0704;
inline constexpr uint32_t tcfc_strong_enable_vf = 0x2d070c;
inline constexpr uint32_t ccfc_weak_enable_vf = 0x2e0704;
inline constexpr uint32_t ccfc_strong_enable_vf = 0x2e070c;
inline constexpr uint32_t qm_pf_en = 0x2f2ea4;
inline constexpr uint32_t nig_rx_llh_brb_gate_dntfwd_perpf = 0x5011f4;
inline constexpr uint32_t nig_llh_ppfid2pfid_tbl_0 = 0x501970;
inline constexpr uint32_t nig_llh_func_filter_mode = 0x501ac0;
inline constexpr uint32_t nig_llh_func_filter_protocol_type = 0x501b00;
inline constexpr uint32_t nig_llh_func_filter_hdr_sel = 0x501b40;
}  // namespace reg

// What each global window shows, over 4 KiB. All functions share them, so they are as in Linux.
inline constexpr std::array<uint32_t, 15> global_window_pages{
    0,      0,      0x1c02, 0x1c80, 0x1d00, 0x1d01, 0x1d02, 0x1d80,
    0x1d81, 0x1d82, 0x1e00, 0x1e01, 0x1e80, 0x1f00, 0x1c08};

// The bits that the firmware file's conditions test.
enum class InitMode : uint8_t { k2 = 2, asic = 3, mf_si = 10, ports_per_eng_1 = 11 };

// The chip's six processors, in the order of the firmware file's overlays.
enum class Storm : uint8_t { t, m, u, x, y, p };

// A processor's memory, as a PF window reaches it.
constexpr uint32_t storm_memory(Storm storm) {
  return std::array<uint32_t, 6>{
      0x1760000, 0x1860000, 0x1960000, 0x1460000, 0x1560000, 0x1660000}[static_cast<size_t>(storm)];
}

// Where firmware 8.59.1.0 keeps these.
constexpr uint32_t overlay_address(Storm storm, uint32_t pf) {
  return storm_memory(storm) + 8 * pf +
         std::array<uint32_t, 6>{
             0x4398, 0xa5a0, 0xbde8, 0x5fd8, 0x7100, 0xaf20}[static_cast<size_t>(storm)];
}
constexpr uint32_t physical_queue_info(uint32_t queue) {
  return storm_memory(Storm::x) + 0x5798 + 4 * queue;
}

// All functions share these sizes, so they are the largest of any protocol.
inline constexpr uint32_t connection_context_size = 1280;
inline constexpr uint32_t storage_task_size = 640;
inline constexpr uint32_t rdma_task_size = 320;
inline constexpr uint32_t srq_context_size = 64;

// What the chip has for all of its functions.
inline constexpr uint32_t max_vfs = 192;
inline constexpr uint32_t max_vports = 208;
inline constexpr uint32_t max_l2_queues = 320;
inline constexpr uint32_t max_physical_queues = 512;
inline constexpr uint32_t max_ll2_context_queues = 208;
inline constexpr uint32_t max_notification_queues = 128;
inline constexpr uint32_t max_rdma_counter_sets = 208;
inline constexpr uint32_t max_storage_buffer_queues = 4;

// clang-format off
RDMADEV_LITTLE_LAYOUT(RdmaTask, at(rdma_task_size),
  (Bits, ref_tag_mask, at(0x53), 4));

// A function as the chip numbers it: in bar::me_concrete, and in a window that acts as another.
RDMADEV_LITTLE_LAYOUT(ConcreteFunction, at(0x4),
  (Bits, pfid, at(0x0), 4)
  (Bits, port, at(0x0, 4), 2)
  (Bits, vfvalid, at(0x0, 7), 1)
  (Bits, vfid, at(0x1), 8));

// How contexts fill a page of the ILT: cdu_cid_addr_params, in bytes, and cdu_segment0_params, in
// units of 8. `ncib` is the number of contexts in a page, and the waste is what they leave over.
RDMADEV_LITTLE_LAYOUT(ConnectionGeometry, at(0x4),
  (Bits, context_size, at(0x0), 12)
  (Bits, block_waste, at(0x1, 4), 12)
  (Bits, ncib, at(0x3), 8));
RDMADEV_LITTLE_LAYOUT(TaskGeometry, at(0x4),
  (Bits, num_tids_in_block, at(0x0), 12)
  (Bits, tid_block_waste, at(0x2), 8)
  (Bits, tid_size, at(0x3), 8));

// An entry of qm_txpqmap: a physical queue's first sibling in its vport, and its output queue.
RDMADEV_LITTLE_LAYOUT(TransmitQueueMap, at(0x4),
  (Bits, pq_valid, at(0x0), 1)
  (Bits, vp_pq_id, at(0x1, 1), 9)
  (Bits, voq, at(0x2, 2), 5)
  (Bits, wrr_weight_group, at(0x2, 7), 2));

// The parameter of load_req. pda_comp_ver has the firmware's major version, and its minor above.
RDMADEV_LITTLE_LAYOUT(LoadParameter, at(0x4),
  (Bits, pda_comp_ver, at(0x0), 16)
  (Bits, mcp_hsi_ver, at(0x2), 8)
  (Bits, drv_type, at(0x3), 7));

// What init_phy takes. A speed of 0 is negotiated.
RDMADEV_LITTLE_LAYOUT(PhyConfig, at(0x20),
  (Bits, speed, at(0x0), 32)
  (Bits, pause, at(0x4), 32)
  (Bits, adv_speed, at(0x8), 32));

// What load_req gives: the driver that has the function already.
RDMADEV_LITTLE_LAYOUT(LoadResponse, at(0x10),
  (Bits, role, at(0xc), 8)
  (Bits, drv_exists, at(0xe), 1));
// clang-format on

}  // namespace rdmadev::qedr::hw
