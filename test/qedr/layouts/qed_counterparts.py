"""What Linux's qed and qedr call the things that pmd/qedr/hw declares."""


def table(text):
    return dict(entry.split("=") for entry in text.split())


STRUCTURES = table("""
    PttEntry=pxp_ptt_entry DmaeCommand=dmae_cmd StatusBlock=status_block
    AttentionBlock=atten_status_block IguMappingLine=igu_mapping_line CauSbEntry=cau_sb_entry
    IguAck=igu_prod_cons_update IguCleanup=igu_cleanup IguCommandControl=igu_command_reg_ctrl
    DriverMailbox=public_drv_mb MfwMailbox=public_mfw_mb LoadRequest=load_req_stc
    LoadResponse=load_rsp_stc ResourceInfo=resource_info PublicGlobal=public_global
    PublicPort=public_port PublicFunction=public_func NvmPort=nvm_cfg1_port NvmConfig=nvm_cfg1
    PhyConfig=eth_phy_cfg SlowPathElement=slow_path_element CoreContext=core_conn_context
    EventRingEntry=event_ring_entry PfStart=pf_start_ramrod_data ContextDoorbell=core_db_data
    QueueDoorbell=rdma_pwm_val16_data CqDoorbell=rdma_pwm_val32_data DpmHeader=db_rdma_dpm_data
    CnqParams=rdma_cnq_params FuncInit=roce_init_func_ramrod_data RdmaTask=rdma_task_context
    FuncClose=rdma_close_func_ramrod_data CreateCq=rdma_create_cq_ramrod_data
    OutputAddress=rdma_destroy_cq_ramrod_data DestroyCqOutput=rdma_destroy_cq_output_params
    RegisterTid=rdma_register_tid_ramrod_data DeregisterTid=rdma_deregister_tid_ramrod_data
    CreateSrq=rdma_srq_create_ramrod_data ModifySrq=rdma_srq_modify_ramrod_data
    DestroySrq=rdma_srq_destroy_ramrod_data CreateResponder=roce_create_qp_resp_ramrod_data
    CreateRequester=roce_create_qp_req_ramrod_data ModifyResponder=roce_modify_qp_resp_ramrod_data
    ModifyRequester=roce_modify_qp_req_ramrod_data QueryQpOutput=roce_query_qp_req_output_params
    DestroyQpOutput=roce_destroy_qp_req_output_params WqeHeader=rdma_sq_rdma_wqe_1st
    RemoteElement=rdma_sq_rdma_wqe_2nd AtomicElement=rdma_sq_atomic_wqe_3rd
    FastMrElement=rdma_sq_fmr_wqe_2nd SqSge=rdma_sq_sge RqSge=rdma_rq_sge
    SrqWqeHeader=rdma_srq_wqe_header SrqProducers=rdma_srq_producers Cqe=rdma_cqe_responder
    Ll2RxStart=core_rx_start_ramrod_data Ll2RxStop=core_rx_stop_ramrod_data
    Ll2TxStart=core_tx_start_ramrod_data RxProducers=core_ll2_rx_prod
    Ll2RxBd=core_rx_bd_with_buff_len GsiCqe=core_rx_gsi_offload_cqe Ll2TxBd=core_tx_bd
    VportStart=vport_start_ramrod_data VportUpdate=vport_update_ramrod_data
    VportStop=vport_stop_ramrod_data FilterCommand=eth_filter_cmd
    FiltersUpdate=vport_filter_update_ramrod_data EthRxStart=rx_queue_start_ramrod_data
    EthRxStop=rx_queue_stop_ramrod_data EthTxStart=tx_queue_start_ramrod_data
    EthRxCqe=eth_fast_path_rx_reg_cqe EthSlowPathCqe=eth_slow_path_rx_cqe EthTxBd=eth_tx_1st_bd
    RdmaSentStats=rdma_sent_stats RdmaRcvStats=rdma_rcv_stats RoceEventsStats=roce_events_stats
    RoceErrorStats=roce_error_stats RoceCqeStats=roce_cqe_stats TransmitQueueMap=qm_rf_pq_map""")

