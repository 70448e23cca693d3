"""Cards with two ports that can be of either type. Linux drives one, and our driver its peer."""

import json
import re

import pytest
from test_vfio_driver import CARD_COMPLAINS, HIDE_DPDK_DRIVERS, WRITE, assert_verified, unbinding

pytestmark = pytest.mark.long

CARD = "vpi=sense,cabled_port=2"
OURS = "$HCA1,phys_port=2"
TYPES = "cd /sys/bus/pci/devices/$HCA0; cat mlx4_port? infiniband/*/ports/?/state"
# The cache line size stands for what only Linux can put back, such as the payload size. A sleeping
# function would lose the value.
RESET = """
    echo on >/sys/bus/pci/devices/$HCA1/power/control
    setpci -s $HCA1 CACHE_LINE_SIZE=10
    "$RDMADEV_BUILD/test/guest/await_removal" $HCA1 >events &
    until grep -qs ^open events; do kill -0 $!; sleep 0.2; done
    setpci -s $HCA1 CACHE_LINE_SIZE
    kill $!
    wait $! || rm events"""


@pytest.fixture(scope="module")
def ethernet(guest):
    return guest.run_steps({
        "prepare": HIDE_DPDK_DRIVERS,
        "types": TYPES,
        "reset": RESET,
        "write": f"{WRITE} {OURS}",
        "rping": f"""
            $RPING -s -a 192.0.2.1 -C 5 -V &
            until rdma resource show cm_id | grep -q LISTEN; do sleep 0.05; done
            rdmadev-run --dev {OURS},ip=192.0.2.2/24 -- rping -c -a 192.0.2.1 -C 5 -V -v
            wait $!""",
        "hand over": unbinding("$HCA1") + """
            echo >/sys/bus/pci/devices/$HCA1/driver_override
            echo $HCA1 >/sys/bus/pci/drivers/mlx4_core/bind
            ls /sys/bus/pci/devices/$HCA1/infiniband""",
    }, f"mlx4:kernel,{CARD},log=linux.log", f"mlx4:vfio,{CARD},log=ours.log")


@pytest.fixture(scope="module")
def infiniband(guest):
    return guest.run_steps({
        "prepare": HIDE_DPDK_DRIVERS,
        "types": TYPES,
        "opensm": """export OSM_TMP_DIR=/tmp OSM_CACHE_DIR=/tmp
            opensm --daemon --sweep 1 --timeout 2000 --guid $(ibstat -p | tail -n 1) \\
                --log_file "$PWD/opensm.log" --pidfile /tmp/opensm.pid""",
        "far": f"rdmadev-mad --dev {OURS} --wait 100 --timeout-ms 5000 --json --route 2"
               " sa-links node port",
    }, f"mlx4-ib:kernel,{CARD},log=linux.log", f"mlx4-ib:vfio,{CARD},lid=0,log=ours.log")


def test_linux_senses_the_port_that_has_the_cable(ethernet, infiniband):
    for run, sensed in ((ethernet, "eth"), (infiniband, "ib")):
        assert run["types"].output().splitlines() == [
            "auto (ib)", f"auto ({sensed})", "1: DOWN", "4: ACTIVE"]


def test_the_configuration_space_is_as_it_was_after_our_reset(ethernet):
    assert ethernet["reset"].output() == "10\n"
    assert_verified(ethernet["write"])


def test_rping_connects_the_second_ports(ethernet):
    assert ethernet["rping"].output().count("ping data: rdma-ping-") == 5


def test_linux_takes_a_card_that_was_unbound_from_under_our_driver(ethernet):
    assert re.search(r"taken the card back.*\nmlx4_1\n", ethernet["hand over"].output())


def test_opensm_links_the_second_ports(infiniband):
    report = json.loads(infiniband["far"].output())
    assert [(link["from_port"], link["to_port"]) for link in report["sa-links"]] == [(2, 2)] * 2
    assert (report["node"]["ports"], report["node"]["local_port"]) == (2, 2)
    assert report["port"]["state"] == "active"


def test_nobody_complains(ethernet, infiniband):
    for run in (ethernet, infiniband):
        assert not re.search(CARD_COMPLAINS, run.stderr)
        assert re.findall(r"(?m)^<[0-3]>.*mlx4.*", run.kernel_log) == []
        for log in ("linux.log", "ours.log"):
            lines = (run.folder / log).read_text().splitlines()
            assert [line for line in lines if not re.search("^wqe|^bus|-> ok", line)] == []
