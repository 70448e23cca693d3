"""Picks from an emulated ConnectX's log how a driver set up the port, QP0, QP1 and raw queues.

The two drivers do these things in different orders, and Linux makes many raw queues. So each
command is found by what it says, and the last of its kind stands for the rest.
"""

import re

from device_log import ACCIDENTS, KINDS, OWN_CHOICE, fields_of

TRANSITIONS = ["rst2init_qp", "init2rtr_qp", "rtr2rts_qp"]
MLX5 = {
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
    **{(part, command): rf"{command} .*qpc\.st={service} "
       for part, service in {"qp0": "0x7", "qp1": "0x8"}.items()
       for command in ["create_qp", *TRANSITIONS]},
}
# The special QPs start at 0x200 under Linux, and at 0x40 under our driver. Of Linux's raw queues,
# one that receives is compared.
MLX4 = {
    ("function", "page size"): r"mod_stat_cfg (?!op_mod)",
    ("function", "init_hca"): r"init_hca ",
    ("function", "udp port"): r"config_dev (?!op_mod)",
    ("port", "ethernet"): r"set_port .*v_mtu=",
    ("port", "infiniband"): r"set_port .*change_mtu_cap=",
    ("port", "init_port"): r"init_port ",
    ("qp1", "sender for roce v2"): r"init2rtr_qp .*\.st=0x7 .*roce_mode=0x2 ",
    **{(part, command): f"{command} {pattern}" for command in TRANSITIONS for part, pattern in {
        "qp0": r"modifier=0x(200|40) .*\.st=0x7 .*\.mtu=0x5 ",
        "qp1": r"modifier=0x(202|42) .*\.st=0x7 .*\.mtu=0x5 ",
        "raw": r".*\.mtu=0x7 .*log_rq_size="}.items()},
}
COMMANDS = {"mlx5": MLX5, "mlx4": MLX4}
ON_ETHERNET = {"function", "port", "raw", "qp1"}
EXPECTED = {"mlx5": {"ethernet": ON_ETHERNET, "infiniband": {"function", "qp0", "qp1"}},
            "mlx4": {"ethernet": ON_ETHERNET, "infiniband": {"function", "port", "qp0", "qp1"}}}
NUMBERS = {*KINDS, *OWN_CHOICE, "transport_domain", "tis_num_0", "sqn", "rqn", "inline_rqn",
           "table_id"}


def comparable(line):
    fields = {field: (field.rpartition(".")[2], text)
              for field, text in fields_of(line.partition(" ->")[0]).items()}
    return {field: "set" if name in NUMBERS else text
            for field, (name, text) in fields.items() if name not in ACCIDENTS}


def read_setup(family, log):
    """{(part, command, 1): {field: value}}, as device_log.differences() takes."""
    return {(*key, 1): comparable(line) for key, pattern in COMMANDS[family].items()
            for line in log.splitlines() if re.match(pattern, line)}
