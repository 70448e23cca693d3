"""Picks from an emulated ConnectX's log how a driver set up the port, QP0, QP1 and raw queues.

The two drivers do these things in different orders, and Linux makes many raw queues. So each
command is found by what it says, and the last of its kind stands for the rest.
"""

import re

from device_log import ACCIDENTS, KINDS, OWN_CHOICE, fields_of

COMMANDS = {
    ("function", "general capabilities"): r"set_hca_cap (?!op_mod)",
    ("function", "atomic capabilities"): r"set_hca_cap op_mod=0x6 ",
    ("function", "roce capabilities"): r"set_hca_cap op_mod=0x8 ",
    ("function", "host endianness"): r"access_reg register_id=0x7004 ",
    ("port", "pmtu"): r"access_reg register_id=0x5003 ",
    ("port", "paos"): r"access_reg register_id=0x5006 ",
    ("port", "vport mtu"): r"modify_nic_vport_context field_select\.mtu=",
    ("port", "roce on"): r"modify_nic_vport_context .*context\.roce_en=",
    ("port", "unicast list"): r"modify_nic_vport_context .*addresses_list=0x1 (?!.*list_type)",
    ("port", "ipv4 address"): r"set_roce_address .*l3_address=0{20}ffff",
    ("raw", "create_tis"): r"create_tis (?!.*prio)",
    ("raw", "create_sq"): r"create_sq .*tis_lst_sz=",
    ("raw", "modify_sq"): r"modify_sq (?!.*sq_state)",
    ("raw", "create_rq"): r"create_rq ",
    ("raw", "modify_rq"): r"modify_rq (?!.*rq_state)",
    ("raw", "create_tir"): r"create_tir (?!.*toeplitz)",
    ("raw", "set_flow_table_root"): r"set_flow_table_root ",
}
SPECIAL_QPS = {"qp0": "0x7", "qp1": "0x8"}
TRANSITIONS = ["rst2init_qp", "init2rtr_qp", "rtr2rts_qp"]
EXPECTED = {"ethernet": {"function", "port", "raw", "qp1"},
            "infiniband": {"function", "qp0", "qp1"}}
NUMBERS = {*KINDS, *OWN_CHOICE, "transport_domain", "tis_num_0", "sqn", "rqn", "inline_rqn",
           "table_id"}


def comparable(line):
    fields = {field: (field.rpartition(".")[2], text)
              for field, text in fields_of(line.partition(" ->")[0]).items()}
    return {field: "set" if name in NUMBERS else text
            for field, (name, text) in fields.items() if name not in ACCIDENTS}


def read_setup(log):
    """{(part, command, 1): {field: value}}, as device_log.differences() takes."""
    patterns = dict(COMMANDS)
    for part, service in SPECIAL_QPS.items():
        for command in ["create_qp", *TRANSITIONS]:
            patterns[part, command] = rf"{command} .*qpc\.st={service} "
    return {(*key, 1): comparable(line) for key, pattern in patterns.items()
            for line in log.splitlines() if re.match(pattern, line)}
