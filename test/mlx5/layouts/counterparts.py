"""Where each name of pmd/mlx5/hw is found in Linux's and rdma-core's installed headers.

A layout needs no entry if mlx5_ifc.h has the same names. Expressions are C, and are evaluated with
Linux's headers unless they start with "dv:", which stands for rdma-core's.
"""

from dataclasses import dataclass

from header_values import linux_tree


@dataclass(frozen=True)
class Unmatched:
    """No installed header has it. The source is where the fact was read."""
    source: str


def ifc(struct, first, last=None):
    """The offset and width of a run of fields of mlx5_ifc.h."""
    start, end = f"__mlx5_bit_off({struct}, {first})", f"__mlx5_bit_off({struct}, {last or first})"
    return start, f"{end} + __mlx5_bit_sz({struct}, {last or first}) - {start}"


def member(struct, name):
    """The offset and width, in bits, of a member of a C structure."""
    side, _, struct = struct.rpartition(":")
    side += ":" if side else ""
    return (f"{side}8 * offsetof({struct}, {name})", f"{side}8 * sizeof((({struct} *)0)->{name})")


def retyped(place, width):
    """We read the same bits in pieces of another size."""
    return place[0], str(width)


def renamed(old, new):
    """A constant of device.h that has another name in later kernels."""
    return new if new in (linux_tree()[0] / "include/linux/mlx5/device.h").read_text() else old


def linux(place):
    return Unmatched(f"Linux 6.1, {place}")


def rdma_core(place):
    return Unmatched(f"rdma-core 44, providers/mlx5/{place}")


CORE = "drivers/net/ethernet/mellanox/mlx5/core"
IB = "drivers/infiniband/hw/mlx5"

# Our layout -> the structure of mlx5_ifc.h, where the names differ.
LAYOUTS = {
    "MboxIn": "alloc_pd_in",
    "MboxOut": "dealloc_pd_out",
    "ModifyQpIn": "rtr2rts_qp_in",
    "HostEndiannessReg": linux(f"{CORE}/main.c: struct mlx5_reg_host_endianness"),
    "NodeDescReg": linux(f"{IB}/main.c: struct mlx5_reg_node_desc"),
}

# Our structure -> theirs.
STRUCTS = {
    "AddressVector": "struct mlx5_av",
    "AtomicSegment": "struct mlx5_wqe_atomic_seg",
    "ControlSegment": "struct mlx5_wqe_ctrl_seg",
    "Cqe": "dv:struct mlx5_cqe64",
    "DataSegment": "struct mlx5_wqe_data_seg",
    "Eqe": "struct mlx5_eqe",
    "EqeCmd": "struct mlx5_eqe_cmd",
    "EqeComp": "struct mlx5_eqe_comp",
    "EqeCqErr": "struct mlx5_eqe_cq_err",
    "EqePageReq": "struct mlx5_eqe_page_req",
    "EqePortState": "struct mlx5_eqe_port_state",
    "EqeQpSrq": "struct mlx5_eqe_qp_srq",
    "EqeXrqErr": "struct mlx5_eqe_xrq_err",
    "ErrorCqe": "struct mlx5_err_cqe",
    "EthSegment": "struct mlx5_wqe_eth_seg",
    "EventData": "union ev_data",
    "InlineSegment": "struct mlx5_wqe_inline_seg",
    "Klm": "dv:struct mlx5_wqe_umr_klm_seg",
    "RemoteAddressSegment": "struct mlx5_wqe_raddr_seg",
    "RendezvousHeader": "dv:struct ibv_rvh",
    "SrqNextSegment": "struct mlx5_wqe_srq_next_seg",
    "TagCqeHead": "dv:struct mlx5_tm_cqe",
    "TagHeader": "dv:struct ibv_tmh",
    "TagMatchingSegment": "dv:struct mlx5_wqe_tm_seg",
    "UmrControlSegment": "struct mlx5_wqe_umr_ctrl_seg",
    "XrcSegment": "struct mlx5_wqe_xrc_seg",
    "CqArmDoorbell": linux("include/linux/mlx5/cq.h: the body of mlx5_cq_arm"),
    "CqDoorbellRecord": rdma_core("mlx5.h: MLX5_CQ_SET_CI and MLX5_CQ_ARM_DB"),
}

# Ours end after the last member that we read, so their sizes are not compared.
CUT_SHORT = {"EqeCmd", "EqePageReq", "EqeXrqErr", "TagCqeHead"}

