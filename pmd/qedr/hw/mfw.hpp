// The management firmware's shared memory and mailbox.
#pragma once

#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

// misc_shared_mem_addr, with these bits, is the address of a count and then a ShmemSection for
// each PublicSection.
inline constexpr uint32_t mcp_base = 0xe00000;
RDMADEV_NAMED_ENUM(PublicSection, uint8_t,
  (drv_mb, 0) (mfw_mb, 1) (global, 2) (path, 3) (port, 4) (func, 5));

// An array in mcp_scratch, by port or function: where it starts, and an element's size, in words.
RDMADEV_LITTLE_LAYOUT(ShmemSection, at(0x4),
  (Bits, offset, at(0x0), 16)
  (Bits, size, at(0x2), 16));

// The word with the code and a new sequence number starts a command. The answer echoes the number.
RDMADEV_LITTLE_LAYOUT(DriverMailbox, at(0x38),
  (Bits, drv_msg_seq_number, at(0x0), 16)
  (Bits, drv_msg_code, at(0x2), 16)
  (Bits, drv_mb_param, at(0x4), 32)
  (Bits, fw_msg_seq_number, at(0x8), 16)
  (Bits, fw_msg_code, at(0xa), 16)
  (Bits, fw_mb_param, at(0xc), 32)
  (Bits, drv_pulse_mb, at(0x10), 32)
  (Bytes, union_data, at(0x18), 256));

// A byte for each MfwMessage, the first in a word's top byte. It changes when there is news, and
// the driver copies it to `ack`. sup_msgs is 0 until the firmware is ready.
RDMADEV_LITTLE_LAYOUT(MfwMailbox, at(0x3c),
  (Bits, sup_msgs, at(0x0), 32)
  (Bytes, msg, at(0x4), 224)
  (Bytes, ack, at(0x20), 224));

RDMADEV_NAMED_ENUM(MfwMessage, uint8_t,
  (link_change, 0) (error_recovery, 6) (failure_detected, 13) (critical_error_occurred, 15)
  (max, 0x1b));

RDMADEV_NAMED_ENUM(MfwCommand, uint16_t,
  (set_version, 0xf) (set_vmac, 0x11) (bist_test, 0x1e) (resource_cmd, 0x23) (mdump_cmd, 0x25)
  (get_pf_rdma_protocol, 0x2b) (os_wol, 0x2e) (feature_support, 0x30)
  (get_mfw_feature_support, 0x31) (get_engine_config, 0x37) (initiate_pf_flr, 0x201)
  (load_req, 0x1000) (load_done, 0x1100) (cancel_load_req, 0x1300) (unload_req, 0x2000)
  (unload_done, 0x2100) (init_phy, 0x2200) (link_reset, 0x2300) (set_dcbx, 0x2500)
  (ov_update_curr_cfg, 0x2600) (ov_update_storm_fw_ver, 0x2900) (nig_drain, 0x3000)
  (ov_update_driver_state, 0x3100) (ov_update_mtu, 0x3300) (get_resource_alloc_msg, 0x3400)
  (set_resource_value_msg, 0x3500) (ov_update_wol, 0x3800) (ov_update_eswitch_mode, 0x3900)
  (get_oem_updates, 0x4100) (get_ppfid_bitmap, 0x4300));

RDMADEV_NAMED_ENUM(MfwResponse, uint16_t,
  (unsupported, 0) (ok, 0x16) (error, 0x17) (drv_load_engine, 0x1010) (drv_load_port, 0x1011)
  (drv_load_function, 0x1012) (drv_load_refused_hsi_1, 0x1021)
  (drv_load_refused_requires_force, 0x1030) (drv_load_refused_reject, 0x1031)
  (drv_load_done, 0x1110) (drv_unload_engine, 0x2011) (drv_unload_done, 0x2110)
  (resource_alloc_ok, 0x3400) (resource_alloc_unknown, 0x3500));

inline constexpr uint32_t load_req_hsi_version = 2;
inline constexpr uint32_t drv_role_os = 2;
RDMADEV_LITTLE_LAYOUT(LoadRequest, at(0x10),
  (Bits, drv_ver_0, at(0x0), 32)
  (Bits, drv_ver_1, at(0x4), 32)
  (Bits, fw_ver, at(0x8), 32)
  (Bits, role, at(0xc), 8)
  (Bits, lock_to, at(0xd), 8)
  (Bits, force, at(0xe), 4)
  (Bits, flags0, at(0xe, 4), 4));

