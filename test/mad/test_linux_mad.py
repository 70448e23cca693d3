"""Our MAD agent, through VFIO, against the kernel's RMPP, OpenSM and the InfiniBand tools."""

import json
import re
import subprocess

import pytest

FAMILIES = ["mlx5", pytest.param("mlx4", marks=pytest.mark.long)]
RMPP_TESTS = 7

AGAINST_LINUX = '"$RDMADEV_BUILD/test/mad/against-linux" --gtest_color=no'
# Linux matches an ACK by the GRH's destination GID, which an IPv4 packet lacks. Of two entries for
# one address, the later is RoCEv2.
ON_ETHERNET = f"""
    modprobe ib_umad
    entry=$(grep -l ^2001:0db8 /sys/class/infiniband/$HCA1_IBDEV/ports/1/gids/? 2>&- | tail -n 1)
    {AGAINST_LINUX} $HCA0,ip=2001:db8::1/64 $HCA1_IBDEV 2001:db8::2 ${{entry##*/}}
    """
# Nothing but a sweep tells OpenSM that our port has been reset, since there is no switch.
START_OPENSM = """
    export OSM_TMP_DIR=/tmp OSM_CACHE_DIR=/tmp
    opensm --daemon --sweep 1 --timeout 2000 --log_file "$PWD/opensm.log" --pidfile /tmp/opensm.pid
    """
DIAGNOSE = """
    rdmadev-mad --dev $HCA1 --wait 100 --timeout-ms 5000 --json --serve \\
        sa-links port node sa-nodes sa-ports sa-paths >ours.json 2>ours.err &
    trap 'kill $!; wait $!' EXIT
    until grep -q answering ours.err; do
        kill -0 $! || { cat ours.err >&2; exit 1; }
        sleep 0.2
    done
    lid=$(grep -o '"lid":[0-9]*' ours.json | head -n 1 | cut -d : -f 2)
    ibnetdiscover -t 5000 >ibnetdiscover
    smpquery -t 5000 portinfo $lid >smpquery
    perfquery -t 5000 $lid 1 >perfquery
    perfquery -t 5000 -x $lid 1 >perfquery-x
    for table in NR PIR LR; do saquery -t 5000 $table >saquery-$table; done
    saquery -t 5000 PR --slid $lid >saquery-PR
    """


def tshark(capture, wanted, *fields):
    command = ["tshark", "-r", capture, "-o", "udp.ignore_ipv6_zero_checksum:TRUE", "-Y", wanted,
               "-T", "fields", *(word for field in fields for word in ("-e", field))]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [tuple(line.split("\t")) for line in lines]


def passed(outcome):
    return f"[  PASSED  ] {RMPP_TESTS} tests" in outcome.output()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("peer,loss", [
    ("rxe", 0.01),
    pytest.param("mlx5:kernel", 0.01, marks=pytest.mark.long),
    pytest.param("rxe", 0, marks=pytest.mark.long),
    pytest.param("mlx5:kernel", 0, marks=pytest.mark.long)])
def test_kernel_rmpp_on_ethernet(guest, family, peer, loss):
    # Each end loses a part of what it sends.
    script = ON_ETHERNET
    if peer == "rxe":
        # Linux 6.1's rxe can stall for good once 64 of a QP's packets await the NIC. With a delay,
        # netem takes them off that count.
        script = (f"tc qdisc add dev $HCA1_NETDEV root netem limit 50000 delay 1us loss {loss:%}"
                  + script)
    else:
        peer += f",drop={loss},seed=2"
    run = guest.run(script, f"{family}:vfio,drop={loss}", peer, timeout=600)
    assert passed(run)
    resent, repeated = map(int, re.search(r"(\d+) resent, (\d+) duplicate", run.stdout).groups())
    assert loss == 0 or min(resent, repeated) > 100, "both ends must have had losses to mend"


@pytest.fixture(scope="module", params=FAMILIES)
def subnet(guest, request):
    steps = {
        "opensm": START_OPENSM,
        "tools": DIAGNOSE,
        "far": """rdmadev-mad --dev $HCA1 --wait 100 --timeout-ms 5000 --json --route 1 \\
                      sa-links node port counters""",
        "rmpp": f"""{AGAINST_LINUX} $HCA1 $HCA0_IBDEV \\
                        $(($(cat /sys/class/infiniband/$HCA0_IBDEV/ports/1/lid)))""",
        "guid": "cat /sys/class/infiniband/$HCA0_IBDEV/node_guid",
    }
    return guest.run_steps(steps, "mlx5-ib:kernel", f"{request.param}-ib:vfio,lid=0,capture=wire",
                           timeout=600, step_timeout=300)


