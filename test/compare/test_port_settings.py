"""Our keys write to a ConnectX's port what Linux's dcb and ethtool write for the same settings."""

import re

import pytest

from device_log import fields_of

pytestmark = pytest.mark.long

REGISTERS = {"0x5007": "PFCC", "0x4002": "QPTS", "0x4013": "QPDPM", "0x5004": "PTYS",
             "0x5023": "PPLM"}
PAOS = "0x5006"
# One has the older link modes, and the other the extended ones and FEC for 50 Gb/s lanes.
MODELS = ["cx5", "cx6dx"]
# In order, on the same port: our keys, and Linux's commands for the interface $1.
CHANGES = [
    ("pfc=3", "dcb pfc set dev $1 prio-pfc all:off 3:on"),
    ("trust=dscp,dscp_map=26:4", "dcb app add dev $1 dscp-prio 26:4"),
    ("trust=pcp,dscp_map=26:0", "dcb app del dev $1 dscp-prio 26:4"),
    ("trust=dscp,dscp_map=46:6", "dcb app add dev $1 dscp-prio 46:6"),
    ("pfc=off", "dcb pfc set dev $1 prio-pfc all:off"),
    ("pfc=[3,5]", "dcb pfc set dev $1 prio-pfc 3:on 5:on"),
    ("fec=rs", "ethtool --set-fec $1 encoding rs"),
    ("fec=auto", "ethtool --set-fec $1 encoding auto"),
    ("fec=baser", "ethtool --set-fec $1 encoding baser"),
    ("speed=50000,autoneg=off", "ethtool -s $1 speed 50000 autoneg off"),
]
# What the port has by then, so these keys must write nothing.
ALL_AT_ONCE = "pfc=[3,5],trust=dscp,dscp_map=46:6,fec=baser,speed=50000,autoneg=off"

HAND_OVER = """
    echo $HCA0 >/sys/bus/pci/drivers/vfio-pci/unbind
    echo >/sys/bus/pci/devices/$HCA0/driver_override
    echo $HCA0 >/sys/bus/pci/drivers/mlx5_core/bind
    set -- $(ls /sys/bus/pci/devices/$HCA0/net)
    ip link set $1 up
    dcb pfc show dev $1; dcb app show dev $1; ethtool $1; ethtool --show-fec $1; ethtool -a $1"""


@pytest.fixture(scope="module")
def boot(guest):
    # An emulated CPU takes seconds to load DPDK's network drivers.
    steps = {"prepare": "mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*"}
    hcas = []
    for model in MODELS:
        ours, linux = len(hcas), len(hcas) + 1
        hcas += [f"mlx5:vfio,model={model},umr=same-page-size,log=ours-{model}.log",
                 f"mlx5:kernel,model={model},umr=same-page-size,log=linux-{model}.log"]
        steps[f"linux {model}"] = "\n".join(
            [f"set -- $HCA{linux}_NETDEV", *(command for _, command in CHANGES)])
        steps[f"ours {model}"] = "rdmadev-info " + " ".join(
            f"--dev $HCA{ours},'{keys}'" for keys in [*(keys for keys, _ in CHANGES), ALL_AT_ONCE])
    steps["info"] = "rdmadev-info --dev $HCA0"
    steps["hand over"] = HAND_OVER
    return guest.run_steps(steps, *hcas, options=["--memory=2048"], timeout=900, step_timeout=300)


def writes(boot, driver, model):
    """(register, fields) of each write to the settings, and ("down", {}) for a link restart."""
    boot[f"{driver} {model}"].output()
    log = (boot.folder / f"{driver}-{model}.log").read_text()
    if (driver, model) == ("ours", MODELS[0]):
        log = log.rpartition("\nenable_hca")[0]  # from there on, Linux has the card
    found = []
    for number, line in re.findall(r"^access_reg register_id=(\w+) (.*)", log, re.M):
        request, _, reply = line.partition(" ->")
        if number in REGISTERS:
            assert reply.startswith(" ok"), line
            found.append((REGISTERS[number], fields_of(request)))
        elif number == PAOS and "admin_status=0x2" in request and found:
            found.append(("down", {}))
    return found


@pytest.mark.parametrize("model", MODELS)
def test_the_writes_are_linuxs(boot, model):
    linux, ours = writes(boot, "linux", model), writes(boot, "ours", model)
    assert {name for name, _ in linux} == {*REGISTERS.values(), "down"}
    # Deleting its last entry, Linux writes the map before the trust mode. Each keeps its own order.
    for names in ({"QPTS"}, {"QPDPM"}, {"PFCC", "PTYS", "PPLM", "down"}):
        assert ([write for write in ours if write[0] in names]
                == [write for write in linux if write[0] in names])


def test_rdmadev_info_shows_what_an_earlier_owner_set(boot):
    rows = dict(re.findall(r"^ *(\S+): +(.*)$", boot["info"].output(), re.M))
    assert rows.items() >= {
        "active_mtu": "1024", "pfc": "3,5", "global_pause": "off", "trust": "dscp",
        "speed": "50000 Mb/s", "autoneg": "off", "fec": "baser", "active_fec": "baser",
        "dscp_map": "0-7:0 8-15:1 16-23:2 24-25:3 26:0 27-31:3 32-39:4 40-45:5 46:6 47:5 48-55:6 "
                    "56-63:7"}.items()


@pytest.mark.parametrize("text", [
    "prio-pfc 0:off 1:off 2:off 3:on 4:off 5:on 6:off 7:off", "EF:6", "Speed: 50000Mb/s",
    "Auto-negotiation: off", "Configured FEC encodings: BaseR", "RX:\t\toff"])
def test_so_does_linux(boot, text):
    assert text in boot["hand over"].output()
