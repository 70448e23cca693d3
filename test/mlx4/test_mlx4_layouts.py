"""Compares pmd/mlx4/hw with Linux's installed headers, wherever those define the same thing.

The rest is private to mlx4_core, and is judged by that driver running on the emulator.
"""

import declarations
import pytest
from header_values import evaluate_in_linux, evaluate_ours

pytestmark = pytest.mark.plain_build

LINUX_HEADERS = [f"linux/mlx4/{name}.h"
                 for name in ("device", "cmd", "cq", "qp", "srq", "doorbell")]

# The enums and namespaces of which Linux has every name, after this prefix.
SCOPES = {
    "Opcode": "CMD", "EventType": "EVENT_TYPE", "PortChangeSubtype": "PORT_CHANGE_SUBTYPE",
    "CqeOpcode": "RECV_OPCODE", "CqeSyndrome": "CQE_SYNDROME", "cqe_status": "CQE_STATUS",
    "dev_cap": "DEV_CAP_FLAG", "bmme": "BMME_FLAG", "PortType": "PORT_TYPE",
    "SetPortPart": "SET_PORT", "QpState": "QP_STATE", "QpService": "QP_ST",
    "PathMigration": "QP_PM", "QpOptionalParameter": "QP_OPTPAR", "RssFlag": "RSS",
    "WqeOpcode": "OPCODE", "McgProtocol": "PROT",
}
# Other names, without MLX4_. None if Linux has only a bare number.
NAMES = {
    "Opcode::to_err_qp": "CMD_2ERR_QP", "Opcode::to_rst_qp": "CMD_2RST_QP",
    "EventType::srq_last_wqe": "EVENT_TYPE_SRQ_QP_LAST_WQE",
    "CqeOpcode::resize": "CQE_OPCODE_RESIZE", "CqeOpcode::error": "CQE_OPCODE_ERROR",
    "dev_cap::lso": None, "dev_cap::eqe_64b": "DEV_CAP_FLAG_64B_EQE",
    "dev_cap::cqe_64b": "DEV_CAP_FLAG_64B_CQE", "bmme::config_dev": None,
    "RssHash::exclusive_or": "RSS_HASH_XOR", "RssHash::toeplitz": "RSS_HASH_TOP",
    "CqArmCommand::solicited": "CQ_DB_REQ_NOT_SOL >> 24",
    "CqArmCommand::next": "CQ_DB_REQ_NOT >> 24",
    "cqe_owner": "CQE_OWNER_MASK", "cqe_is_send": "CQE_IS_SEND_MASK",
    "cqe_opcode_mask": "CQE_OPCODE_MASK", "cqe_qpn_mask": "CQE_QPN_MASK",
    "cqe_cvlan_present": "CQE_CVLAN_PRESENT_MASK", "invalid_lkey": "INVALID_LKEY",
    "mtt_present": "MTT_FLAG_PRESENT", "fast_reg_max_pages": "MAX_FAST_REG_PAGES",
    "mailbox_size": "MAILBOX_SIZE", "set_port_ib": "SET_PORT_IB_OPCODE",
    "set_port_eth": "SET_PORT_ETH_OPCODE", "path_cvlan": "FL_CV",
    "feup_force_priority": "FEUP_FORCE_ETH_UP", "feup_force_vlan": "FVL_FORCE_ETH_VLAN",
    "rss_context_offset": "RSS_OFFSET_IN_QPC_PRI_PATH", "uar_send_doorbell": "SEND_DOORBELL",
    "uar_cq_doorbell": "CQ_DOORBELL", "wqe_block_size": "INLINE_ALIGN",
    "read_wqe_max_size": "MAX_SGE_RD * 16 + 32", "inline_segment_flag": "INLINE_SEG",
    "mlx_vl15": "WQE_MLX_VL15", "mlx_slr": "WQE_MLX_SLR",
    "bind_zero_based": "WQE_BIND_ZERO_BASED", "bind_type_2": "WQE_BIND_TYPE_2",
    **{f"control::{ours}": f"WQE_CTRL_{theirs}" for ours, theirs in {
        "no_error_completion": "NEC", "insert_cvlan": "INS_CVLAN", "fence": "FENCE",
        "force_loopback": "FORCE_LOOPBACK", "solicited": "SOLICITED", "cq_update": "CQ_UPDATE",
        "ip_checksum": "IP_CSUM", "tcp_udp_checksum": "TCP_UDP_CSUM",
        "strong_order": "STRONG_ORDER"}.items()},
    **{f"permission::{name}": f"WQE_FMR_PERM_{name.upper()}"
       for name in ("local_read", "local_write")},
    **{f"permission::{name}": f"WQE_FMR_AND_BIND_PERM_{name.upper()}"
       for name in ("remote_read", "remote_write", "atomic")},
}
# Fields of one bit, as masks of their word.
MASKS = {
    **{f"QpContext::{name}": f"QP_BIT_{name.upper()}"
       for name in ("rre", "rwe", "rae", "ric", "fpp")},
    **{f"Mpt::{name}": f"PERM_{name.upper()}"
       for name in ("local_read", "local_write", "remote_read", "remote_write", "atomic")},
    "Mpt::bind_enable": "PERM_BIND_MW",
}
# Linux's structure, and its members that have other names than ours, or hold several of our fields.
STRUCTURES = {
    "Cqe": ("cqe", {}), "ErrorCqe": ("err_cqe", {}), "AddressVector": ("av", {}),
    "ControlSegment": ("wqe_ctrl_seg", {f"qpn_vlan.{name}": name
                                        for name in ("vlan_tag", "ins_vlan", "fence_size")}),
    "MlxSegment": ("wqe_mlx_seg", {"": "owner_opcode"}), "DataSegment": ("wqe_data_seg", {}),
    "InlineSegment": ("wqe_inline_seg", {}), "RemoteAddressSegment": ("wqe_raddr_seg", {}),
    "AtomicSegment": ("wqe_atomic_seg", {}), "MaskedAtomicSegment": ("wqe_masked_atomic_seg", {}),
    "DatagramSegment": ("wqe_datagram_seg", {}), "FastRegisterSegment": ("wqe_fmr_seg", {}),
    "LsoSegment": ("wqe_lso_seg", {"mss_hdr_size": "mss header_size"}),
    "BindSegment": ("wqe_bind_seg", {}), "LocalInvalidateSegment": ("wqe_local_inval_seg", {}),
    "SrqNextSegment": ("wqe_srq_next_seg", {}),
    "QpPath": ("qp_path", {"grh_mylmc": "grh mlid", "ackto": "ack_timeout link_type",
                           "tclass_flowlabel": "tclass flow_label"}),
    "QpContext": ("qp_context", {
        "flags": "state st rss pm_state", "mtu_msgmax": "mtu msg_max",
        "rq_size_stride": "log_rq_size log_rq_stride", "rlkey_roce_mode": "roce_mode rlkey",
        "sq_size_stride": "sq_no_prefetch log_sq_size log_sq_stride",
        "params1": "ack_req_freq log_sra_max retry_count rnr_retry fre",
        "params2": "log_rra_max rre rwe rae page_offset ric fpp",
        "rnr_nextrecvpsn": "min_rnr_nak next_recv_psn", "srqn": "tunnel_mode srq_en srqn"}),
    "RssContext": ("rss_context", {"base_qpn": "log_size base_qpn"}),
    "Eqe": ("eqe", {"event.qp.qpn": "number", "event.cmd.token": "cmd_token",
                    "event.port_change.port": "port", "event.cq_err.syndrome": "cq_err_syndrome",
                    "event.cmd.status": "cmd_status", "event.cmd.out_param": "cmd_out_param"}),
}
# These mailboxes end in reserved words that we leave out.
CUT_SHORT = {"QpContext"}