# A field is looked for by the end of a member's path or of a bit field's macro. These have others.
FIELDS = table("""
    PttEntry::fid=opaque_fid ContextDoorbell::producer=spq_prod WqeHeader::l_key=xrc_srq
    PublicFunction::mac_upper=uppermac PublicFunction::ovlan_stag=ov_stag
    PttEntry::offset=pxp_ptt_entry_offset RdmaTask::ref_tag_mask=tdif_task_context_ref_tag_mask""")

# Where Linux has two members for one of ours, or a bare mask: the first bit, and the width.
PLACES = {
    **{f"DmaeCommand::{name}": (f"8 * offsetof(struct dmae_cmd, {name}_lo)", "64")
       for name in ("src_addr", "dst_addr", "comp_addr")},
    **{f"PublicPort::{name}": (f"8 * offsetof(struct public_port, link_status) + LOWEST({mask})",
                               f"ONES({mask})")
       for name, mask in [("link_up", "LINK_STATUS_LINK_UP"),
                          ("link_speed", "LINK_STATUS_SPEED_AND_DUPLEX_MASK")]},
    "LoadResponse::drv_exists": ("8 * offsetof(struct load_rsp_stc, misc0) + LOAD_RSP_FLAGS0_SHIFT",
                                 "LOAD_RSP_FLAGS0_DRV_EXISTS"),
    **{f"ShmemSection::{name}": (f"OFFSIZE_{name.upper()}_SHIFT",
                                 f"ONES(OFFSIZE_{name.upper()}_MASK)")
       for name in ("offset", "size")},
    **{f"ConcreteFunction::{name}": (f"PXP_CONCRETE_FID_{name.upper()}_SHIFT",
                                     f"ONES(PXP_CONCRETE_FID_{name.upper()}_MASK)")
       for name in ("pfid", "port", "vfvalid", "vfid")},
    **{f"{layout}::{name}": (f"LOWEST({mask.format(name.upper())})",
                             f"ONES({mask.format(name.upper())})")
       for layout, mask, names in [
           ("ConnectionGeometry", "CDU_REG_CID_ADDR_PARAMS_{}", "context_size block_waste ncib"),
           ("TaskGeometry", "CDU_REG_SEGMENT0_PARAMS_T0_{}",
            "num_tids_in_block tid_block_waste tid_size"),
           ("LoadParameter", "DRV_ID_{}_MASK", "pda_comp_ver mcp_hsi_ver drv_type"),
           ("LockParameter", "RESOURCE_CMD_REQ_{}_MASK", "resc opcode"),
           ("LockAnswer", "RESOURCE_CMD_RSP_{}_MASK", "opcode")]
       for name in names.split()},
}

# For each enum and namespace, what Linux puts around a name in capitals.
SCOPES = table("""
    PublicSection=PUBLIC_{} MfwMessage=MFW_DRV_MSG_{} MfwCommand=DRV_MSG_CODE_{}>>16
    MfwResponse=FW_MSG_CODE_{}>>16 RdmaProtocol=FW_MB_PARAM_GET_PF_RDMA_{}
    LockRequest=RESOURCE_OPCODE_{} LockResult=RESOURCE_OPCODE_{} Resource=RESOURCE_{}_E
    FunctionProtocol=FUNC_MF_CFG_PROTOCOL_{}>>4 Protocol=PROTOCOLID_{} Personality=PERSONALITY_{}
    CommonRamrod=COMMON_RAMROD_{} CommonEvent=COMMON_EVENT_{} CoreRamrod=CORE_RAMROD_{}
    CoreEvent=CORE_EVENT_{} EthRamrod=ETH_RAMROD_{} EthEvent=ETH_EVENT_{} RdmaRamrod=RDMA_RAMROD_{}
    RdmaReturn=RDMA_RETURN_{} AsyncEvent=ROCE_ASYNC_EVENT_{} TidType=RDMA_TID_{} RoceFlavor={}
    WqeType=RDMA_SQ_REQ_TYPE_{} CqeType=RDMA_CQE_TYPE_{} RequesterStatus=RDMA_CQE_REQ_STS_{}
    ResponderStatus=RDMA_CQE_RESP_STS_{} Ll2CqeType=CORE_RX_CQE_TYPE_{} DbAggCmd=DB_AGG_CMD_{}
    Ll2TxDestination=CORE_TX_DEST_{} FilterType=ETH_FILTER_TYPE_{} FilterAction=ETH_FILTER_ACTION_{}
    EthCqeType=ETH_RX_CQE_TYPE_{} IguInterrupt=IGU_INT_{} InitMode=MODE_{}
    igu_pf_conf=IGU_PF_CONF_{} igu_cmd=IGU_CMD_{} rx_mode=1<<ETH_VPORT_RX_MODE_{}_SHIFT
    tx_mode=1<<ETH_VPORT_TX_MODE_{}_SHIFT
    wqe_flag=1<<RDMA_SQ_RDMA_WQE_{}_FLG_SHIFT cqe_flag=1<<RDMA_CQE_RESPONDER_{}_FLG_SHIFT""")