@pytest.fixture(scope="module")
def ours(subnet):
    subnet["tools"].output()
    return json.loads((subnet.folder / "ours.json").read_text())


def records(subnet, name):
    """The 'key....value' lines that a tool printed, as one dict for each record."""
    parts = re.split(r"^\w+ dump:$", (subnet.folder / name).read_text(), flags=re.M)
    found = [dict(re.findall(r"^\s*([\w ]+):?\.{2,}(.*)$", part, flags=re.M)) for part in parts]
    return [record for record in found if record]


def test_opensm_brings_our_port_up(subnet, ours):
    [port] = records(subnet, "smpquery")
    assert port["LinkState"] == "Active"
    assert int(port["Lid"]) not in (0, int(port["SMLid"]))
    assert ours["port"]["state"] == "active"
    assert (ours["port"]["lid"], ours["port"]["sm_lid"]) == (int(port["Lid"]), int(port["SMLid"]))


def test_ibnetdiscover_finds_us(subnet, ours):
    node = ours["node"]
    line = rf'^Ca\s+1 "H-{node["node_guid"][2:]}"\s+# "{node["description"]}"$'
    assert re.search(line, (subnet.folder / "ibnetdiscover").read_text(), flags=re.M)


def test_perfquery_reads_our_counters(subnet, ours):
    [short], [extended] = records(subnet, "perfquery"), records(subnet, "perfquery-x")
    for name in ("PortXmitPkts", "PortRcvPkts", "PortXmitData", "PortRcvData"):
        assert 10 < int(short[name]) < int(extended[name])


@pytest.mark.parametrize("query,table,names", [
    ("sa-nodes", "NR", {"lid": "lid", "node_guid": "node_guid", "port_guid": "port_guid",
                        "system_image_guid": "sys_guid", "ports": "num_ports",
                        "partitions": "partition_cap", "device_id": "device_id",
                        "vendor_id": "vendor_id", "description": "NodeDescription"}),
    ("sa-ports", "PIR", {"end_port_lid": "EndPortLid", "port": "PortNum", "lid": "Lid",
                         "sm_lid": "SMLid", "capabilities": "CapMask", "mtu": "NeighborMTU",
                         "gid_prefix": "GidPrefix", "lmc": "LMC"}),
    ("sa-links", "LR", {"from_lid": "FromLID", "from_port": "FromPort", "to_lid": "ToLID",
                        "to_port": "ToPort"}),
    ("sa-paths", "PR", {name: name for name in ("sgid", "dgid", "slid", "dlid", "pkey", "sl")}),
])
def test_our_tables_agree_with_saquery(subnet, ours, query, table, names):
    def plain(value):
        return str(int(value, 0)) if re.fullmatch(r"0x\w+", str(value)) else str(value)

    def rows(found, keys):
        return sorted([plain(record[key]) for key in keys] for record in found)

    assert len(ours[query]) == 2
    assert rows(ours[query], names) == rows(records(subnet, f"saquery-{table}"), names.values())


def test_we_query_the_other_node(subnet):
    answers = json.loads(subnet["far"].output())
    assert answers["node"]["node_guid"] == "0x" + subnet["guid"].output().strip().replace(":", "")
    assert answers["port"]["lid"] == answers["port"]["sm_lid"]
    assert answers["counters"]["receive_packets"] > 10


def test_kernel_rmpp_on_infiniband(subnet):
    assert passed(subnet["rmpp"])


def test_tshark_decodes_all_of_it(subnet, ours):
    wire = subnet.folder / "wire"
    assert tshark(wire, "_ws.malformed || _ws.expert || !infiniband.mad", "frame.number") == []
    # The two node records take two segments, and we acknowledge each.
    table = tshark(wire, "infiniband.mad.mgmtclass == 3 && infiniband.mad.attributeid == 0x11"
                   " && infiniband.mad.classversion == 2", "infiniband.lrh.slid",
                   "infiniband.rmpp.rmpptype", "infiniband.rmpp.segmentnumber")
    port = ours["port"]
    seen = {(int(lid), int(kind, 0), int(segment, 0)) for lid, kind, segment in table if segment}
    assert seen >= {(port["sm_lid"], 1, 1), (port["sm_lid"], 1, 2), (port["lid"], 2, 1),
                    (port["lid"], 2, 2)}
    kinds = tshark(wire, f"infiniband.lrh.slid == {port['lid']}", "infiniband.rmpp.rmpptype")
    assert {int(kind, 0) for kind, in kinds if kind} >= {1, 2, 3, 4}  # DATA, ACK, STOP, ABORT