def constants(found):
    """(ours, Linux's), which must be equal."""
    names = [f"{scope}::{word}" for scope, words in found.enums.items() for word in words]
    names += found.constants
    assert NAMES.keys() <= set(names)
    for name in names:
        scope, _, word = name.rpartition("::")
        theirs = NAMES.get(name, f"{SCOPES[scope]}_{word.upper()}" if scope in SCOPES else None)
        if theirs:
            # An enumerator with the top bit is a negative int.
            yield (f"(unsigned long long){name}",
                   f"(MLX4_{theirs}) & (-1ULL >> 32 * (MLX4_{theirs} < 0))")
    for name, theirs in MASKS.items():
        yield f"1ULL << {name}.shift()", f"MLX4_{theirs}"
    for name, (theirs, _) in STRUCTURES.items():
        if name not in CUT_SHORT:
            ours = f"{name}::size_bytes" if name in found.layouts else f"sizeof({name})"
            yield ours, f"sizeof(struct mlx4_{theirs})"


def places(found):
    """The first bit and the width of ours, and of the member of Linux's that it must lie in."""
    for name, (theirs, groups) in STRUCTURES.items():
        holders = {field: member for member, fields in groups.items() for field in fields.split()}
        for field in found.layouts.get(name) or found.structs[name]:
            if member := holders.get(field, field):
                ours = ((f"{name}::{field}.bit", f"{name}::{field}.width") if name in found.layouts
                        else (f"8 * offsetof({name}, {field})", f"8 * sizeof({name}::{field})"))
                yield (*ours, f"8 * offsetof(struct mlx4_{theirs}, {member})",
                       f"8 * sizeof(((struct mlx4_{theirs} *)0)->{member})")


def differences(folder, repository, headers):
    found = declarations.find(headers)
    equal, inside = list(constants(found)), list(places(found))
    values = evaluate_ours(folder, repository, "mlx4", headers,
                           [pair[0] for pair in equal]
                           + [text for four in inside for text in four[:2]])
    values |= evaluate_in_linux(folder, LINUX_HEADERS, [pair[1] for pair in equal]
                                + [text for four in inside for text in four[2:]])
    wrong = [ours for ours, theirs in equal if values[ours] != values[theirs]]
    for four in inside:
        start, width, their_start, their_width = (values[text] for text in four)
        if start < their_start or start + width > their_start + their_width:
            wrong.append(four[0])
    return wrong


@pytest.fixture
def headers(repository):
    return [path for path in sorted((repository / "pmd/mlx4/hw").glob("*.hpp"))
            if path.name != "pci_ids.hpp"]


def test_everything_agrees(tmp_path, repository, headers):
    assert differences(tmp_path, repository, headers) == []


def test_a_moved_field_and_a_changed_value_are_caught(tmp_path, repository, headers):
    copies = [tmp_path / header.name for header in headers]
    for header, copy in zip(headers, copies):
        text = header.read_text().replace("qkey, 0x540", "qkey, 0x520")
        copy.write_text(text.replace("(bind_mw, 0x18)", "(bind_mw, 0x17)"))
    assert differences(tmp_path, repository, copies) == [
        "(unsigned long long)WqeOpcode::bind_mw", "QpContext::qkey.bit"]