NAMES = {
    **table("""
    MfwCommand::get_resource_alloc_msg=DRV_MSG_GET_RESOURCE_ALLOC_MSG>>16
    MfwCommand::set_resource_value_msg=DRV_MSG_SET_RESOURCE_VALUE_MSG>>16
    DmaeSource::pcie=dmae_cmd_src_pcie DmaeSource::grc=dmae_cmd_src_grc
    DmaeDestination::pcie=dmae_cmd_dst_pcie DmaeDestination::grc=dmae_cmd_dst_grc
    wqe_flag::inline_data=1<<RDMA_SQ_RDMA_WQE_INLINE_FLG_SHIFT
    cqe_flag::toggle=1<<RDMA_CQE_RESPONDER_TOGGLE_BIT_SHIFT
    cqe_type_shift=RDMA_CQE_RESPONDER_TYPE_SHIFT rq_sge_count_shift=RDMA_RQ_SGE_NUM_SGES_SHIFT
    rq_sge_count_mask=RDMA_RQ_SGE_NUM_SGES_MASK max_sges=RDMA_MAX_SGE_PER_SQ_WQE
    max_inline_data=ROCE_REQ_MAX_INLINE_DATA_SIZE max_tasks=RDMA_MAX_TIDS
    bar::window_size=PXP_EXTERNAL_BAR_PF_WINDOW_SINGLE_SIZE bar::pf_window_count=PXP_NUM_PF_WINDOWS
    bar::pf_window_admin=PXP_PF_WINDOW_ADMIN_PER_PF_START bar::me_opaque=PXP_PF_ME_OPAQUE_ADDR
    bar::pf_windows=PXP_EXTERNAL_BAR_PF_WINDOW_START bar::me_concrete=PXP_PF_ME_CONCRETE_ADDR
    bar::global_window_admin=PXP_PF_WINDOW_ADMIN_GLOBAL_START
    bar::global_window_count=PXP_NUM_GLOBAL_WINDOWS
    bar::global_windows=PXP_EXTERNAL_BAR_GLOBAL_WINDOW_START igu_commands=PXP_BAR0_START_IGU
    tstorm_ram=BAR0_MAP_REG_TSDM_RAM mstorm_ram=BAR0_MAP_REG_MSDM_RAM
    ustorm_ram=BAR0_MAP_REG_USDM_RAM llh_filters=NIG_REG_LLH_FUNC_FILTER_EN_SIZE
    ilt_lines=PXP_NUM_ILT_RECORDS_K2 status_block_count=MAX_SB_PER_PATH_K2 max_vfs=MAX_NUM_VFS_K2
    indexes_per_status_block=PIS_PER_SB load_req_hsi_version=LOAD_REQ_HSI_VERSION
    drv_role_os=DRV_ROLE_OS eth_hsi_ver_major=ETH_HSI_VER_MAJOR eth_hsi_ver_minor=ETH_HSI_VER_MINOR
    doorbell_wakes_queue=DQ_XCM_CORE_DQ_CF_CMD cq_arm=DQ_UCM_ROCE_CQ_ARM_CF_CMD
    cq_arm_solicited=DQ_UCM_ROCE_CQ_ARM_SE_CF_CMD dpi::dpm_end=(DQ_PWM_OFFSET_DPM_END+1)*8
    dpi::sq_producer=DQ_PWM_OFFSET_XCM_RDMA_SQ_PROD*8
    dpi::rq_producer=DQ_PWM_OFFSET_TCM_ROCE_RQ_PROD*8
    dpi::cq_consumer=DQ_PWM_OFFSET_UCM_RDMA_CQ_CONS_32BIT*8 max_cnqs=NUM_OF_GLOBAL_QUEUES
    ll2_ram_queues=MAX_NUM_LL2_RX_RAM_QUEUES max_filter_commands=ETH_FILTER_RULES_COUNT
    slots=RUNTIME_ARRAY_SIZE
    Slot::pglue_b_cache_line_size=PGLUE_REG_B_CACHE_LINE_SIZE_RT_OFFSET"""),
    **{f"RdmaRamrod::{verb}_qp": f"ROCE_RAMROD_{verb.upper()}_QP"
       for verb in ("create", "modify", "query", "destroy")},
    **{f"LinkSpeed::gbit_{speed}": f"LINK_STATUS_SPEED_AND_DUPLEX_{speed}G >> 1"
       for speed in (10, 20, 25, 40, 50, 100)},
    "LinkSpeed::gbit_1": "LINK_STATUS_SPEED_AND_DUPLEX_1000TFD >> 1",
    "wqe_element_size": "sizeof(struct rdma_sq_common_wqe)",
    **table("""
        max_vports=MAX_NUM_VPORTS_K2 max_l2_queues=MAX_NUM_L2_QUEUES_K2
        max_physical_queues=MAX_QM_TX_QUEUES_K2 max_ll2_context_queues=MAX_NUM_LL2_RX_CTX_QUEUES
        max_notification_queues=NUM_OF_GLOBAL_QUEUES max_storage_buffer_queues=BDQ_NUM_RESOURCES
        max_rdma_counter_sets=RDMA_NUM_STATISTIC_COUNTERS_K2"""),
    "rdma_task_size": "sizeof(struct rdma_task_context)",
    "srq_context_size": "sizeof(struct rdma_srq_context)",
}