// get_pf_rdma_protocol's answer.
RDMADEV_NAMED_ENUM(RdmaProtocol, uint8_t, (none, 0) (roce, 1) (iwarp, 2) (both, 3));

// resource_cmd's parameter, and that of its answer.
RDMADEV_LITTLE_LAYOUT(LockParameter, at(0x4),
  (Bits, resc, at(0x0), 5)
  (Bits, opcode, at(0x0, 5), 3));
RDMADEV_LITTLE_LAYOUT(LockAnswer, at(0x4),
  (Bits, opcode, at(0x1), 3));
RDMADEV_NAMED_ENUM(LockRequest, uint8_t,
  (req, 1) (req_wo_aging, 2) (req_w_aging, 3) (release, 4) (force_release, 5));
RDMADEV_NAMED_ENUM(LockResult, uint8_t, (gnt, 1) (busy, 2) (released, 3) (released_previous, 4));

RDMADEV_NAMED_ENUM(Resource, uint8_t,
  (num_sb, 0) (num_l2_queue, 1) (num_vport, 2) (num_rl, 6) (num_pq, 7) (vfc_filter, 9) (ilt, 0xa)
  (cqs, 0xb) (num_rss_engines, 0xe) (ll2_queue, 0xf) (rdma_stats_queue, 0x10) (bdq, 0x11)
  (ll2_cqs, 0x15));

// The parameter of the two commands that take a ResourceInfo: version 2.0.
inline constexpr uint32_t resource_alloc_version = 2U << 16;
RDMADEV_LITTLE_LAYOUT(ResourceInfo, at(0x18),
  (Bits, res_id, at(0x0), 32)
  (Bits, size, at(0x4), 32)
  (Bits, offset, at(0x8), 32)
  (Bits, vf_size, at(0xc), 32)
  (Bits, vf_offset, at(0x10), 32)
  (Bits, flags, at(0x14), 32));

RDMADEV_LITTLE_LAYOUT(PublicGlobal, at(0x68),
  (Bits, max_path, at(0x0), 32)
  (Bits, max_ports, at(0x4), 32)
  (Bits, mfw_ver, at(0x18), 32));

RDMADEV_NAMED_ENUM(LinkSpeed, uint8_t,
  (gbit_1, 2) (gbit_10, 3) (gbit_20, 4) (gbit_40, 5) (gbit_50, 6) (gbit_100, 7) (gbit_25, 8));

RDMADEV_LITTLE_LAYOUT(PublicPort, at(0xda0),
  (Bits, link_up, at(0x4), 1)
  (Bits, link_speed, at(0x4, 1), 4)
  (Bits, media_type, at(0x210), 32));

RDMADEV_NAMED_ENUM(FunctionProtocol, uint8_t, (ethernet, 0) (iscsi, 1) (fcoe, 2));

// The MAC's first byte is the top of mac_upper. An ovlan_stag of 0xffff is none.
RDMADEV_LITTLE_LAYOUT(PublicFunction, at(0x88),
  (Bits, mtu_size, at(0x8), 32)
  (Bits, protocol, at(0x28, 4), 4)
  (Bits, min_bw, at(0x29), 8)
  (Bits, max_bw, at(0x2a), 8)
  (Bits, status, at(0x2c), 32)
  (Bits, mac_upper, at(0x30), 16)
  (Bits, mac_lower, at(0x34), 32)
  (Bits, ovlan_stag, at(0x48), 16));

// The NVM configuration. The word after the one that misc_gen_purp_cr0 points to is its offset in
// mcp_scratch.
RDMADEV_LITTLE_LAYOUT(NvmPort, at(0x258),
  (Bits, dcbx_mode, at(0xa), 4)
  (Bits, drv_speed_capability_mask, at(0x14), 16)
  (Bits, drv_link_speed, at(0x18), 4)
  (Bits, drv_flow_control, at(0x18, 4), 3)
  (Bits, port_type, at(0x48), 8));

RDMADEV_LITTLE_LAYOUT(NvmConfig, at(0x1090),
  (Bits, mf_mode, at(0x0, 4), 8)
  (Bits, network_port_mode, at(0x2c), 8)
  (Bits, device_capabilities, at(0x88), 32)
  (Part<NvmPort>, port, at(0x230)));

}  // namespace rdmadev::qedr::hw
