"""Linux's NVMe host on two paths to our target: a card through VFIO, and an emulator on a veth."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

PREFIX = "nqn.2026-01.com.example"
CONFIG = f"""
[subsystem]
nqn = {PREFIX}:file
allow_host = {PREFIX}:linux
[namespace]
file = /run/disk
"""
# The mandatory ones of an I/O controller on a fabric, and the write cache.
FEATURES = "1 2 4 5 6 7 10 11 15"

PATHS = """
has_paths() {
  [ "$(grep -lx live /sys/class/nvme/nvme*/state | wc -l)" = "$1" ]
}
# CONTROLLER
path_writes() {
  awk '{ print $5 }' /sys/class/nvme/$1/nvme0c*n1/stat
}
has_path_written() {
  [ "$(path_writes $1)" -ge $2 ]
}
# CONTROLLER
await_writes() {
  await has_path_written $1 $(($(path_writes $1) + 50))
}
reload() {
  kill -HUP "$(cat target.pid)"
}
"""

STEPS = {
    "serve": f"""
        modprobe -a nvme-rdma veth
        ip link add ours type veth peer name linux
        ip address add 198.51.100.2/24 dev linux
        echo 1 >/proc/sys/net/ipv4/conf/ours/arp_ignore
        ip link set ours up
        ip link set linux up
        rdma link add rxe_second type rxe netdev linux
        truncate -s 4M /run/disk
        echo '{CONFIG}' >nvmf.ini
        serve --config nvmf.ini --dev 'emu_mlx5,port=[net_af_packet0,iface=ours],ip=198.51.100.1/24'
        fabrics discover -o json""",
    "connect": """
        for address in 192.0.2.1 198.51.100.1; do
          fabrics_at $address connect -n $prefix:file --keep-alive-tmo 4 --reconnect-delay 1
        done
        await test -e /dev/nvme0n1 -a -e /sys/block/nvme0c1n1
        echo round-robin >/sys/class/nvme-subsystem/nvme-subsys0/iopolicy""",
    "features": f"""
        for feature in {FEATURES}; do nvme get-feature /dev/nvme0 -f $feature; done
        nvme set-feature /dev/nvme0 -f 4 -v 350
        nvme get-feature /dev/nvme0 -f 4
        for log in error smart fw effects; do nvme $log-log /dev/nvme0 >/dev/null; done""",
    "pull": """
        # Each pass writes the disk, and then verifies it.
        until [ -e finished ]; do
          verified_fio --name=paths --filename=/dev/nvme0n1 --iodepth=8 --bsrange=4k-32k \\
            --randseed=$((pass += 1)) --output=pass-$pass.json
        done &
        writer=$!
        # INTERFACE ITS-CONTROLLER OTHER-CONTROLLER: drops every frame, in both directions.
        # Soft-RoCE does not connect again after its own interface has been set down.
        pull() {
          await_writes $2
          tc qdisc add dev $1 root netem loss 100%
          tc qdisc add dev $1 ingress
          tc filter add dev $1 ingress matchall action drop
          await has_paths 1
          await_writes $3
          tc qdisc del dev $1 ingress
          tc qdisc del dev $1 root
          await has_paths 2
        }
        pull $HCA1_NETDEV nvme0 nvme1
        pull linux nvme1 nvme0
        await_writes nvme1
        touch finished
        wait $writer
        cmp /dev/nvme0n1 /run/disk""",
    "reload": """
        cp nvmf.ini first.ini
        printf '[namespace]\\nram = 1M\\n' >>nvmf.ini
        reload
        await test -e /dev/nvme0n2
        verified_fio --name=added --filename=/dev/nvme0n2 --size=64k
        cp first.ini nvmf.ini
        reload
        await test ! -e /dev/nvme0n2
        has_paths 2
        grep -v allow_host first.ini >nvmf.ini
        reload
        await has_paths 0""",
}


@pytest.fixture(scope="module")
def run(guest):
    shared = Path(__file__).with_name("guest.sh").read_text() + PATHS
    result = guest.run_steps({name: shared + step for name, step in STEPS.items()},
                             "mlx5:vfio", "rxe", timeout=600)
    result["connect"].output()
    return result


def test_discovery_lists_both_devices(run):
    records = json.loads(run["serve"].output())["records"]
    assert [(record["portid"], record["traddr"]) for record in records] == [
        (1, "192.0.2.1"), (2, "198.51.100.1")]


def test_the_mandatory_features_and_logs_answer(run):
    *values, _, threshold = run["features"].output().splitlines()
    assert sum(line.startswith("get-feature") for line in values) == len(FEATURES.split())
    assert threshold.endswith(f"{350:x}")


def test_fio_verifies_while_either_link_is_pulled(run):
    run["pull"].output()
    jobs = [json.loads(file.read_text())["jobs"][0] for file in run.folder.glob("pass-*.json")]
    assert jobs
    for job in jobs:
        assert job["error"] == 0
        assert job["read"]["io_bytes"] == job["write"]["io_bytes"] > 0
    for controller in ("nvme0", "nvme1"):
        assert f"{controller}: Successfully reconnected" in run.kernel_log


def test_linux_follows_a_reload(run):
    job, = json.loads(run["reload"].output())["jobs"]
    assert (job["error"], job["read"]["io_bytes"]) == (0, 64 << 10)
    assert "no longer an allowed host" in (run.folder / "target.log").read_text()