# Our enumeration or namespace -> the pattern of their names, in which {} is ours in capitals.
PATTERNS = {
    "AccessRegisterOpMod": "MLX5_ACCESS_REGISTER_IN_OP_MOD_{}",
    "AllowedListType": "MLX5_NVPRT_LIST_TYPE_{}",
    "ArmRqMode": "MLX5_ARM_RQ_IN_OP_MOD_{}",
    "AtomicMode": "MLX5_QPC_ATOMIC_MODE_{}",
    "AtomicReqMode": linux(f"{CORE}/main.c: MLX5_ATOMIC_REQ_MODE_*"),
    "CapInlineMode": "MLX5_CAP_INLINE_MODE_{}",
    "CapabilityType": "MLX5_CAP_{}",
    "CqErrorSyndrome": "MLX5_CQ_ERROR_SYNDROME_{}",
    "CqModifyField": "MLX5_CQ_MODIFY_{}",
    "CqStatus": "MLX5_CQC_STATUS_{}",
    "CqeL3HdrType": "dv:MLX5_CQE_L3_HDR_TYPE_{}",
    "CqeL4HdrType": "CQE_L4_HDR_TYPE_{}",
    "CqeOpcode": "dv:MLX5_CQE_{}",
    "CqeRoceType": "MLX5_CQE_ROCE_L3_HEADER_TYPE_{}",
    "CqeSyndrome": "MLX5_CQE_SYNDROME_{}",
    "CqeTagOp": rdma_core("cq.c: MLX5_CQE_APP_OP_TM_*"),
    "DeliveryStatus": linux(f"{CORE}/cmd.c: MLX5_CMD_DELIVERY_STAT_*"),
    "EqState": "MLX5_EQC_ST_{}",
    "EqStatus": "MLX5_EQC_STATUS_{}",
    "EventQueueType": "MLX5_EVENT_QUEUE_TYPE_{}",
    "EventType": "MLX5_EVENT_TYPE_{}",
    "FlowContextAction": "MLX5_FLOW_CONTEXT_ACTION_{}",
    "FlowDestinationType": "MLX5_IFC_FLOW_DESTINATION_TYPE_{}",
    "FlowTableMissAction": "MLX5_FLOW_TABLE_MISS_ACTION_{}",
    "InlineMode": "MLX5_INLINE_MODE_{}",
    "MkeyAccessMode": "MLX5_MKC_ACCESS_MODE_{}",
    "ModifyCqMode": "MLX5_MODIFY_CQ_IN_OP_MOD_{}_CQ",
    "NicInterface": "MLX5_INITIAL_SEG_NIC_INTERFACE_{}",
    "Opcode": "MLX5_CMD_OP_{}",
    "PathMigrationState": "MLX5_QPC_PM_STATE_{}",
    "PortChangeSubtype": "MLX5_PORT_CHANGE_SUBTYPE_{}",
    "PortStatus": "MLX5_PORT_{}",
    "PortType": "MLX5_CAP_PORT_TYPE_{}",
    "PpcntGroup": "MLX5_{}_COUNTERS_GROUP",
    "PtysProtocol": "MLX5_PTYS_{}",
    "QpState": "MLX5_QP_STATE_{}",
    "QueryPagesOpMod": "MLX5_QUERY_PAGES_IN_OP_MOD_{}",
    "RegisterId": "MLX5_REG_{}",
    "RequesterScatter": "MLX5_QPC_CS_REQ_{}",
    "ResponderScatter": "MLX5_QPC_CS_RES_{}",
    "RmpState": "MLX5_RMPC_STATE_{}",
    "RoceL3Type": "MLX5_ROCE_L3_TYPE_{}",
    "RqcMemRqType": "MLX5_RQC_MEM_RQ_TYPE_{}",
    "RxHashFn": "MLX5_RX_HASH_FN_{}",
    "ServiceType": "MLX5_QP_ST_{}",
    "SqcState": "MLX5_SQC_STATE_{}",
    "SrqState": "MLX5_SRQC_STATE_{}",
    "TagHeaderOpcode": "dv:IBV_TMH_{}",
    "TagOpcode": rdma_core("mlx5.h: MLX5_TM_OPCODE_*"),
    "TeardownProfile": "MLX5_TEARDOWN_HCA_IN_PROFILE_{}",
    "TimestampCapability": "MLX5_TIMESTAMP_FORMAT_CAP_{}",
    "TimestampFormat": "MLX5_TIMESTAMP_FORMAT_{}",
    "TircDispType": "MLX5_TIRC_DISP_TYPE_{}",
    "TrustState": "MLX5_QPTS_TRUST_{}",
    "UmrFence": "MLX5_CAP_UMR_FENCE_{}",
    "VportState": "MLX5_QUERY_VPORT_STATE_OUT_STATE_{}",
    "WqType": "MLX5_WQ_TYPE_{}",
    "WqeOpcode": "MLX5_OPCODE_{}",
    "XrqTopology": "MLX5_XRQC_TOPOLOGY_{}",
    "fec": linux(f"{CORE}/en/port.h: MLX5E_FEC_*"),
    "mkey_mask": "MLX5_MKEY_MASK_{}",
    "optpar": "MLX5_QP_OPTPAR_{}",
    "": "MLX5_{}",
}


