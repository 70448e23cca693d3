"""Our IP host and connection manager, through VFIO, against Linux's. tshark reads the cable."""

import json
import subprocess

import pytest

# A new family adds its kind of HCA to these.
ON_ETHERNET = [("mlx5", "rxe"), ("mlx5", "mlx5:kernel"), ("mlx4", "rxe"),
               pytest.param(("mlx4", "mlx4:kernel"), marks=pytest.mark.long),
               # A plain ConnectX-3 has RoCE v1 alone.
               pytest.param(("mlx4", "mlx4:kernel,model=plain"), marks=pytest.mark.long)]
OURS_ON_INFINIBAND = ["mlx5-ib", pytest.param("mlx4-ib", marks=pytest.mark.long)]

OUR_MAC = "echo $HCA0_MAC >our-mac"
CM_MESSAGES = {"REQ": 0x10, "MRA": 0x11, "REJ": 0x12, "REP": 0x13, "RTU": 0x14, "DREQ": 0x15,
               "DREP": 0x16, "SIDR_REQ": 0x17, "SIDR_REP": 0x18}


def suites(names):
    # An emulated CPU takes seconds to load DPDK's network drivers, and the program uses none.
    return f"""
        mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*
        "$RDMADEV_BUILD/test/cm/against_linux" --gtest_filter='{names}' \\
            --no-pci --in-memory --no-telemetry"""


@pytest.fixture(scope="module", ids="-".join, params=ON_ETHERNET)
def ethernet(guest, request):
    ours, linux = request.param
    shared_keys = linux.partition(",")[2]
    return guest.run(OUR_MAC + suites("Ethernet.*:Vlan.*"),
                     f"{ours}:vfio,capture=wire,{shared_keys}", linux)


@pytest.fixture(scope="module")
def our_frames(ethernet):
    """What tshark finds in the frames that we sent: a set of values for each field."""
    fields = ["_ws.malformed", "infiniband.mad.attributeid",
              "infiniband.cm.req.serviceid.dport", "infiniband.cm.req.ip_cm.dip4",
              "infiniband.cm.req.ip_cm.dip6", "infiniband.cm.req.prim_localacktout",
              "infiniband.cm.rej.reason", "arp.opcode", "icmp.type", "icmpv6.type", "vlan.id",
              "icmp.checksum.status", "icmpv6.checksum.status"]
    ours = (ethernet.folder / "our-mac").read_text().strip()
    rows = subprocess.run(
        ["tshark", "-r", ethernet.folder / "wire", "-T", "fields", *(f"-e{f}" for f in fields),
         "-Y", f"eth.src == {ours} && (infiniband.mad || !infiniband)"],
        capture_output=True, text=True, check=True).stdout.splitlines()
    columns = zip(*(row.split("\t") for row in rows))
    return {field: set(column) - {""} for field, column in zip(fields, columns)}


def numbers(values):
    return {int(value, 0) for value in values}


def test_linux_pings_us_and_its_programs_connect_both_ways(ethernet):
    assert "[  PASSED  ] 9 tests" in ethernet.output()
    assert "refused a DMA" not in ethernet.stderr


def test_tshark_decodes_every_kind_of_cm_message(our_frames):
    assert our_frames["_ws.malformed"] == set()
    assert numbers(our_frames["infiniband.mad.attributeid"]) == set(CM_MESSAGES.values())
    assert numbers(our_frames["infiniband.cm.req.serviceid.dport"]) == {7174, 9}
    assert our_frames["infiniband.cm.req.ip_cm.dip4"] == {
        "192.0.2.2", "198.51.100.2", "203.0.113.2"}
    assert our_frames["infiniband.cm.req.ip_cm.dip6"] == {"2001:db8::2"}
    assert numbers(our_frames["infiniband.cm.req.prim_localacktout"]) == {17}
    assert numbers(our_frames["infiniband.cm.rej.reason"]) == {8, 28}


def test_tshark_decodes_the_ip_hosts_frames(our_frames):
    assert numbers(our_frames["arp.opcode"]) == {1, 2}
    assert numbers(our_frames["icmp.type"]) == {0}
    assert numbers(our_frames["icmpv6.type"]) >= {129, 136}
    assert numbers(our_frames["vlan.id"]) == {7}
    assert our_frames["icmp.checksum.status"] == our_frames["icmpv6.checksum.status"] == {"1"}


@pytest.mark.parametrize("ours", OURS_ON_INFINIBAND)
def test_connections_carry_data_once_opensm_has_brought_the_port_up(guest, ours):
    # Our port cannot answer until the program has opened it, so the sweeps go on.
    run = guest.run("opensm --sweep 1 --log_file opensm.log >/dev/null &" + suites("InfiniBand.*")
                    + " && rdmadev-perf read-bw --cm --dev $HCA0 --iters 20 --verify --json"
                    " --timeout 60 >to-itself", f"{ours}:vfio,lid=0,capture=wire",
                    f"{ours}:kernel")
    assert "[  PASSED  ] 4 tests" in run.output()
    assert json.loads((run.folder / "to-itself").read_text())["verified"]
    path_queries = subprocess.run(
        ["tshark", "-r", run.folder / "wire", "-T", "fields", "-e_ws.malformed", "-Y",
         "infiniband.mad.attributeid == 0x35 && infiniband.mad.method == 1"],
        capture_output=True, text=True, check=True).stdout.splitlines()
    assert set(path_queries) == {""}