# Linux has these only in its C files, as bare numbers, or not at all. Its driver running on the
# emulator judges them, and so does the comparison of bring-ups.
UNNAMED = set("""
    register_bar doorbell_bar dmae_channels ilt_line_valid attention_from_mfw mcp_base pbf_stride
    resource_alloc_version dpi::stride qp_number_base global_window_pages connection_context_size
    storage_task_size Storm::t Storm::m Storm::u Storm::x Storm::y Storm::p
    reg::pswrq2_cduc_p_size reg::pswrq2_tsdm_p_size reg::pswrq2_cduc_first_ilt
    reg::pswrq2_cdut_first_ilt reg::pswrq2_tsdm_first_ilt reg::cdu_pf_seg2_type_offset""".split())

# A function of an index, the entry of Linux's table of offsets for it, and the memory it is in.
OFFSETS = {
    **{f"{ours}({{}})": (f"IRO_{theirs}_GTT", f"BAR0_MAP_REG_{theirs[0]}SDM_RAM")
       for ours, theirs in table("""
        eq_consumer=USTORM_EQE_CONS cnq_consumer=USTORM_COMMON_QUEUE_CONS
        final_cleanup_ack=USTORM_FLR_FINAL_ACK ll2_rx_producers=TSTORM_LL2_RX_PRODS
        eth_rx_producers=MSTORM_ETH_PF_PRODS""").items()},
    **{ours: (f"IRO_{theirs}", f"{theirs[0]}SEM_REG_FAST_MEMORY + SEM_FAST_REG_INT_RAM")
       for ours, theirs in (table("""
        physical_queue_info({})=XSTORM_PQ_INFO rdma_sent_stats({})=PSTORM_RDMA_QUEUE_STAT
        rdma_rcv_stats({})=TSTORM_RDMA_QUEUE_STAT roce_events_stats({})=TSTORM_ROCE_EVENTS_STAT
        roce_error_stats({})=YSTORM_ROCE_ERROR_STATS roce_cqe_stats({})=USTORM_ROCE_CQE_STATS""")
                            | {f"overlay_address(Storm::{storm}, 0)":
                               f"{storm.upper()}STORM_OVERLAY_BUF_ADDR"
                               for storm in "tmuxyp"}).items()},
}
