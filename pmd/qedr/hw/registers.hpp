// The register BAR. The chip's address space is larger than the BAR, and is seen through windows.
#pragma once

#include <cstdint>

#include "pmd/qedr/hw/layout.hpp"

namespace rdmadev::qedr::hw {

inline constexpr unsigned register_bar = 0;
inline constexpr unsigned doorbell_bar = 2;

// Offsets in the BAR. Each window shows 4 KiB.
namespace bar {
inline constexpr uint32_t window_size = 0x1000;
inline constexpr uint32_t pf_window_admin = 0;  // a PttEntry for each
inline constexpr uint32_t pf_window_count = 12;
inline constexpr uint32_t pf_windows = 0x1000;
inline constexpr uint32_t me_opaque = 0x1f8;            // the function, as ramrods name it
inline constexpr uint32_t me_concrete = 0x1fc;          // a ConcreteFunction
inline constexpr uint32_t global_window_admin = 0x200;  // for each, its address over 4 KiB
inline constexpr uint32_t global_window_count = 243;
inline constexpr uint32_t global_windows = 0xd000;
}  // namespace bar

// A window starts at `offset` words. With pretend_* set, it acts as another function or port.
RDMADEV_LITTLE_LAYOUT(PttEntry, at(0x8),
  (Bits, offset, at(0x0), 23)
  (Bits, fid, at(0x4), 16)
  (Bits, use_port, at(0x6, 1), 1)
  (Bits, port, at(0x6, 2), 2)
  (Bits, pretend_port, at(0x7, 5), 1)
  (Bits, pretend_function, at(0x7, 6), 1)
  (Bits, is_concrete, at(0x7, 7), 1));

// Addresses in the chip: Linux's names, without _REG.
namespace reg {
inline constexpr uint32_t misc_aeu_general_attn_0 = 0x8400;
inline constexpr uint32_t misc_aeu_general_attn_32 = 0x8480;  // an assertion of the firmware
inline constexpr uint32_t misc_port_mode = 0x8c00;
inline constexpr uint32_t misc_shared_mem_addr = 0x8c20;
inline constexpr uint32_t misc_gen_purp_cr0 = 0x8c80;  // leads to the NvmConfig
inline constexpr uint32_t miscs_function_hide = 0x96f0;
inline constexpr uint32_t miscs_chip_num = 0x976c;
inline constexpr uint32_t dmae_go_c0 = 0xc048;               // a word for each channel
inline constexpr uint32_t dmae_cmd_mem = 0xc800;             // a DmaeCommand for each channel
inline constexpr uint32_t dorq_pf_min_addr_reg1 = 0x100400;  // where the DPIs start, over 4 KiB
inline constexpr uint32_t dorq_pf_icid_bit_shift_norm = 0x100448;  // log2 of a context's words
inline constexpr uint32_t dorq_pf_dpi_bit_shift = 0x100450;        // log2 of a DPI over 4 KiB
inline constexpr uint32_t dorq_pf_db_enable = 0x100508;
inline constexpr uint32_t dorq_pf_dpm_enable = 0x100510;
inline constexpr uint32_t igu_pf_configuration = 0x180800;
inline constexpr uint32_t igu_attn_msg_addr_l = 0x180820;
inline constexpr uint32_t igu_attn_msg_addr_h = 0x180824;
inline constexpr uint32_t igu_attention_enable = 0x18083c;
inline constexpr uint32_t igu_command_reg_32lsb_data = 0x180840;
inline constexpr uint32_t igu_command_reg_ctrl = 0x180848;
inline constexpr uint32_t igu_cleanup_status_0 = 0x180980;  // a bit for each status block
inline constexpr uint32_t igu_mapping_memory = 0x184000;    // an IguMappingLine for each
inline constexpr uint32_t cau_sb_var_memory = 0x1c6000;     // a CauSbEntry for each; wide
inline constexpr uint32_t cau_sb_addr_memory = 0x1c8000;    // the IOVA of each; wide
inline constexpr uint32_t cau_pi_memory = 0x1d0000;
inline constexpr uint32_t prs_search_roce = 0x1f040c;
inline constexpr uint32_t prs_roce_dest_qp_max_pf = 0x1f0430;
inline constexpr uint32_t prs_light_l2_ethertype_en = 0x1f0968;
inline constexpr uint32_t pswrq2_cdut_p_size = 0x24000c;  // log2 of an ILT page over 4 KiB
inline constexpr uint32_t pswrq2_cduc_p_size = 0x240010;
inline constexpr uint32_t pswrq2_tsdm_p_size = 0x240028;
inline constexpr uint32_t pswrq2_cduc_first_ilt = 0x240048;
inline constexpr uint32_t pswrq2_cdut_first_ilt = 0x240050;
inline constexpr uint32_t pswrq2_tsdm_first_ilt = 0x240060;
inline constexpr uint32_t pswrq2_ilt_memory = 0x260000;  // wide
inline constexpr uint32_t pglue_b_internal_pfid_enable_master = 0x2aa16c;
inline constexpr uint32_t pglue_b_pf_bar0_size = 0x2aae60;  // log2 of the size over 32 KiB
inline constexpr uint32_t pglue_b_pf_bar1_size = 0x2aae64;  // the same, of the doorbell BAR
inline constexpr uint32_t qm_sdmcmdready = 0x2f1e10;
inline constexpr uint32_t nig_llh_func_filter_value = 0x501a00;  // each a MAC, as a number; wide
inline constexpr uint32_t nig_llh_func_filter_en = 0x501a80;
inline constexpr uint32_t cdu_cid_addr_params = 0x580900;
inline constexpr uint32_t cdu_segment0_params = 0x580904;
inline constexpr uint32_t cdu_segment1_params = 0x580908;
inline constexpr uint32_t cdu_pf_seg2_type_offset = 0x580914;  // where RoCE's tasks start
inline constexpr uint32_t mcp_scratch = 0xe20000;
inline constexpr uint32_t xsdm_operation_gen = 0xf80408;
}  // namespace reg

inline constexpr uint32_t llh_filters = 16;

// The interrupt unit's commands, and the memories of three processors.
inline constexpr uint32_t igu_commands = 0x1c00000;  // 8 bytes for each command address
inline constexpr uint32_t tstorm_ram = 0x1c80000;
inline constexpr uint32_t mstorm_ram = 0x1d00000;
inline constexpr uint32_t ustorm_ram = 0x1d80000;

// Where firmware 8.59.1.0 keeps these.
constexpr uint32_t eq_consumer(uint32_t pf) { return ustorm_ram + 8 * pf; }
constexpr uint32_t cnq_consumer(uint32_t queue_zone) { return ustorm_ram + 0x84 + 8 * queue_zone; }
constexpr uint32_t final_cleanup_ack(uint32_t pf) { return ustorm_ram + 0xa80 + 8 * pf; }
constexpr uint32_t ll2_rx_producers(uint32_t queue) { return tstorm_ram + 0x20 + 4 * queue; }
constexpr uint32_t eth_rx_producers(uint32_t queue) { return mstorm_ram + 0x1f8 + 4 * queue; }

// Written to xsdm_operation_gen, it has the firmware forget the function's earlier life. It raises
// an aggregated interrupt, with the function as its vector: Linux's qed_final_cleanup().
constexpr uint32_t final_cleanup_command(uint32_t pf) {
  constexpr uint32_t final_cleanup_interrupt = 1;
  constexpr uint32_t has_vector = 1U << 6;
  constexpr unsigned vector_shift = 7;
  constexpr uint32_t is_aggregated_interrupt = 2U << 16;
  return final_cleanup_interrupt | has_vector | pf << vector_shift | is_aggregated_interrupt;
}

inline constexpr uint32_t dmae_channels = 32;
RDMADEV_NAMED_ENUM(DmaeSource, uint8_t, (pcie, 0) (grc, 1));
RDMADEV_NAMED_ENUM(DmaeDestination, uint8_t, (pcie, 1) (grc, 2));

// The DMAE alone may write a wide register. An address in the chip counts words. When it is
// done, it writes comp_val to comp_addr.
RDMADEV_LITTLE_LAYOUT(DmaeCommand, at(0x38),
  (Bits, src, at(0x0), 1)
  (Bits, dst, at(0x0, 1), 2)
  (Bits, c_dst, at(0x0, 3), 1)
  (Bits, src_addr_reset, at(0x0, 5), 1)
  (Bits, dst_addr_reset, at(0x0, 6), 1)
  (Bits, comp_func, at(0x0, 7), 1)
  (Bits, comp_word_en, at(0x1), 1)
  (Bits, endianity_mode, at(0x1, 6), 2)
  (Bits, port_id, at(0x2, 2), 2)
  (Bits, src_pf_id, at(0x2, 4), 4)
  (Bits, dst_pf_id, at(0x3), 4)
  (Bits64, src_addr, at(0x4))
  (Bits64, dst_addr, at(0xc))
  (Bits, length_dw, at(0x14), 16)
  (Bits, opcode_b, at(0x16), 16)
  (Bits64, comp_addr, at(0x18))
  (Bits, comp_val, at(0x20), 32));

// A line of the ILT is a host page's IOVA over 4 KiB, and this bit.
inline constexpr uint64_t ilt_line_valid = uint64_t{1} << 52;
inline constexpr uint32_t ilt_lines = 11000;

}  // namespace rdmadev::qedr::hw