def named(scope, pattern, **words):
    """Names that follow a pattern with a word of their own."""
    return {f"{scope}::{name}": pattern.format(word) for name, word in words.items()}


# Single names that follow none of the rules above.
EXCEPTIONS = {
    "AccessRegisterIn::register_data": ifc("access_register_in", "register_data[0]"),
    "AddressVector::qkey": member("struct mlx5_av", "key.qkey.qkey"),
    "CmdIfBox::next_pointer": member("struct mlx5_cmd_prot_block", "next"),
    "CmdQueueEntry::input_mailbox_pointer": member("struct mlx5_cmd_layout", "in_ptr"),
    "CmdQueueEntry::output_mailbox_pointer": member("struct mlx5_cmd_layout", "out_ptr"),
    "Cqe::check_sum": member("struct mlx5_cqe64", "check_sum"),
    "Cqe::rss_hash_result": member("struct mlx5_cqe64", "rss_hash_result"),
    "Cqe::rss_hash_type": member("struct mlx5_cqe64", "rss_hash_type"),
    "EthExtendedCntrsGrpDataLayout::rx_icrc_encapsulated_high": ifc(
        "eth_extended_cntrs_grp_data_layout", "rx_icrc_encapsulated_high",
        "rx_icrc_encapsulated_low"),
    **{f"QueryCongStatisticsOut::{name}_high": ifc(
        "query_cong_statistics_out", f"{name}_high", f"{name}_low")
       for name in ("rp_cnp_handled", "np_ecn_marked_roce_packets", "np_cnp_sent")},
    # Later kernels widen the one upwards, and end the other with an extension.
    "Mkc::log_page_size": (" + ".join(ifc("mkc", "log_page_size")) + " - 5", "5"),
    "QueryQpOut": "MLX5_BYTE_OFF(query_qp_out, reserved_at_800) + 16",
    "PcamReg::rx_icrc_encapsulated_counter": ifc(
        "pcam_reg", "feature_cap_mask.enhanced_features.rx_icrc_encapsulated_counter"),
    "PcamReg::ptys_extended_ethernet": ifc(
        "pcam_reg", "feature_cap_mask.enhanced_features.ptys_extended_ethernet"),
    "PcamReg::ppcnt": ifc("pcam_reg", "port_access_reg_cap_mask.regs_5000_to_507f.ppcnt"),
    "PcamReg::pplm": ifc("pcam_reg", "port_access_reg_cap_mask.regs_5000_to_507f.pplm"),
    "PcamReg::fec_50G_per_lane_in_pplm": ifc(
        "pcam_reg", "feature_cap_mask.enhanced_features.fec_50G_per_lane_in_pplm"),
    **{f"QcamReg::{name}": ifc("qcam_reg", f"qos_access_reg_cap_mask.reg_cap.{name}")
       for name in ("qpts", "qpdpm")},
    "dscp_entry_enable": "0x8000 >> __mlx5_bit_off(qpdpm_dscp_reg, e)",
    "dscp_entry_priority": "0xffff >> __mlx5_bit_off(qpdpm_dscp_reg, prio)",
    **{f"EthPerPrioGrpDataLayout::{name}_high":
       ifc("eth_per_prio_grp_data_layout", f"{name}_high", f"{name}_low")
       for name in ("rx_pause", "tx_pause")},
    "CmdHcaCap::mkc_order_write_after_write_ro_only": Unmatched(
        "UCX, commit a95686218a, src/uct/ib/mlx5/dv/ib_mlx5_ifc.h"),
    "TimestampFormat::device_default": "MLX5_TIMESTAMP_FORMAT_DEFAULT",
    "page_request_embedded_cpu": linux(f"{CORE}/pagealloc.c: EC_FUNCTION_MASK"),
    "CreateEqIn::event_bitmask": ifc("create_eq_in", "event_bitmask[0]"),
    "CreateMkeyIn::klm_pas_mtt": retyped(ifc("create_mkey_in", "klm_pas_mtt[0]"), 64),
    "EthSegment::inline_hdr_start": member("struct mlx5_wqe_eth_seg", "inline_hdr.start"),
    "EthSegment::inline_hdr_sz": member("struct mlx5_wqe_eth_seg", "inline_hdr.sz"),
    "FlowContext::destination": (ifc("flow_context", "destination")[0],
                                 "8 * MLX5_ST_SZ_BYTES(dest_format_struct)"),
    **{f"InitialSeg::{name}": member("struct mlx5_init_seg", name)
       for name in ("cmd_exec_to", "cmd_q_init_to", "internal_timer_h", "internal_timer_l",
                    "real_time_h", "real_time_l")},
    "InitialSeg::nic_interface": linux(f"{CORE}/health.c: mlx5_get_nic_state reads three bits, "
                                       "where mlx5_ifc.h has two"),
    "QpDoorbellRecord::receive_counter": ("32 * MLX5_RCV_DBR", "32"),
    "QpDoorbellRecord::send_counter": ("32 * MLX5_SND_DBR", "32"),
    "QueryHcaVportGidOut::gid": retyped(ifc("query_hca_vport_gid_out", "gid[0]"), 64),
    **{f"{layout}::{page}": ifc(struct, f"capability.{page}")
       for layout, struct in (("QueryHcaCapOut", "query_hca_cap_out"),
                              ("SetHcaCapIn", "set_hca_cap_in"))
       for page in ("cmd_hca_cap", "roce_cap", "atomic_caps")},
    **{f"Eth8023CntrsGrpDataLayout::a_{name}_high":
       ifc("eth_802_3_cntrs_grp_data_layout", f"a_{name}_high", f"a_{name}_low")
       for name in ("frames_transmitted_ok", "frames_received_ok", "octets_transmitted_ok",
                    "octets_received_ok", "pause_mac_ctrl_frames_received",
                    "pause_mac_ctrl_frames_transmitted")},
    # Their unions are longer than the events that we read.
    **{f"EventData::{name}": member("union ev_data", name)[:1]
       for name in ("cmd", "req_pages", "xrq_err")},

    "AtomicMode::none": linux(f"{IB}/qp.c: set_qpc_atomic_flags leaves it zero"),
    **named("CapabilityMode", "HCA_CAP_OPMOD_GET_{}", maximum="MAX", current="CUR"),
    **named("CommandChecksum", "MLX5_CMD_HCA_CAP_CMDIF_CHECKSUM_{}", none="DISABLED",
            output_only="INITIAL_STATE", both_ways="ENABLED"),
    **named("CommandStatus", "MLX5_CMD_STAT_{}", ok="OK", internal_error="INT_ERR",
            bad_operation="BAD_OP_ERR", bad_parameter="BAD_PARAM_ERR",
            bad_system_state="BAD_SYS_STATE_ERR", bad_resource="BAD_RES_ERR",
            resource_busy="RES_BUSY", limit_exceeded="LIM_ERR",
            bad_resource_state="BAD_RES_STATE_ERR", bad_index="IX_ERR", no_resources="NO_RES_ERR",
            bad_qp_state="BAD_QP_STATE_ERR", bad_packet="BAD_PKT_ERR",
            bad_size_outstanding_cqes="BAD_SIZE_OUTS_CQES_ERR", bad_input_length="BAD_INP_LEN_ERR",
            bad_output_length="BAD_OUTP_LEN_ERR"),
    **named("CqArmState", "MLX5_CQC_ST_{}", armed_solicited="SOLICITED_NOTIFICATION_REQUEST_ARMED",
            armed="NOTIFICATION_REQUEST_ARMED", fired="FIRED"),
    **named("CqResizeField", "MLX5_MODIFY_CQ_MASK_{}", log_size="LOG_SIZE",
            page_offset="PG_OFFSET", page_size="PG_SIZE"),
    **named("CqeSize", "CQE_STRIDE_{}", bytes_64="64", bytes_128="128",
            bytes_128_padded="128_PAD"),
    **named("HealthSyndrome", "MLX5_INITIAL_SEG_HEALTH_SYNDROME_{}", fw_err="FW_INTERNAL_ERR",
            irisc_err="DEAD_IRISC", hw_unrecoverable_err="HW_FATAL_ERR", crc_err="FW_CRC_ERR",
            fetch_pci_err="ICM_FETCH_PCI_ERR", hw_ftl_err="ICM_PAGE_ERR",
            async_eq_overrun_err="ASYNCHRONOUS_EQ_BUF_OVERRUN", eq_err="EQ_IN_ERR",
            eq_inv="EQ_INV", ffser_err="FFSER_ERR", high_temp="HIGH_TEMP_ERR"),
    **named("ManagePagesOpMod", "MLX5_MANAGE_PAGES_IN_OP_MOD_{}", cannot_give="ALLOCATION_FAIL",
            give="ALLOCATION_SUCCESS", take="HCA_RETURN_PAGES"),
    "NicInterface::full": "MLX5_INITIAL_SEG_NIC_INTERFACE_FULL_DRIVER",
    "NicInterface::sw_reset": linux(f"{CORE}/mlx5_core.h: MLX5_NIC_IFC_SW_RESET"),
    **named("Opcode", "MLX5_CMD_OP_{}", to_err_qp="2ERR_QP", to_rst_qp="2RST_QP"),
    **named("QpMtu", "MLX5_QPC_MTU_{}_BYTES", bytes_256="256", bytes_512="512", bytes_1k="1K",
            bytes_2k="2K", bytes_4k="4K"),
    **named("RoceVersion", "MLX5_ROCE_VERSION_{}", v1="1", v2="2"),
    **named("RqType", "MLX5_{}_RQ", regular="NON_ZERO", shared="SRQ", zero_size="ZERO_LEN"),
    "ServiceType::reg_umr": "MLX5_QP_ST_REG_UMR",
    "WqeOpcode::tag_matching": "dv:MLX5_OPCODE_TAG_MATCHING",

    **named("control", "MLX5_WQE_CTRL_{}", solicited="SOLICITED", cq_update="CQ_UPDATE",
            cq_update_and_eqe="CQ_UPDATE_AND_EQE", completion_mask="CQ_UPDATE_AND_EQE"),
    **named("control", "MLX5_FENCE_MODE_{}", small_fence="INITIATOR_SMALL", fence="FENCE",
            strong_ordering="STRONG_ORDERING", small_and_fence="SMALL_AND_FENCE"),
    "control::fence_mask": "MLX5_FENCE_MODE_STRONG_ORDERING | MLX5_FENCE_MODE_SMALL_AND_FENCE",
    **named("umr_flag", "dv:MLX5_WQE_UMR_CTRL_FLAG_{}", check_qpn="CHECK_QPN",
            translation_offset="TRNSLATION_OFFSET", check_free="CHECK_FREE", inline_list="INLINE"),
    "umr_flag::check_not_free": "MLX5_UMR_CHECK_FREE",

    "arm_xrc_srq_op_mod": "MLX5_ARM_XRC_SRQ_IN_OP_MOD_XRC_SRQ",
    "atomic_size_qp_8bytes": "MLX5_ATOMIC_CAPS_ATOMIC_SIZE_QP_8_BYTES",
    "av_extended": "MLX5_EXTENDED_UD_AV",
    "av_gid_index_shift": linux(f"{IB}/ah.c: create_ib_ah"),
    "av_grh": linux(f"{IB}/ah.c: create_ib_ah"),
    "av_path_bits_mask": linux(f"{IB}/ah.c: create_ib_ah"),
    "mad_ifc_ignore_b_key": linux(f"{IB}/mad.c: mlx5_MAD_IFC"),
    "mad_ifc_ignore_m_key": linux(f"{IB}/mad.c: mlx5_MAD_IFC"),
    "command_inline_size": "sizeof(((struct mlx5_cmd_layout *)0)->in)",
    "command_interface_revision": linux(f"{CORE}/cmd.c: CMD_IF_REV"),
    "command_queue_alignment": "1 << (32 - __mlx5_bit_sz(initial_seg, cmdq_phy_addr_31_12))",
    "command_type_pcie": "MLX5_PCI_CMD_XPORT",
    "cq_arm_sequence_shift": linux("include/linux/mlx5/cq.h: the body of mlx5_cq_arm"),
    "cq_arm_solicited_only": "MLX5_CQ_DB_REQ_NOT_SOL",
    "cq_counter_mask": "__mlx5_mask(cqc, consumer_counter)",
    "cqe_app_tag_matching": rdma_core("cq.c: MLX5_CQE_APP_TAG_MATCHING"),
    "cqe_grh_shift": linux(f"{IB}/cq.c: handle_responder"),
    "cqe_has_vlan": linux("include/linux/mlx5/device.h: the body of cqe_has_vlan"),
    "cqe_inline_scatter_32": "dv:MLX5_INLINE_SCATTER_32",
    "cqe_inline_scatter_64": "dv:MLX5_INLINE_SCATTER_64",
    "cqe_l2_ok": "CQE_L2_OK",
    "cqe_l3_hdr_type_shift": rdma_core("cq.c: get_cqe_l3_hdr_type"),
    "cqe_l3_ok": "CQE_L3_OK",
    "cqe_l4_hdr_type_shift": linux("include/linux/mlx5/device.h: the body of get_cqe_l4_hdr_type"),
    "cqe_l4_ok": "CQE_L4_OK",
    "cqe_opcode_shift": linux("include/linux/mlx5/device.h: the body of get_cqe_opcode"),
    "cqe_owner": "MLX5_CQE_OWNER_MASK",
    "cqe_sl_shift": linux(f"{IB}/cq.c: handle_responder"),
    "cqe_solicited": rdma_core("mlx5dv.h: the body of mlx5dv_get_cqe_se"),
    "firmware_page_size": "MLX5_ADAPTER_PAGE_SIZE",
    "flow_table_type_nic_rx": linux(f"{CORE}/fs_core.h: FS_FT_NIC_RX"),
    "inline_byte_count_mask": "MLX5_WQE_INLINE_SEG_BYTE_COUNT_MASK",
    "inline_segment_flag": "MLX5_INLINE_SEG",
    "invalid_lkey": "dv:MLX5_INVALID_LKEY",
    "klm_max_bytes": rdma_core("qp.c: set_bind_wr"),
    "mailbox_alignment": "1 << (32 - __mlx5_bit_sz(cmd_if_box, next_pointer_31_10))",
    "mailbox_data_size": "MLX5_CMD_DATA_BLOCK_SIZE",
    "mkey_any_qp": "__mlx5_mask(mkc, qpn)",
    "modify_rq_vsd": "MLX5_MODIFY_RQ_IN_MODIFY_BITMASK_VSD",
    "mtt_read": "MLX5_EN_RD",
    "mtt_write": "MLX5_EN_WR",
    "no_user_index": "__mlx5_mask(qpc, user_index)",
    "octword_size": "MLX5_OCTWORD",
    "pci_vendor_mellanox": "PCI_VENDOR_ID_MELLANOX",
    "qp_offload_rendezvous": "MLX5_QPC_OFFLOAD_TYPE_RNDV",
    "self_loopback_multicast": "MLX5_TIRC_SELF_LB_BLOCK_BLOCK_MULTICAST",
    "self_loopback_unicast": "MLX5_TIRC_SELF_LB_BLOCK_BLOCK_UNICAST",
    "spare_eqes": "MLX5_NUM_SPARE_EQE",
    "tag_cqe_success": "dv:MLX5_TMC_SUCCESS",
    "tag_flag_cqe_request": rdma_core("mlx5.h: MLX5_SRQ_FLAG_TM_CQE_REQ"),
    "tag_flag_sw_count": rdma_core("mlx5.h: MLX5_SRQ_FLAG_TM_SW_CNT"),
    "tag_opcode_shift": rdma_core("qp.c: set_tm_seg"),
    "uar_cq_doorbell": "MLX5_CQ_DOORBELL",
    "uar_eq_arm_doorbell": linux(f"{CORE}/eq.c: MLX5_EQ_DOORBEL_OFFSET"),
    "uar_eq_update_doorbell": linux(f"{CORE}/lib/eq.h: eq_update_ci"),
    "uar_fast_path_register": "MLX5_NON_FP_BFREGS_PER_UAR",
    "uar_page_size": "MLX5_ADAPTER_PAGE_SIZE",
    "uar_send_doorbell": "MLX5_BF_OFFSET",
    "umr_list_alignment": linux(f"{IB}/mr.c: MLX5_UMR_ALIGN"),
    "umr_list_padding": renamed("MLX5_UMR_MTT_ALIGNMENT", "MLX5_UMR_FLEX_ALIGNMENT"),
    "wqe_block_size": "MLX5_SEND_WQE_BB",
    "wqe_max_units": "MLX5_WQE_CTRL_DS_MASK",
    "wqe_unit_size": "MLX5_SEND_WQE_DS",
    "wqe_units_per_block": "MLX5_SEND_WQEBB_NUM_DS",
    "xrq_offload_rendezvous": "MLX5_XRQC_OFFLOAD_RNDV",
}
